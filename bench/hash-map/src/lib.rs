//! For the benchmark: places an order as the example does, but uses WASI for a `HashMap`'s seed.

use std::collections::HashMap;

use semel::{Decimal, Event, Result, upsert};
use serde::Deserialize;

semel::handler!(handle, group = "order-service", topics = ["orders"], tables = ["orders"]);

#[derive(Deserialize)]
struct Placed<'a> {
    order_id: &'a str,
    version: i64,
    customer: &'a str,
    total: Decimal,
    currency: &'a str,
}

fn handle(event: &Event) -> Result {
    let statuses = HashMap::from([("OrderPlaced", "placed"), ("OrderPaid", "paid")]);
    let status = event.kind().and_then(|kind| statuses.get(kind)).ok_or("an unknown kind")?;
    let order: Placed = event.json()?;
    upsert("orders")
        .key("id", order.order_id)
        .newer("version", order.version)
        .set("customer", order.customer)
        .set("total", &order.total)
        .set("currency", order.currency)
        .set("status", *status)
        .set("updated_at", event.time())
        .initial("placed_at", event.time())
        .write();
    Ok(())
}
