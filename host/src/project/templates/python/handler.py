from semel import Event, Handler, upsert

handler = Handler(group="{{name}}", topics=["orders"], tables=["orders"])


@handler.on("OrderSaved")
def saved(event: Event) -> None:
    order = event.json()
    key = {"id": order["id"]}
    upsert("orders", key, {"total": order["total"]}, newer={"version": order["version"]})
