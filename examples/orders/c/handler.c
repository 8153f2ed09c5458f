/* The order read model: one row per order, and a ledger of payments. */

#include <semel.h>

SEMEL_SUBSCRIBE("order-service", ("orders"), ("orders", "payments"));

/* The details have a version of their own, so they still apply after a later change of status. */
static void placed(semel_value order, semel_value time) {
    semel_value id = semel_get(order, "order_id"), version = semel_get(order, "version");
    semel_row *details = semel_upsert("orders");
    semel_key(details, "id", id);
    semel_newer(details, "placed_version", version);
    semel_set(details, "customer", semel_get(order, "customer"));
    semel_set(details, "total", semel_get(order, "total"));
    semel_set(details, "currency", semel_get(order, "currency"));
    semel_set(details, "placed_at", time);

    semel_row *status = semel_upsert("orders");
    semel_key(status, "id", id);
    semel_newer(status, "version", version);
    semel_if_stale(status, SEMEL_IGNORE);
    semel_set(status, "status", semel_text("placed"));
    semel_set(status, "updated_at", time);
}

/* The event waits if the order has not been placed yet. */
static semel_row *set_status(semel_value order, semel_value time, const char *status) {
    semel_row *row = semel_update("orders", SEMEL_RETRY_EVENT);
    semel_key(row, "id", semel_get(order, "order_id"));
    semel_set(row, "status", semel_text(status));
    semel_set(row, "updated_at", time);
    return row;
}

static void paid(semel_value payment, semel_value time) {
    /* A late payment leaves the order alone, but still belongs in the ledger. */
    semel_row *order = set_status(payment, time, "paid");
    semel_newer(order, "version", semel_get(payment, "version"));
    semel_if_stale(order, SEMEL_IGNORE);

    semel_row *entry = semel_insert("payments", SEMEL_IGNORE);
    semel_key(entry, "id", semel_get(payment, "payment_id"));
    semel_set(entry, "order_id", semel_get(payment, "order_id"));
    semel_set(entry, "amount", semel_get(payment, "amount"));
    semel_set(entry, "paid_at", time);
}

static void shipped(semel_value order, semel_value time) {
    semel_row *row = set_status(order, time, "shipped");
    semel_newer(row, "version", semel_get(order, "version"));
    semel_when(row, "status", SEMEL_ONE_OF(semel_text("paid"), semel_text("shipped")), SEMEL_RETRY_EVENT);
}

static void cancelled(semel_value order, semel_value time) {
    semel_row *row = set_status(order, time, "cancelled");
    semel_newer(row, "version", semel_get(order, "version"));
    semel_when(row, "status", SEMEL_IS(NOT_EQUALS, semel_text("shipped")), SEMEL_REJECT_EVENT);
}

void semel_handle(const semel_event *event) {
    semel_value time = semel_time(event->occurred_at);
    if (semel_is(event, "OrderPlaced")) placed(semel_payload(event), time);
    if (semel_is(event, "OrderPaid")) paid(semel_payload(event), time);
    if (semel_is(event, "OrderShipped")) shipped(semel_payload(event), time);
    if (semel_is(event, "OrderCancelled")) cancelled(semel_payload(event), time);
}
