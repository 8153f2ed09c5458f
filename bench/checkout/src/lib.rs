//! For the benchmark: an event makes three writes, two of which refer to the first.

use semel::{Decimal, Event, Result, insert, upsert};
use serde::Deserialize;

semel::handler!(
    handle,
    group = "order-service",
    topics = ["orders"],
    tables = ["orders", "order_lines", "payments"]
);

#[derive(Deserialize)]
struct CheckedOut<'a> {
    order_id: &'a str,
    version: i64,
    customer: &'a str,
    total: Decimal,
    currency: &'a str,
    payment_id: &'a str,
    sku: &'a str,
}

fn handle(event: &Event) -> Result {
    let CheckedOut { order_id, version, customer, total, currency, payment_id, sku } =
        event.json()?;
    upsert("orders")
        .key("id", order_id)
        .newer("version", version)
        .set("customer", customer)
        .set("total", &total)
        .set("currency", currency)
        .set("status", "placed")
        .set("updated_at", event.time())
        .initial("placed_at", event.time())
        .write();
    insert("order_lines").key("order_id", order_id).key("line", version).set("sku", sku).write();
    insert("payments")
        .key("id", payment_id)
        .set("order_id", order_id)
        .set("amount", &total)
        .set("paid_at", event.time())
        .write();
    Ok(())
}
