//! Ends a call: logs what it printed, and decides whether a failure is the event's or the host's.

use wasmtime::{OutOfMemory, Trap, WasmBacktrace, component::ResourceTableError};
use wasmtime_wasi::I32Exit;

use super::{
    guest::Guest,
    limits::{HANDLES, HostError, Violation},
    output::{CallOutput, printable},
};
use crate::{
    handler::HandleError,
    model::{Event, Message, message},
};

const REASON_BYTES: usize = 4 << 10;
const REASON_FRAMES: usize = 5;

/// An error that the handler returned, as opposed to a trap.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReturnedError(pub String);

/// Logs what the call printed, and classifies its error if it failed.
pub fn finish<T>(
    guest: &Guest,
    result: wasmtime::Result<T>,
    event: Option<&Event>,
) -> Result<T, HandleError> {
    let output = guest.output.take();
    output.emit(&guest.config.group, event);
    result.map_err(|error| classify(error, &output))
}

/// Tells the host's failures from the event's by their type, and words a dead letter's reason.
fn classify(error: wasmtime::Error, output: &CallOutput) -> HandleError {
    if error.is::<HostError>() || error.is::<OutOfMemory>() {
        return HandleError::Host(error.into());
    }
    if let Some(ReturnedError(message)) = error.downcast_ref() {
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
