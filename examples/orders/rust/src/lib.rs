//! The order read model: one row per order, and a ledger of payments.

use std::borrow::Cow;

use semel::{
    Decimal, Event,
    Fallback::{Ignore, RejectEvent, RetryEvent},
    Result, Update, insert, not_equals, one_of, update, upsert,
};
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

#[derive(Deserialize)]
struct Paid<'a> {
    #[serde(borrow)]
    order_id: Cow<'a, str>,
    version: i64,
    #[serde(borrow)]
    payment_id: Cow<'a, str>,
    amount: Decimal,
}

#[derive(Deserialize)]
struct Changed<'a> {
    #[serde(borrow)]
    order_id: Cow<'a, str>,
    version: i64,
}

fn handle(event: &Event) -> Result {
    match event.kind() {
        Some("OrderPlaced") => placed(event, &event.json()?),
        Some("OrderPaid") => paid(event, &event.json()?),
        Some("OrderShipped") => shipped(event, &event.json()?),
        Some("OrderCancelled") => cancelled(event, &event.json()?),
        _ => {}
    }
    Ok(())
}

/// The details have a version of their own, so they still apply after a later change of status.
fn placed(event: &Event, order: &Placed) {
    upsert("orders")
        .key("id", &order.order_id)
        .newer("placed_version", order.version)
        .set("customer", &order.customer)
        .set("total", &order.total)
        .set("currency", &order.currency)
        .set("placed_at", event.time())
        .write();
    upsert("orders")
        .key("id", &order.order_id)
        .newer("version", order.version)
        .if_stale(Ignore)
        .set("status", "placed")
        .set("updated_at", event.time())
        .write();
}

fn paid(event: &Event, payment: &Paid) {
    // A late payment leaves the order alone, but still belongs in the ledger.
    set_status(event, &payment.order_id, "paid")
        .newer("version", payment.version)
        .if_stale(Ignore)
        .write();
    insert("payments")
        .key("id", &payment.payment_id)
        .set("order_id", &payment.order_id)
        .set("amount", &payment.amount)
        .set("paid_at", event.time())
        .write();
}

fn shipped(event: &Event, order: &Changed) {
    set_status(event, &order.order_id, "shipped")
        .newer("version", order.version)
        .when("status", one_of(["paid", "shipped"]), RetryEvent)
        .write();
}

fn cancelled(event: &Event, order: &Changed) {
    set_status(event, &order.order_id, "cancelled")
        .newer("version", order.version)
        .when("status", not_equals("shipped"), RejectEvent)
        .write();
}

/// The event waits if the order has not been placed yet.
fn set_status<'a>(event: &Event, order_id: &'a str, status: &'a str) -> Update<'a> {
    update("orders").key("id", order_id).set("status", status).set("updated_at", event.time())
}
