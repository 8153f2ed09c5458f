//! A real Debezium copies a PostgreSQL database through the mirror, with the settings of the manual.

use rustix::process::Signal;

use super::*;
use crate::support::{Database, eventually, repository, services::Server};

/// A column's type, and a value that depends on the row's number `n`.
const TYPES: &[(&str, &str)] = &[
    ("boolean", "n % 2 = 0"),
    ("smallint", "-n"),
    ("integer", "n"),
    ("bigint", "9007199254740993 + n"),
    ("real", "n / 7.0"),
    ("float8", "n / 7.0::float8"),
    ("float8", "CASE n % 2 WHEN 0 THEN 'NaN' ELSE '-Infinity' END::float8"),
    ("numeric(30,4)", "-12345678901234567890123456.789 + n"),
    ("numeric", "trim_scale(n / 7.0)"),
    ("text", r#"'é"\' || n"#),
    ("text DEFAULT 'none'", "NULL"),
    ("varchar(9)", "n"),
    ("char(5)", "lpad(n::text, 5, '0')"),
    ("bytea", "decode(md5(n::text), 'hex')"),
    ("uuid", "md5(n::text)::uuid"),
    ("json", "json_build_object('a', n / 10.0)"),
    ("jsonb", "CASE n % 2 WHEN 0 THEN jsonb_build_array(n, 'x') ELSE to_jsonb(n::text) END"),
    ("xml", "'<a/>'"),
    ("mood", "'ok'"),
    ("date", "date '1969-12-01' + n"),
    ("date", "'infinity'"),
    ("time", "time '23:59:59.000001' + n * interval '1 s'"),
    ("timetz", "'01:02:03.5+00'"),
    ("timestamp", "timestamp '1969-12-31 23:59:59.999999' + n * interval '1 h'"),
    ("timestamp(3)", "'9999-12-31 23:59:59.999'"),
    ("timestamptz", "timestamptz '2026-01-31 18:30:00.123456+09' + n * interval '1 d'"),
    ("timestamptz", "'infinity'"),
    ("interval", "interval '1 year 2 mons -3 days 04:05:06.789' + n * interval '1 s'"),
    ("bit(10)", "n::bit(10)"),
    ("inet", "'10.0.0.1/8'"),
    ("hstore", "hstore('a', n::text)"),
    ("int4range", "int4range(0, n)"),
    ("int[]", "ARRAY[n, NULL]"),
    ("text[]", r#"ARRAY['a,"b', n::text]"#),
    ("numeric(9,2)[]", "ARRAY[n + 0.5]"),
    ("uuid[]", "ARRAY[md5(n::text)::uuid]"),
];

/// An article's body is stored apart from its row. The key changes only where the source sends it.
const SCHEMA: &str = "
    CREATE EXTENSION hstore;
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE FUNCTION large(seed int) RETURNS text LANGUAGE sql AS
        $$ SELECT string_agg(md5(seed || '-' || n), '') FROM generate_series(1, 2000) n $$;
    CREATE TABLE articles (id int PRIMARY KEY, views int, body text, scan bytea);
    CREATE TABLE pages (site text, id int, views int, body text, PRIMARY KEY (site, id));
    ALTER TABLE pages REPLICA IDENTITY FULL;";

/// Adds rows from this number on, and updates, moves and deletes some of those that there are.
fn change(source: &Database, from: i64) {
    let values = Vec::from_iter(TYPES.iter().map(|it| it.1)).join(", ");
    let (rows, few) = (
        format!("generate_series({from}, {from} + 49) n"),
        format!("generate_series({from}, {from} + 3) n"),
    );
    for sql in [
        format!("INSERT INTO types SELECT n, {values} FROM {rows}"),
        format!("INSERT INTO articles SELECT n, 0, large(n), decode(large(n), 'hex') FROM {few}"),
        format!("INSERT INTO pages SELECT 'a', n, 0, large(n) FROM {few}"),
        "UPDATE types SET c2 = c2 + 1 WHERE id % 3 = 0; UPDATE articles SET views = views + 1".into(),
        "UPDATE types SET id = -id WHERE id % 7 = 0; UPDATE pages SET site = site || 'b' WHERE id % 2 = 0".into(),
        format!("DELETE FROM types WHERE id % 5 = 0; DELETE FROM articles WHERE id = {from}"),
        format!("INSERT INTO types (id) VALUES ({from})"),
    ] {
        source.execute(&sql);
    }
}

fn rows(db: &Database, schema: &str) -> Vec<String> {
    let of_table = |table: &str| {
        let name = format!("{schema}.{table}");
        let exists = db.rows(&format!("SELECT WHERE to_regclass('{name}') IS NOT NULL")).len() == 1;
        let short = "CASE WHEN length(value::text) > 99 THEN md5(value::text) ELSE value::text END";
        let fields = format!(
            "SELECT string_agg(key || '=' || {short}, ' ' ORDER BY key) FROM jsonb_each(to_jsonb(t))"
        );
        if exists { db.rows(&format!("SELECT ({fields}) FROM {name} t")) } else { Vec::new() }
    };
    let mut rows = ["types", "articles", "pages"].map(of_table).concat();
    rows.sort();
    rows
}

#[test]
fn databases_end_equal_although_the_connector_and_the_host_are_killed_and_a_column_is_added() {
    let postgres = Server::postgres_for_debezium();
    let source = postgres.database();
    let columns = TYPES.iter().enumerate().map(|(index, it)| format!("c{index} {}", it.0));
    let columns = Vec::from_iter(columns).join(", ");
    source.execute(&format!("{SCHEMA} CREATE TABLE types (id int PRIMARY KEY, {columns})"));
    change(&source, 100);

    let world = World::new("", 1);
    let guide = fs::read_to_string(repository("docs/guides/mirror.md")).unwrap();
    let settings = guide.split("```toml\n").find(|block| block.contains("\"debezium\"")).unwrap();
    world.configure(
        "kafka.session.timeout.ms = 6000\nkafka.topic.metadata.refresh.interval.ms = 500",
    );
    world.configure(&settings.split("```").next().unwrap().replace("shop", &world.name));
    let connect = Server::debezium_on(&source, &world.name, "topic.creation.default.partitions=3");
    let is_equal = || {
        let (copied, original) = (rows(&world.db, "replica"), rows(&source, "public"));
        assert_eq!(failed(&world), [""; 0]);
        let differing =
            |one: &[String], other: &[String]| one.iter().find(|it| !other.contains(it)).cloned();
        [differing(&copied, &original), differing(&original, &copied)]
    };

    let mut host = world.start();
    // Only `stop` stores the connector's place, so each crash sends every change since then again.
    connect.control("start");
    // If it stopped within the snapshot, it would take another after the crash, and miss the deletes.
    eventually_eq("the snapshot", is_equal, [None, None]);
    connect.control("stop");
    connect.control("start");
    change(&source, 200);
    eventually_eq("the copy", is_equal, [None, None]);
    change(&source, 300);
    host.signal(Signal::KILL);
    host.wait();
    connect.control("crash");
    source.execute("ALTER TABLE articles ADD title text; UPDATE articles SET title = 'T' || id");
    change(&source, 400);
    let host = world.start();
    connect.control("start");
    change(&source, 500);
    eventually_eq("the copy", is_equal, [None, None]);

    eventually("changes that came twice", || {
        world.report(&host)["outcomes"]["duplicate"].as_u64() > Some(100)
    });
    assert_eq!(world.report(&host)["conflicts"], 0);
    assert_eq!(world.db.count("replica.articles WHERE length(body) = 64000"), 15);
    connect.control("crash");
    assert_eq!(is_equal(), [None, None]);
}
