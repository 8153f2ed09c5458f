//! Tests random events on random schemas and settings. Each case runs in batches, in batches
//! without shortcuts, and one event at a time, and all three must leave the same result.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use proptest::{collection::vec, prelude::*, sample};
use semel::{
    model::{Cursor, Outcome, Position, Record},
    settings::{GroupSettings, IdConflict, Secret, Settings, TableSettings},
    store::{Item, Origin, Store},
};

use super::{
    chains::{field, overwrite, runs},
    check_salted,
    generate::{Event, calm_events, events},
    model::Model,
    rig::{self, Rows, Run},
    schemas::{FUNCTIONS, Feature, HARMLESS, PARTITIONS, REFUSING, Schema, WATCHING},
    types::Type,
};
use crate::support::{
    Database, Session, block_on,
    writes::{Action, Comparison, OnConflict, Value, Write},
};

#[derive(Clone, Debug)]
struct Case {
    schema: Schema,
    settings: GroupSettings,
    /// The records come from two partitions, and not from a file.
    is_live: bool,
    events: Vec<Event>,
}

/// What a run left behind.
#[derive(Debug, PartialEq)]
struct Effects {
    run: Run,
    /// What the features show, then the guard rows, the stored events and the positions.
    traces: Vec<Vec<String>>,
}

/// How a run wrote, as the rows' system columns tell it. A rollback would blur that.
struct WriteStats {
    transactions: usize,
    /// The most rows of `parent` that one statement wrote.
    widest_statement: usize,
    /// How many versions of rows `parent` has had.
    versions: usize,
}

/// How often the shortcuts were seen at work.
#[derive(Clone, Copy, Debug, Default)]
struct Coverage {
    cases: usize,
    events: usize,
    transactions: usize,
    waves: usize,
    chains: usize,
}

struct Harness {
    session: RefCell<Session>,
    /// By `shortcuts`, then by whether the code of `parent` is declared independent.
    stores: [[Store; 2]; 2],
    coverage: Cell<Coverage>,
    _db: Database,
}

/// Each has this feature, and up to two harmless ones. `calm` and `alike` weigh those two kinds of
/// events against the 20 of all others.
fn cases(feature: Feature, [calm, alike]: [u32; 2]) -> impl Strategy<Value = Case> {
    let any_type = || sample::select(&Type::ALL[..]);
    // Only these can be folded under a condition.
    let value =
        prop_oneof![any_type(), sample::select(&[Type::Integer, Type::Date, Type::Instant][..])];
    let others = HARMLESS.iter().filter(|it| it.sql != feature.sql && !it.is_independent);
    let others = sample::subsequence(others.copied().collect::<Vec<_>>(), 0..3);
    let schema = (any_type(), value, prop::bool::weighted(0.25), others).prop_map(
        move |(key, value, is_partitioned, others)| {
            let partitions = is_partitioned.then_some(PARTITIONS);
            Schema {
                key,
                value,
                features: partitions.into_iter().chain(others).chain([feature]).collect(),
            }
        },
    );
    let settings = (
        prop_oneof![4 => Just(8_000), 1 => 2..8_usize],
        prop::bool::weighted(0.15),
        sample::select(&[IdConflict::Duplicate, IdConflict::Dead][..]),
        sample::select(&[100, 100, 2, 0][..]),
    );
    let settings =
        settings.prop_map(|(batch_size, hold_key, id_conflict, pause_window)| GroupSettings {
            batch_size,
            hold_key,
            id_conflict,
            pause_window,
            ..GroupSettings::default()
        });
    // So many that their claims are copied in.
    let crowd = vec(runs(), 12).prop_map(|runs| {
        let renumbered = |(run, events): (u32, Vec<Event>)| {
            events.into_iter().map(move |event| Event { id: event.id + 200 * run, ..event })
        };
        (0..).zip(runs).flat_map(renumbered).collect()
    });
    // All of one shape, so they can share a statement, and those of one row make a chain.
    let alike_events = vec((0..6_i64, 0..4_i64), 10..20).prop_map(|writes| {
        let event = |(id, (row, v))| Event {
            id,
            writes: vec![overwrite(row, vec![field("v", Value::Integer(v))], Vec::new())],
        };
        (0..).zip(writes).map(event).collect()
    });
    let events = prop_oneof![alike => alike_events, calm => calm_events(), 13 => events(), 6 => runs(), 1 => crowd];
    (schema, settings, any::<bool>(), events).prop_map(|(schema, settings, is_live, events)| Case {
        schema,
        settings,
        is_live,
        events,
    })
}

