//! Runs the order example through a real host and relay, on the embedded broker and SQLite.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Host;
use crate::{
    model::{
        Record,
        report::{GroupReport, HostReport, OutboxCounts},
    },
    settings::{Listen, OutboxSettings, Secret, Settings},
    source::kafka::{Cluster, EmbeddedBroker, Producer},
    store::{FailedEvent, Filter, Rows, Store},
};

const PLUGIN: &[u8] = include_bytes!("../../../plugins/orders.wasm");
const SCHEMA: &str = include_str!("../../../examples/orders/schema.sql");
const EVENTS: &str = include_str!("../../../examples/orders/events.jsonl");
const TOPIC: &str = "orders";
const TABLES: [&str; 2] = ["orders", "payments"];
/// How many outbox rows the relay is made to publish twice.
pub const REPUBLISHED: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(60);

/// What the relay and the group reported, and what they left in the database.
pub struct DemoResult {
    pub relay: OutboxCounts,
    pub group: GroupReport,
    pub dead: Vec<FailedEvent>,
    pub tables: Vec<Rows>,
}

/// Puts the events into an outbox, and runs a host until it has dealt with them and their repeats.
pub async fn run(events: &[Value]) -> Result<DemoResult> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("orders.wasm"), PLUGIN)?;
    let broker = EmbeddedBroker::start()?;
    broker.create_topic(TOPIC, 3)?;
    let settings = Settings {
        brokers: broker.address(),
        database: Secret::new(format!("sqlite:{}", folder.path().join("demo.db").display())),
        plugins: folder.path().into(),
        cache: None,
        listen: Listen::Off,
        outbox: OutboxSettings { relay: true, topic: TOPIC.into(), ..OutboxSettings::default() },
        ..Settings::default()
    };
    let store = Store::open(&settings).await?;
    store.run_script(SCHEMA).await?;
    store.create_outbox(&settings.outbox).await?;
    store.run_script(&insert(events)).await?;
    let report = tokio::time::timeout(TIMEOUT, run_host(settings, &store, events)).await;
    let mut report =
        report.context("the demo did not finish. Run it with `--set log=debug` to see why")??;
    let dead = Filter { status: Some("dead"), ..Filter::default() };
    Ok(DemoResult {
        relay: report.relay.context("the relay did not report")?.counts,
        group: report.groups.remove(0),
        dead: store.failed_events(&dead, 0, 100).await?,
        tables: store.rows(&TABLES.map(String::from)).await?,
    })
}

/// Returns the example's events, and one more that breaks a constraint.
pub fn events() -> Result<Vec<Value>> {
    let mut events = EVENTS.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let mut bad = events[0].clone();
    bad["event_id"] = json!("bad-total");
    bad["order_id"] = json!(uuid::Uuid::max().to_string());
    bad["total"] = json!(-5);
    events.push(bad);
    Ok(events)
}

/// Returns the SQL with which the order service would write the events to its outbox.
fn insert(events: &[Value]) -> String {
    format!(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, created_at)
         SELECT value ->> 'event_id', 'Order', value ->> 'order_id', value ->> 'event_type', value,
                value ->> 'event_time' FROM json_each('{}')",
        json!(events).to_string().replace('\'', "''")
    )
}

async fn run_host(settings: Settings, store: &Store, events: &[Value]) -> Result<HostReport> {
    let producer = Producer::new(&Cluster::new(&settings)?)?;
    let host = Host::start(settings, None).await?;
    let (mut reports, stop) = (host.reports(), CancellationToken::new());
    let running = tokio::spawn(host.run(stop.clone()));
    let published = |report: &HostReport| {
        report.relay.as_ref().map_or(0, |relay| relay.counts.published as usize)
    };
    reports.wait_for(|report| published(report) >= events.len()).await?;

    let reopen = format!("UPDATE outbox_event SET status = 'PROCESSING' WHERE id <= {REPUBLISHED}");
    store.run_script(&reopen).await?;
    let record = |event: &Value| Record {
        key: event["order_id"].as_str().map(Vec::from),
        value: Some(event.to_string().into()),
        ..Record::default()
    };
    let repeats: Vec<Record> = events.iter().skip(2).step_by(3).map(record).collect();
    producer.send(TOPIC, &repeats).await?;

    let relayed = events.len() + REPUBLISHED;
    let deliveries = (relayed + repeats.len()) as u64;
    let is_done = |report: &HostReport| {
        published(report) >= relayed
            && report.groups.first().is_some_and(|group| group.deliveries() >= deliveries)
    };
    let report = reports.wait_for(is_done).await?.clone();
    stop.cancel();
    running.await?;
    Ok(report)
}
