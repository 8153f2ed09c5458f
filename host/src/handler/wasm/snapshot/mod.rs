//! The shortcut that gives each event a fresh state without a new instance.
//!
//! Creating a component instance costs far more than most handlers do. So the host connects the
//! component's core modules itself, takes a *snapshot* once they have started, and after each event
//! *restores* what that event changed. An event comes in and its writes go out. After an error
//! here, the caller runs the event in a component instance, and only that result counts.
//!
//! Start with [`Shortcut::handle`], and then `instance.rs`. The other files are used:
//!
//! - once for each plugin: `wiring.rs` reads the component, `instrument.rs` and `track.rs` make its
//!   modules record their changes in the memory of `shadow.rs`, and `unbundle.rs` and `split.rs`
//!   let component instances and later versions use the same compiled modules;
//! - once for each instance: `link.rs` connects the modules;
//! - for each event: `lower.rs` copies it in, `contract.rs` and `wasi.rs` answer the guest's calls,
//!   and `memory.rs` undoes its changes.

mod allocator;
mod call;
mod contract;
mod instance;
mod instrument;
mod lift;
mod link;
mod lower;
mod memory;
#[cfg(test)]
mod properties;
mod shadow;
mod split;
mod track;
mod unbundle;
mod wasi;
mod wiring;

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::{
    Result,
    component::{Component, Linker},
};

pub use self::{
    link::{LinkPlan, MAX_CORE_INSTANCES, MAX_TABLES},
    shadow::BYTES as SHADOW_BYTES,
};
use super::{WasmHandler, cache::Cache, failure::finish, guest::Guest};
use crate::{
    handler::HandleError,
    model::{Event, Writes},
    settings::Isolation,
};
use instance::{Instance, Snapshot, UnreadError};

/// Compiles a component for both ways of running it, and adds its modules to `linker`. An error
/// says why the component cannot take the shortcut.
pub fn compile(
    cache: &Cache,
    linker: &mut Linker<Guest>,
    component: &[u8],
) -> Result<(Component, LinkPlan)> {
    let wiring = wiring::Wiring::read(component)?;
    let mut split = None;
    // A toolchain puts the module with the memory first. Two instances of it would need two memories.
    if wiring.instantiations.iter().filter(|it| it.module == 0).count() == 1 {
        split = split::split(wiring.modules[0])?;
    }
    let own = wiring.modules.par_iter().enumerate().map(|(index, &module)| {
        let module = split.as_ref().filter(|_| index == 0).map_or(module, |split| &split.code);
        cache.module([instrument::VERSION.as_bytes(), module], || instrument::instrument(module))
    });
    let generated = |wasm: Vec<u8>| cache.module([b"", &wasm], || Ok(wasm.clone()));
    let mut modules = vec![generated(shadow::module(split.as_ref()))?];
    modules.extend(own.collect::<Result<Vec<_>>>()?);
    let plan = LinkPlan::new(&wiring, &modules, generated(allocator::module())?)?;
    for (index, module) in modules.iter().enumerate() {
        linker.root().module(&unbundle::import_name(index), module)?;
    }
    let unbundled = unbundle::unbundle(component, &wiring.sections, &modules)?;
    Ok((cache.component(&unbundled)?, plan))
}

/// The snapshot and the instances that one group keeps between its batches.
#[derive(Default)]
pub struct InstanceCache {
    snapshot: OnceLock<Arc<Snapshot>>,
    /// Restored instances, each with its right to stay in the pool.
    idle: Mutex<Vec<(Instance, OwnedSemaphorePermit)>>,
}

/// Runs the events of one batch, in one instance for as long as that can be restored.
pub struct Shortcut<'a> {
    plan: &'a LinkPlan,
    handler: &'a WasmHandler,
    instance: Option<Box<Instance>>,
}

impl<'a> Shortcut<'a> {
    pub fn new(plan: &'a LinkPlan, handler: &'a WasmHandler) -> Self {
        Self { plan, handler, instance: None }
    }

    /// Runs one event. The outer error says only that it must run in a component instance.
    pub fn handle(&mut self, event: &Event) -> Result<Result<Writes, HandleError>> {
        let mut instance = self.take_instance()?;
        let (was_fresh, result) = (instance.is_fresh, instance.handle(event));
        let guest = instance.guest();
        let (result, restores) = match result {
            Ok(writes) => {
                let restores = guest.config.settings.isolation == Isolation::Event;
                (Ok(finish(guest, Ok(writes), Some(event))), restores)
            }
            // A component instance runs the same code, so it would only take as long again.
            Err(error) if was_fresh && guest.call.stopwatch.has_expired() => {
                return Ok(finish(guest, Err(error), Some(event)));
            }
            Err(error) if error.is::<UnreadError>() => {
                guest.output.take();
                (Err(error), true)
            }
            Err(error) => return Err(error),
        };
        if !restores || instance.restore().is_ok() {
            self.instance = Some(instance);
        }
        result
    }

    /// What the guest's start-up code does that makes it run again for each event, if anything.
    pub fn restart_reason(&mut self) -> Result<Option<&'static str>> {
        self.take_instance()?;
        Ok(self.handler.instances.snapshot.get().and_then(|snapshot| snapshot.restart_reason))
    }

    fn take_instance(&mut self) -> Result<Box<Instance>> {
        let WasmHandler { instances, config, .. } = self.handler;
        if let Some(instance) = self.instance.take() {
            return Ok(instance);
        }
        let idle = instances.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Ok(Box::new(match idle {
            Some((instance, _)) => instance,
            None => Instance::new(self.plan, config, &instances.snapshot)?,
        }))
    }
}

impl Drop for Shortcut<'_> {
    /// Keeps the instance for a later batch, if the pool has room for another idle one.
    fn drop(&mut self) {
        let WasmHandler { instances, code, .. } = self.handler;
        if let Some(mut instance) = self.instance.take()
            && let Some(permit) = code.runtime.idle_permit()
            && instance.restore().is_ok()
        {
            instances.idle.lock().unwrap_or_else(PoisonError::into_inner).push((*instance, permit));
        }
    }
}
