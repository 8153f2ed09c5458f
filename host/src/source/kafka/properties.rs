//! The names of librdkafka's properties, for checking the `[kafka]` section of the settings.

/// The properties that the guarantees rest on, which the user may not set, each with advice.
pub const RESERVED: [(&str, &str); 7] = [
    ("bootstrap.servers", "Use `brokers`"),
    ("group.id", "Each plugin names its own group"),
    ("auto.offset.reset", "Use `start` in [groups.NAME]"),
    ("enable.auto.commit", "Offsets are stored after the database has committed"),
    ("enable.auto.offset.store", "Offsets are stored after the database has committed"),
    ("enable.partition.eof", "Remove it"),
    ("isolation.level", "Aborted transactions are never read"),
];

/// The names that a misspelt one is compared with, as librdkafka gives no list of its own.
pub const USUAL: [&str; 18] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
    "client.id",
    "client.rack",
    "group.instance.id",
    "session.timeout.ms",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "message.max.bytes",
    "compression.type",
    "linger.ms",
];

/// librdkafka's other names for properties that semel sets, each with the name that semel uses.
const ALIASES: [(&str, &str); 6] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("message.send.max.retries", "retries"),
    ("queue.buffering.max.ms", "linger.ms"),
];

/// The properties of a topic that semel sets. librdkafka also takes each after the prefix `topic.`.
const OF_TOPICS: [&str; 5] =
    ["auto.offset.reset", "enable.auto.commit", "acks", "message.timeout.ms", "partitioner"];

/// The name under which semel knows a property. If it were set under two names, either could win.
pub fn usual_name(name: &str) -> &str {
    fn unaliased(name: &str) -> &str {
        ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
    }
    let unprefixed = name.strip_prefix("topic.").map(unaliased);
    unprefixed.filter(|name| OF_TOPICS.contains(name)).unwrap_or_else(|| unaliased(name))
}
