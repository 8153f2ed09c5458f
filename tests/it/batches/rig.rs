//! Drives a store directly, so that a test decides where batches begin and end.

use std::{cell::Cell, sync::Arc};

use semel::{
    model::{Form, Outcome, Record},
    settings::{GroupSettings, Secret, Settings, TableSettings},
    store::{GroupContext, Item, Origin, Store, Writer},
};
use tempfile::TempDir;

use super::generate::Event;
use crate::support::{Database, block_on};

const TABLES: [&str; 2] = ["parent", "child"];

pub type Rows = Vec<Vec<serde_json::Value>>;

#[derive(Debug, PartialEq)]
pub struct Run {
    pub outcomes: Vec<&'static str>,
    pub tables: Vec<Rows>,
}

pub struct Rig {
    store: Store,
    host_prefix: &'static str,
    /// Transactions and events, of the runs that were allowed to batch.
    batched: Cell<(usize, usize)>,
    home: (Option<Database>, Option<TempDir>),
}

impl Rig {
    pub fn postgres(schema: &str) -> Self {
        Self::postgres_with(schema, &TableSettings::default())
    }

    pub fn sqlite(schema: &str) -> Self {
        Self::sqlite_with(schema, &TableSettings::default())
    }

    /// Both tables get these settings.
    pub fn postgres_with(schema: &str, settings: &TableSettings) -> Self {
        let db = Database::new();
        db.execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", db.name));
        let store = open(db.url.clone(), schema, settings);
        Self { store, host_prefix: "semel.", batched: Cell::default(), home: (Some(db), None) }
    }

    pub fn sqlite_with(schema: &str, settings: &TableSettings) -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite:{}", folder.path().join("test.db").display());
        let store = open(url, &format!("PRAGMA synchronous = off; {schema}"), settings);
        Self { store, host_prefix: "semel_", batched: Cell::default(), home: (None, Some(folder)) }
    }

    /// From empty tables, in batches of at most `size`.
    pub fn run(&self, events: &[Event], size: usize) -> Run {
        self.clear();
        Run {
            outcomes: self.commit(events, size).iter().map(Outcome::name).collect(),
            tables: self.tables(),
        }
    }

    pub fn commit(&self, events: &[Event], size: usize) -> Vec<Outcome> {
        let mut forms = Vec::new();
        let items: Vec<Item> = events.iter().map(|event| item(event, &mut forms)).collect();
        let batches = commit(&self.store, &GroupSettings::default(), &items, size);
        if size > 1 {
            self.batched.update(|(transactions, count)| {
                (transactions + batches.len(), count + events.len())
            });
        }
        batches.concat()
    }

    pub fn db(&self) -> &Database {
        self.home.0.as_ref().expect("a rig on PostgreSQL")
    }

    pub fn batched(&self) -> (usize, usize) {
        self.batched.get()
    }

    pub fn tables(&self) -> Vec<Rows> {
        let tables = block_on(self.store.rows(&TABLES.map(String::from))).unwrap();
        tables.into_iter().map(|table| table.rows).collect()
    }

    /// How many rows the store has recorded as marked.
    pub fn marked(&self) -> usize {
        let tables = block_on(self.store.marked_tables(1_000)).unwrap();
        tables.iter().map(|table| table.marked as usize).sum()
    }

    pub fn clear(&self) {
        let prefix = self.host_prefix;
        let sql = format!("DELETE FROM child; DELETE FROM parent; DELETE FROM {prefix}marked_row");
        block_on(self.store.run_script(&sql)).unwrap();
        self.forget_guard_rows();
    }

    /// Asserts that applying each event again, without its guard row, changes nothing.
    pub fn assert_repeats_change_nothing(&self, events: &[Event]) {
        self.clear();
        for event in events.chunks(1) {
            if self.commit(event, 1) == [Outcome::Applied] {
                let before = self.tables();
                self.forget_guard_rows();
                assert_ne!(self.commit(event, 1)[0].name(), "duplicate");
                assert_eq!(self.tables(), before);
                self.forget_guard_rows();
            }
        }
    }

    pub fn forget_guard_rows(&self) {
        let sql = format!("DELETE FROM {0}claim; DELETE FROM {0}failed_event", self.host_prefix);
        block_on(self.store.run_script(&sql)).unwrap();
    }
}

fn open(url: String, schema: &str, settings: &TableSettings) -> Store {
    let tables = TABLES.map(|name| (name.into(), settings.clone())).into();
    let settings = Settings { database: Secret::new(url), tables, ..Settings::default() };
    let store = block_on(Store::open(&settings)).unwrap();
    block_on(store.run_script(schema)).unwrap();
    store
}

/// The event as a record from a file. Its writes share these forms.
pub fn item(event: &Event, forms: &mut Vec<Arc<Form>>) -> Item {
    Item {
        record: Arc::new(Record { key: Some("key".into()), ..Record::default() }),
        origin: Origin::File,
        event_id: Some(event.id.to_string()),
        payload_hash: -2,
        writes: Ok(event.writes.iter().map(|write| write.packed(forms)).collect()),
        handler_time: Default::default(),
        has_kind: false,
        advice: None,
    }
}

/// Commits the items as the group `g`, at most `size` at once. Gives each transaction's outcomes.
pub fn commit(
    store: &Store,
    settings: &GroupSettings,
    mut items: &[Item],
    size: usize,
) -> Vec<Vec<Outcome>> {
    let context =
        GroupContext { group: "g", version: "v", tables: &TABLES.map(String::from), settings };
    let (mut writer, mut batches) = (Writer::new(store.clone()), Vec::new());
    while !items.is_empty() {
        let committed = block_on(writer.commit(&context, &items[..size.min(items.len())])).unwrap();
        items = &items[committed.outcomes.len()..];
        batches.push(committed.outcomes);
    }
    batches
}
