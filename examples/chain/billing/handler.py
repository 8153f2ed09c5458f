"""The first group: it invoices each order once, and says so through the outbox."""

from uuid import UUID, uuid5

from semel import SKIP_EVENT, Event, Handler, insert

handler = Handler(group="billing", topics=["orders"], tables=["invoices", "outbox_event"])


@handler.on("OrderPlaced")
def placed(event: Event) -> None:
    order = event.json()
    invoice = {"customer": order["customer"], "amount": order["total"]}
    insert("invoices", {"order_id": order["order_id"]}, invoice, if_exists=SKIP_EVENT)
    # The id is derived, so a replay names the same event and emits nothing new.
    insert(
        "outbox_event",
        {"event_id": uuid5(UUID(order["order_id"]), "InvoiceIssued")},
        {
            "aggregate_type": "Invoice",
            "aggregate_id": order["order_id"],
            "event_type": "InvoiceIssued",
            "payload": {"invoice": order["order_id"], **invoice},
        },
    )
