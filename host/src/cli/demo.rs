//! `semel demo`.

use anyhow::Result;
use serde_json::json;

use super::output::{say, say_json, say_tables, table, tables_json};
use crate::host::demo::{self, DemoResult, REPUBLISHED};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let events = demo::events()?;
    if !args.json {
        say(format!(
            "The relay publishes {} outbox rows to an embedded broker: the order example's events, and\n\
             one with a negative total. Then {REPUBLISHED} rows lose their mark, as when a relay is killed, and\n\
             another producer repeats some events. orders.wasm applies it all to SQLite.\n",
            events.len()
        ))?;
    }
    let DemoResult { relay, group, dead, tables } = demo::run(&events).await?;
    if args.json {
        let dead =
            dead.iter().map(|event| json!({ "event_id": event.event_id, "reason": event.reason }));
        return say_json(&json!({
            "relay": relay,
            "deliveries": group.deliveries(),
            "outcomes": group.outcomes,
            "dead_letters": dead.collect::<Vec<_>>(),
            "tables": tables_json(&tables),
        }));
    }
    say(format!("relay published     {}", relay.published))?;
    say(format!("  of them again     {}", relay.republished))?;
    say(format!("deliveries          {}", group.deliveries()))?;
    say(format!("applied             {}", group.count("applied")))?;
    say(format!("duplicates skipped  {}", group.count("duplicate")))?;
    say(format!("stale, skipped      {}", group.count("skipped")))?;
    say(format!("dead letters        {}\n", dead.len()))?;
    let rows = dead.into_iter().map(|event| vec![event.event_id.unwrap_or_default(), event.reason]);
    say(table(&["dead letter", "reason"], rows))?;
    say_tables(&tables)
}
