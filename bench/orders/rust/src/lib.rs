//! For the benchmark: places an order with one write.

use std::borrow::Cow;

use semel::{Decimal, Event, Result, upsert};
use serde::Deserialize;

semel::handler!(
    handle,
    group = "order-service",
    topics = ["orders"],
    tables = ["orders", "payments"]
);

#[derive(Deserialize)]
struct Placed<'a> {
    #[serde(borrow)]
    order_id: Cow<'a, str>,
    version: i64,
    #[serde(borrow)]
    customer: Cow<'a, str>,
    total: Decimal,
    #[serde(borrow)]
    currency: Cow<'a, str>,
}

fn handle(event: &Event) -> Result {
    if event.kind() == Some("OrderPlaced") {
        placed(event, &event.json()?);
    }
    Ok(())
}

fn placed(event: &Event, order: &Placed) {
    upsert("orders")
        .key("id", &order.order_id)
        .newer("version", order.version)
        .set("customer", &order.customer)
        .set("total", &order.total)
        .set("currency", &order.currency)
        .set("status", "placed")
        .set("updated_at", event.time())
        .initial("placed_at", event.time())
        .write();
}
