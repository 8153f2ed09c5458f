"""The benchmark's handler: one write for each order that is placed."""

from semel import Event, Handler, upsert

handler = Handler(group="order-service", topics=["orders"], tables=["orders", "payments"])


@handler.on("OrderPlaced")
def placed(event: Event) -> None:
    order = event.json()
    upsert(
        "orders",
        {"id": order["order_id"]},
        {
            "customer": order["customer"],
            "total": order["total"],
            "currency": order["currency"],
            "status": "placed",
            "updated_at": event.time,
        },
        newer={"version": order["version"]},
        initial={"placed_at": event.time},
    )
