"""The order read model: one row per order, and a ledger of payments."""

from semel import IGNORE, REJECT_EVENT, RETRY_EVENT, Column, Event, Handler, insert, update, upsert

handler = Handler(group="order-service", topics=["orders"], tables=["orders", "payments"])


@handler.on("OrderPlaced")
def placed(event: Event) -> None:
    order = event.json()
    key, version = {"id": order["order_id"]}, order["version"]
    # The order's details have a version of their own, so they count even after a later event.
    upsert(
        "orders",
        key,
        {
            "customer": order["customer"],
            "total": order["total"],
            "currency": order["currency"],
            "placed_at": event.time,
        },
        newer={"placed_version": version},
    )
    upsert(
        "orders",
        key,
        {"status": "placed", "updated_at": event.time},
        newer={"version": version},
        if_stale=IGNORE,
    )


@handler.on("OrderPaid")
def paid(event: Event) -> None:
    payment = event.json()
    # A late payment leaves the order alone, but still belongs in the ledger.
    update(
        "orders",
        {"id": payment["order_id"]},
        {"status": "paid", "updated_at": event.time},
        newer={"version": payment["version"]},
        if_stale=IGNORE,
    )
    insert(
        "payments",
        {"id": payment["payment_id"]},
        {"order_id": payment["order_id"], "amount": payment["amount"], "paid_at": event.time},
    )


@handler.on("OrderShipped")
def shipped(event: Event) -> None:
    order = event.json()
    update(
        "orders",
        {"id": order["order_id"]},
        {"status": "shipped", "updated_at": event.time},
        newer={"version": order["version"]},
        when=[Column("status").one_of(["paid", "shipped"], otherwise=RETRY_EVENT)],
    )


@handler.on("OrderCancelled")
def cancelled(event: Event) -> None:
    order = event.json()
    update(
        "orders",
        {"id": order["order_id"]},
        {"status": "cancelled", "updated_at": event.time},
        newer={"version": order["version"]},
        when=[Column("status").not_equals("shipped", otherwise=REJECT_EVENT)],
    )
