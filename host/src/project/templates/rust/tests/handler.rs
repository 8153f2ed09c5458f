// `include!` refuses a file with `//!` or `#![...]`. If src/lib.rs gets one, move the tests there.
include!("../src/lib.rs");

#[test]
fn saved_order_is_written_if_it_is_newer() -> semel::Result {
    let order = semel::json!({"id": "order-1", "version": 2, "total": "59.90"});
    let writes = semel::testing::TestEvent::new("OrderSaved").json(order).run(handle)?;

    let row = semel::upsert("orders").key("id", "order-1");
    assert_eq!(writes, [row.set("total", "59.90").newer("version", 2).into()]);
    Ok(())
}
