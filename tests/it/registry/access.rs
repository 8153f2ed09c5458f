//! How the registry is reached, and which of its answers are an outage.

use std::{net::TcpListener, process::Command, time::Duration};

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use semel::settings::{RegistrySettings, Secret};
use serde_json::json;

use super::{at, event, record, stand_in::StandIn};
use crate::support::{Message, Ran, load_settings, repository};

/// Decodes a record of the schema 1, and says how that went.
fn result(registry: &RegistrySettings) -> String {
    match event(registry, &record(Message::body("\0\0\0\0\x01\x02").header("event_id", "1"))) {
        Ok(Ok(_)) => "decoded".into(),
        Ok(Err(undecodable)) => format!("dead: {}", undecodable.reason.full()),
        Err(outage) => format!("outage: {outage}"),
    }
}

#[track_caller]
fn assert_result(registry: &RegistrySettings, kind: &str, part: &str) {
    let result = result(registry);
    assert!(result.starts_with(kind) && result.contains(part), "{result}");
    assert!(!result.contains("horse"), "{result}");
}

#[test]
fn only_the_registrys_own_word_makes_a_dead_letter() {
    let server = StandIn::start(None);
    let registry = at(&server.url);
    assert_result(&registry, "outage", &server.url);
    for (status, body, kind, part) in [
        (404, r#"{"error_code": 40403}"#, "dead", "has no schema 1"),
        (200, r#"{"schema": "{"}"#, "dead", "cannot be used: it is not JSON"),
        (200, &*" ".repeat(9 << 20), "dead", "limit of 8 MiB"),
        (404, r#"{"error_code": 404}"#, "outage", "Check that `url`"),
        (404, "<h1>No such page</h1>", "outage", "Check that `url`"),
        (200, "<h1>Sign in</h1>", "outage", "Check that `url`"),
        (302, "", "outage", "302"),
        (403, r#"{"error_code": 40301}"#, "outage", "refuses the credentials"),
        (429, "", "outage", "429"),
        (500, r#"{"error_code": 50001}"#, "outage", "500"),
    ] {
        server.answer_all(status, body);
        assert_result(&registry, kind, part);
    }

    let referring = |subject: &str| {
        let references = json!([{ "name": "a", "subject": subject, "version": 1 }]);
        Some((200, json!({ "schema": "\"int\"", "references": references }).to_string()))
    };
    for (status, kind, part) in [(404, "dead", "subject `gone`"), (503, "outage", "503")] {
        server.answer(move |path, _| match path {
            "/schemas/ids/1" => referring("gone"),
            _ => Some((status, r#"{"error_code": 40401}"#.into())),
        });
        assert_result(&registry, kind, part);
    }
    server.answer(move |_, _| referring("itself"));
    assert_result(&registry, "decoded", "");
    server.answer(move |_, _| referring(&uuid::Uuid::new_v4().to_string()));
    assert_result(&registry, "dead", "limit of 200 references");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = at(&format!("http://{}", silent.local_addr().unwrap()));
    let timeout = Duration::from_millis(50);
    assert_result(&RegistrySettings { timeout, ..registry }, "outage", "timeout");
}

#[test]
fn credentials_are_sent_over_tls_to_a_server_that_the_authority_vouches_for() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    Ran::of(Command::new(repository("tests/services/certificates")).arg(folder.path())).ok();
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(file("server.crt")).unwrap();
    tls.set_private_key_file(file("server.key"), SslFiletype::PEM).unwrap();
    let server = StandIn::start(Some(tls.build()));
    server.answer(|_, authorization| match authorization {
        "Basic YXBwOmhvcnNl" | "Bearer horse" => Some((200, r#"{"schema": "\"int\""}"#.into())),
        _ => Some((401, authorization.into())),
    });

    let trusting = |name| RegistrySettings { ca: Some(file(name)), ..at(&server.url) };
    let secret = |text| Some(Secret::new(text));
    let (username, password) = (secret("app"), secret("horse"));
    assert_result(&RegistrySettings { username, password, ..trusting("ca.crt") }, "decoded", "");
    let bearing = |token| RegistrySettings { token: secret(token), ..trusting("ca.crt") };
    assert_result(&bearing("horse"), "decoded", "");
    assert_result(&bearing("wrong-horse"), "outage", "refuses the credentials");
    assert_result(&bearing("broken\nhorse"), "outage", "");
    assert_result(&trusting("other-ca.crt"), "outage", "certificate");
    assert_result(&at(&server.url), "outage", "certificate");
    assert_result(&trusting("server.key"), "outage", "must name a PEM file");
}

#[test]
fn settings_are_checked_and_keep_their_secrets() {
    let load = |text: &str| load_settings(text, [("SECRET".to_owned(), "horse".to_owned())], &[]);
    let loaded = load("registry.token = { env = 'SECRET' }").unwrap();
    assert!(!format!("{loaded:?}").contains("horse"));
    assert_eq!(loaded.registry.token.unwrap().expose(), "horse");
    for (text, part) in [
        ("topics.t.key_encoding = 'registry'", "Set `url` in [registry]"),
        ("topics.t.encoding = 'avro'", "`registry`"),
        ("registry.url = 'localhost:8081'", "https://HOST:PORT"),
        ("registry.url = 'http://app:horse@localhost'", "Move them"),
        ("registry.password = 'horse'", "Set both"),
        ("registry = { username = 'a', password = 'horse', token = 'horse' }", "Keep the one"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(error.contains(part) && !error.contains("horse"), "{error}");
    }
}
