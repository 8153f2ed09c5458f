//! The mirror on records that have schemas.

use serde_json::{Value, json};

use super::Apicurio;
use crate::support::{Message, World, eventually_eq};

/// A world that mirrors its topic into `orders`, and creates that table.
fn mirroring(apicurio: &Apicurio, more: &str) -> World {
    let world = World::new("", 1);
    world.configure(&format!("registry.url = {:?}", apicurio.url));
    world.configure(&format!("topics.{} = {{ encoding = 'registry', {more} }}", world.name));
    world
        .set("mirror = 'orders'")
        .set(&format!("topics = [{:?}]", world.name))
        .set("evolve = true");
    world
}

/// Each of these columns, as its type and its value.
fn columns(world: &World, names: &[&str]) -> Value {
    let column =
        |name| world.db.rows(&format!("SELECT pg_typeof({name}), {name} FROM orders")).concat();
    names.iter().map(|name| (*name, column(name))).collect()
}

#[test]
fn avro_gives_each_column_its_type_and_a_corrupt_record_holds_its_key() {
    let apicurio = Apicurio::shared();
    let world = mirroring(&apicurio, "key_encoding = 'registry'");
    let order = apicurio.message("avro");
    world.send([order.clone()]);
    let host = world.start();
    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
    let expected = json!({
        "id": "bigint|7", "smallest": "bigint|-9223372036854775808", "ratio": "real|0.1",
        "weight": "double precision|-Infinity", "token": "bytea|\\x00ff", "total": "numeric|-1.50",
        "wide": "numeric|-1234567890123456789012345678901234567890.0123456789", "due": "date|1969-12-31",
        "local": "timestamp without time zone|1900-01-01 00:00:01", "either": "jsonb|\"text\"",
        "nothing": "text|null", "steps": "integer[]|{1,-1}", "stock": "jsonb|{\"a\": 1, \"b\": 2}",
    });
    let names = Vec::from_iter(expected.as_object().unwrap().keys().map(String::as_str));
    assert_eq!(columns(&world, &names), expected);

    let cut = order.value.as_ref().map(|value| value[..value.len() - 1].to_vec());
    world.send([Message { value: cut, ..order.clone() }, Message { value: None, ..order }]);
    world.expect_outcomes(&host, [1, 0, 0, 1, 1]);
    assert_eq!(world.db.count("orders"), 1);
    world.run(&["dead", "discard", "--all"]).ok();
    eventually_eq("the tombstone", || world.db.count("orders"), 0);
}

#[test]
fn zeros_of_protobuf_overwrite_their_columns() {
    let apicurio = Apicurio::shared();
    let world = mirroring(&apicurio, "format = 'plain'");
    let send = |name| {
        world.send([apicurio.message(name).key("a")]);
        world.consume();
        columns(&world, &["largest", "is_gift", "tags"])
    };
    assert_eq!(
        send("protobuf"),
        json!({ "largest": "numeric|18446744073709551615", "is_gift": "boolean|t", "tags": "text[]|{a,\"\"}" })
    );
    assert_eq!(
        send("protobuf-zeros"),
        json!({ "largest": "numeric|0", "is_gift": "boolean|f", "tags": "text[]|{}" })
    );
}