impl Case {
    fn items(&self) -> Vec<Item> {
        let (mut forms, mut next_offsets) = (Vec::new(), [0; 2]);
        let item = |(index, event): (usize, &Event)| {
            let writes = event.writes.iter().map(|write| self.typed(write, index % 2 == 1));
            let partition = event.key() as usize % 2;
            let follows = Cursor::from_raw(next_offsets[partition]);
            // Transaction markers leave such gaps.
            let offset = next_offsets[partition] + i64::from(index % 3 == 0);
            next_offsets[partition] = offset + 1;
            let partition = if self.is_live { partition as i32 } else { Position::NO_PARTITION };
            let position =
                Position { topic: "t".into(), partition, cursor: Cursor::from_raw(offset) };
            let key = Some(event.key().to_string().into());
            Item {
                record: Arc::new(Record { position, key, ..Record::default() }),
                origin: if self.is_live { Origin::Live { follows } } else { Origin::File },
                payload_hash: event.payload(),
                ..rig::item(&Event { id: event.id, writes: writes.collect() }, &mut forms)
            }
        };
        self.events.iter().enumerate().map(item).collect()
    }

    /// The write with each number as the value that stands for it in its column.
    fn typed(&self, write: &Write, respelt: bool) -> Write {
        let convert = |column: &str, value: &mut Value| {
            let kind = if column == "v" { self.schema.value } else { self.schema.key };
            if let Value::Integer(number) = *value {
                *value = kind.value(number, respelt);
            }
        };
        let mut write = write.clone();
        let (initial, conditions) = match &mut write.action {
            Action::Upsert { initial, on_conflict: OnConflict::OverwriteIf(conditions) } => {
                (Some(initial), Some(conditions))
            }
            Action::Upsert { initial, .. } => (Some(initial), None),
            Action::UpdateIf { conditions, .. } => (None, Some(conditions)),
        };
        for field in
            write.key.iter_mut().chain(&mut write.values).chain(initial.into_iter().flatten())
        {
            convert(&field.column, &mut field.value);
        }
        for condition in conditions.into_iter().flatten() {
            use Comparison::{
                AtLeast, AtMost, Equals, GreaterThan, LessThan, NoneOf, NotEquals, OneOf,
            };
            let operands = match &mut condition.comparison {
                OneOf(values) | NoneOf(values) => values.as_mut_slice(),
                Equals(it) | NotEquals(it) | LessThan(it) | AtMost(it) | GreaterThan(it)
                | AtLeast(it) => std::slice::from_mut(it),
            };
            operands.iter_mut().for_each(|value| convert(&condition.column, value));
        }
        write
    }

    /// A statement that writes more rows of `parent` than this serves several events.
    fn widest_event(&self) -> usize {
        let width = |event: &Event| event.writes.iter().filter(|it| it.table == "parent").count();
        self.events.iter().map(width).max().unwrap_or_default()
    }
}

impl Harness {
    fn new() -> Self {
        let db = Database::new();
        db.execute(&format!(
            "ALTER DATABASE {0} SET synchronous_commit = off; ALTER DATABASE {0} SET search_path = public, types;
             {1}; {FUNCTIONS}",
            db.name,
            Type::SETUP
        ));
        let store = |shortcuts, is_independent| {
            let parent = TableSettings {
                independent_triggers: is_independent,
                independent_functions: is_independent,
                ..TableSettings::default()
            };
            let tables = [("parent".into(), parent)].into();
            let database = Secret::new(db.url.clone());
            block_on(Store::open(&Settings { database, tables, shortcuts, ..Settings::default() }))
                .unwrap()
        };
        let stores = [false, true].map(|shortcuts| [false, true].map(|it| store(shortcuts, it)));
        Self { session: RefCell::new(db.session()), stores, coverage: Cell::default(), _db: db }
    }

    /// Runs the case from empty tables, in batches of at most `size`.
    fn run(&self, case: &Case, shortcuts: bool, size: usize) -> (Effects, WriteStats) {
        let Schema { key, value, features } = &case.schema;
        let mut session = self.session.borrow_mut();
        session.rows(&format!(
            "{}; DELETE FROM semel.claim; DELETE FROM semel.failed_event; DELETE FROM semel.position;
             INSERT INTO semel.position (consumer_group, topic, record_partition, next_offset)
             VALUES ('g', 't', 0, 0), ('g', 't', 1, 0)",
            case.schema.sql()
        ));
        let is_independent = features.iter().any(|feature| feature.is_independent);
        let store = &self.stores[usize::from(shortcuts)][usize::from(is_independent)];
        let batches = rig::commit(store, &case.settings, &case.items(), size);

        let mut table = |name, link| -> Rows {
            let columns = [key.number("id"), key.number(link), value.number("v")].join(", ");
            let rows = session.rows(&format!("SELECT {columns} FROM {name} ORDER BY 1"));
            rows.iter()
                .map(|row| row.split('|').map(|cell| cell.parse::<i64>().ok().into()).collect())
                .collect()
        };
        let run = Run {
            outcomes: batches.iter().flatten().map(Outcome::name).collect(),
            tables: vec![table("parent", "code"), table("child", "parent")],
        };
        let queries = features.iter().map(|feature| feature.shows).chain([
            "SELECT event_id, outcome, source_type, source_position FROM semel.claim ORDER BY 1",
            "SELECT claim_id, status, cause, record_offset FROM semel.failed_event ORDER BY id",
            "SELECT next_offset FROM semel.position ORDER BY record_partition",
        ]);
        let traces = queries.map(|query| session.rows(query)).collect();
        let mut greatest = |rows: &str| {
            session.rows(&format!("SELECT coalesce(max(n), 0) FROM ({rows}) AS it (n)"))[0]
                .parse()
                .unwrap()
        };
        let work = WriteStats {
            transactions: batches.len(),
            widest_statement: greatest(
                "SELECT count(*) FROM parent GROUP BY xmin::text, cmin::text",
            ),
            versions: greatest("SELECT (ctid::text::point)[1]::int FROM parent"),
        };
        (Effects { run, traces }, work)
    }

