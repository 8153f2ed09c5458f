//! The host's side of one instance: its state, and the contract's functions that the guest calls.

use std::sync::Arc;

use uuid::{Uuid, uuid};
use wasmtime::{Result, bail};

use super::{
    contract::{build_write, db, events, host},
    limits::{MemoryBudget, Stopwatch, Violation, WRITE_MIB},
    output::{Output, printable},
    wasi::{Random, WasiState},
};
use crate::{
    handler::write_builder::{FormCache, WriteBuilder},
    model::{Action, Event, Message, Micros, Writes, message},
    settings::GroupSettings,
};

/// The namespace of derived ids. They are keys in users' tables, so it can never change.
const ID_NAMESPACE: Uuid = uuid!("6f0c2b1e-5d3a-4c87-9b41-73656d656c00");

/// The group that a guest runs as, the tables that it may write, and its limits and settings.
pub struct GuestConfig {
    pub group: String,
    pub tables: Vec<String>,
    pub settings: GroupSettings,
}

/// The host's state for one instance, which lasts as long as the instance does.
pub struct Guest {
    pub config: Arc<GuestConfig>,
    pub memory: MemoryBudget,
    pub wasi: WasiState,
    pub output: Output,
    pub call: Call,
    forms: FormCache,
}

/// The state of one call. It starts anew with each event, even in an instance that is reused.
#[derive(Default)]
pub struct Call {
    pub event_id: String,
    pub occurred_at: Micros,
    pub stopwatch: Stopwatch,
    pub random: Option<Box<Random>>,
    pub writes: Writes,
    written_bytes: usize,
}

impl Call {
    pub fn new(event: &Event) -> Self {
        Self { event_id: event.id.clone(), occurred_at: event.occurred_at, ..Self::default() }
    }
}

impl Guest {
    /// `shadow_bytes` of the instance's memory are the host's, and do not count against the limit.
    pub fn new(config: &Arc<GuestConfig>, shadow_bytes: usize) -> Self {
        Self {
            config: Arc::clone(config),
            memory: MemoryBudget::new(config.settings.memory_limit_mib, shadow_bytes),
            wasi: WasiState::default(),
            output: Output::default(),
            call: Call::default(),
            forms: FormCache::default(),
        }
    }

    /// Adds a write to the current call, or traps if it breaks the group's grants or limits.
    pub fn record(&mut self, builder: WriteBuilder) -> Result<()> {
        let write = builder.finish(&mut self.forms)?;
        let GuestConfig { tables, settings, .. } = &*self.config;
        if !tables.iter().any(|table| *table == write.form.table) {
            bail!(Violation(message!(
                "the handler writes `{}`, which is not granted. It may write only the tables that \
                 `subscribe` returns: [{}]",
                Message::name(&write.form.table, printable(&write.form.table, 200)),
                Message::own(tables.join(", "))
            )));
        }
        if self.call.writes.len() >= settings.write_limit {
            bail!(Violation(message!(
                "the handler makes more than {} writes for one event. Split the event, or raise \
                 the group's `write_limit`",
                Message::own(settings.write_limit)
            )));
        }
        self.call.written_bytes += write.size();
        if self.call.written_bytes > WRITE_MIB << 20 {
            bail!(Violation(message!(
                "the handler writes more than {WRITE_MIB} MiB for one event. Split the event"
            )));
        }
        self.call.writes.push(write);
        Ok(())
    }
}

impl events::Host for Guest {}

impl db::Host for Guest {
    fn upsert(
        &mut self,
        table: String,
        mut key: Vec<db::Field>,
        mut values: Vec<db::Field>,
        mut initial: Vec<db::Field>,
        on_conflict: db::OnConflict,
    ) -> Result<()> {
        let (action, mut conditions) = match on_conflict {
            db::OnConflict::Overwrite => (Action::Upsert, Vec::new()),
            db::OnConflict::OverwriteIf(conditions) => (Action::Upsert, conditions),
            db::OnConflict::Keep(then) => (Action::Insert { if_exists: then.into() }, Vec::new()),
        };
        self.record(build_write(
            &table,
            action,
            [&mut key, &mut values, &mut initial],
            &mut conditions,
        ))
    }

    fn update_if(
        &mut self,
        table: String,
        mut key: Vec<db::Field>,
        mut conditions: Vec<db::Condition>,
        mut values: Vec<db::Field>,
        on_absent: db::Fallback,
    ) -> Result<()> {
        let action = Action::Update { if_absent: on_absent.into() };
        self.record(build_write(&table, action, [&mut key, &mut values, &mut []], &mut conditions))
    }
}

impl host::Host for Guest {
    fn derive_id(&mut self, name: String) -> Result<String> {
        Ok(derive_id(&self.call.event_id, &name).to_string())
    }

    fn setting(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.config.settings.settings.get(&name).cloned())
    }

    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        self.output.log(level, &message);
        Ok(())
    }
}

/// Hashes in two steps, so that no other pair of id and name can spell the same input.
fn derive_id(event_id: &str, name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::new_v5(&ID_NAMESPACE, event_id.as_bytes()), name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::derive_id;

    /// The expected value is from Python's `uuid.uuid5`.
    #[test]
    fn derived_id_never_changes() {
        let id = derive_id("event-1", "payment").to_string();
        assert_eq!(id, "099bb56d-aee3-52c6-a95f-7740edc5f134");
    }

    #[test]
    fn moving_the_boundary_between_id_and_name_changes_the_derived_id() {
        assert_ne!(derive_id("ab", "c"), derive_id("a", "bc"));
    }
}
