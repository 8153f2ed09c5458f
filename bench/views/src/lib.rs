//! For the benchmark: an event makes one write with the rules greatest, least and merge.

use semel::{Event, Result, serde_json, upsert};
use serde::Deserialize;

semel::handler!(handle, group = "order-service", topics = ["orders"], tables = ["order_views"]);

#[derive(Deserialize)]
struct Viewed<'a> {
    order_id: &'a str,
    prefs: serde_json::Value,
}

fn handle(event: &Event) -> Result {
    let Viewed { order_id, prefs } = event.json()?;
    upsert("order_views")
        .key("order_id", order_id)
        .least("first_seen", event.time())
        .greatest("last_seen", event.time())
        .merge("prefs", prefs)
        .write();
    Ok(())
}
