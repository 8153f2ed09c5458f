//! A test's own installation of semel: its folder, settings, database, topic and group.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use rdkafka::consumer::{CommitMode, Consumer};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    Database, Host, Kafka, Message, Ran, Redis, eventually, eventually_eq, guest, kafka,
    repository, semel, unique_name,
};

/// A folder with `semel.toml` and `plugins/`, a database, and a topic.
pub struct World {
    /// The name of the topic, and of the first group.
    pub name: String,
    pub partitions: i32,
    pub db: Database,
    pub kafka: Kafka,
    /// Set if the groups read streams there, one in the place of each partition.
    pub streams: Option<Redis>,
    folder: TempDir,
}

impl World {
    pub fn new(schema: &str, partitions: i32) -> Self {
        Self::without_migrating(Database::migrated(), Kafka::new(), schema, partitions)
    }

    pub fn on(db: Database, kafka: Kafka, schema: &str, partitions: i32) -> Self {
        let world = Self::without_migrating(db, kafka, schema, partitions);
        world.run(&["migrate"]).ok();
        world
    }

    fn without_migrating(db: Database, kafka: Kafka, schema: &str, partitions: i32) -> Self {
        let world = Self {
            name: unique_name(),
            partitions,
            db,
            kafka,
            streams: None,
            folder: TempDir::new().unwrap(),
        };
        world.db.execute(schema);
        world.kafka.create_topic(&world.name, partitions);
        fs::create_dir(world.path("plugins")).unwrap();
        world.configure(&format!(
            "brokers = {:?}\ndatabase = {:?}",
            world.kafka.brokers, world.db.url
        ));
        // Or a member would hear of a rebalance only after three seconds.
        world.configure("kafka.heartbeat.interval.ms = 300");
        world
    }

    /// Makes the groups that are added from now on read streams.
    pub fn with_streams(self, redis: Redis) -> Self {
        self.configure(&format!("redis = {:?}\nredis_timeout = '2s'", redis.url()));
        Self { streams: Some(redis), ..self }
    }

    pub fn redis(&self) -> &Redis {
        self.streams.as_ref().expect("a world with streams")
    }

    /// The key of the stream that stands for this partition.
    pub fn stream(&self, partition: i32) -> String {
        format!("{}:{partition}", self.name)
    }

    /// The world's topic, or the streams that stand for it.
    pub fn topics(&self) -> Vec<String> {
        let streams = (0..self.partitions).map(|partition| self.stream(partition));
        if self.streams.is_some() { streams.collect() } else { vec![self.name.clone()] }
    }

    /// Adds lines to `semel.toml`. Use dotted keys, so that later lines are at the top level too.
    pub fn configure(&self, lines: &str) -> &Self {
        let mut file =
            fs::File::options().create(true).append(true).open(self.path("semel.toml")).unwrap();
        writeln!(file, "{lines}").unwrap();
        self
    }

    /// Sets one line, such as `hold_key = true`, for the first group.
    pub fn set(&self, line: &str) -> &Self {
        self.configure(&format!("groups.{}.{line}", self.name))
    }

    /// Runs the puppet handler as the first group, on these tables, with commas between them.
    pub fn with_puppet(self, tables: &str) -> Self {
        self.add_puppet(&self.name, tables);
        self
    }

    pub fn add_puppet(&self, group: &str, tables: &str) {
        self.install(&guest("puppet"), "puppet.wasm");
        self.add_group(group, "puppet.wasm");
        self.configure(&format!("groups.{group}.settings.tables = {tables:?}"));
    }

    /// Runs the order example as the first group.
    pub fn with_orders(self) -> Self {
        self.install(&repository("plugins/orders.wasm"), "orders.wasm");
        self.add_group(&self.name, "orders.wasm");
        // The file's own group is every test's, so it gets nothing to read.
        self.configure("groups.order-service.topics = ['unused']");
        self
    }

    /// Runs a file of the plugins folder as this group, on the world's topic.
    pub fn add_group(&self, group: &str, file: &str) {
        let topics = self.topics();
        if self.streams.is_some() {
            self.configure(&format!("groups.{group}.source = 'redis'"));
        }
        self.configure(&format!(
            "groups.{group}.plugin = {file:?}\ngroups.{group}.topics = {topics:?}"
        ));
    }

    pub fn install(&self, component: &Path, file: &str) {
        self.install_bytes(&fs::read(component).unwrap(), file);
    }

