//! Tests connections to Kafka over TLS and SCRAM.

use std::fs;

use super::{PASSWORD, WRONG_PASSWORD, assert_refused, broker::SecureBroker, tour};
use crate::support::Database;

#[test]
fn every_command_works_over_tls_and_scram_and_names_what_is_wrong() {
    let broker = SecureBroker::shared();
    let (world, port) = (tour::world(Database::new(), broker.server.cluster()), broker.port);
    let authority = |name: &str| broker.file(name);
    fs::write(world.path("password"), format!("{PASSWORD}\n")).unwrap();
    let lines = format!(
        "brokers = '127.0.0.1:{port}'
         kafka.security.protocol = 'SASL_SSL'
         kafka.ssl.ca.location = {:?}
         kafka.sasl.mechanism = 'SCRAM-SHA-512'
         kafka.sasl.username = 'app'
         kafka.sasl.password = {{ file = 'password' }}",
        authority("ca.crt")
    );
    tour::reconfigure(&world, "brokers", &lines);

    tour::take(&world);

    for arguments in [&["run"][..], &["relay"], &["send", "--topic", &world.name, "events.jsonl"]] {
        assert_refused(
            world.command(arguments).env("SEMEL_KAFKA__SASL_PASSWORD", WRONG_PASSWORD),
            &["invalid credentials", "`sasl.password`"],
        );
    }
    let run_with = |variable, value: &str| {
        let mut command = world.command(&["run"]);
        command.env(variable, value);
        command
    };
    assert_refused(
        &mut run_with("SEMEL_KAFKA__SSL_CA_LOCATION", authority("other-ca.crt").to_str().unwrap()),
        &["is not trusted", "`ssl.ca.location`"],
    );
    assert_refused(
        &mut run_with("SEMEL_BROKERS", &format!("localhost:{port}")),
        &["another host name", "`brokers`"],
    );
    assert_refused(
        &mut run_with("SEMEL_KAFKA__SASL_MECHANISM", "PLAIN"),
        &["supported mechanisms:", "SCRAM-SHA-512"],
    );
}
