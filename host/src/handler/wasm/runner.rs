//! Calls a plugin's exports, and decides whether a failure is the event's or the host's.

use std::mem;

use wasmtime::{
    OutOfMemory, Store, Trap, WasmBacktrace,
    component::{Instance, ResourceTableError},
};
use wasmtime_wasi::I32Exit;

use super::{
    Code, WasmHandler,
    contract::{EventRef, events},
    direct::Shortcut,
    guest::{Call, Guest, GuestConfig},
    limits::{HANDLES, HostError, Violation, WRITE_MIB, limited_store},
    output::{CallOutput, printable},
    runtime::Slot,
};
use crate::{
    handler::HandleError,
    model::{Event, Message, Subscription, Writes, message},
    settings::Isolation,
};

const REASON_BYTES: usize = 4 << 10;
const REASON_FRAMES: usize = 5;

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
        let WasmHandler { code, config } = handler;
        let shortcut = code.direct.as_deref().map(|direct| direct.shortcut(config));
        Self { handler, shortcut, used: None, _slot: code.runtime.wait_for_slot() }
    }

    /// Calls the handler for one event, and returns the writes that it recorded. Only a failure in
    /// a fresh component instance counts, as earlier events may have broken a used one.
    pub fn handle(&mut self, event: &Event) -> Result<Writes, HandleError> {
        let shortcut_error = match self.shortcut.as_mut().map(|shortcut| shortcut.handle(event)) {
            Some(Ok(writes)) => return Ok(writes),
            other => other.and_then(Result::err),
        };
        if let Some(mut sandbox) = self.used.take()
            && let Ok(writes) = sandbox.handle(event)
        {
            return self.used.insert(sandbox).finish(Ok(writes), Some(event));
        }

        let mut sandbox = Sandbox::new(self.handler);
        let result = sandbox.handle(event);
        let writes = sandbox.finish(result, Some(event))?;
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

    /// Makes every event run in a component instance.
    pub fn disable_shortcut(&mut self) {
        self.shortcut = None;
    }

    pub fn takes_shortcut(&self) -> bool {
        self.shortcut.is_some()
    }

    /// Calls the plugin's `subscribe`, and returns what it asks for.
    pub(in crate::handler) fn subscribe(self) -> Result<Subscription, HandleError> {
        let mut sandbox = Sandbox::new(self.handler);
        let result = sandbox.subscribe();
        sandbox.finish(result, None)
    }
}

/// An error that the handler returned, as opposed to a trap.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Returned(String);

/// One instance of the component, which is created by its first call.
struct Sandbox<'a> {
    code: &'a Code,
    store: Store<Guest>,
    instance: Option<Instance>,
}

impl<'a> Sandbox<'a> {
    fn new(WasmHandler { code, config }: &'a WasmHandler) -> Self {
        let (engine, time_limit) = (code.linked.engine(), config.settings.time_limit);
        let mut store = limited_store(engine, Guest::new(config), time_limit, |guest| guest);
        store.set_hostcall_fuel(WRITE_MIB << 20);
        store.set_max_component_handles(HANDLES);
        Self { code, store, instance: None }
    }

    /// Prepares a call. A new instance's start-up code runs here, within the limits of that call.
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
        Ok(*self.instance.insert(instance))
    }

    fn handle(&mut self, event: &Event) -> wasmtime::Result<Writes> {
        let instance = self.begin(Call::new(event))?;
        let handle =
            instance.get_typed_func::<(EventRef,), Handled>(&mut self.store, &self.code.handle)?;
        handle.call(&mut self.store, (event.into(),))?.0.map_err(Returned)?;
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

    /// Logs what the call printed, and classifies its error if it failed.
    fn finish<T>(
        &self,
        result: wasmtime::Result<T>,
        event: Option<&Event>,
    ) -> Result<T, HandleError> {
        let guest = self.store.data();
        let output = guest.output.take();
        output.emit(&guest.config.group, event);
        result.map_err(|error| classify(error, &output))
    }
}

/// Tells the host's failures from the event's by their type, and words a dead letter's reason.
fn classify(error: wasmtime::Error, output: &CallOutput) -> HandleError {
    if error.is::<HostError>() || error.is::<OutOfMemory>() {
        return HandleError::Host(error.into());
    }
    if let Some(Returned(message)) = error.downcast_ref() {
        let is_blank = message.trim().is_empty();
        let message = if is_blank { "the handler returned an empty error" } else { message };
        return HandleError::Event(Message::foreign(printable(message, REASON_BYTES)));
    }

    let cause = if let Some(Violation(rule)) = error.downcast_ref() {
        rule.clone()
    } else if let Some(I32Exit(status)) = error.downcast_ref() {
        message!(
            "the handler exited with status {}. Return from `handle` instead",
            Message::value(status)
        )
    } else if let Some(ResourceTableError::Full) = error.downcast_ref() {
        message!("the handler holds more than {HANDLES} streams, timers or other handles")
    } else {
        message!("the handler trapped: {}", Message::foreign(error.root_cause()))
    };
    let mut reason = cause.full().to_owned();
    let stderr = output.stderr_tail();
    if !stderr.is_empty() {
        reason += &format!("\nstderr: {stderr}");
    } else if error.is::<Trap>()
        && let Some(backtrace) = error.downcast_ref::<WasmBacktrace>()
    {
        let names = backtrace.frames().iter().filter_map(|frame| frame.func_name());
        for name in names.take(REASON_FRAMES) {
            reason += &format!("\nin {:#}", rustc_demangle::demangle(name));
        }
    }
    HandleError::Event(Message::new(
        printable(&reason, REASON_BYTES),
        printable(cause.public(), REASON_BYTES),
    ))
}
