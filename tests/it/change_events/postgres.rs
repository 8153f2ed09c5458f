//! Change events from PostgreSQL.

use std::fs;

use super::*;
use crate::registry::Apicurio;

/// A column's type, a value in SQL, and the JSON that a handler gets.
const TYPES: &[(&str, &str, &str)] = &[
    ("boolean", "true", "true"),
    ("smallint", "-2", "-2"),
    ("bigint", "9007199254740993", "9007199254740993"),
    ("real", "1.1", "1.1"),
    ("float8", "'-Infinity'", r#""-Infinity""#),
    ("numeric(30,4)", "-12345678901234567890123456.789", "-12345678901234567890123456.7890"),
    ("numeric", "0.0001", "0.0001"),
    ("money", "12.34", "12.34"),
    ("text", r#"'é"'"#, r#""é\"""#),
    ("text DEFAULT 'none'", "NULL", "null"),
    ("char(3)", "'a'", r#""a  ""#),
    ("bytea", r"'\x00ff'", r#""AP8=""#),
    ("uuid", "'0B9F6C1E52A74D389C417E2F8A6D3B05'", r#""0b9f6c1e-52a7-4d38-9c41-7e2f8a6d3b05""#),
    ("json", r#"'{"a": 1.10}'"#, r#"{"a":1.10}"#),
    ("jsonb", r#"'[1, "x"]'"#, r#"[1,"x"]"#),
    ("xml", "'<a/>'", r#""<a/>""#),
    ("mood", "'ok'", r#""ok""#),
    ("date", "'1969-12-31'", r#""1969-12-31""#),
    ("date", "'infinity'", r#""infinity""#),
    ("time", "'23:59:59.000001'", r#""23:59:59.000001""#),
    ("time(3)", "'01:02:03.45'", r#""01:02:03.450""#),
    ("timetz", "'10:02:03.5+09'", r#""01:02:03.5Z""#),
    ("timestamp", "'9999-12-31 23:59:59.999999'", r#""9999-12-31T23:59:59.999999""#),
    ("timestamp", "'-infinity'", r#""-infinity""#),
    ("timestamp(3)", "'1969-12-31 23:59:59.999'", r#""1969-12-31T23:59:59.999""#),
    ("timestamptz", "'2026-01-31 18:30:00.123456+09'", r#""2026-01-31T09:30:00.123456Z""#),
    ("interval", "'1 year 2 mons -3 days 04:05:06.789'", r#""P1Y2M-3DT4H5M6.789S""#),
    ("bit(10)", "B'0100000011'", r#""0100000011""#),
    ("varbit", "B'101'", r#""101""#),
    ("inet", "'10.0.0.1/8'", r#""10.0.0.1/8""#),
    ("hstore", "'a=>b'", r#"{"a":"b"}"#),
    ("int4range", "'[1,5)'", r#""[1,5)""#),
    ("int[]", "'{1,NULL}'", "[1,null]"),
    ("numeric(5,2)[]", "'{1.5}'", "[1.50]"),
    ("date[]", "'{2026-01-31}'", r#"["2026-01-31"]"#),
    ("jsonb[]", r#"ARRAY['{"a":1}'::jsonb]"#, r#"[{"a":1}]"#),
];

const SCHEMA: &str = "
    CREATE EXTENSION hstore;
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE scripts (id int PRIMARY KEY, writes jsonb NOT NULL, price numeric NOT NULL DEFAULT 1);
    CREATE TABLE keyless (n int);
    CREATE TABLE done (id int PRIMARY KEY);
    CREATE TABLE large (id int PRIMARY KEY, n int, t text, b bytea, j jsonb, ints int[], texts text[],
        uuids uuid[], h hstore);
    CREATE FUNCTION put(n int) RETURNS jsonb LANGUAGE sql AS
        $$ SELECT format('[{\"upsert\": \"items\", \"key\": {\"id\": 1}, \"values\": {\"n\": %s}}]', n)::jsonb $$;";

/// Each is a transaction. The puppet handler runs the `writes` of a row of `scripts`.
const CHANGES: &[&str] = &[
    "INSERT INTO scripts VALUES (1, put(4)); UPDATE scripts SET writes = put(5); UPDATE scripts SET writes = put(4)",
    "UPDATE scripts SET id = 2",
    "DELETE FROM scripts",
    "COPY scripts (id, writes) FROM PROGRAM 'printf ''3\\t[]\\n4\\t[]\\n'''",
    "COPY keyless FROM PROGRAM 'printf ''1\\n1\\n2\\n'''",
    "TRUNCATE scripts, keyless",
    "INSERT INTO large SELECT 1, 1, string_agg(t, ''), decode(string_agg(t, ''), 'hex'), jsonb_agg(t),
         array_agg(hashtext(t)), array_agg(t), array_agg(t::uuid), hstore(array_agg(t), array_agg(t))
     FROM (SELECT md5(n::text) FROM generate_series(1, 600) n) texts (t)",
    "UPDATE large SET n = 2",
    "UPDATE large SET id = 2",
    "ALTER TABLE large REPLICA IDENTITY FULL; UPDATE large SET id = 3",
    "SELECT pg_logical_emit_message(true, 'note', 'a'), pg_logical_emit_message(false, 'note', 'b')",
    "INSERT INTO done VALUES (1)",
];

#[test]
fn changes_are_plain_and_apply_once_although_the_connector_sends_them_again() {
    let postgres = Server::postgres_for_debezium();
    let source = postgres.database();
    let (columns, values) = columns_and_values(TYPES);
    let insert = |id| source.execute(&format!("INSERT INTO types VALUES ({id}, {values})"));
    source.execute(&format!("{SCHEMA} CREATE TABLE types (id int PRIMARY KEY, {columns})"));
    (1..3).for_each(insert);
    let (world, route) = world();
    let more = format!("{route}\nprovide.transaction.metadata=true\nheartbeat.interval.ms=1000");
    let connect = Server::debezium_on(&source, "shop", &more);
    let first = send_twice(&world, &connect, || {
        insert(3);
        CHANGES.iter().for_each(|sql| source.execute(sql));
    });

    let types = of_table(&first, "types");
    assert_eq!(summary(&types), [r#"read {"id":1}"#, r#"read {"id":2}"#, r#"create {"id":3}"#]);
    assert_row(types[0], TYPES);
    assert_row(types[2], TYPES);
    let decimal = types[2].row_type.as_ref().unwrap().field("c5").unwrap();
    assert_eq!(**decimal, ValueType::Decimal { limits: Some((30, 4)) });
    assert_eq!(types[2].attributes["source.schema"], "public");
    assert_eq!(types[2].attributes["source.db"], source.name);

    assert_eq!(
        kinds(&first, "scripts"),
        "create update update delete create delete create create truncate"
    );
    assert_eq!(kinds(&first, "keyless"), "create create create truncate");
    let copied = &of_table(&first, "scripts")[6..8];
    assert_eq!(copied[0].attributes["source.lsn"], copied[1].attributes["source.lsn"]);
    for kind in ["tombstone", "heartbeat", "transaction"] {
        assert!(first.iter().any(|it| it.is_ignored && it.kind == kind), "no {kind}");
    }
    assert!(first.iter().any(|it| it.row == json!({ "prefix": "note", "content": "Yg==" })));

    let large = of_table(&first, "large");
    assert_eq!(kinds(&first, "large"), "create update delete delete create");
    assert_eq!(large[1].row, json!({ "id": 1, "n": 2 }));
    assert_eq!(large[1].attributes["unchanged"], r#"["t","b","j","ints","texts","uuids","h"]"#);
    assert_eq!(large[4].row["h"], large[0].row["h"]);

    consume(&world, 3);
    assert_eq!(world.db.rows("SELECT new->>'n' FROM audit ORDER BY place"), ["4", "5", "4", "4"]);
    let lost =
        "semel.failed_event WHERE cause = 'decode' AND reason LIKE '%REPLICA IDENTITY FULL%'";
    assert_eq!(world.db.count(lost), 1);

    let in_avro = send_in_avro(&world, &connect);
    let mut expected = from_log(&first);
    // Apicurio's converter has no setting that keeps a null from becoming its column's default.
    expected[0].1["c9"] = json!("none");
    assert_eq!(from_log(&in_avro), expected);
    assert_eq!(of_table(&in_avro, "types")[0].row_type, types[2].row_type);
    assert_eq!(
        of_table(&in_avro, "large")[1].attributes["unchanged"],
        large[1].attributes["unchanged"]
    );
}

/// Has the connector send its changes once more, to another topic and through a schema registry.
fn send_in_avro(world: &World, connect: &Server) -> Vec<Change> {
    let (apicurio, topic) = (Apicurio::shared(), format!("{}.avro", world.name));
    let own_api = apicurio.url.replace("ccompat/v7", "registry/v2");
    let file = connect.folder().join("connector.properties");
    let mut properties = fs::read_to_string(&file).unwrap();
    for side in ["key", "value"] {
        properties += &format!(
            "\n{side}.converter=io.apicurio.registry.utils.converter.AvroConverter
             {side}.converter.apicurio.registry.url={own_api}
             {side}.converter.apicurio.registry.auto-register=true
             {side}.converter.apicurio.registry.as-confluent=true
             {side}.converter.apicurio.registry.use-id=contentId
             {side}.converter.apicurio.registry.headers.enabled=false"
        );
    }
    fs::write(file, format!("{properties}\ntransforms.route.replacement={topic}")).unwrap();
    world.kafka.create_topic(&topic, 1);
    connect.control("start");
    let changes = || changes_in(world, &topic, Some(&apicurio.url));
    eventually("the last change", || !of_table(&changes(), "done").is_empty());
    changes()
}
