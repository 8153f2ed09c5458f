//! Tests the alert rules, the dashboard and the manual against the metrics that a host exports.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};

use super::start;
use crate::{
    relay::rig,
    support::{Ran, eventually, repository},
};

const ALERTS: &str = "deploy/prometheus/alerts.yml";
const DASHBOARD: &str = "deploy/grafana/semel.json";
const ALERT_TESTS: &str = "tests/fixtures/alerts-test.yml";

fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.current_dir(repository("")).args(arguments);
    command
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

/// Each metric that the text names, and what stands in the braces after it.
fn selectors(text: &str) -> Vec<(&str, &str)> {
    let selector = |(at, _)| {
        let rest: &str = &text[at..];
        let end = rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(rest.len());
        let matchers = rest[end..].strip_prefix('{').and_then(|rest| rest.split_once('}'));
        (&rest[..end], matchers.map_or("", |(matchers, _)| matchers))
    };
    text.match_indices("semel_").map(selector).collect()
}

#[test]
fn each_alert_fires_when_it_should() {
    Ran::of(&mut promtool(&["check", "rules", "--lint-fatal", ALERTS])).ok();
    Ran::of(&mut promtool(&["test", "rules", ALERT_TESTS])).ok();
    let (alerts, tests) = (read(ALERTS), read(ALERT_TESTS));
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("{name:?}")), "{name} has no test");
    }
}

#[test]
fn rules_dashboard_and_manual_name_what_a_host_exports() {
    let world = rig::world(1).with_puppet("items");
    world.db.execute("CREATE TABLE people (id text PRIMARY KEY, gone boolean)");
    world.configure("tables.people.deleted = 'gone'");
    let watched = start(&world, &["run", "--set", "outbox.relay=true"]);
    let mut exported = String::new();
    eventually("every metric", || {
        exported = watched.get("/metrics").1;
        [
            "semel_lag_records",
            "semel_failed_events",
            "semel_outbox_backlog_rows",
            "semel_marked_rows",
        ]
        .iter()
        .all(|name| exported.contains(name))
    });
    fs::write(world.path("metrics"), &exported).unwrap();
    Ran::of(promtool(&["check", "metrics"]).stdin(fs::File::open(world.path("metrics")).unwrap()))
        .ok();

    let rule = |query: &String| json!({ "record": "panel", "expr": query.replace("$__rate_interval", "1m") });
    let rules: Vec<Value> = dashboard_queries().iter().map(rule).collect();
    let file = world.path("panels.json");
    fs::write(&file, json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string())
        .unwrap();
    Ran::of(promtool(&["check", "rules", "--lint=none"]).arg(file)).ok();

    let samples: Vec<_> =
        exported.lines().filter(|line| !line.starts_with('#')).flat_map(selectors).collect();
    let users = read(ALERTS) + &read(DASHBOARD).replace('\\', "");
    assert!(selectors(&users).len() > 30);
    for (name, matchers) in selectors(&users) {
        let fixed =
            matchers.split(", ").filter(|it| !it.contains('$')).map(|it| it.replace("!=", "="));
        let fixed: Vec<String> = fixed.collect();
        let fits = |(sample, labels): &(&str, &str)| {
            *sample == name && fixed.iter().all(|it| labels.contains(it))
        };
        assert!(samples.iter().any(fits), "no host exports {name}{{{matchers}}}");
    }

    let manual = read("docs/reference/metrics.md");
    let names = |text| selectors(text).into_iter().map(|(name, _)| name);
    let families: BTreeSet<_> =
        exported.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names).collect();
    assert_eq!(names(&manual).collect::<BTreeSet<_>>(), families);
}
