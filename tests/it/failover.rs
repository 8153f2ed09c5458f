//! Tests the loss of a broker, and with it of some leaders and perhaps the group's coordinator.

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};

use crate::support::{
    Database, Kafka, Message, World, block_on, events::ITEMS, eventually, eventually_eq, guest,
    kafka::TIMEOUT, services::Server,
};

const BATCH: i64 = 300;

/// A controller, and two brokers that each hold every partition.
fn cluster() -> (Server, [Server; 2]) {
    let controller = Server::new("kafka");
    let quorum = format!("127.0.0.1:{}", controller.ports[1]);
    let start = |mut node: Server, id: u8, role: &str, listener: String| {
        let properties = format!(
            "node.id={id}\nprocess.roles={role}\nlisteners={listener}\ncontroller.quorum.voters=1@{quorum}\n\
             default.replication.factor=2\noffsets.topic.replication.factor=2"
        );
        node.variables.push(("KAFKA_PROPERTIES", properties.into()));
        node.started()
    };
    let controller = start(controller, 1, "controller", format!("CONTROLLER://{quorum}"));
    let brokers = [2, 3].map(|id| {
        let broker = Server::new("kafka");
        let listener = format!("PLAINTEXT://127.0.0.1:{}", broker.ports[0]);
        start(broker, id, "broker", listener)
    });
    (controller, brokers)
}

fn wait_for_replicas(world: &World) {
    eventually("both brokers to hold all of every topic", || {
        world.kafka.admin.inner().fetch_metadata(None, TIMEOUT).is_ok_and(|metadata| {
            let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            metadata.topics().len() == 2 && partitions.all(|partition| partition.isr().len() == 2)
        })
    });
}

#[test]
fn each_broker_crashes_in_turn_and_every_event_applies_once() {
    let (_controller, brokers) = cluster();
    let addresses = brokers.each_ref().map(|broker| format!("127.0.0.1:{}", broker.ports[0]));
    let kafka = Kafka::at(&addresses.join(","));
    let world = World::on(Database::new(), kafka, ITEMS, 4).with_puppet("items");
    world.db.audit("items");
    let host = world.start();
    let mut sent = 0;
    let mut send_batch = || {
        world.send((sent..sent + BATCH).map(|n| Message::put(n, n, n)));
        sent += BATCH;
        sent
    };
    send_batch();
    world.drain();

    for broker in &brokers {
        wait_for_replicas(&world);
        // The crash then finds records that are read and not yet committed.
        let mut lock = world.db.session();
        lock.rows("BEGIN; LOCK items");
        send_batch();
        eventually("a batch to wait", || world.db.blocked() > 0);
        broker.control("crash");
        drop(lock);

        let total = send_batch();
        let writes = || world.db.rows("SELECT count(*), count(DISTINCT new) FROM audit");
        // With the checkpoints, a failure shows whether records were passed over or never read.
        let seen = || (writes(), world.db.rows("SELECT sum(next_offset) FROM semel.position"));
        let expected = (vec![format!("{total}|{total}")], vec![total.to_string()]);
        eventually_eq("the writes and the checkpoints", seen, expected);
        world.drain();
        eventually_eq("the group's state", || world.report(&host)["state"].clone(), "running");
        broker.control("start");
    }
    assert_eq!([world.db.count("semel.failed_event"), world.db.count("semel.incident")], [0, 0]);
    drop(host);
    partitions_with_a_leader_move_while_the_others_are_named(&world, &brokers[1]);
}

/// Shares the cluster, which is slow to start. The second broker is the one with the id 3.
fn partitions_with_a_leader_move_while_the_others_are_named(first: &World, second: &Server) {
    wait_for_replicas(first);
    let world = World::on(Database::new(), Kafka::at(&first.kafka.brokers), ITEMS, 1);
    let topic = format!("{}-single", world.name);
    let one_replica =
        NewTopic::new(&topic, 4, TopicReplication::Variable(&[&[3], &[2], &[3], &[2]]));
    let created = block_on(world.kafka.admin.create_topics([&one_replica], &AdminOptions::new()));
    created.unwrap().remove(0).unwrap();
    world.install(&guest("puppet"), "puppet.wasm");
    world.set("plugin = 'puppet.wasm'").set("settings.tables = 'items'");
    world.set(&format!("topics = ['{topic}']"));
    world.kafka.send(&topic, (0..40).map(|n| Message::put(n, n, n).partition(n as i32 % 4)));

    second.control("crash");
    let host = world.start();
    eventually_eq("the partitions with a leader", || world.db.count("items"), 20);
    eventually("the others to be named", || {
        let reason = world.report(&host)["reason"].to_string();
        reason.contains(&format!("{topic}/0, {topic}/2: no broker leads"))
    });
    second.control("start");
    eventually_eq("all partitions", || world.db.count("items"), 40);
    eventually_eq("the group's state", || world.report(&host)["state"].clone(), "running");
}