    pub fn install_bytes(&self, component: &[u8], file: &str) {
        fs::write(self.path("staged"), component).unwrap();
        fs::rename(self.path("staged"), self.path("plugins").join(file)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = semel(self.folder.path());
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    pub fn start(&self) -> Host {
        Host::spawn(&mut self.command(&["run"]))
    }

    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        let Some(redis) = &self.streams else { return self.kafka.send(&self.name, messages) };
        let entry = |it: Message| (self.stream(it.partition.unwrap_or(0)), "*".into(), it);
        redis.add(messages.into_iter().map(entry));
    }

    /// Sends to another topic, or to the stream of that name.
    pub fn send_to(&self, topic: &str, messages: Vec<Message>) {
        let Some(redis) = &self.streams else { return self.kafka.send(topic, messages) };
        redis.add(messages.into_iter().map(|message| (topic.into(), "*".into(), message)));
    }

    pub fn committed(&self, group: &str) -> Vec<i64> {
        kafka::committed(&self.kafka.group(group), &self.name, self.partitions)
    }

    /// Sets the first group's offset on the first partition, as an operator or another consumer would.
    pub fn reset_offset(&self, offset: i64) {
        self.kafka
            .group(&self.name)
            .commit(&kafka::at(&self.name, offset), CommitMode::Sync)
            .unwrap();
    }

    /// Runs a host until the first group has read everything.
    pub fn consume(&self) {
        let host = self.start();
        self.drain();
        host.stop();
    }

    /// Waits until the first group has committed the offset of every record.
    #[track_caller]
    pub fn drain(&self) {
        let Some(redis) = &self.streams else { return self.drain_group(&self.name) };
        for partition in 0..self.partitions {
            redis.drain(&self.stream(partition));
        }
    }

    #[track_caller]
    pub fn drain_group(&self, group: &str) {
        let client = self.kafka.group(group);
        let end =
            |partition| client.fetch_watermarks(&self.name, partition, kafka::TIMEOUT).unwrap().1;
        let ends: Vec<i64> = (0..self.partitions).map(end).collect();
        eventually_eq(
            "the group's offsets",
            || kafka::committed(&client, &self.name, self.partitions),
            ends,
        );
    }

    /// The report that this host stores for `semel status`, or null until it has stored one. Tests
    /// poll it, and a query costs far less than the command.
    pub fn host_report(&self, host: &Host) -> Value {
        let stored = self.db.rows("SELECT report FROM semel.host ORDER BY seen_at DESC");
        let mut reports = stored.iter().map(|text| serde_json::from_str::<Value>(text).unwrap());
        reports.find(|report| report["pid"] == host.pid()).unwrap_or_default()
    }

    /// What this host reports of the first group. Null until it has.
    pub fn report(&self, host: &Host) -> Value {
        self.first_group_in(&self.host_report(host))
    }

    fn first_group_in(&self, report: &Value) -> Value {
        let mut groups = report["groups"].as_array().into_iter().flatten();
        groups.find(|group| group["group"] == *self.name).cloned().unwrap_or_default()
    }

    /// Waits until the host has counted exactly these applied, duplicate, skipped, waiting and dead
    /// deliveries, and `semel status` says so.
    #[track_caller]
    pub fn expect_outcomes(&self, host: &Host, expected: [u64; 5]) {
        let counts = |report: Value| {
            ["applied", "duplicate", "skipped", "waiting", "dead"]
                .map(|name| report["outcomes"][name].as_u64())
        };
        eventually_eq("the host's outcomes", || counts(self.report(host)), expected.map(Some));
        let status = self.run(&["status", "--json"]).json();
        let own = status["hosts"].as_array().unwrap().iter().find(|it| it["pid"] == host.pid());
        assert_eq!(counts(self.first_group_in(own.unwrap())), expected.map(Some));
    }

    #[track_caller]
    pub fn wait_for_partitions(&self, host: &Host) {
        eventually("the host to hold a partition", || {
            self.report(host)["partitions"].as_u64() > Some(0)
        });
    }
}

/// The same component as another version: a custom section changes its hash and nothing else.
pub fn stamped(component: &Path, stamp: u32) -> Vec<u8> {
    [&fs::read(component).unwrap()[..], &[0, 6, 1, b'v'], &stamp.to_le_bytes()].concat()
}
