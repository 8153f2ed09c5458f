//! The host's side of one instance: its state, and the contract's functions that the guest calls.

use std::sync::Arc;

use jiff::{Timestamp, tz::TimeZoneDatabase};
use uuid::{Uuid, uuid};
use wasmtime::{Result, bail};

use super::{
    contract::{Arguments, build_write, db, events, host},
    limits::{MemoryBudget, Stopwatch, Violation, WRITE_MIB},
    output::{Output, printable},
    wasi::{Random, WasiState},
};
use crate::{
    handler::write_builder::{FormCache, WriteBuilder},
    model::{Contract, Event, Message, Micros, Writes, message},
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
    /// The state of a new instance. `shadow_bytes` of its memory are the host's, and do not count
    /// against the limit.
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
                Message::name_as(&write.form.table, printable(&write.form.table, 200)),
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
        key: Vec<db::Field>,
        values: Vec<db::Assignment>,
        initial: Vec<db::Field>,
        on_conflict: db::OnConflict,
    ) -> Result<()> {
        let mut arguments = Arguments::of_upsert(table, key, values, initial, on_conflict);
        self.record(build_write(Contract::V0_2, &mut arguments))
    }

    fn update_if(
        &mut self,
        table: String,
        key: Vec<db::Field>,
        conditions: Vec<db::Condition>,
        values: Vec<db::Assignment>,
        on_absent: db::Fallback,
    ) -> Result<()> {
        let mut arguments = Arguments::of_update(table, key, conditions, values, on_absent);
        self.record(build_write(Contract::V0_2, &mut arguments))
    }
}

impl host::Host for Guest {
    fn derive_id(&mut self, name: String) -> Result<String> {
        Ok(derive_id(&self.call.event_id, &name).to_string())
    }

    fn setting(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.config.settings.settings.get(&name).cloned())
    }

    fn utc_offset(&mut self, zone: String, at: Micros) -> Result<Option<i32>> {
        Ok(utc_offset(&zone, at))
    }

    fn log(&mut self, level: host::Level, message: String) -> Result<()> {
        self.output.log(level, &message);
        Ok(())
    }
}

/// The id that a handler derives from its event's id and a name. It is hashed in two steps, so that
/// no other pair of id and name can spell the same input.
fn derive_id(event_id: &str, name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::new_v5(&ID_NAMESPACE, event_id.as_bytes()), name.as_bytes())
}

/// A time zone's offset in seconds at this time. The zones are the binary's own and not the
/// machine's, so that all hosts of one release agree.
fn utc_offset(zone: &str, at: Micros) -> Option<i32> {
    let zone = TimeZoneDatabase::bundled().get(zone).ok().filter(|zone| !zone.is_unknown())?;
    let nearest = if at < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Some(zone.to_offset(Timestamp::from_microsecond(at).unwrap_or(nearest)).seconds())
}

#[cfg(test)]
mod tests {
    use super::{derive_id, utc_offset};

    /// Oslo's clocks went forward at 2026-03-29T01:00Z.
    #[test]
    fn offset_follows_the_zones_rules_and_an_unknown_zone_has_none() {
        let change = 1_774_746_000_000_000;
        let offsets = [change - 1, change, i64::MAX].map(|at| utc_offset("Europe/Oslo", at));
        assert_eq!(offsets, [Some(3_600), Some(7_200), Some(3_600)]);
        for unknown in ["Europe/Olso", "", "Etc/Unknown", "../UTC"] {
            assert_eq!(utc_offset(unknown, change), None);
        }
    }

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
