//! The time and memory that one call may use.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Engine, ResourceLimiter, Result, Store, UpdateDeadline, bail};

use super::guest::Guest;
use crate::model::{Message, message};

/// The most that one event's writes may hold, or that a guest may pass to the host in one call.
pub const WRITE_MIB: usize = 32;
/// The most streams, timers and other resources that a guest may have open.
pub const HANDLES: usize = 10_000;
pub const TABLE_ELEMENTS: usize = 250_000;

/// A rule or a limit that the guest broke. It is raised as a trap, so the guest cannot catch it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.full())]
pub struct Violation(pub Message);

/// The host failed to provide memory that was within the guest's limit.
#[derive(Debug, thiserror::Error)]
#[error("the host cannot provide memory for the handler")]
pub struct HostError;

/// Creates a Wasmtime store that enforces the guest's memory budget and `time_limit` for each call.
pub fn limited_store<T>(
    engine: &Engine,
    data: T,
    time_limit: Duration,
    guest: fn(&mut T) -> &mut Guest,
) -> Store<T> {
    let mut store = Store::new(engine, data);
    store.limiter(move |data| &mut guest(data).memory);
    store.epoch_deadline_callback(move |mut store| {
        guest(store.data_mut()).call.stopwatch.check(time_limit)?;
        Ok(UpdateDeadline::Continue(1))
    });
    store
}

/// Times a call in processor time, so that a frozen or overloaded host fails no event.
#[derive(Default)]
pub struct Stopwatch {
    /// The time at the call's first tick. Most calls end before that, and so make no system call.
    started: Option<Duration>,
    has_expired: bool,
}

impl Stopwatch {
    pub fn check(&mut self, limit: Duration) -> Result<()> {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?;
        if now.saturating_sub(*self.started.get_or_insert(now)) > limit {
            self.has_expired = true;
            bail!(Violation(message!(
                "the handler ran for more than {limit:?}. Look for an endless loop, or raise the \
                 group's `time_limit`"
            )));
        }
        Ok(())
    }

    pub fn has_expired(&self) -> bool {
        self.has_expired
    }
}

/// One limit for all the memories and tables of an instance together.
pub struct MemoryBudget {
    limit_mib: usize,
    left: usize,
}

impl MemoryBudget {
    pub fn new(limit_mib: usize, extra_bytes: usize) -> Self {
        Self { limit_mib, left: limit_mib.saturating_mul(1 << 20).saturating_add(extra_bytes) }
    }

    /// Whether the guest may grow by `bytes`. Past the budget it traps, but past the maximum that
    /// it declared itself it is only refused.
    fn grow(&mut self, bytes: usize, within_maximum: bool) -> Result<bool> {
        let Some(left) = self.left.checked_sub(bytes) else { bail!(self.exceeded()) };
        if within_maximum {
            self.left = left;
        }
        Ok(within_maximum)
    }

    fn exceeded(&self) -> Violation {
        Violation(message!(
            "the handler needs more than {} MiB of memory. Look for a leak, or raise the group's \
             `memory_limit_mib`",
            Message::own(self.limit_mib.min(4096))
        ))
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(&mut self, current: usize, to: usize, max: Option<usize>) -> Result<bool> {
        self.grow(to.saturating_sub(current), max.is_none_or(|max| to <= max))
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> Result<()> {
        if error.is::<rustix::io::Errno>() || error.is::<std::io::Error>() {
            return Err(error.context(HostError));
        }
        // The guest asked for more than it can address.
        bail!(self.exceeded())
    }

    fn table_growing(&mut self, current: usize, to: usize, max: Option<usize>) -> Result<bool> {
        let bytes = to.saturating_sub(current).saturating_mul(size_of::<usize>());
        self.grow(bytes, to <= max.unwrap_or(usize::MAX).min(TABLE_ELEMENTS))
    }
}
