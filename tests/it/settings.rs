//! Tests where settings come from, and what a user is told when something is wrong at the start.

use std::{fs, time::Duration};

use semel::settings::{Isolation, Settings};

use crate::support::{
    Database, Host, Message, Ran, World, events::ITEMS, load_settings, semel, services::free_port,
};

const PASSWORD: &str = "hunter2-secret";

fn load(file: &str, variables: &[(&str, &str)], flags: &[&str]) -> Settings {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
    load_settings(file, variables, &flags).unwrap()
}

fn run_with(file: &str, arguments: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("semel.toml"), file).unwrap();
    fs::create_dir(folder.path().join("plugins")).unwrap();
    let ran =
        Ran::of(semel(folder.path()).args(["run", "--set", "startup_timeout=3s"]).args(arguments));
    assert!(!ran.stderr.contains(PASSWORD), "{}", ran.stderr);
    ran
}

#[test]
fn flag_wins_over_variable_and_variable_over_file() {
    let file = "brokers = 'file:1'\nplugins = 'file'\ndatabase_connections = 3\n[groups.Order-Service]\nbatch_size = 5";
    let variables = [
        ("SEMEL_BROKERS", "variable:1"),
        ("SEMEL_PLUGINS", "variable"),
        ("SEMEL_GROUPS__ORDER_SERVICE__TOPICS", "['a', 'b']"),
        ("SEMEL_KAFKA__SASL_PASSWORD", "007"),
        ("SEMEL_PORT", "tcp://set-by-kubernetes"),
    ];
    let settings =
        load(file, &variables, &["brokers=flag:1", "groups.Order-Service.hold_key=true"]);

    assert_eq!(
        (&*settings.brokers, settings.plugins.to_str(), settings.database_connections),
        ("flag:1", Some("variable"), 3)
    );
    let group = &settings.groups["Order-Service"];
    assert_eq!((group.batch_size, group.hold_key), (5, true));
    assert_eq!(group.topics.as_deref().unwrap(), ["a", "b"]);
    assert_eq!(settings.kafka["sasl.password"].expose(), "007");
}

#[test]
fn file_as_people_type_it_reads_like_a_clean_one() {
    let clean = "[kafka]\n\"security.protocol\" = 'SSL'\n[topics.\"a.B\"]\nformat = 'debezium-outbox'\n\
                 [groups.g]\nisolation = 'batch'\nwait_limit = '90m'\nsettings = { Rate = '1.10' }";
    let typed = "\u{feff}[Kafka]\r\nsecurity.protocol = 'SSL'\r\n\r\n[topics.\"a.B\"]\r\nFormat = 'Debezium_Outbox'\r\n\
                 [Groups.g]\r\nISOLATION = 'Batch'\r\nwait-limit = '1 hour 30 minutes'\r\nsettings = { Rate = 1.10 }\r\n";
    let (clean, typed) = (load(clean, &[], &[]), load(typed, &[], &[]));

    assert_eq!(format!("{typed:?}"), format!("{clean:?}"));
    let group = &typed.groups["g"];
    assert_eq!(
        (group.isolation, group.wait_limit, &*group.settings["Rate"]),
        (Isolation::Batch, Duration::from_mins(90), "1.10")
    );
    assert_eq!(typed.kafka["security.protocol"].expose(), "SSL");
}