    /// Gives what the three runs agree on.
    fn compare(&self, case: &Case) -> Result<Effects, TestCaseError> {
        let (expected, singly) = self.run(case, false, 1);
        let (effects, batched) = self.run(case, true, case.settings.batch_size);
        prop_assert_eq!(&effects, &expected, "with shortcuts, on\n{}\n", case.schema.sql());
        let (effects, plain) = self.run(case, false, case.settings.batch_size);
        prop_assert_eq!(&effects, &expected, "without shortcuts, on\n{}\n", case.schema.sql());

        let mut coverage = self.coverage.get();
        coverage.cases += 1;
        coverage.events += case.events.len();
        coverage.transactions += batched.transactions;
        // The database refused nothing, and the versions of so few events fit one page.
        if plain.transactions == 1 && batched.transactions == 1 && case.events.len() < 30 {
            coverage.waves += usize::from(batched.widest_statement > case.widest_event());
            coverage.chains += usize::from(batched.versions < singly.versions);
            prop_assert!(plain.widest_statement <= case.widest_event(), "a wave without shortcuts");
            prop_assert!(plain.versions >= singly.versions, "a chain without shortcuts");
        }
        self.coverage.set(coverage);
        Ok(expected)
    }
}

/// Tries `count` cases with each feature. `is_modelled` says that the model knows their outcomes.
fn batch_is_invisible_with(
    features: &[Feature],
    count: u32,
    weights: [u32; 2],
    is_modelled: bool,
) -> Coverage {
    let harness = Harness::new();
    for (salt, &feature) in (0..).zip(features) {
        check_salted(salt, count, cases(feature, weights), |case| {
            let effects = harness.compare(&case)?;
            if is_modelled {
                prop_assert_eq!(
                    effects.run,
                    Model::default().run_with(&case.events, &case.settings)
                );
            }
            Ok(())
        });
    }
    let coverage = harness.coverage.get();
    println!("{coverage:?}");
    assert!(coverage.events > 2 * coverage.transactions, "those were hardly batches: {coverage:?}");
    coverage
}

#[test]
fn harmless_schemas_match_the_model_in_waves_and_chains() {
    let coverage = batch_is_invisible_with(HARMLESS, 12, [8, 12], true);
    assert!(
        coverage.waves >= 5 && coverage.chains >= 5,
        "the shortcuts were hardly taken: {coverage:?}"
    );
}

#[test]
fn batch_is_invisible_to_defaults_functions_sequences_and_triggers() {
    batch_is_invisible_with(WATCHING, 8, [100, 10], true);
}

#[test]
fn batch_is_invisible_to_constraints() {
    batch_is_invisible_with(REFUSING, 16, [8, 1], false);
}

#[test]
fn no_harmless_feature_or_type_turns_the_waves_off() {
    let harness = Harness::new();
    let write = |table: &str, id: u32| {
        let values = vec![field("v", Value::Integer(id.into()))];
        Write { table: table.into(), ..overwrite(id.into(), values, Vec::new()) }
    };
    let features = HARMLESS.iter().chain([&PARTITIONS]);
    let features = features.map(|&feature| (Type::Integer, feature, &["parent", "child"][..]));
    let types = Type::ALL.map(|kind| (kind, HARMLESS[0], &["parent"][..]));
    for (kind, feature, tables) in features.chain(types) {
        let event =
            |id| Event { id, writes: tables.iter().map(|table| write(table, id)).collect() };
        let case = Case {
            schema: Schema { key: kind, value: kind, features: vec![feature] },
            settings: GroupSettings::default(),
            is_live: true,
            events: (0..4).map(event).collect(),
        };
        assert_eq!(harness.run(&case, true, 4).1.widest_statement, 4, "{:?}", case.schema);
    }
}
