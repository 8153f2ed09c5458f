//! The order example, through the real pipeline, on the embedded broker and SQLite.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::output::{rows_table, say, say_json, table};
use crate::{
    admin::{GroupReport, HostReport},
    host::Host,
    kafka::{Cluster, EmbeddedBroker, Producer},
    model::Record,
    settings::{Secret, Settings},
    store::{Filter, Store},
};

const PLUGIN: &[u8] = include_bytes!("../../../plugins/orders.wasm");
const SCHEMA: &str = include_str!("../../../examples/orders/schema.sql");
const EVENTS: &str = include_str!("../../../examples/orders/events.jsonl");
const TOPIC: &str = "orders";
const TABLES: [&str; 2] = ["orders", "payments"];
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
        ..Settings::default()
    };
    let store = Store::open(&settings).await?;
    store.run_script(SCHEMA).await?;

    let records = traffic()?;
    if !args.json {
        say(format!(
            "Sending {} records to an embedded broker: the order example's events, some of them twice,\n\
             and one with a negative total. orders.wasm applies them to SQLite.\n",
            records.len()
        ))?;
    }
    Producer::new(&Cluster::new(&settings)?)?.send(TOPIC, &records).await?;
    let group = consume(settings, records.len() as u64).await?;
    print(&args, &store, &group).await
}

/// What producers really send: retries, a republished stretch, and a record that breaks a rule.
fn traffic() -> Result<Vec<Record>> {
    let events = EVENTS.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let mut bad = events[0].clone();
    bad["event_id"] = json!("bad-total");
    bad["order_id"] = json!(uuid::Uuid::max().to_string());
    bad["total"] = json!(-5);
    let retried = events
        .iter()
        .enumerate()
        .flat_map(|(place, event)| std::iter::repeat_n(event, 1 + usize::from(place % 3 == 2)));
    let record = |event: &Value| Record {
        key: event["order_id"].as_str().map(Vec::from),
        value: Some(event.to_string().into()),
        ..Record::default()
    };
    Ok(retried.chain([&bad]).chain(&events[..3]).map(record).collect())
}

async fn consume(settings: Settings, deliveries: u64) -> Result<GroupReport> {
    let host = Host::start(settings).await?;
    let (mut reports, stop) = (host.reports(), CancellationToken::new());
    let running = tokio::spawn(host.run(stop.clone()));
    let is_done = |report: &HostReport| {
        report.groups.first().is_some_and(|group| group.deliveries() >= deliveries)
    };
    let done = tokio::time::timeout(PATIENCE, reports.wait_for(is_done)).await;
    let group = done
        .context("the demo did not finish. Run it with `--set log=debug` to see why")??
        .groups[0]
        .clone();
    stop.cancel();
    running.await?;
    Ok(group)
}

async fn print(args: &Args, store: &Store, group: &GroupReport) -> Result<()> {
    let dead =
        store.failed_events(&Filter { status: Some("dead"), ..Filter::default() }, 0, 100).await?;
    let tables = store.rows(&TABLES.map(String::from)).await?;
    if args.json {
        let dead =
            dead.iter().map(|event| json!({ "event_id": event.event_id, "reason": event.reason }));
        let tables = tables.iter().map(|rows| (rows.table.clone(), json!(rows)));
        return say_json(&json!({
            "deliveries": group.deliveries(),
            "outcomes": group.outcomes,
            "dead_letters": dead.collect::<Vec<_>>(),
            "tables": tables.collect::<serde_json::Map<_, _>>(),
        }));
    }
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
