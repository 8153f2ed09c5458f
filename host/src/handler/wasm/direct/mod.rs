//! The shortcut for the usual call of a small handler: one that succeeds quickly, without WASI.
//!
//! Creating a component instance, and passing values through Wasmtime, costs several times what
//! such a handler does. So the component's one core module is called directly, and *rewound* to
//! exactly its fresh state after each event. An event comes in and its writes go out, but the
//! shortcut never fails an event: after any error, the caller runs it in a component instance.
//!
//! Start with [`Shortcut::handle`]. Once for each plugin, `extract.rs` finds the module and
//! `instrument.rs` makes it track its changes. For each event, `lower.rs` copies the event in,
//! `imports.rs` and `lift.rs` take the writes out, and `rewind.rs` undoes the changes.

mod allocator;
mod extract;
mod imports;
mod instrument;
mod lift;
mod lower;
#[cfg(test)]
mod properties;
mod rewind;

use std::{
    mem,
    sync::{Arc, OnceLock},
    time::Duration,
};

use wasmtime::{InstancePre, Result, Store, TypedFunc, ensure, error::Context as _};

use super::{
    cache::Cache,
    guest::{Call, Guest, GuestConfig},
    limits,
};
use crate::{
    model::{Event, Writes},
    settings::Isolation,
};
use lower::Heap;
use rewind::{Image, Rewinder};

/// The shortcut's time limit. A slower call would gain nothing from it, and an endless loop must
/// not run for the group's whole limit twice.
const MAX_TIME: Duration = Duration::from_millis(10);

/// A component's core module, instrumented and compiled.
pub struct DirectModule {
    linked: InstancePre<State>,
    globals: Vec<String>,
    image: OnceLock<Image>,
}

/// The host's state for one instance of the module.
struct State {
    guest: Guest,
    /// None while the guest may not call the host: when it allocates or frees memory for the host.
    heap: Option<Arc<Heap>>,
}

/// Runs the events of one batch, in one instance for as long as that can be reused.
pub struct Shortcut<'a> {
    direct: &'a DirectModule,
    config: &'a Arc<GuestConfig>,
    used: Option<Box<Instance<'a>>>,
}

struct Instance<'a> {
    store: Store<State>,
    heap: Arc<Heap>,
    rewinder: Rewinder<'a>,
    initialize: Option<TypedFunc<(), ()>>,
    handle: TypedFunc<u32, u32>,
    post_return: Option<TypedFunc<u32, ()>>,
    is_fresh: bool,
}

impl DirectModule {
    /// Prepares the shortcut for a component. An error says why the component cannot take it.
    pub fn compile(cache: &Cache, component: &[u8]) -> Result<Self> {
        let instrumented = instrument::instrument(extract::main_module(component)?)?;
        let linked = imports::link(&cache.module(&instrumented.module)?)?;
        Ok(Self { linked, globals: instrumented.globals, image: OnceLock::new() })
    }

    pub fn shortcut<'a>(&'a self, config: &'a Arc<GuestConfig>) -> Shortcut<'a> {
        Shortcut { direct: self, config, used: None }
    }

    fn instantiate(&self, config: &Arc<GuestConfig>) -> Result<Instance<'_>> {
        let state = State { guest: Guest::new(config), heap: None };
        let time_limit = config.settings.time_limit.min(MAX_TIME);
        let engine = self.linked.module().engine();
        let mut store = limits::limited_store(engine, state, time_limit, |state| &mut state.guest);
        let instance = self.linked.instantiate(&mut store)?;
        let mut optional = |name| instance.get_func(&mut store, name);
        let (initialize, post_return) = (optional("_initialize"), optional("cabi_post_handle"));
        let mut memory = |name| instance.get_memory(&mut store, name).context("no memory");
        let (memory, shadow) = (memory("memory")?, memory(instrument::SHADOW)?);
        let globals = self.globals.iter().map(|name| instance.get_global(&mut store, name));
        let globals = globals.collect::<Option<_>>().context("no global")?;
        let allocate = instance.get_typed_func(&mut store, allocator::EXPORT)?;
        Ok(Instance {
            heap: Arc::new(Heap { memory, shadow, allocate }),
            rewinder: Rewinder::new(&mut store, memory, shadow, globals, &self.image),
            initialize: initialize.map(|function| function.typed(&store)).transpose()?,
            handle: instance.get_typed_func(&mut store, "handle")?,
            post_return: post_return.map(|function| function.typed(&store)).transpose()?,
            is_fresh: true,
            store,
        })
    }
}

impl Shortcut<'_> {
    /// Runs one event. An error is no judgement on the event, and the instance is discarded.
    pub fn handle(&mut self, event: &Event) -> Result<Writes> {
        let reusable = self.used.take().and_then(|mut used| used.reset().then_some(used));
        let mut instance = match reusable {
            Some(instance) => instance,
            None => Box::new(self.direct.instantiate(self.config)?),
        };
        let writes = instance.handle(event)?;
        self.used = Some(instance);
        Ok(writes)
    }
}

impl Instance<'_> {
    /// Prepares for another event. Returns false if the instance cannot be made fresh again.
    fn reset(&mut self) -> bool {
        self.is_fresh = self.store.data().guest.config.settings.isolation == Isolation::Event;
        !self.is_fresh || self.rewinder.rewind(&mut self.store).is_ok()
    }

    fn handle(&mut self, event: &Event) -> Result<Writes> {
        self.store.data_mut().guest.call = Call::new(event);
        self.store.set_epoch_deadline(1);
        if let Some(initialize) = self.initialize.as_ref().filter(|_| self.is_fresh) {
            with_host_calls(&mut self.store, &self.heap, |store| initialize.call(store, ()))?;
        }
        let address = self.heap.lower_event(&mut self.store, event)?;
        let result =
            with_host_calls(&mut self.store, &self.heap, |store| self.handle.call(store, address))?;
        ensure!(lift::is_ok(self.heap.memory.data(&self.store), result)?, "the handler failed");
        if let Some(post_return) = &self.post_return {
            post_return.call(&mut self.store, result)?;
        }
        let guest = &mut self.store.data_mut().guest;
        guest.output.take().emit(&guest.config.group, Some(event));
        Ok(mem::take(&mut guest.call.writes))
    }
}

/// Makes a call into the guest, during which the guest may call the host.
fn with_host_calls<T>(
    store: &mut Store<State>,
    heap: &Arc<Heap>,
    call: impl FnOnce(&mut Store<State>) -> T,
) -> T {
    store.data_mut().heap = Some(heap.clone());
    let result = call(store);
    store.data_mut().heap = None;
    result
}
