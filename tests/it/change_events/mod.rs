//! `format = "debezium"` on what a real connector writes.

mod mysql;
mod postgres;

use std::collections::{BTreeMap, BTreeSet};

use semel::{
    decode::{decode, schema::Schemas},
    model::ValueType,
    registry::Registry,
    settings::{Encoding, Format, RegistrySettings, Settings, TopicSettings},
    source::{self, Selection},
};
use serde_json::{Value, json};

use crate::support::{Message, World, events::ITEMS, eventually, services::Server};

/// A record as semel decodes it. One that it refuses has the kind `refused`, and its reason as row.
#[derive(Clone, Debug, Default, PartialEq)]
struct Change {
    id: String,
    kind: String,
    is_ignored: bool,
    key: Value,
    row: Value,
    row_type: Option<std::sync::Arc<ValueType>>,
    attributes: BTreeMap<String, String>,
}

/// A group that takes any conflict for a dead letter, and the properties that send it all records.
fn world() -> (World, String) {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.configure(&format!("topics.{}.format = 'debezium'", world.name));
    world.set("id_conflict = 'dead'").db.audit("items");
    let route = format!(
        "transforms=route
         transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
         transforms.route.regex=.+
         transforms.route.replacement={}",
        world.name
    );
    (world, route)
}

fn changes(world: &World) -> Vec<Change> {
    changes_in(world, &world.name, None)
}

/// The records of a topic, whose keys and values have schemas in the `registry` if there is one.
fn changes_in(world: &World, topic: &str, registry: Option<&str>) -> Vec<Change> {
    let settings = Settings { brokers: world.kafka.brokers.clone(), ..Settings::default() };
    let all = Selection { topics: vec![topic.into()], partition: None, start: None, end: None };
    let mut opened = source::Sources::new(&settings)
        .unwrap()
        .get(semel::settings::Broker::Kafka)
        .open("reader", &all)
        .unwrap();
    let mut topic = TopicSettings { format: Format::Debezium, ..TopicSettings::default() };
    if registry.is_some() {
        (topic.encoding, topic.key_encoding) = (Encoding::Registry, Encoding::Registry);
    }
    let url = registry.map(String::from);
    let registry = Registry::new(&RegistrySettings { url, ..RegistrySettings::default() });
    let json = |bytes: Option<&[u8]>| serde_json::from_slice(bytes.unwrap_or(b"null")).unwrap();
    let records = opened.reader.read_all().unwrap();
    let mut schemas = Schemas::default();
    records.iter().for_each(|record| registry.fetch(record, &topic, &mut schemas).unwrap());
    let changes = records.iter().map(|record| match decode(record, &topic, &schemas) {
        Ok(event) => Change {
            key: json(event.key.as_deref()),
            row: json(event.payload.as_deref()),
            id: event.id,
            kind: event.kind.unwrap(),
            is_ignored: event.is_ignored,
            row_type: event.payload_type,
            attributes: event.attributes.into_iter().collect(),
        },
        Err(error) => Change {
            id: error.id.unwrap_or_else(|| panic!("{:?}", error.reason)),
            kind: "refused".into(),
            row: error.reason.full().into(),
            ..Change::default()
        },
    });
    changes.collect()
}

/// Takes a snapshot, and then has the connector send the changes that `make` makes twice. The last
/// must be the only one in the table `done`. Checks the ids, and returns each record once.
fn send_twice(world: &World, connect: &Server, make: impl FnOnce()) -> Vec<Change> {
    let wait_for = |count| {
        eventually("the last change", || of_table(&changes(world), "done").len() == count);
    };
    connect.control("start");
    // If it stopped within the snapshot, it would take another after the crash.
    let is_last = |it: &Change| it.attributes.get("source.snapshot").is_some_and(|it| it == "last");
    eventually("the end of the snapshot", || changes(world).iter().any(is_last));
    connect.control("stop");
    connect.control("start");
    make();
    wait_for(1);
    connect.control("crash");
    let first = changes(world);
    connect.control("start");
    wait_for(2);
    connect.control("crash");

    assert_eq!(BTreeSet::from_iter(first.iter().map(|it| &it.id)).len(), first.len());
    assert_eq!(from_log(&changes(world)[first.len()..]), from_log(&first));
    first
}

