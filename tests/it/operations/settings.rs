//! Settings that change while hosts run, and `semel check` on a file that runs as several groups.

use rustix::process::Signal;

use super::*;
use crate::support::{
    Database, Kafka, Redis, eventually_eq,
    services::{Server, free_port},
};

fn of_hosts(world: &World, field: &str) -> Vec<Value> {
    // The command cannot read a bad `semel.toml` either.
    let status = world
        .run(&["status", "--json", "--config", "/dev/null", "--database", &world.db.url])
        .json();
    status["hosts"].as_array().unwrap().iter().map(|it| it["settings"][field].clone()).collect()
}

#[track_caller]
fn expect_refusal(world: &World, part: &str) {
    let is_refused = |why: &Value| why.as_str().is_some_and(|why| why.contains(part));
    eventually(part, || of_hosts(world, "refused").iter().filter(|it| is_refused(it)).count() == 2);
}

#[test]
fn settings_apply_without_a_restart_and_a_bad_file_changes_nothing() {
    let world = world();
    let (mut hosts, good) =
        (two_hosts(&world), fs::read_to_string(world.path("semel.toml")).unwrap());
    let sent = under_traffic(&world, || {
        let members = world.kafka.members(&world.name);
        for (text, part) in [
            (format!("{good}lanes = "), "is not valid TOML"),
            (format!("{good}groups.{}.lane = 3", world.name), "Did you mean `lanes`"),
            (format!("{good}tables.orders.deleted = 'gone'"), "would stop the group"),
            (String::new(), "is empty"),
        ] {
            edit_settings(&world, |_| text);
            expect_refusal(&world, part);
            expect_progress(&world);
        }
        assert!(
            world
                .run(&["status", "--database", &world.db.url])
                .ok()
                .contains("settings are refused")
        );

        edit_settings(&world, |_| {
            format!("{good}log = 'debug'\ngroups.{}.settings.zeroes = 'total'\n", world.name)
        });
        hosts.iter().for_each(|host| host.wait_for_log("`log` has changed, which takes a restart"));
        eventually_eq(
            "the hosts to say so",
            || of_hosts(&world, "need_restart"),
            [json!(["log"]), json!(["log"])],
        );
        assert_eq!(of_hosts(&world, "refused"), [Value::Null, Value::Null]);
        world.send([saved(0, 1, json!({ "total": 10 }))]);
        eventually_eq(
            "the new setting to count",
            || world.db.rows("SELECT total FROM orders WHERE id = 0"),
            ["0"],
        );
        assert_eq!(world.kafka.members(&world.name), members, "the group has rebalanced");

        world.configure(&format!("topics.{}.id = ['header:event_id', 'key']", world.name));
        hosts.iter().for_each(|host| host.wait_for_log("the group starts again"));
        eventually("ids of the new form", || {
            world.db.count("semel.claim WHERE event_id LIKE '[%'") > 0
        });
        edit_settings(&world, |_| good.clone());
    });
    let versions = || world.db.rows("SELECT DISTINCT version FROM orders WHERE id >= 1000");
    eventually_eq("every event", versions, [(sent / 2).to_string()]);
    eventually("a signal to be heard", || {
        hosts[0].signal(Signal::HUP);
        hosts[0].log().contains("have not changed")
    });
    assert!(!hosts[0].has_exited());
}

#[test]
fn first_group_of_a_source_brings_its_address_along() {
    let order = |id: i64| Message::body(json!({ "id": id, "total": 7 })).key(id.to_string());
    let totals = |world: &World| world.db.rows("SELECT total FROM orders");

    let (on_kafka, redis) = (world(), Redis::new());
    let host = on_kafka.start();
    redis.add([("orders".into(), "*".into(), order(1))]);
    on_kafka.configure(&format!(
        "redis = {:?}\ngroups.copy = {{ source = 'redis', topics = ['orders'], mirror = 'orders' }}",
        redis.url()
    ));
    eventually_eq("the stream's order", || totals(&on_kafka), ["7"]);
    edit_settings(&on_kafka, |text| text.replace(&redis.url(), &format!("{}/1", redis.url())));
    host.wait_for_log("`redis` has changed, which takes a restart");

    let on_redis = World::on(Database::new(), Kafka::new(), ORDERS, 1).with_streams(redis);
    let on_redis = on_redis.with_puppet("orders");
    let (name, good) = (&on_redis.name, fs::read_to_string(on_redis.path("semel.toml")).unwrap());
    let (brokers, closed) = (&on_redis.kafka.brokers, format!("127.0.0.1:{}", free_port()));
    assert!(good.contains(brokers));
    edit_settings(&on_redis, |text| text.replace(brokers, &closed));
    let _host = on_redis.start();
    on_redis.kafka.send(name, [order(1)]);
    edit_settings(&on_redis, |_| {
        format!("{good}groups.{name}-copy = {{ topics = ['{name}'], mirror = 'orders' }}\n")
    });
    eventually_eq("the topic's order", || totals(&on_redis), ["7"]);
}

