#include <semel.h>

SEMEL_SUBSCRIBE("{{name}}", ("orders"), ("orders"));

void semel_handle(const semel_event *event) {
    if (!semel_is(event, "OrderSaved")) return;
    semel_value order = semel_payload(event);
    semel_row *row = semel_upsert("orders");
    semel_key(row, "id", semel_get(order, "id"));
    semel_set(row, "total", semel_get(order, "total"));
    semel_newer(row, "version", semel_get(order, "version"));
}