/// The id and the row of each change that the connector has read from the database's log.
fn from_log(changes: &[Change]) -> Vec<(String, Value)> {
    let changes = changes.iter().filter(|it| !it.is_ignored && it.kind != "read");
    changes.map(|it| (it.id.clone(), it.row.clone())).collect()
}

fn of_table<'a>(changes: &'a [Change], table: &str) -> Vec<&'a Change> {
    let is_of = |it: &&Change| it.attributes.get("source.table").is_some_and(|name| name == table);
    changes.iter().filter(is_of).collect()
}

/// Runs the group, which must drop each repeat without a conflict. The puppet fails without a
/// payload, so each truncate is dead, and a tombstone would be if it reached the handler.
#[track_caller]
fn consume(world: &World, dead: u64) {
    let all = changes(world);
    let distinct = BTreeSet::from_iter(all.iter().map(|it| &it.id)).len() as u64;
    let host = world.start();
    world.expect_outcomes(&host, [distinct - dead, all.len() as u64 - distinct, 0, 0, dead]);
    assert_eq!(world.report(&host)["conflicts"], 0);
}

fn kinds(changes: &[Change], table: &str) -> String {
    Vec::from_iter(of_table(changes, table).iter().map(|it| &*it.kind)).join(" ")
}

/// Each change's kind and key, as in `create {"id":1}`.
fn summary(changes: &[&Change]) -> Vec<String> {
    changes.iter().map(|change| format!("{} {}", change.kind, change.key)).collect()
}

/// The definitions of a table's columns, and the values for one row.
fn columns_and_values(types: &[(&str, &str, &str)]) -> (String, String) {
    let columns = types.iter().enumerate().map(|(index, it)| format!("c{index} {}", it.0));
    let values = types.iter().map(|it| it.1);
    (Vec::from_iter(columns).join(", "), Vec::from_iter(values).join(", "))
}

/// Asserts that the row has each column's JSON, digit for digit, and that no type is left named.
#[track_caller]
fn assert_row(change: &Change, types: &[(&str, &str, &str)]) {
    let wrong = types.iter().enumerate().filter_map(|(index, (name, _, expected))| {
        let found = &change.row[format!("c{index}")];
        let expected: Value = serde_json::from_str(expected).unwrap();
        (*found != expected).then(|| format!("{name}: {found} is not {expected}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
    assert!(!format!("{:?}", change.row_type.as_ref().unwrap()).contains("Named"));
}

#[test]
fn value_that_needs_a_schema_is_a_dead_letter_that_names_the_connectors_settings() {
    let table = "CREATE TABLE prices (id int PRIMARY KEY, amount numeric, day date, at time)";
    let world = World::new(table, 1).with_puppet("prices");
    world.configure(&format!("topics.{}.format = 'debezium'", world.name));
    let rows = [
        json!({ "amount": "/2o=" }),
        json!({ "day": 20_484 }),
        json!({ "amount": "-1.50", "day": "2026-01-31Z", "at": "09:30:00Z" }),
    ];
    world.send(rows.iter().enumerate().map(|(lsn, values)| {
        let writes = json!([{ "upsert": "prices", "key": { "id": 1 }, "values": values }]);
        let source = json!({ "connector": "postgresql", "lsn": lsn });
        Message::body(json!({ "op": "c", "source": source, "after": { "writes": writes } }))
    }));
    world.consume();
    let advised = "reason LIKE '%decimal.handling.mode=string%time.precision.mode=isostring%'";
    assert_eq!(world.db.count(&format!("semel.failed_event WHERE {advised}")), 2);
    assert_eq!(world.db.rows("TABLE prices"), ["1|-1.50|2026-01-31|09:30:00"]);
}