#[test]
fn hosts_whose_settings_for_a_group_differ_are_shown() {
    let world = world();
    let flag = format!("groups.{}.settings.currency=EUR", world.name);
    let hosts = [
        world.start(),
        Host::spawn(&mut world.command(&["run", "--set", &flag, "--set", "kafka.client.id=b"])),
    ];
    let differing = || status(&world)["groups"][0]["differing_settings"].clone();
    eventually("a difference", || differing()[0].is_object());
    assert_eq!(differing().as_array().unwrap().len(), 1);
    let text = world.run(&["status"]).ok();
    assert!(text.contains("settings.currency`, between") && !text.contains("EUR"), "{text}");
    assert!(
        hosts
            .iter()
            .all(|host| differing().to_string().contains(&format!("process {}", host.pid())))
    );
    world.set("settings.currency = 'EUR'");
    eventually_eq("no difference", differing, json!([]));
}

#[test]
fn rotated_password_is_picked_up_and_the_relay_can_be_turned_on() {
    let server = Server::postgres();
    let world = World::on(server.database(), Kafka::new(), ORDERS, 2).with_puppet("orders");
    world.run(&["outbox", "create"]).ok();
    let rules = world.db.rows("SHOW hba_file").remove(0);
    fs::write(
        &rules,
        format!("host all app 127.0.0.1/32 scram-sha-256\n{}", fs::read_to_string(&rules).unwrap()),
    )
    .unwrap();
    world.db.execute(
        "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'first-secret'; SELECT pg_reload_conf()",
    );
    fs::write(world.path("password"), "first-secret\n").unwrap();
    let url = world.db.url.replace("postgres@", "app@");
    let flags = ["run", "--database", &url, "--set", "database_password.file=password"];
    let host = Host::spawn(&mut world.command(&flags));
    under_traffic(&world, || {
        fs::write(world.path("password"), "second-secret\n").unwrap();
        host.wait_for_log("the new settings are refused");
        expect_progress(&world);
        world.db.execute("ALTER ROLE app PASSWORD 'second-secret'");
        world.db.end_host_sessions();
        host.wait_for_log("the settings are reloaded: database_password");
        expect_progress(&world);
    });
    world.configure("outbox.relay = true");
    host.wait_for_log("publishing outbox_event");
    let log = host.stop();
    assert!(!log.contains("-secret"), "{log}");
}

#[test]
fn check_lists_every_group_of_a_file_and_set_takes_a_quoted_string() {
    let world = world();
    world.add_puppet("second", "orders");
    let check = ["check", "plugins/puppet.wasm", "--set", r#"topics.t.id="key""#];
    let text = world.run(&check).ok();
    assert!(
        text.contains("group    second") && text.contains(&format!("group    {}", world.name)),
        "{text}"
    );

    world.add_puppet("third", "missing");
    let ran = world.run(&[&check[..], &["--json"]].concat()).fails(1, &["no table `missing`"]);
    let checked: Value = serde_json::from_str(&ran.stdout).unwrap();
    let is_fine = Vec::from_iter(
        checked["groups"].as_array().unwrap().iter().map(|it| it["problem"].is_null()),
    );
    assert_eq!((is_fine, checked["problem"].is_null()), (vec![true, true, false], false));
}

#[test]
fn group_stops_with_the_section_that_gave_it_its_file() {
    let world = world();
    let _host = world.start();
    eventually("the group to run", || status(&world)["groups"][0]["partitions"] == 2);
    edit_settings(&world, |text| {
        text.lines().filter(|it| !it.starts_with("groups.")).map(|it| format!("{it}\n")).collect()
    });
    eventually("the group to stop", || status(&world)["groups"][0]["hosts"] == 0);
}
