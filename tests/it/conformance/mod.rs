//! The conformance suite: what every database behind the store's seam must do. Each case is written
//! once and runs on each of [`DATABASES`]. It needs neither Kafka nor a handler.

mod batches;
mod checkpoints;
mod control;
mod failed;
mod guard;
mod marks;
mod outbox;
mod replays;
mod rules;
mod schemas;
mod tables;

use std::{any::Any, sync::Arc};

use semel::{
    model::{Checkpoint, Cursor, Outcome, Partition, Position, Range, Record},
    settings::{GroupSettings, Secret, Settings},
    store::{FailedEvent, Filter, GroupContext, Item, Origin, Store, Writer},
};
use serde_json::{Value as Json, json};

use crate::support::{
    Database, block_on,
    writes::{Action, Fallback, Field, OnConflict, Value, Write},
};

/// Makes an empty database. Returns its URL, and a value that removes it when dropped.
type Create = fn() -> (String, Box<dyn Any>);

/// A new database needs one more entry here.
const DATABASES: [Create; 2] = [
    || {
        let database = Database::new();
        (database.url.clone(), Box::new(database))
    },
    || {
        let folder = tempfile::tempdir().unwrap();
        (format!("sqlite:{}", folder.path().join("test.db").display()), Box::new(folder))
    },
];

const GROUP: &str = "g";
const ITEMS: &str = "CREATE TABLE items (id bigint PRIMARY KEY, n bigint CHECK (n >= 0))";

/// Runs a case on a new database of each kind, which has semel's tables and [`ITEMS`].
fn on_each_database(case: impl AsyncFn(Db) -> anyhow::Result<()>) {
    DATABASES.into_iter().for_each(|create| on_database(create, &case));
}

fn on_database(create: Create, case: impl AsyncFn(Db) -> anyhow::Result<()>) {
    let (url, _database) = create();
    println!("on {url}");
    let settings = Settings { database: Secret::new(url), ..Settings::default() };
    let store = block_on(Store::open(&settings)).unwrap();
    block_on(store.run_script(ITEMS)).unwrap();
    let db = Db { store, settings, group: GroupSettings::default(), tables: ["items".into()] };
    block_on(case(db)).unwrap();
}

/// A database, and a group that writes its table `items`.
struct Db {
    store: Store,
    settings: Settings,
    group: GroupSettings,
    tables: [String; 1],
}

impl Db {
    fn context(&self) -> GroupContext<'_> {
        GroupContext { group: GROUP, version: "v1", tables: &self.tables, settings: &self.group }
    }

    async fn commit_with(&self, writer: &mut Writer, items: &[Item]) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        while outcomes.len() < items.len() {
            let rest = &items[outcomes.len()..];
            outcomes.extend(writer.commit(&self.context(), rest).await.unwrap().outcomes);
        }
        outcomes
    }

    /// Commits all the items, and returns the names of their outcomes.
    async fn commit(&self, items: &[Item]) -> Vec<&'static str> {
        let outcomes = self.commit_with(&mut Writer::new(self.store.clone()), items).await;
        outcomes.iter().map(Outcome::name).collect()
    }

    async fn items(&self) -> Json {
        json!(self.store.rows(&self.tables).await.unwrap()[0].rows)
    }

    async fn failed(&self) -> Vec<FailedEvent> {
        self.store.failed_events(&Filter::default(), 0, 100).await.unwrap()
    }

    /// The stored outcome of each id, with `-` for one that is not claimed.
    async fn outcomes(&self, ids: &[&str]) -> Vec<String> {
        let ids: Vec<_> = ids.iter().map(|&id| id.to_owned()).collect();
        let outcomes = self.store.outcomes_of(GROUP, &ids).await.unwrap();
        outcomes.into_iter().map(|outcome| outcome.unwrap_or("-".into())).collect()
    }

    /// Gives the group a checkpoint at the start of [`partition`], which live events need.
    async fn start(&self) {
        let start = [(partition(), Checkpoint::default())].into();
        self.store.start_checkpoints(GROUP, &start).await.unwrap();
    }
}

fn partition() -> Partition {
    Partition { topic: "t".into(), number: 0 }
}

fn range(start: i64, end: i64) -> Range {
    Range { partition: partition(), start: Cursor::from_raw(start), end: Cursor::from_raw(end) }
}

/// An event from a file, whose record has its id as the key.
fn event(id: &str, write: Write) -> Item {
    let record = Record {
        key: Some(id.into()),
        value: Some(vec![0, 255]),
        log_hash: Some(-1),
        ..Record::default()
    };
    Item {
        record: Arc::new(record),
        origin: Origin::File,
        event_id: Some(id.into()),
        payload_hash: 7,
        writes: Ok([write.packed(&mut Vec::new())].into_iter().collect()),
        handler_time: Default::default(),
        has_kind: false,
        advice: None,
    }
}

/// The event as the group reads it from [`partition`], right after the record before it.
fn live(cursor: i64, mut item: Item) -> Item {
    let cursor = Cursor::from_raw(cursor);
    Arc::make_mut(&mut item.record).position = Position { topic: "t".into(), partition: 0, cursor };
    Item { origin: Origin::Live { follows: cursor }, ..item }
}

fn write(id: i64, n: i64, action: Action) -> Write {
    let field = |column: &str, value| Field::new(column, Value::Integer(value));
    Write { table: "items".into(), key: vec![field("id", id)], values: vec![field("n", n)], action }
}

/// Inserts or overwrites a row. A negative `n` is refused.
fn put(id: i64, n: i64) -> Write {
    write(id, n, Action::Upsert { initial: Vec::new(), on_conflict: OnConflict::Overwrite })
}

/// Updates a row, and waits if there is none.
fn update(id: i64, n: i64) -> Write {
    write(id, n, Action::UpdateIf { conditions: Vec::new(), on_absent: Fallback::RetryEvent })
}
