//! Calls a plugin's exports, and says whose fault a failure is.

use std::{mem, sync::Arc};

use wasmtime::{
    OutOfMemory, Store, Trap, WasmBacktrace,
    component::{Instance, ResourceTableError},
};
use wasmtime_wasi::I32Exit;

use super::{
    compile::Code,
    contract::{EventRef, events},
    direct::Shortcut,
    guest::{Call, Guest, GuestConfig},
    limits::{HANDLES, HostFault, Violation, WRITE_MIB, limited_store},
    output::{Transcript, printable},
    runtime::Slot,
};
use crate::{
    model::{Event, Message, Subscription, Writes, message},
    settings::Isolation,
};

const REASON_BYTES: usize = 4 << 10;
const REASON_FRAMES: usize = 5;

type Handled = (Result<(), String>,);

#[derive(Debug, thiserror::Error)]
pub enum HandleError {
    /// The reason for the dead letter.
    #[error("{}", .0.full())]
    Event(Message),
    /// Not the event's fault: try it again.
    #[error(transparent)]
    Host(anyhow::Error),
}

/// Runs the events of one batch, one after the other.
pub struct Runner<'a> {
    code: &'a Code,
    terms: &'a Arc<GuestConfig>,
    /// Tried first, until an event that is sound has shown it to be a waste of time.
    shortcut: Option<Shortcut<'a>>,
    /// Under batch isolation, the instance that handled the last event.
    used: Option<Sandbox>,
    /// Declared last, so that the instance is gone before the slot is free.
    _slot: Slot<'a>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(code: &'a Code, terms: &'a Arc<GuestConfig>) -> Self {
        let shortcut = code.direct.as_deref().map(|direct| direct.shortcut(terms));
        Self { code, terms, shortcut, used: None, _slot: code.runtime.wait_for_slot() }
    }

    pub fn handle(&mut self, event: &Event) -> Result<Writes, HandleError> {
        let surprise = match self.shortcut.as_mut().map(|shortcut| shortcut.handle(event)) {
            Some(Ok(writes)) => return Ok(writes),
            other => other.and_then(Result::err),
        };
        // A failure in a used instance may be the doing of earlier events, so it does not count.
        if let Some(mut sandbox) = self.used.take()
            && let Ok(writes) = sandbox.handle(self.code, event)
        {
            sandbox.take_output().emit(&self.terms.group, Some(event));
            self.used = Some(sandbox);
            return Ok(writes);
        }

        let mut sandbox = Sandbox::new(self.code, self.terms);
        let result = sandbox.handle(self.code, event);
        let output = sandbox.take_output();
        output.emit(&self.terms.group, Some(event));
        let writes = result.map_err(|error| blame(error, &output))?;
        if let Some(why) = surprise {
            let (group, why) = (&self.terms.group, why.root_cause().to_string());
            tracing::debug!(group, why, "the rest of this batch takes no shortcut");
            self.shortcut = None;
        }
        if self.terms.settings.isolation == Isolation::Batch {
            self.used = Some(sandbox);
        }
        Ok(writes)
    }

    /// Makes each event run in a component instance.
    pub fn forgo_shortcut(&mut self) {
        self.shortcut = None;
    }

    pub fn takes_shortcut(&self) -> bool {
        self.shortcut.is_some()
    }

    pub(super) fn subscribe(self) -> Result<Subscription, HandleError> {
        let mut sandbox = Sandbox::new(self.code, self.terms);
        let result = sandbox.subscribe(self.code);
        let output = sandbox.take_output();
        output.emit(&self.terms.group, None);
        result.map_err(|error| blame(error, &output))
    }
}

/// The error that `handle` returned.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Returned(String);

struct Sandbox {
    store: Store<Guest>,
    instance: Option<Instance>,
}

impl Sandbox {
    fn new(code: &Code, terms: &Arc<GuestConfig>) -> Self {
        let (engine, time_limit) = (code.linked.engine(), terms.settings.time_limit);
        let mut store = limited_store(engine, Guest::new(terms), time_limit, |guest| guest);
        store.set_hostcall_fuel(WRITE_MIB << 20);
        store.set_max_component_handles(HANDLES);
        Self { store, instance: None }
    }

    /// Start-up code runs as part of the first call, within its limits.
    fn begin(&mut self, code: &Code, call: Call) -> wasmtime::Result<Instance> {
        self.store.data_mut().call = call;
        self.store.set_epoch_deadline(1);
        if let Some(instance) = self.instance {
            return Ok(instance);
        }
        let instance = code.linked.instantiate(&mut self.store).map_err(|error| {
            let by_guest =
                error.is::<Violation>() || error.is::<Trap>() || error.is::<WasmBacktrace>();
            if by_guest { error } else { error.context(HostFault) }
        })?;
        Ok(*self.instance.insert(instance))
    }

    fn handle(&mut self, code: &Code, event: &Event) -> wasmtime::Result<Writes> {
        let instance = self.begin(code, Call::new(event))?;
        let handle =
            instance.get_typed_func::<(EventRef,), Handled>(&mut self.store, &code.handle)?;
        handle.call(&mut self.store, (event.into(),))?.0.map_err(Returned)?;
        Ok(mem::take(&mut self.store.data_mut().call.writes))
    }

    fn subscribe(&mut self, code: &Code) -> wasmtime::Result<Subscription> {
        let instance = self.begin(code, Call::default())?;
        let subscribe = instance
            .get_typed_func::<(), (events::Subscription,)>(&mut self.store, &code.subscribe)?;
        Ok(subscribe.call(&mut self.store, ())?.0.into())
    }

    fn take_output(&self) -> Transcript {
        self.store.data().output.take()
    }
}

fn blame(error: wasmtime::Error, output: &Transcript) -> HandleError {
    if error.is::<HostFault>() || error.is::<OutOfMemory>() {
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
    HandleError::Event(Message::of_forms(
        printable(&reason, REASON_BYTES),
        printable(cause.public(), REASON_BYTES),
    ))
}