#[test]
fn wrong_settings_exit_2_with_the_cause_and_the_fix() {
    let cases: [(&str, &[&str]); 18] = [
        ("brokres = 'a:1'", &["brokres", "Did you mean `brokers`?"]),
        ("[groups.g]\nisolaton = 'batch'", &["groups.g", "Did you mean `isolation`?"]),
        ("[groups.g]\nisolation = 'fast'", &["groups.g.isolation", "`event` or `batch`"]),
        ("[groups.g]\nbatch_size = 0", &["groups.g.batch_size", "between 1 and 100000"]),
        ("[groups.g]\nbatch_size = 2.5", &["groups.g.batch_size", "integer"]),
        ("[groups.g]\ntime_limit = 5", &["groups.g.time_limit", "such as \"30s\""]),
        ("\ndatabase = \"postgres://app:hunter2-secret@db", &["line 2 of semel.toml"]),
        (
            "database = 'mysql://app:hunter2-secret@db/shop'",
            &["must start with postgres:// or sqlite:"],
        ),
        (
            "database = 'postgres://app:hunter2-secret@db:port/shop'",
            &["no valid PostgreSQL URL", "percent-encoded"],
        ),
        (
            "[kafka]\n'sasl.pasword' = 'hunter2-secret'",
            &["sasl.pasword", "No such configuration property", "Did you mean `sasl.password`?"],
        ),
        (
            "[kafka]\n'enable.auto.offset.store' = true",
            &["semel sets `enable.auto.offset.store` itself"],
        ),
        ("[kafka]\n'auto.offset.reset' = 'latest'", &["Use `start`"]),
        ("[kafka]\n'topic.auto.offset.reset' = 'latest'", &["`topic.auto.offset.reset`"]),
        ("[kafka]\n'topic.auto.commit.enable' = true", &["`topic.auto.commit.enable`"]),
        ("[kafka]\n'security.protocol' = 'SASL_SSL'", &["set `sasl.mechanism`"]),
        (
            "[kafka]\n'security.protocol' = 'SSL'\n'ssl.ca.location' = 'gone.crt'",
            &["ssl.ca.location", "must name a PEM file"],
        ),
        ("plugins = 'nowhere'", &["nowhere", "--plugins"]),
        ("log = 'loud'", &["error, warn, info or debug"]),
    ];
    for (file, parts) in cases {
        run_with(file, &[]).fails(2, parts);
    }
    run_with("", &["--config", "missing.toml"]).fails(2, &["cannot read missing.toml"]);
    run_with("", &["--set", "batch"]).fails(2, &["KEY=VALUE"]);
}

#[test]
fn unreachable_broker_is_named_with_the_setting_to_check() {
    let address = format!("127.0.0.1:{}", free_port());
    run_with("", &["--brokers", &address])
        .fails(1, &["cannot reach Kafka at", &address, "refused", "`brokers`"]);
}

#[test]
fn unreachable_database_is_named_without_its_password() {
    let address = format!("127.0.0.1:{}", free_port());
    run_with("", &["--database", &format!("postgres://app:{PASSWORD}@{address}/shop")]).fails(
        1,
        &[&format!("PostgreSQL at {address}/shop"), "refused", "Check that it is running"],
    );
}

#[test]
fn wrong_password_and_missing_database_say_so() {
    let db = Database::new();
    let wrong_password = db.url.replace("postgres@", &format!("password_user:{PASSWORD}@"));
    run_with("", &["--database", &wrong_password])
        .fails(1, &["28P01", "Check the user and password"]);
    run_with("", &["--database", &format!("{}_not", db.url)])
        .fails(1, &["does not exist", "Create it"]);
}

#[test]
fn command_that_reports_does_not_take_an_unused_database_for_an_empty_one() {
    let (db, folder) = (Database::new(), tempfile::tempdir().unwrap());
    Ran::of(semel(folder.path()).args(["dead", "list"]))
        .fails(1, &["there is no SQLite at semel.db"]);
    Ran::of(semel(folder.path()).args(["status", "--database", &db.url]))
        .fails(1, &["none of semel's tables"]);
    assert_eq!(
        (
            folder.path().read_dir().unwrap().count(),
            db.count("pg_namespace WHERE nspname = 'semel'")
        ),
        (0, 0)
    );
}

#[test]
fn missing_table_refuses_the_plugin_until_it_is_created() {
    let world = World::new("CREATE TABLE item (id int)", 1).with_puppet("items");
    world.send([Message::put("a", 1, 1)]);
    let host = world.start();
    host.wait_for_log("the database has no table `items`. Did you mean `item`? Create it");

    world.db.execute(ITEMS);
    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
}

#[test]
fn table_without_a_usable_key_is_refused_until_one_is_named() {
    let world =
        World::new("CREATE TABLE items (id bigint UNIQUE, n bigint)", 1).with_puppet("items");
    world.start().wait_for_log("table `items` has no primary key");
    Host::spawn(&mut world.command(&["run", "--set", "tables.items.key=['n']"]))
        .wait_for_log("no unique key on exactly (n)");

    world.configure("tables.items.key = ['id']");
    world.send([Message::put("a", 1, 1), Message::put("b", 1, 2)]);
    world.expect_outcomes(&world.start(), [2, 0, 0, 0, 0]);
    assert_eq!(world.db.rows("TABLE items"), ["1|2"]);
}

#[test]
fn file_that_is_no_component_is_refused_while_the_others_run() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.install_bytes(b"fn main() {}", "source.wasm");
    world.send([Message::put("a", 1, 1)]);
    let host = world.start();

    world.expect_outcomes(&host, [1, 0, 0, 0, 0]);
    for text in [host.log(), world.run(&["status"]).ok()] {
        assert!(text.contains("source.wasm") && text.contains("semel build"), "{text}");
    }
}
