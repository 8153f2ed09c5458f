"""The second group: it books what billing has invoiced."""

from semel import Event, Handler, insert

handler = Handler(group="accounts", topics=["outbox.event.Invoice"], tables=["receivables"])


@handler.on("InvoiceIssued")
def issued(event: Event) -> None:
    invoice = event.json()
    insert(
        "receivables",
        {"invoice": invoice["invoice"]},
        {"customer": invoice["customer"], "amount": invoice["amount"]},
    )
