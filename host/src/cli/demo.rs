//! The order example, through the real relay and pipeline, on the embedded broker and SQLite.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::output::{rows_table, say, say_json, table};
use crate::{
    host::Host,
    model::{
        Record,
        report::{GroupReport, HostReport, OutboxCounts},
    },
    settings::{Listen, OutboxSettings, Secret, Settings},
    source::kafka::{Cluster, EmbeddedBroker, Producer},
    store::{Filter, Store},
};

const PLUGIN: &[u8] = include_bytes!("../../../plugins/orders.wasm");
const SCHEMA: &str = include_str!("../../../examples/orders/schema.sql");
const EVENTS: &str = include_str!("../../../examples/orders/events.jsonl");
const TOPIC: &str = "orders";
const TABLES: [&str; 2] = ["orders", "payments"];
const REPUBLISHED: usize = 3;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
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

    let events = events()?;
    if !args.json {
        say(format!(
            "The relay publishes {} outbox rows to an embedded broker: the order example's events, and\n\
             one with a negative total. Then {REPUBLISHED} rows lose their mark, as when a relay is killed, and\n\
             another producer repeats some events. orders.wasm applies it all to SQLite.\n",
            events.len()
        ))?;
    }
    store.run_script(&insert(&events)).await?;
    let story = tokio::time::timeout(PATIENCE, play(settings, &store, &events)).await;
    let report =
        story.context("the demo did not finish. Run it with `--set log=debug` to see why")??;
    let relay = report.relay.context("the relay did not report")?;
    print(&args, &store, &report.groups[0], &relay.counts).await
}

/// The example's events, and one that breaks a rule.
fn events() -> Result<Vec<Value>> {
    let mut events = EVENTS.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let mut bad = events[0].clone();
    bad["event_id"] = json!("bad-total");
    bad["order_id"] = json!(uuid::Uuid::max().to_string());
    bad["total"] = json!(-5);
    events.push(bad);
    Ok(events)
}

/// What the order service would do in its own transactions.
fn insert(events: &[Value]) -> String {
    format!(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, created_at)
         SELECT value ->> 'event_id', 'Order', value ->> 'order_id', value ->> 'event_type', value,
                value ->> 'event_time' FROM json_each('{}')",
        json!(events).to_string().replace('\'', "''")
    )
}

async fn play(settings: Settings, store: &Store, events: &[Value]) -> Result<HostReport> {
    let producer = Producer::new(&Cluster::new(&settings)?)?;
    let host = Host::start(settings).await?;
    let (mut reports, stop) = (host.reports(), CancellationToken::new());
    let running = tokio::spawn(host.run(stop.clone()));
    let published = |report: &HostReport| {
        report.relay.as_ref().map_or(0, |relay| relay.counts.published as usize)
    };
    reports.wait_for(|report| published(report) >= events.len()).await?;

    let unmark = format!("UPDATE outbox_event SET status = 'PROCESSING' WHERE id <= {REPUBLISHED}");
    store.run_script(&unmark).await?;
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

async fn print(
    args: &Args,
    store: &Store,
    group: &GroupReport,
    relay: &OutboxCounts,
) -> Result<()> {
    let dead =
        store.failed_events(&Filter { status: Some("dead"), ..Filter::default() }, 0, 100).await?;
    let tables = store.rows(&TABLES.map(String::from)).await?;
    if args.json {
        let dead =
            dead.iter().map(|event| json!({ "event_id": event.event_id, "reason": event.reason }));
        let tables = tables.iter().map(|rows| (rows.table.clone(), json!(rows)));
        return say_json(&json!({
            "relay": relay,
            "deliveries": group.deliveries(),
            "outcomes": group.outcomes,
            "dead_letters": dead.collect::<Vec<_>>(),
            "tables": tables.collect::<serde_json::Map<_, _>>(),
        }));
    }
    say(format!("relay published     {}", relay.published))?;
    say(format!("  of them again     {}", relay.republished))?;
    say(format!("deliveries          {}", group.deliveries()))?;
    say(format!("applied             {}", group.count("applied")))?;
    say(format!("duplicates skipped  {}", group.count("duplicate")))?;
    say(format!("stale, skipped      {}", group.count("skipped")))?;
    say(format!("dead letters        {}\n", dead.len()))?;
    let rows = dead
        .iter()
        .map(|event| vec![event.event_id.clone().unwrap_or_default(), event.reason.clone()]);
    say(table(&["dead letter", "reason"], rows))?;
    tables
        .iter()
        .try_for_each(|rows| say(format!("\n{}\n{}", rows.table, rows_table(rows, &rows.rows))))
}
