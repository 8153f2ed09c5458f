//! Tests connections to Kafka over TLS and SCRAM.

use std::{fs, path::Path};

use super::{PASSWORD, WRONG_PASSWORD, assert_refused, certificates, tour};
use crate::support::{
    Database,
    services::{Server, free_port},
};

/// The test's own clients use the plain listener, and semel the one on `port`.
fn broker_with_tls_and_scram(certificates: &Path, port: u16) -> Server {
    let mut server = Server::new("kafka");
    let [plain, controller] = server.ports;
    let properties = format!(
        "listeners=PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{port}
         ssl.keystore.type=PEM
         ssl.keystore.location={}/server.pem
         sasl.enabled.mechanisms=SCRAM-SHA-512
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
         org.apache.kafka.common.security.scram.ScramLoginModule required;",
        certificates.display()
    );
    let user = format!("SCRAM-SHA-512=[name=app,password={PASSWORD}]");
    server.variables = vec![("KAFKA_PROPERTIES", properties.into()), ("KAFKA_SCRAM", user.into())];
    server.started()
}

#[test]
fn every_command_works_over_tls_and_scram_and_names_what_is_wrong() {
    let (certificates, port) = (certificates(), free_port());
    let server = broker_with_tls_and_scram(certificates.path(), port);
    let world = tour::world(Database::new(), server.cluster());
    let authority = |name: &str| certificates.path().join(name);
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
        &["supported mechanisms: SCRAM-SHA-512"],
    );
}
