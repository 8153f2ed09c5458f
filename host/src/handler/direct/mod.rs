//! A shortcut for the usual call of a small handler: one that succeeds quickly, without WASI.
//!
//! Making a component's instance and passing values through Wasmtime costs several times what such
//! a handler does. So its one core module is called directly, and rewound after each event to
//! exactly its fresh state. The shortcut judges nothing: on any surprise it gives no result, and the
//! event runs in the component.

mod allocator;
mod extract;
mod imports;
mod lift;
mod lower;
mod marking;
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

/// A slower call would gain nothing here, and an endless one must not run its full time twice.
const TIME_ALLOWED: Duration = Duration::from_millis(10);

/// A component's core module, which marks the memory that it writes.
pub struct Direct {
    linked: InstancePre<State>,
    globals: Vec<String>,
    image: OnceLock<Image>,
}

struct State {
    guest: Guest,
    /// None while the guest may not call the host, which is while it allocates or frees for it.
    heap: Option<Arc<Heap>>,
}

/// Runs the events of one batch.
pub struct Shortcut<'a> {
    direct: &'a Direct,
    terms: &'a Arc<GuestConfig>,
    used: Option<Box<Instance<'a>>>,
}

struct Instance<'a> {
    store: Store<State>,
    heap: Arc<Heap>,
    rewinder: Rewinder<'a>,
    initialize: Option<TypedFunc<(), ()>>,
    handle: TypedFunc<u32, u32>,
    free_result: Option<TypedFunc<u32, ()>>,
    is_fresh: bool,
}

impl Direct {
    /// The error says why this component has no shortcut.
    pub fn compile(cache: &Cache, component: &[u8]) -> Result<Self> {
        let marked = marking::add_marks(extract::main_module(component)?)?;
        let linked = imports::link(&cache.module(&marked.module)?)?;
        Ok(Self { linked, globals: marked.globals, image: OnceLock::new() })
    }

    pub fn shortcut<'a>(&'a self, terms: &'a Arc<GuestConfig>) -> Shortcut<'a> {
        Shortcut { direct: self, terms, used: None }
    }

    fn instantiate(&self, terms: &Arc<GuestConfig>) -> Result<Instance<'_>> {
        let state = State { guest: Guest::new(terms), heap: None };
        let time_limit = terms.settings.time_limit.min(TIME_ALLOWED);
        let engine = self.linked.module().engine();
        let mut store = limits::limited_store(engine, state, time_limit, |state| &mut state.guest);
        let instance = self.linked.instantiate(&mut store)?;
        let mut optional = |name| instance.get_func(&mut store, name);
        let (initialize, free_result) = (optional("_initialize"), optional("cabi_post_handle"));
        let mut memory = |name| instance.get_memory(&mut store, name).context("no memory");
        let (memory, ledger) = (memory("memory")?, memory(marking::LEDGER)?);
        let globals = self.globals.iter().map(|name| instance.get_global(&mut store, name));
        let globals = globals.collect::<Option<_>>().context("no global")?;
        let allocate = instance.get_typed_func(&mut store, allocator::EXPORT)?;
        Ok(Instance {
            heap: Arc::new(Heap { memory, ledger, allocate }),
            rewinder: Rewinder::new(&mut store, memory, ledger, globals, &self.image),
            initialize: initialize.map(|function| function.typed(&store)).transpose()?,
            handle: instance.get_typed_func(&mut store, "handle")?,
            free_result: free_result.map(|function| function.typed(&store)).transpose()?,
            is_fresh: true,
            store,
        })
    }
}

impl Shortcut<'_> {
    /// An error says nothing about the event, and leaves no instance behind.
    pub fn handle(&mut self, event: &Event) -> Result<Writes> {
        let renewed = self.used.take().and_then(|mut used| used.renew().then_some(used));
        let mut instance = match renewed {
            Some(instance) => instance,
            None => Box::new(self.direct.instantiate(self.terms)?),
        };
        let writes = instance.handle(event)?;
        self.used = Some(instance);
        Ok(writes)
    }
}

impl Instance<'_> {
    /// Prepares for another event. False if the instance cannot be made fresh again.
    fn renew(&mut self) -> bool {
        self.is_fresh = self.store.data().guest.terms.settings.isolation == Isolation::Event;
        !self.is_fresh || self.rewinder.rewind(&mut self.store).is_ok()
    }

    fn handle(&mut self, event: &Event) -> Result<Writes> {
        self.store.data_mut().guest.call = Call::new(event);
        self.store.set_epoch_deadline(1);
        if let Some(initialize) = self.initialize.as_ref().filter(|_| self.is_fresh) {
            open_to_calls(&mut self.store, &self.heap, |store| initialize.call(store, ()))?;
        }
        let at = self.heap.lower_event(&mut self.store, event)?;
        let result =
            open_to_calls(&mut self.store, &self.heap, |store| self.handle.call(store, at))?;
        ensure!(lift::is_ok(self.heap.memory.data(&self.store), result)?, "the handler failed");
        if let Some(free_result) = &self.free_result {
            free_result.call(&mut self.store, result)?;
        }
        let guest = &mut self.store.data_mut().guest;
        guest.output.take().emit(&guest.terms.group, Some(event));
        Ok(mem::take(&mut guest.call.writes))
    }
}

fn open_to_calls<T>(
    store: &mut Store<State>,
    heap: &Arc<Heap>,
    call: impl FnOnce(&mut Store<State>) -> T,
) -> T {
    store.data_mut().heap = Some(heap.clone());
    let result = call(store);
    store.data_mut().heap = None;
    result
}
