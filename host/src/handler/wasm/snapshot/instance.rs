//! One instance that handles many events, and is restored to its snapshot between them.

use std::{
    mem,
    sync::{Arc, OnceLock},
};

use wasmtime::{Result, Store, TypedFunc, bail, ensure};

use super::{
    call::State,
    lift,
    link::{LinkPlan, Linked},
    lower::lower_event,
    memory::Image,
    shadow,
    wasi::Handles,
};
use crate::{
    handler::wasm::{
        guest::{Call, Guest, GuestConfig},
        limits,
    },
    model::{Event, Writes},
};

/// The memory that every event of one group starts with.
pub struct Snapshot {
    image: Image,
    /// What the guest's start-up code does that belongs to one event. If it does any such thing,
    /// the snapshot is from before that code, which runs again for each event.
    pub restart_reason: Option<&'static str>,
}

/// The connected modules of one plugin, and what restoring them needs.
pub struct Instance {
    store: Store<State>,
    linked: Linked,
    snapshot: Arc<Snapshot>,
    /// The host's part of the snapshot.
    handles: Handles,
    monotonic_nanos: u64,
    /// Whether no event has run since the snapshot.
    pub is_fresh: bool,
    dirty_blocks: Vec<usize>,
}

/// An error that the guest returned. Its text is not read, as the event runs again in a component
/// instance. Unlike a trap, it leaves an instance that can be restored.
#[derive(Debug, thiserror::Error)]
#[error("the handler returned an error")]
pub struct UnreadError;

impl Instance {
    /// Makes an instance in the state of the snapshot, and takes that if it is the first. Start-up
    /// that uses nothing of an event does the same in every instance, so they can all share it.
    pub fn new(
        plan: &LinkPlan,
        config: &Arc<GuestConfig>,
        snapshot: &OnceLock<Arc<Snapshot>>,
    ) -> Result<Self> {
        let (mut store, mut linked) = instantiate(plan, config)?;
        let mut restart_reason = snapshot.get().and_then(|snapshot| snapshot.restart_reason);
        if let (Some(start), None) = (&linked.start, restart_reason) {
            let started = start.call(&mut store, ());
            restart_reason = store.data().event_specific_call;
            match restart_reason {
                None => started?,
                Some(_) => (store, linked) = instantiate(plan, config)?,
            }
        }
        let snapshot = snapshot.get_or_init(|| {
            Arc::new(Snapshot { image: linked.memory.image(&mut store), restart_reason })
        });
        linked.memory.forget_changes(&mut store);
        call_each(&mut store, &linked.save_globals)?;
        Ok(Self {
            handles: store.data().handles.clone(),
            monotonic_nanos: store.data().guest.wasi.monotonic_nanos(),
            snapshot: Arc::clone(snapshot),
            is_fresh: true,
            dirty_blocks: Vec::new(),
            store,
            linked,
        })
    }

    pub fn guest(&self) -> &Guest {
        &self.store.data().guest
    }

    pub fn handle(&mut self, event: &Event) -> Result<Writes> {
        let Self { store, linked, .. } = self;
        store.data_mut().guest.call = Call::new(event);
        store.set_epoch_deadline(1);
        if mem::take(&mut self.is_fresh) && self.snapshot.restart_reason.is_some() {
            store.data_mut().may_call = true;
            call_each(store, linked.start.as_slice())?;
            store.data_mut().guest.call.stopwatch = limits::Stopwatch::default();
        }
        store.data_mut().may_call = false;
        let address = lower_event(&mut *store, linked.memory, &linked.allocate, event)?;
        store.data_mut().may_call = true;
        let result = linked.handle.call(&mut *store, address)?;
        store.data_mut().may_call = false;
        ensure!(lift::is_ok(linked.memory.bytes(store.into()).0, result)?, UnreadError);
        if let Some(post_return) = &linked.post_return {
            post_return.call(&mut *store, result)?;
        }
        Ok(mem::take(&mut store.data_mut().guest.call.writes))
    }

    /// Undoes all that events have changed. After an error, the instance must not be used again.
    pub fn restore(&mut self) -> Result<()> {
        let Self { store, linked, snapshot, .. } = self;
        if !mem::replace(&mut self.is_fresh, true) {
            linked.memory.restore(&mut *store, &snapshot.image, &mut self.dirty_blocks)?;
            call_each(store, &linked.restore_globals)?;
            store.data_mut().handles.clone_from(&self.handles);
            store.data_mut().guest.wasi.set_monotonic_nanos(self.monotonic_nanos);
        }
        Ok(())
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // This joins two mappings into one, which takes no resource that could run out.
        self.linked.memory.reveal_all(&mut self.store).expect("hidden pages can be revealed");
    }
}

/// Instantiates the modules, up to but without the guest's start-up code.
fn instantiate(plan: &LinkPlan, config: &Arc<GuestConfig>) -> Result<(Store<State>, Linked)> {
    let state = State {
        guest: Guest::new(config, shadow::BYTES),
        handles: Handles::default(),
        memory: None,
        may_call: true,
        event_specific_call: None,
    };
    let time_limit = config.settings.time_limit;
    let mut store = limits::limited_store(plan.engine(), state, time_limit, |it| &mut it.guest);
    store.set_epoch_deadline(1);
    let linked = plan.instantiate(&mut store)?;
    if let Some(does) = store.data().event_specific_call {
        bail!("one of its inner modules {does} as it starts");
    }
    Ok((store, linked))
}

fn call_each(store: &mut Store<State>, functions: &[TypedFunc<(), ()>]) -> Result<()> {
    functions.iter().try_for_each(|function| function.call(&mut *store, ()))
}
