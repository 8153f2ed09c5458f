//! The contract's functions as a core module imports them.

use wasmtime::{Caller, Func, Result, Store, bail, error::Context as _};

use super::{
    call::{HostCall, Realloc, State},
    lift::{EMPTY, Span, fallback},
};
use crate::{
    handler::wasm::contract::host::{Host, Level},
    model::{Action, Contract},
};

/// The function with this name in one of the contract's interfaces, if there is one.
pub fn function(
    store: &mut Store<State>,
    contract: Contract,
    name: [&str; 2],
    realloc: Realloc,
) -> Option<Func> {
    const IS_0_1: bool = true;
    let is_0_1 = contract == Contract::V0_1;
    Some(match name {
        ["db", "upsert"] if is_0_1 => Func::wrap(store, upsert::<IS_0_1>),
        ["db", "upsert"] => Func::wrap(store, upsert::<{ !IS_0_1 }>),
        ["db", "update-if"] if is_0_1 => Func::wrap(store, update_if::<IS_0_1>),
        ["db", "update-if"] => Func::wrap(store, update_if::<{ !IS_0_1 }>),
        ["host", "utc-offset"] => Func::wrap(store, utc_offset),
        ["host", "derive-id"] => {
            Func::wrap(store, move |caller: Caller<State>, name, length, at| {
                derive_id(caller, &realloc, (name, length), at)
            })
        }
        ["host", "setting"] => Func::wrap(store, move |caller: Caller<State>, name, length, at| {
            setting(caller, &realloc, (name, length), at)
        }),
        ["host", "log"] => Func::wrap(store, log),
        _ => return None,
    })
}

#[expect(clippy::too_many_arguments, reason = "the ABI passes each list as two numbers")]
#[rustfmt::skip]
fn upsert<const IS_0_1: bool>(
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
    record::<IS_0_1>(caller, (table, table_length), action, fields, conditions)
}

#[expect(clippy::too_many_arguments, reason = "the ABI passes each list as two numbers")]
#[rustfmt::skip]
fn update_if<const IS_0_1: bool>(
    caller: Caller<State>,
    table: u32, table_length: u32,
    key: u32, key_length: u32,
    conditions: u32, conditions_length: u32,
    values: u32, values_length: u32,
    on_absent: u32,
) -> Result<()> {
    let action = Action::Update { if_absent: fallback(on_absent)? };
    let fields = [(key, key_length), (values, values_length), EMPTY];
    record::<IS_0_1>(caller, (table, table_length), action, fields, (conditions, conditions_length))
}

fn record<const IS_0_1: bool>(
    caller: Caller<State>,
    table: Span,
    action: Action,
    fields: [Span; 3],
    conditions: Span,
) -> Result<()> {
    let mut call = HostCall::for_event(caller, "writes")?;
    let (mut lifter, state) = call.arguments();
    let contract = if IS_0_1 { Contract::V0_1 } else { Contract::V0_2 };
    state.guest.record(lifter.write(contract, table, action, fields, conditions)?)
}

fn derive_id(caller: Caller<State>, realloc: &Realloc, name: Span, at: u32) -> Result<()> {
    let mut call = HostCall::for_event(caller, "derives an id")?;
    let (mut lifter, state) = call.arguments();
    let id = state.guest.derive_id(lifter.text(name)?.into())?;
    call.put_list(at, realloc, 1, id.as_bytes())
}

fn setting(caller: Caller<State>, realloc: &Realloc, name: Span, at: u32) -> Result<()> {
    let mut call = HostCall::new(caller)?;
    let (mut lifter, state) = call.arguments();
    let Some(value) = state.guest.setting(lifter.text(name)?.into())? else {
        return call.put(at, (4, 12), &[(0, &[0])]);
    };
    let text = call.allocate(realloc, 1, value.as_bytes())?;
    call.put(at, (4, 12), &[(0, &[1]), (4, &text)])
}

fn utc_offset(caller: Caller<State>, zone: u32, length: u32, time: i64, at: u32) -> Result<()> {
    let mut call = HostCall::new(caller)?;
    let (mut lifter, state) = call.arguments();
    match state.guest.utc_offset(lifter.text((zone, length))?.into(), time)? {
        Some(seconds) => call.put(at, (4, 8), &[(0, &[1]), (4, &seconds.to_le_bytes())]),
        None => call.put(at, (4, 8), &[(0, &[0])]),
    }
}

fn log(caller: Caller<State>, level: u32, message: u32, length: u32) -> Result<()> {
    let mut call = HostCall::for_event(caller, "logs")?;
    let (mut lifter, state) = call.arguments();
    let levels = [Level::Debug, Level::Info, Level::Warn, Level::Error];
    let level = *levels.get(level as usize).context("no such level")?;
    state.guest.log(level, lifter.text((message, length))?.into())
}
