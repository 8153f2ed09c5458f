/* The order read model: one row per order, and a ledger of payments. */

#include <semel.h>

SEMEL_SUBSCRIBE("order-service", ("orders"), ("orders", "payments"));

static void placed(semel_value order, semel_value time) {
    semel_row *row = semel_upsert("orders");
    semel_key(row, "id", semel_get(order, "order_id"));
    semel_newer(row, "version", semel_get(order, "version"));
    semel_set(row, "customer", semel_get(order, "customer"));
    semel_set(row, "total", semel_get(order, "total"));
    semel_set(row, "currency", semel_get(order, "currency"));
    semel_set(row, "status", semel_text("placed"));
    semel_set(row, "updated_at", time);
    semel_initial(row, "placed_at", time);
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
    semel_value version = semel_get(payment, "version");
    semel_when(order, "version", SEMEL_IS(LESS_THAN, version), SEMEL_IGNORE);
    semel_set(order, "version", version);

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
