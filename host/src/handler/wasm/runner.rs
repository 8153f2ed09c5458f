//! Calls a plugin's exports: in a restored snapshot where it can, and else in a component instance.

use std::mem;

use wasmtime::{Store, Trap, WasmBacktrace, component::Instance};

use super::{
    Code, WasmHandler,
    contract::{EventRef, events},
    failure::{ReturnedError, finish},
    guest::{Call, Guest, GuestConfig},
    limits::{HANDLES, HostError, Stopwatch, Violation, WRITE_MIB, limited_store},
    runtime::Slot,
    snapshot::{SHADOW_BYTES, Shortcut},
};
use crate::{
    handler::{FreshState, HandleError},
    model::{Event, Subscription, Writes},
    settings::Isolation,
};

/// What the contract's `handle` returns.
type Handled = (Result<(), String>,);

/// Runs the events of one batch, one after the other.
pub struct Runner<'a> {
    handler: &'a WasmHandler,
    /// Tried first. It is dropped once it fails on an event that a component instance can handle.
    shortcut: Option<Shortcut<'a>>,
    /// Under batch isolation, the instance that handled the last event.
    used: Option<Sandbox<'a>>,
    /// Declared last, so that the instances are dropped before their slot in the pool is freed.
    _slot: Slot<'a>,
}

impl<'a> Runner<'a> {
    pub(in crate::handler) fn new(handler: &'a WasmHandler) -> Self {
        let code = &handler.code;
        let shortcut = code.plan.as_deref().ok().map(|plan| Shortcut::new(plan, handler));
        Self { handler, shortcut, used: None, _slot: code.runtime.wait_for_slot() }
    }

    /// Calls the handler for one event, and returns the writes that it recorded. Only a failure in
    /// a fresh component instance counts, as earlier events may have broken a used one.
    pub fn handle(&mut self, event: &Event) -> Result<Writes, HandleError> {
        let shortcut_error = match self.shortcut.as_mut().map(|shortcut| shortcut.handle(event)) {
            Some(Ok(result)) => return result,
            other => other.and_then(Result::err),
        };
        if let Some(mut sandbox) = self.used.take()
            && let Ok(writes) = sandbox.handle(event)
        {
            return finish(self.used.insert(sandbox).store.data(), Ok(writes), Some(event));
        }

        let mut sandbox = Sandbox::new(self.handler);
        let result = sandbox.handle(event);
        let writes = finish(sandbox.store.data(), result, Some(event))?;
        let GuestConfig { group, settings, .. } = &*self.handler.config;
        if let Some(error) = shortcut_error {
            let why = error.root_cause().to_string();
            tracing::debug!(group, why, "the rest of this batch takes no shortcut");
            self.shortcut = None;
        }
        if settings.isolation == Isolation::Batch {
            self.used = Some(sandbox);
        }
        Ok(writes)
    }

    /// How each event gets its fresh state. This runs the guest's start-up code to find out.
    pub(in crate::handler) fn fresh_state(mut self) -> FreshState {
        match self.shortcut.as_mut().map(Shortcut::restart_reason) {
            Some(Ok(None)) => FreshState::Restored,
            Some(Ok(Some(reason))) => FreshState::Restarted(format!("its start-up code {reason}")),
            Some(Err(error)) => FreshState::NewInstance(error.root_cause().to_string()),
            None => {
                FreshState::NewInstance(self.handler.code.plan.clone().err().unwrap_or_default())
            }
        }
    }

    /// Whether the next event tries the shortcut. The tests ask, as the writes do not show it.
    pub fn takes_shortcut(&self) -> bool {
        self.shortcut.is_some()
    }

    /// Calls the plugin's `subscribe`, and returns what it asks for.
    pub(in crate::handler) fn subscribe(self) -> Result<Subscription, HandleError> {
        let mut sandbox = Sandbox::new(self.handler);
        let result = sandbox.subscribe();
        finish(sandbox.store.data(), result, None)
    }
}

/// One instance of the component, which is created by its first call.
struct Sandbox<'a> {
    code: &'a Code,
    store: Store<Guest>,
    instance: Option<Instance>,
}

impl<'a> Sandbox<'a> {
    fn new(WasmHandler { code, config, .. }: &'a WasmHandler) -> Self {
        let (engine, time_limit) = (code.linked.engine(), config.settings.time_limit);
        let guest = Guest::new(config, if code.plan.is_ok() { SHADOW_BYTES } else { 0 });
        let mut store = limited_store(engine, guest, time_limit, |guest| guest);
        store.set_hostcall_fuel(WRITE_MIB << 20);
        store.set_max_component_handles(HANDLES);
        Self { code, store, instance: None }
    }

    /// Prepares a call. A new instance's start-up code runs here, within the limits of that call.
    /// It has its own time, as an event that starts from a snapshot spends none on it.
    fn begin(&mut self, call: Call) -> wasmtime::Result<Instance> {
        self.store.data_mut().call = call;
        self.store.set_epoch_deadline(1);
        if let Some(instance) = self.instance {
            return Ok(instance);
        }
        let instance = self.code.linked.instantiate(&mut self.store).map_err(|error| {
            let by_guest =
                error.is::<Violation>() || error.is::<Trap>() || error.is::<WasmBacktrace>();
            if by_guest { error } else { error.context(HostError) }
        })?;
        self.store.data_mut().call.stopwatch = Stopwatch::default();
        Ok(*self.instance.insert(instance))
    }

    fn handle(&mut self, event: &Event) -> wasmtime::Result<Writes> {
        let instance = self.begin(Call::new(event))?;
        let handle =
            instance.get_typed_func::<(EventRef,), Handled>(&mut self.store, &self.code.handle)?;
        handle.call(&mut self.store, (event.into(),))?.0.map_err(ReturnedError)?;
        Ok(mem::take(&mut self.store.data_mut().call.writes))
    }

    fn subscribe(&mut self) -> wasmtime::Result<Subscription> {
        let instance = self.begin(Call::default())?;
        let subscribe = instance
            .get_typed_func::<(), (events::Subscription,)>(&mut self.store, &self.code.subscribe)?;
        let (events::Subscription { group, topics, tables },) =
            subscribe.call(&mut self.store, ())?;
        Ok(Subscription { group, topics, tables })
    }
}
