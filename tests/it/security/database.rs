//! Tests connections to PostgreSQL: TLS, the documented grants, and PgBouncer.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use super::{PASSWORD, WRONG_PASSWORD, assert_no_password, assert_refused, certificates, tour};
use crate::support::{
    Database, Host, Kafka, Message, Ran, World, documented_sql, events::ITEMS, repository, semel,
    services::Server,
};

/// `password_user` can log in over TLS only, and `semel test server` by the server's certificate.
fn server_with_tls(certificates: &Path) -> Server {
    let server = Server::postgres();
    server.control("stop");
    let data = server.folder().join("server/data");
    for file in ["server.crt", "server.key", "ca.crt"] {
        fs::copy(certificates.join(file), data.join(file)).unwrap();
        chown(data.join(file), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    let access = "host all postgres 127.0.0.1/32 trust
        hostssl all \"semel test server\" 127.0.0.1/32 cert
        hostssl all all 127.0.0.1/32 scram-sha-256";
    fs::write(data.join("pg_hba.conf"), access).unwrap();
    fs::write(data.join("postgresql.auto.conf"), "ssl = on\nssl_ca_file = 'ca.crt'").unwrap();
    server.started()
}

#[test]
fn verify_full_takes_the_right_server_and_names_what_is_wrong_with_another() {
    let certificates = certificates();
    let server = server_with_tls(certificates.path());
    let world = World::on(server.database(), Kafka::new(), ITEMS, 1).with_puppet("items");
    world.db.execute(&format!("CREATE ROLE password_user SUPERUSER LOGIN PASSWORD '{PASSWORD}'"));
    let file = |name: &str| certificates.path().join(name).display().to_string();
    let unverified = world.db.url.replace("postgres@", "password_user@");
    let url = format!("{unverified}?sslmode=verify-full&sslrootcert={}", file("ca.crt"));
    fs::write(world.path("password"), format!("{PASSWORD}\n")).unwrap();
    let lines = format!("database = {url:?}\ndatabase_password = {{ file = 'password' }}");
    tour::reconfigure(&world, "database", &lines);

    // Enough for statements that fill the buffers of the connection.
    world.send((0..5_000).map(|n| Message::put(format!("{n:0>100}"), 1, 1)));
    let host = world.start();
    world.drain();
    world.db.execute("ALTER ROLE password_user PASSWORD 'changed'");
    world.db.end_host_sessions();
    world.send([Message::put("b", 1, 2)]);
    host.wait_for_log("password authentication failed");
    world.db.execute(&format!("ALTER ROLE password_user PASSWORD '{PASSWORD}'"));
    world.drain();
    assert_no_password(&host.stop());
    assert_eq!(world.db.rows("TABLE items"), ["1|2"]);

    let with = |url: &str| world.command(&["run", "--database", url]);
    assert_refused(
        with(&url).env("SEMEL_DATABASE_PASSWORD", WRONG_PASSWORD),
        &["password authentication failed", "`database_password`"],
    );
    assert_refused(&mut with(&url.replace("ca.crt", "other-ca.crt")), &["is not trusted"]);
    assert_refused(&mut with(&url.replace("127.0.0.1", "localhost")), &["another host name"]);
    assert_refused(&mut with(&format!("{unverified}?sslmode=disable")), &["no pg_hba.conf entry"]);

    let url = format!("{unverified}?sslmode=verify-full");
    assert_refused(&mut with(&url), &["is not trusted", "SSL_CERT_FILE"]);
    Ran::of(world.command(&["status", "--database", &url]).env("SSL_CERT_FILE", file("ca.crt")))
        .ok();
}

/// `SSL_CERT_FILE` makes the server's authority one of the system's, as a public one would be.
#[test]
fn sslrootcert_is_the_only_trust() {
    let certificates = certificates();
    let (folder, server) = (certificates.path(), server_with_tls(certificates.path()));
    let db = server.database();
    let bundle = ["other-ca.crt", "ca.crt"].map(|name| fs::read(folder.join(name)).unwrap());
    fs::write(folder.join("bundle.crt"), bundle.concat()).unwrap();
    let migrate = |query: &str, variables: &[(&str, &str)]| {
        let mut command = semel(folder);
        command.args(["migrate", "--database", &format!("{}?{query}", db.url)]);
        command.env("SSL_CERT_FILE", "ca.crt").env("HOME", folder).envs(variables.to_vec());
        command
    };

    let other = ("PGSSLROOTCERT", "other-ca.crt");
    for (query, variables) in [
        ("sslmode=verify-ca&sslrootcert=other-ca.crt", &[][..]),
        ("sslmode=verify-full&sslrootcert=other-ca.crt", &[]),
        ("sslmode=verify-full", &[other]),
        ("sslmode=require", &[other]),
        ("", &[other, ("PGSSLMODE", "verify-ca")]),
        ("sslrootcert=system", &[("SSL_CERT_FILE", "other-ca.crt"), ("PGSSLROOTCERT", "ca.crt")]),
    ] {
        assert_refused(&mut migrate(query, variables), &["is not trusted"]);
    }
    assert_refused(&mut migrate("sslrootcert=system&host=localhost", &[]), &["another host name"]);
    for (query, variables) in [
        ("sslmode=verify-full&sslrootcert=bundle.crt", &[("SSL_CERT_FILE", "other-ca.crt")][..]),
        ("sslmode=verify-ca&sslrootcert=ca.crt&host=localhost", &[other]),
        ("sslrootcert=system", &[other]),
        ("", &[("PGSSLROOTCERT", "system")]),
    ] {
        Ran::of(&mut migrate(query, variables)).ok();
    }

    fs::create_dir(folder.join(".postgresql")).unwrap();
    fs::copy(folder.join("other-ca.crt"), folder.join(".postgresql/root.crt")).unwrap();
    assert_refused(&mut migrate("sslmode=verify-ca", &[]), &["is not trusted"]);

    db.execute("CREATE ROLE \"semel test server\" SUPERUSER LOGIN");
    let by_certificate = "sslmode=verify-full&sslrootcert=ca.crt&user=semel%20test%20server";
    assert_refused(&mut migrate(by_certificate, &[]), &["valid client certificate"]);
    Ran::of(&mut migrate(&format!("{by_certificate}&sslcert=server.crt&sslkey=server.key"), &[]))
        .ok();
}

#[test]
fn variable_that_cannot_be_read_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (name, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGTARGETSESSIONATTRS", "readwrite"),
        ("PGCONNECT_TIMEOUT", "5s"),
        ("PGHOSTADDR", "localhost"),
    ] {
        let mut migrate = semel(folder.path());
        migrate.args(["migrate", "--database", "postgres://127.0.0.1:1/shop"]).env(name, value);
        Ran::of(&mut migrate).fails(2, &[name]);
    }
}

#[test]
fn server_without_tls_is_refused_when_tls_is_asked_for() {
    let (db, folder) = (Database::new(), tempfile::tempdir().unwrap());
    for query in ["sslmode=verify-full", "sslrootcert=system"] {
        let url = format!("{}?{query}", db.url);
        assert_refused(
            semel(folder.path()).args(["migrate", "--database", &url]),
            &["offers no TLS"],
        );
    }
}

#[test]
fn url_that_would_not_be_as_safe_as_it_looks_is_refused() {
    let certificates = certificates();
    for (tail, part) in [
        ("@127.0.0.1:1/shop?sslmod=verify-full", "Did you mean `sslmode`?"),
        ("@127.0.0.1:1/shop?sslmode=verify", "verify-ca or verify-full"),
        ("@127.0.0.1:1/shop?sslmode=require&sslrootcert=ca.crt", "Set sslmode=verify-full"),
        ("@127.0.0.1:1/shop?sslmode=verify-full&sslrootcert=gone.crt", "`sslrootcert`"),
        ("@127.0.0.1:1/shop?sslmode=verify-ca&sslrootcert=ca.key", "file of certificates"),
        ("@127.0.0.1:1/shop?sslmode=verify-ca&sslrootcert=system", "Set sslmode=verify-full"),
        ("@127.0.0.1:1/shop?target_session_attrs=standby", "read-write, primary or any"),
        ("/horse@127.0.0.1:1/shop", "percent-encoded"),
        ("?horse=1@127.0.0.1:1/shop", "percent-encoded"),
    ] {
        let url = format!("postgres://localhost:1{tail}");
        let ran = Ran::of(semel(certificates.path()).args(["migrate", "--database", &url]));
        assert_no_password(&ran.fails(2, &[part]).stderr);
    }
}

#[test]
fn every_command_works_with_only_the_documented_grants() {
    let world = tour::world(Database::new(), Kafka::new());
    let (database, role) = (&world.db.name, format!("{}_host", world.name));
    let grants = documented_sql("guides/security.md")
        .replace("semel_host", &role)
        .replace("shop", database)
        .replace("orders, payments", "items");
    world.db.execute(&format!(
        "REVOKE ALL ON DATABASE {database} FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC; {grants}"
    ));
    let url = world.db.url.replace("postgres@", &format!("{role}@"));
    tour::reconfigure(&world, "database", &format!("database = {url:?}"));

    tour::take(&world);
    assert!(world.db.count("items WHERE prepared > 0") > 0, "no statement was kept for reuse");

    world.db.execute("DROP SCHEMA semel CASCADE");
    assert_refused(&mut world.command(&["run"]), &["permission denied", "`semel migrate`"]);
}

fn pgbouncer() -> (Server, String) {
    let mut pooler = Server::new("pgbouncer");
    pooler.variables.push(("PGBOUNCER_PASSWORD", PASSWORD.into()));
    let url = format!("postgres://app@127.0.0.1:{}", pooler.ports[0]);
    (pooler.started(), url)
}

#[test]
fn every_command_works_through_pgbouncer_in_transaction_mode() {
    let world = tour::world(Database::new(), Kafka::new());
    let (_pooler, server) = pgbouncer();
    let url = format!("{server}/{}", world.db.name);
    let lines = format!("database = {url:?}\ndatabase_password = {PASSWORD:?}");
    tour::reconfigure(&world, "database", &lines);
    world.db.execute("DROP SCHEMA semel CASCADE");

    tour::take(&world);
    assert_eq!(world.db.rows("SELECT max(prepared) FROM items"), ["0"]);

    let schemas = world.db.count("pg_namespace");
    let [plugin, events, schema] =
        ["plugins/orders.wasm", "examples/orders/events.jsonl", "examples/orders/schema.sql"]
            .map(repository);
    let mut trial = world.command(&["test", "--database", &url, "--schema"]);
    assert!(Ran::of(trial.args([schema, plugin, events])).ok().contains("shipped"));
    assert_eq!(world.db.count("pg_namespace"), schemas, "`semel test` committed its schemas");
}

#[test]
fn wait_for_a_lock_ends_behind_pgbouncer_too() {
    let world = World::new(ITEMS, 1).with_puppet("items");
    world.configure(&format!("database_timeout = '4s'\ndatabase_password = {PASSWORD:?}"));
    let (_pooler, server) = pgbouncer();
    let (url, mut lock) = (format!("{server}/{}", world.db.name), world.db.session());
    lock.rows("BEGIN; LOCK semel.pause");
    let host = Host::spawn(&mut world.command(&["run", "--database", &url]));
    // Outside a transaction, as it asks whether the group is paused.
    host.wait_until_group_waits_for("holds a lock");

    lock.rows("COMMIT; BEGIN; INSERT INTO items VALUES (1, 0)");
    world.send([Message::put(1, 1, 1)]);
    host.wait_until_group_waits_for("is blocked");
    lock.rows("COMMIT");
    world.drain();
    assert_eq!(world.db.rows("TABLE items"), ["1|1"]);
}

#[test]
fn pgbouncer_that_refuses_the_password_or_transactions_says_so() {
    let (pooler, server) = pgbouncer();
    let migrate = |database: &str, password: &str| {
        let mut command = semel(pooler.folder());
        command.args(["migrate", "--database", &format!("{server}/{database}")]);
        command.env("SEMEL_DATABASE_PASSWORD", password);
        command
    };
    assert_refused(&mut migrate("postgres", WRONG_PASSWORD), &["Check the user and password"]);
    assert_refused(&mut migrate("by_statement", PASSWORD), &["`pool_mode` to transaction"]);
}
