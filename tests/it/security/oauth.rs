//! Tests signing in with OAuth, on a broker that checks each token's signature, audience and expiry.

use std::{
    fs,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use serde_json::json;

use super::{
    PASSWORD, Refusal, WRONG_PASSWORD, assert_no_password, assert_refused, broker::SecureBroker,
    msk::FakeAws, token_server::TokenServer, tour,
};
use crate::support::{Database, Message, Ran, World, eventually, eventually_eq, semel};

/// How the header of each of the token server's JWTs begins.
const TOKEN_START: &str = "eyJhbGci";

fn world(broker: &SecureBroker) -> (World, Arc<TokenServer>) {
    let world = tour::world(Database::new(), broker.server.cluster());
    let tokens = TokenServer::start(broker.certificates.path());
    fs::write(world.path("secret"), PASSWORD).unwrap();
    let (port, ca, url) = (broker.port, broker.file("ca.crt"), &tokens.url);
    let lines = format!(
        "brokers = '127.0.0.1:{port}'
         kafka.ssl.ca.location = {ca:?}
         oauth.token_url = {url:?}
         oauth.ca = {ca:?}
         oauth.client_id = 'app'
         oauth.client_secret = {{ file = 'secret' }}
         oauth.scope = 'events'
         oauth.audience = 'kafka'"
    );
    tour::reconfigure(&world, "brokers", &lines);
    (world, tokens)
}

#[test]
fn every_command_signs_in_and_names_what_is_wrong() {
    let broker = SecureBroker::shared();
    let (world, tokens) = world(&broker);
    tour::take(&world);

    let send = |variables: &[(&str, &str)]| {
        let mut command = world.command(&["send", "--topic", &world.name, "events.jsonl"]);
        command.envs(variables.iter().copied());
        command
    };
    Ran::of(&mut send(&[
        ("SEMEL_OAUTH__CLIENT_AUTH", "body"),
        ("SEMEL_OAUTH__CLIENT_ID", "poster"),
    ]))
    .ok();
    let (other_ca, aws) = (broker.file("other-ca.crt"), FakeAws::start());
    let other_ca = other_ca.to_str().unwrap();
    let with_extensions = [
        ("SEMEL_OAUTH__EXTENSIONS", "logicalCluster=lkc-1, identityPoolId=pool-1"),
        ("SEMEL_BROKERS", aws.broker.as_str()),
        ("SEMEL_KAFKA__SECURITY_PROTOCOL", "SASL_PLAINTEXT"),
    ];
    let cases: [Refusal; 6] = [
        (&[("SEMEL_OAUTH__CLIENT_SECRET", WRONG_PASSWORD)], &["invalid_client", "`client_secret`"]),
        (&[("SEMEL_OAUTH__SCOPE", "other")], &["invalid_scope", "`scope`"]),
        (&[("SEMEL_OAUTH__AUDIENCE", "other")], &["invalid_token", "`audience`"]),
        (&[("SEMEL_OAUTH__CA", other_ca)], &["is not trusted", "`ca` in [oauth]"]),
        (&[("SEMEL_KAFKA__SSL_CA_LOCATION", other_ca)], &["is not trusted", "`ssl.ca.location`"]),
        (&with_extensions, &["extensions logicalCluster=lkc-1 identityPoolId=pool-1"]),
    ];
    for (variables, parts) in cases {
        assert_refused(&mut send(variables), parts);
    }
    tokens.is_down.store(true, SeqCst);
    Ran::of(&mut send(&[("SEMEL_STARTUP_TIMEOUT", "3s")])).fails(1, &["without a token", "503"]);
}

#[test]
fn paused_group_and_idle_relay_outlive_their_tokens_and_an_outage_of_the_endpoint() {
    let broker = SecureBroker::shared();
    let (world, tokens) = world(&broker);
    world.set("pause_window = 4").configure("log = 'debug'\nstartup_timeout = '1m'");
    tokens.life.store(6, SeqCst);
    let host = world.start();
    let rejected =
        |n: i64| Message::body(json!({ "fail": "no" })).header("event_id", n.to_string());
    world.send((0..4).map(rejected));
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "paused");
    let publish_and_apply = |n: usize| {
        world.db.execute(&format!(
            "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)
             VALUES (gen_random_uuid(), 'Item', 'item', 'Put',
                     '{{\"writes\": [{{\"upsert\": \"items\", \"key\": {{\"id\": {n}}}, \"values\": {{\"n\": 1}}}}]}}')"
        ));
        eventually_eq("the relayed events", || world.db.count("items"), n);
    };

    // The groups and the relay each renew theirs at half its life, so the first ones are long gone.
    let (members, issued) = (world.kafka.members(&world.name), tokens.issued.load(SeqCst));
    eventually("several renewals", || tokens.issued.load(SeqCst) >= issued + 7);
    world.run(&["resume", &world.name]).ok();
    publish_and_apply(1);
    assert_eq!(world.kafka.members(&world.name), members);

    tokens.is_down.store(true, SeqCst);
    eventually("the status to name the cause", || {
        world.report(&host).to_string().contains("answered with status 503")
    });
    tokens.is_down.store(false, SeqCst);
    publish_and_apply(2);
    let log = host.stop();
    assert_no_password(&log);
    assert!(log.contains("cannot get a token for Kafka") && !log.contains(TOKEN_START), "{log}");
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_request() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("events.jsonl"), "{}").unwrap();
    let client = format!("oauth.client_id = 'app'\noauth.client_secret = {PASSWORD:?}");
    let whole = format!("{client}\noauth.token_url = 'https://127.0.0.1:1/token'");
    for (file, part) in [
        (client.clone(), "has no `token_url`"),
        (format!("{client}\noauth.token_url = 'https://app:horse@127.0.0.1:1'"), "without a user"),
        (format!("{whole}\noauth.extensions = 'pool_id=1'"), "only letters"),
        (format!("{whole}\noauth.extensions.pool = '1'"), "as one text"),
        (format!("{whole}\noauth.ca = 'events.jsonl'"), "must name a PEM file"),
        (format!("{whole}\nmsk.region = 'eu-west-1'"), "both [oauth] and [msk]"),
        (format!("{whole}\nkafka.sasl.mechanisms = 'PLAIN'"), "Remove `sasl.mechanism`"),
        (format!("{whole}\nkafka.security.protocol = 'SSL'"), "needs SASL"),
        ("kafka.sasl.oauthbearer.method = 'oidc'".into(), "in [oauth]"),
        ("kafka.sasl.mechanism = 'OAUTHBEARER'".into(), "Add an [oauth] or [msk]"),
        ("kafka.sasl.mechanism = 'AWS_MSK_IAM'".into(), "`region` in [msk]"),
    ] {
        fs::write(folder.path().join("semel.toml"), file).unwrap();
        let send = ["send", "--topic", "t", "events.jsonl"];
        assert_no_password(&Ran::of(semel(folder.path()).args(send)).fails(2, &[part]).stderr);
    }
}
