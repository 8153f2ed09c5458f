semel::handler!(handle, group = "{{name}}", topics = ["orders"], tables = ["orders"]);

#[derive(serde::Deserialize)]
struct Order {
    id: String,
    version: i64,
    total: semel::Decimal,
}

fn handle(event: &semel::Event) -> semel::Result {
    let Some("OrderSaved") = event.kind() else { return Ok(()) };
    let Order { id, version, total } = event.json()?;
    semel::upsert("orders").key("id", id).set("total", total).newer("version", version).write();
    Ok(())
}
