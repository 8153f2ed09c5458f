//! The properties of librdkafka that `[kafka]` may not set, under any of their names.

/// What the guarantees rest on, and what the user sets instead.
pub const RESERVED: [(&str, &str); 7] = [
    ("bootstrap.servers", "Use `brokers`"),
    ("group.id", "Each plugin names its own group"),
    ("auto.offset.reset", "Use `start` in [groups.NAME]"),
    ("enable.auto.commit", "Offsets are stored after the database has committed"),
    ("enable.auto.offset.store", "Offsets are stored after the database has committed"),
    ("enable.partition.eof", "Remove it"),
    ("isolation.level", "Aborted transactions are never read"),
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

/// The name under which semel knows a property. Of two names for one property, either could win.
pub fn usual_name(name: &str) -> &str {
    fn unaliased(name: &str) -> &str {
        ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
    }
    let unprefixed = name.strip_prefix("topic.").map(unaliased);
    unprefixed.filter(|name| OF_TOPICS.contains(name)).unwrap_or_else(|| unaliased(name))
}
