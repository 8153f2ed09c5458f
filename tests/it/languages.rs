//! Tests that the order example, built from source in every language, gives the same rows.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    projects::{built, for_languages},
    sandbox::shortcut::assert_order_example_takes_the_shortcut,
    support::{Message, World, eventually_eq, repository},
};

for_languages!(order_example_gives_the_expected_rows: rust, python, javascript, go, c);

const SHIPPED: &str = "36f675cc-81e7-4ef5-a8e2-5d940ed90475";
const BACKWARDS: &str = "00000000-0000-4000-8000-000000000001";
const BROKEN: &str = "00000000-0000-4000-8000-000000000002";

/// Id, customer, total, currency, status, version, placed at, updated at.
const ORDERS: [&str; 5] = [
    "00000000|고객-\"9\"|9999999999.99|KRW|shipped|9007199254740995|10:03:00.000001|10:01:00.000001",
    "36f675cc|customer-17|59.90|EUR|shipped|3|09:00:00|09:25:00",
    "6513270e|customer-23|1250.00|USD|shipped|4|09:05:00|09:45:00",
    "9531985d|customer-17|18.35|EUR|cancelled|2|09:15:00|09:30:00",
    "d23f0824|customer-42|45000.00|KRW|paid|3|09:40:00|09:55:00",
];

/// Order, amount, paid at.
const PAYMENTS: [&str; 6] = [
    "36f675cc|59.90|09:10:00",
    "6513270e|1000.00|09:20:00",
    "6513270e|250.00|09:35:00",
    "d23f0824|45000.00|09:55:00",
    "00000000|0.07|10:02:00.000001",
    "36f675cc|5.00|10:04:00.000001",
];

/// What events.jsonl leaves out. Event `n` happens `n` minutes after ten.
fn awkward_events() -> Vec<String> {
    // Past 2^53, where a float can no longer tell one version from the next.
    let version = |n: i64| 9_007_199_254_740_992 + n;
    let payment = |n| format!("00000000-0000-4000-8000-00000000010{n}");
    let placed =
        |total: Value| json!({"version": 1, "customer": "c", "total": total, "currency": "EUR"});
    let events = [
        ("early-shipment", "OrderShipped", BACKWARDS, json!({"version": version(3)})),
        (
            "early-payment",
            "OrderPaid",
            BACKWARDS,
            json!({"version": version(2), "payment_id": payment(1), "amount": 0.07}),
        ),
        (
            "placement",
            "OrderPlaced",
            BACKWARDS,
            json!({"version": version(1), "customer": "고객-\"9\"", "total": 9_999_999_999.99, "currency": "KRW"}),
        ),
        (
            "late-payment",
            "OrderPaid",
            SHIPPED,
            json!({"version": 2, "payment_id": payment(2), "amount": 5}),
        ),
        ("late-cancellation", "OrderCancelled", SHIPPED, json!({"version": 2})),
        ("cancellation-after-shipment", "OrderCancelled", SHIPPED, json!({"version": 4})),
        ("unknown-kind", "OrderViewed", SHIPPED, json!({})),
        ("half-a-cent", "OrderPlaced", BROKEN, placed(json!(1.005))),
        ("no-number", "OrderPlaced", BROKEN, placed(json!("ten"))),
        (
            "no-customer",
            "OrderPlaced",
            BROKEN,
            json!({"version": 1, "total": 1, "currency": "EUR"}),
        ),
        ("no-version", "OrderShipped", SHIPPED, json!({})),
    ];
    let line = |(minute, (id, kind, order, mut body)): (u8, (&str, &str, &str, Value))| {
        body["event_id"] = id.into();
        body["event_type"] = kind.into();
        body["event_time"] = format!("2026-03-02T10:{minute:02}:00.000001Z").into();
        body["order_id"] = order.into();
        body.to_string()
    };
    (1..).zip(events).map(line).collect()
}

fn gives_the_expected_rows(component: &Path) {
    let read = |file| fs::read_to_string(repository("examples/orders").join(file)).unwrap();
    let world = World::new(&read("schema.sql"), 1).with_orders();
    world.install(component, "orders.wasm");
    let lines =
        read("events.jsonl").lines().map(String::from).chain(awkward_events()).collect::<Vec<_>>();
    world.send(lines.iter().map(|line| {
        let body: Value = serde_json::from_str(line).unwrap();
        Message::body(line).key(body["order_id"].as_str().unwrap())
    }));
    let _host = world.start();
    world.drain();

    let failed = || world.db.rows("SELECT event_id, status FROM semel.failed_event ORDER BY 1");
    let dead =
        ["cancellation-after-shipment", "half-a-cent", "no-customer", "no-number", "no-version"];
    eventually_eq("the early events to apply", failed, dead.map(|id| format!("{id}|dead")));
    let orders = "SET timezone = UTC; SELECT left(id::text, 8), customer, total, currency, status, \
                  version, placed_at::time, updated_at::time FROM orders ORDER BY id";
    assert_eq!(world.db.rows(orders), ORDERS);
    let payments = "SET timezone = UTC; \
                    SELECT left(order_id::text, 8), amount, paid_at::time FROM payments ORDER BY 3";
    assert_eq!(world.db.rows(payments), PAYMENTS);
}

fn order_example_gives_the_expected_rows(language: &str) {
    let component = built(language, &repository("examples/orders").join(language));
    gives_the_expected_rows(&component);
    if matches!(language, "rust" | "c") {
        assert_order_example_takes_the_shortcut(&component);
    }
}

#[test]
fn committed_plugin_gives_the_expected_rows() {
    gives_the_expected_rows(&repository("plugins/orders.wasm"));
}
