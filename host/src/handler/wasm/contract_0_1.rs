//! Serves `wit/0.1/handler.wit`, the contract's first version, by today's functions.
//!
//! Wasmtime compares types by their structure, so today's types serve for the ones that are alike.

use wasmtime::{Result, StoreContextMut, component::Linker};

use super::{
    contract::{Arguments, build_write, db, host::Host},
    guest::Guest,
};
use crate::model::Contract;

type Store<'a> = StoreContextMut<'a, Guest>;

pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    linker.instance("semel:handler/events@0.1.0")?;

    let mut db = linker.instance("semel:handler/db@0.1.0")?;
    db.func_wrap("upsert", |store, (table, key, values, initial, on_conflict)| {
        record(store, Arguments::of_upsert(table, key, set(values), initial, on_conflict))
    })?;
    db.func_wrap("update-if", |store, (table, key, conditions, values, on_absent)| {
        record(store, Arguments::of_update(table, key, conditions, set(values), on_absent))
    })?;

    let mut host = linker.instance("semel:handler/host@0.1.0")?;
    host.func_wrap("derive-id", |mut store: Store, (name,)| {
        Ok((store.data_mut().derive_id(name)?,))
    })?;
    host.func_wrap("setting", |mut store: Store, (name,)| Ok((store.data_mut().setting(name)?,)))?;
    host.func_wrap("log", |mut store: Store, (level, text)| store.data_mut().log(level, text))
}

fn record(mut store: Store, mut arguments: Arguments) -> Result<()> {
    store.data_mut().record(build_write(Contract::V0_1, &mut arguments))
}

fn set(values: Vec<db::Field>) -> Vec<db::Assignment> {
    let assign =
        |db::Field { column, value }| db::Assignment { column, value, rule: db::Rule::Set };
    values.into_iter().map(assign).collect()
}
