//! The contract's functions as a core module imports them. Any other import traps.

use std::sync::Arc;

use wasmtime::{Caller, InstancePre, Linker, Module, Result, bail, error::Context as _};

use super::{
    State,
    lift::{EMPTY, Lifter, Span, fallback},
    lower::Heap,
};
use crate::{
    handler::wasm::{
        contract::host::{Host, Level},
        guest::Guest,
    },
    model::Action,
};

const DB: &str = "semel:handler/db@0.1.0";
const HOST: &str = "semel:handler/host@0.1.0";

pub fn link(module: &Module) -> Result<InstancePre<State>> {
    let mut linker = Linker::new(module.engine());
    linker
        .func_wrap(DB, "upsert", upsert)?
        .func_wrap(DB, "update-if", update_if)?
        .func_wrap(HOST, "derive-id", derive_id)?
        .func_wrap(HOST, "setting", setting)?
        .func_wrap(HOST, "log", log)?
        .define_unknown_imports_as_traps(module)?;
    linker.instantiate_pre(module)
}

/// Runs a host function with the guest's heap. Meanwhile the guest cannot call the host again.
fn with_heap(
    mut caller: Caller<State>,
    serve: impl FnOnce(&mut Caller<State>, &Heap) -> Result<()>,
) -> Result<()> {
    let heap: Arc<Heap> = caller.data_mut().heap.take().context("no call is allowed now")?;
    serve(&mut caller, &heap)?;
    caller.data_mut().heap = Some(heap);
    Ok(())
}

fn lifter_and_guest<'a>(caller: &'a mut Caller<State>, heap: &Heap) -> (Lifter<'a>, &'a mut Guest) {
    let (memory, state) = heap.memory.data_and_store_mut(caller);
    (Lifter::new(memory), &mut state.guest)
}

#[expect(clippy::too_many_arguments, reason = "the ABI passes each list as two numbers")]
#[rustfmt::skip]
fn upsert(
    caller: Caller<State>,
    table: u32, table_length: u32,
    key: u32, key_length: u32,
    values: u32, values_length: u32,
    initial: u32, initial_length: u32,
    on_conflict: u32, payload: u32, payload_length: u32,
) -> Result<()> {
    let (action, conditions) = match on_conflict {
        0 => (Action::Upsert, EMPTY),
        1 => (Action::Upsert, (payload, payload_length)),
        2 => (Action::Insert { if_exists: fallback(payload)? }, EMPTY),
        _ => bail!("no such on-conflict"),
    };
    let fields = [(key, key_length), (values, values_length), (initial, initial_length)];
    record(caller, (table, table_length), action, fields, conditions)
}

#[expect(clippy::too_many_arguments, reason = "the ABI passes each list as two numbers")]
#[rustfmt::skip]
fn update_if(
    caller: Caller<State>,
    table: u32, table_length: u32,
    key: u32, key_length: u32,
    conditions: u32, conditions_length: u32,
    values: u32, values_length: u32,
    on_absent: u32,
) -> Result<()> {
    let action = Action::Update { if_absent: fallback(on_absent)? };
    let fields = [(key, key_length), (values, values_length), EMPTY];
    record(caller, (table, table_length), action, fields, (conditions, conditions_length))
}

fn record(
    caller: Caller<State>,
    table: Span,
    action: Action,
    fields: [Span; 3],
    conditions: Span,
) -> Result<()> {
    with_heap(caller, |caller, heap| {
        let (mut lifter, guest) = lifter_and_guest(caller, heap);
        guest.record(lifter.write(table, action, fields, conditions)?)
    })
}

fn derive_id(caller: Caller<State>, name: u32, length: u32, result: u32) -> Result<()> {
    with_heap(caller, |caller, heap| {
        let (mut lifter, guest) = lifter_and_guest(caller, heap);
        let id = guest.derive_id(lifter.text((name, length))?.into())?;
        heap.return_text(caller, result, &id)
    })
}

fn setting(caller: Caller<State>, name: u32, length: u32, result: u32) -> Result<()> {
    with_heap(caller, |caller, heap| {
        let (mut lifter, guest) = lifter_and_guest(caller, heap);
        let value = guest.setting(lifter.text((name, length))?.into())?;
        heap.return_option(caller, result, value.as_deref())
    })
}

fn log(caller: Caller<State>, level: u32, message: u32, length: u32) -> Result<()> {
    with_heap(caller, |caller, heap| {
        let (mut lifter, guest) = lifter_and_guest(caller, heap);
        let levels = [Level::Debug, Level::Info, Level::Warn, Level::Error];
        let level = *levels.get(level as usize).context("no such level")?;
        guest.log(level, lifter.text((message, length))?.into())
    })
}
