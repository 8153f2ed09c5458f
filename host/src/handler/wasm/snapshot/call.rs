//! What the host's functions share when a core module calls them: reading arguments, and writing
//! results.

use wasmtime::{AsContextMut, Caller, Result, TypedFunc, ensure, error::Context as _};

use super::{lift::Lifter, lower::span, memory::TrackedMemory, wasi::Handles};
use crate::handler::wasm::guest::Guest;

/// The host's state for one instance.
pub struct State {
    pub guest: Guest,
    pub handles: Handles,
    /// None until the module that defines the memory has been instantiated.
    pub memory: Option<TrackedMemory>,
    /// False while the guest allocates or frees memory for the host, when it may not call the host.
    pub may_call: bool,
    /// The first thing that the guest did that belongs to one event, such as "reads the clock".
    pub event_specific_call: Option<&'static str>,
}

/// The guest's function that allocates for the result of one import.
pub type Realloc = Option<TypedFunc<(u32, u32, u32, u32), u32>>;

/// One call from the guest to the host.
pub struct HostCall<'a> {
    caller: Caller<'a, State>,
    memory: TrackedMemory,
}

impl<'a> HostCall<'a> {
    /// Begins a call whose effect and result are the same for every event.
    pub fn new(caller: Caller<'a, State>) -> Result<Self> {
        let State { memory, may_call, .. } = *caller.data();
        let memory = memory.filter(|_| may_call).context("no call is allowed now")?;
        Ok(Self { caller, memory })
    }

    /// Begins a call that belongs to the current event, and so cannot be part of a snapshot.
    pub fn for_event(mut caller: Caller<'a, State>, what: &'static str) -> Result<Self> {
        caller.data_mut().event_specific_call.get_or_insert(what);
        Self::new(caller)
    }

    pub fn state(&mut self) -> &mut State {
        self.caller.data_mut()
    }

    pub fn arguments(&mut self) -> (Lifter<'_>, &mut State) {
        let (bytes, state) = self.memory.bytes(self.caller.as_context_mut());
        (Lifter::new(bytes), state)
    }

    /// Writes the parts of a result of this alignment and size, each at its offset from `at`.
    /// Padding is left as it was, as Wasmtime leaves it.
    pub fn put(
        &mut self,
        at: u32,
        (align, size): (u32, usize),
        parts: &[(usize, &[u8])],
    ) -> Result<()> {
        ensure!(at.is_multiple_of(align), "a wrong address");
        let result = at as usize..at as usize + size;
        self.memory.flag(&mut self.caller, [result.clone()])?;
        let result = &mut self.memory.bytes(self.caller.as_context_mut()).0[result];
        for (offset, bytes) in parts {
            result[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Copies a string, bytes or an empty list into new memory, and returns its address and length.
    pub fn allocate(&mut self, realloc: &Realloc, align: u32, bytes: &[u8]) -> Result<[u8; 8]> {
        let realloc = realloc.as_ref().context("no allocator")?;
        self.state().may_call = false;
        let at = realloc.call(&mut self.caller, (0, 0, align, bytes.len().try_into()?))?;
        self.state().may_call = true;
        self.put(at, (align, bytes.len()), &[(0, bytes)])?;
        Ok(span(at as usize, bytes.len()))
    }

    /// Returns a string, bytes or an empty list as the whole result.
    pub fn put_list(&mut self, at: u32, realloc: &Realloc, align: u32, bytes: &[u8]) -> Result<()> {
        let list = self.allocate(realloc, align, bytes)?;
        self.put(at, (4, 8), &[(0, &list)])
    }
}
