/* For the benchmark: places an order with one write. */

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

void semel_handle(const semel_event *event) {
    if (semel_is(event, "OrderPlaced")) placed(semel_payload(event), semel_time(event->occurred_at));
}
