//! Change events from MySQL.

use std::{fs, process::Command};

use super::*;
use crate::support::{debezium::documented_properties, repository};

/// A column's type, a value in SQL, and the JSON that a handler gets.
const TYPES: &[(&str, &str, &str)] = &[
    ("boolean", "true", "1"),
    ("bigint", "9007199254740993", "9007199254740993"),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
    ("double", "1.5", "1.5"),
    ("decimal(30,4)", "-12345678901234567890123456.789", "-12345678901234567890123456.7890"),
    ("varchar(9) DEFAULT 'none'", "NULL", "null"),
    ("text", "'é'", r#""é""#),
    ("blob", "x'00ff'", r#""AP8=""#),
    ("json", r#"'{"a": [1]}'"#, r#"{"a":[1]}"#),
    ("enum('a','b')", "'b'", r#""b""#),
    ("set('a','b')", "'a,b'", r#""a,b""#),
    ("bit(10)", "b'0100000011'", r#""0100000011""#),
    ("year", "2026", "2026"),
    ("date", "'1969-12-31'", r#""1969-12-31""#),
    ("time(6)", "'-100:02:03'", r#""-100:02:03""#),
    ("datetime", "'2026-01-31 09:30:00'", r#""2026-01-31T09:30:00""#),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", r#""9999-12-31T23:59:59.999999""#),
    ("timestamp", "'2026-01-31 09:30:00'", r#""2026-01-31T09:30:00Z""#),
];

const CHANGES: &str = "
    INSERT INTO prices VALUES (1, 4), (2, 4);
    BEGIN; UPDATE prices SET n = 5 WHERE id = 1; UPDATE prices SET n = 4 WHERE id = 1;
        UPDATE prices SET n = 5 WHERE id = 1; COMMIT;
    UPDATE prices SET id = 3 WHERE id = 2;
    INSERT INTO keyless VALUES (1), (1);
    SET binlog_transaction_compression = ON;
    BEGIN; UPDATE prices SET n = 6 WHERE id = 1; UPDATE prices SET n = 7 WHERE id = 1; COMMIT;
    SET binlog_transaction_compression = OFF;
    TRUNCATE prices;
    INSERT INTO done VALUES (1);";

#[test]
#[ignore = "needs MySQL: run tests/debezium-mysql"]
fn changes_are_plain_and_apply_once_although_the_connector_sends_them_again() {
    let mysql = Server::new("mysql").started();
    let execute = |sql: &str| {
        let file = mysql.folder().join("input.sql");
        fs::write(&file, sql).unwrap();
        let mut command = Command::new(repository("tests/services/mysql"));
        command.arg("run").arg(mysql.folder().join("server"));
        assert!(command.stdin(fs::File::open(file).unwrap()).status().unwrap().success());
    };
    let (columns, values) = columns_and_values(TYPES);
    execute(&format!(
        "CREATE DATABASE shop; USE shop;
         CREATE TABLE prices (id int PRIMARY KEY, n int);
         CREATE TABLE keyless (n int);
         CREATE TABLE done (id int PRIMARY KEY);
         CREATE TABLE types (id int PRIMARY KEY, {columns});
         INSERT INTO types VALUES (1, {values});"
    ));
    let (world, route) = world();
    let properties = format!(
        "{}
         connector.class=io.debezium.connector.mysql.MySqlConnector
         database.port={}
         database.user=root
         database.server.id=2
         database.include.list=shop
         bigint.unsigned.handling.mode=precise
         schema.history.internal.kafka.bootstrap.servers={}
         schema.history.internal.kafka.topic={}.history
         {route}",
        documented_properties("reference/change-events.md"),
        mysql.ports[0],
        world.kafka.brokers,
        world.name
    );
    let first = send_twice(&world, &Server::debezium("mysql", &properties), || {
        execute(&format!("USE shop; INSERT INTO types VALUES (2, {values}); {CHANGES}"));
    });

    let types = of_table(&first, "types");
    assert_eq!(summary(&types), [r#"read {"id":1}"#, r#"create {"id":2}"#]);
    types.iter().for_each(|change| assert_row(change, TYPES));
    assert_eq!(
        kinds(&first, "prices"),
        "create create update update update delete create update update truncate"
    );
    assert_eq!(kinds(&first, "keyless"), "create create");
    assert!(first.iter().any(|it| it.is_ignored && it.kind == "schema"));
    consume(&world, 1);
}
