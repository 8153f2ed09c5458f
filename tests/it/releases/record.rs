//! Has a released binary make its fixtures. Those of a release are made once, and never again.

use std::{fs, process::Command};

use rdkafka::consumer::{CommitMode, Consumer};
use serde_json::json;

use super::site::{GROUPS, INTERRUPTED, Site};
use crate::support::{Database, Host, Ran, eventually, kafka, repository};

/// Copy the handler, `semel.toml` and the `.jsonl` files into the new release's folder first.
#[test]
#[ignore = "writes fixtures: set RELEASE to their folder's name, and TEST_BINARY to that release's test build"]
fn record_fixtures() {
    let release = std::env::var("RELEASE").unwrap();
    for postgres in [Some(Database::new()), None] {
        let site = Site::new(&release, postgres);
        assert!(!site.state_file().exists(), "{release} has its fixtures already");
        fill(&site);
        save(&site);
    }
}

fn fill(site: &Site) {
    let [orders, broken] = GROUPS;
    site.run(&["outbox", "create"]).ok();
    site.sql(&fs::read_to_string(repository("examples/orders/schema.sql")).unwrap());

    // A pruned guard row, and the incident of a reset that reaches behind it.
    let records = site.records("orders");
    site.kafka.send("orders", records[..1].to_vec());
    let host = site.start();
    site.wait_for_offset(orders, 1);
    host.stop();
    eventually("the guard row to be pruned", || {
        site.run(&["prune", "--older-than", "1s"]).ok();
        site.sql("SELECT event_id FROM semel.claim").is_empty()
    });
    site.kafka.group(orders.0).commit(&kafka::at("orders", 0), CommitMode::Sync).unwrap();

    // Every outcome, a pause with a record behind it, and a published and a failed outbox row.
    site.kafka.send("orders", records[1..].to_vec());
    site.kafka.send("broken", site.records("broken")[..2].to_vec());
    add_to_outbox(site, 1, "Order");
    add_to_outbox(site, 2, "no topic");
    let host = site.start();
    site.wait_for_offset(orders, records.len());
    site.wait_for_offset(broken, 2);
    site.wait_for("SELECT consumer_group FROM semel.pause", &[broken.0]);
    site.wait_for("SELECT status FROM outbox_event ORDER BY id", &["PUBLISHED", "FAILED"]);
    host.stop();
    site.kafka.send("broken", site.records("broken")[2..].to_vec());
    site.run(&["dead", "discard", "discarded"]).ok();

    // A finished replay, and an interrupted one.
    site.run(&["replay", "--group", orders.0, "--file", "backfill.jsonl", "--force"]).ok();
    let replay = Host::spawn(site.command(&INTERRUPTED).args(["--rate", "1"]));
    site.wait_for(
        "SELECT count(*) FROM semel.replay WHERE finished_at IS NULL AND records > 1",
        &["1"],
    );
    drop(replay);

    // A killed host leaves its report, its lease and a row in flight.
    let host = Host::spawn(site.command(&["run"]).env("FAILPOINTS", "relay_before_send=pause"));
    site.wait_for("SELECT count(*) FROM semel.host WHERE report LIKE '%paused%running%'", &["1"]);
    add_to_outbox(site, 3, "Order");
    site.wait_for("SELECT in_flight FROM semel.outbox_relay", &["[3]"]);
    drop(host);
}

fn add_to_outbox(site: &Site, number: u128, kind: &str) {
    site.sql(&format!(
        "INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)
         VALUES ('{}', '{kind}', 'order-1', 'Changed', '{{\"n\": {number}}}')",
        uuid::Uuid::from_u128(number)
    ));
}

fn save(site: &Site) {
    if let Some(db) = &site.postgres {
        let flags = ["--no-owner", "--file"];
        Ran::of(Command::new("pg_dump").args(flags).arg(site.fixture("postgres.sql")).arg(&db.url))
            .ok();
    } else {
        site.sql("PRAGMA wal_checkpoint(TRUNCATE)");
        fs::copy(site.path("semel.db"), site.fixture("sqlite.db")).unwrap();
    }
    let mut state = json!({ "answers": site.answers() });
    for (group, topic) in GROUPS {
        let stored = format!("SELECT topic_id FROM semel.position WHERE topic = '{topic}'");
        assert_eq!(site.sql(&stored), [site.topic_id(topic)]);
        let list = site.kafka.group(group).committed_offsets(kafka::at(topic, 0), kafka::TIMEOUT);
        let list = list.unwrap();
        let entry = &list.elements()[0];
        state["offsets"][group] =
            json!({ "offset": entry.offset().to_raw(), "metadata": entry.metadata() });
    }
    fs::write(site.state_file(), format!("{state:#}\n")).unwrap();
}
