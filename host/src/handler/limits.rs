//! The time and memory that one call may use.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Engine, ResourceLimiter, Result, Store, UpdateDeadline, bail};

use super::guest::Guest;
use crate::model::{Message, message};

/// The size of one event's writes, and of anything else that a guest passes in one call.
pub const WRITE_MIB: usize = 32;
/// Open streams, timers and the like.
pub const HANDLES: usize = 10_000;
pub const TABLE_ELEMENTS: usize = 250_000;

/// A rule that the guest broke. It traps, so the guest cannot catch it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.full())]
pub struct Violation(pub Message);

/// The host failed, through no fault of the guest.
#[derive(Debug, thiserror::Error)]
#[error("the host cannot provide memory for the handler")]
pub struct HostFault;

/// A store that holds the guest in `data` to its memory budget, and each of its calls to this time.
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

/// Counts the thread's processor time, so that a frozen or overloaded host blames no event.
#[derive(Default)]
pub struct Stopwatch {
    /// Read at the call's first tick: most calls end before it, and are spared a system call.
    started: Option<Duration>,
}

impl Stopwatch {
    pub fn check(&mut self, limit: Duration) -> Result<()> {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?;
        if now.saturating_sub(*self.started.get_or_insert(now)) > limit {
            bail!(Violation(message!(
                "the handler ran for more than {limit:?}. Look for an endless loop, or raise the \
                 group's `time_limit`"
            )));
        }
        Ok(())
    }
}

/// One allowance for all the memories and tables of an instance.
pub struct MemoryBudget {
    limit_mib: usize,
    used: usize,
}

impl MemoryBudget {
    pub fn new(limit_mib: usize) -> Self {
        Self { limit_mib, used: 0 }
    }

    /// Whether growth by `bytes` may go ahead. Past its own declared maximum, a guest is told no.
    fn grow(&mut self, bytes: usize, within_maximum: bool) -> Result<bool> {
        let used = self.used.saturating_add(bytes);
        if used > self.limit_mib.saturating_mul(1 << 20) {
            bail!(self.exceeded());
        }
        if within_maximum {
            self.used = used;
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
            return Err(error.context(HostFault));
        }
        // The guest asked for more than it can address.
        bail!(self.exceeded())
    }

    fn table_growing(&mut self, current: usize, to: usize, max: Option<usize>) -> Result<bool> {
        let bytes = to.saturating_sub(current).saturating_mul(size_of::<usize>());
        self.grow(bytes, to <= max.unwrap_or(usize::MAX).min(TABLE_ELEMENTS))
    }
}
