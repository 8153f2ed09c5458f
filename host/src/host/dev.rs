//! The embedded broker that `semel dev` runs its host on.

use anyhow::Result;
use tokio::sync::watch::Receiver;

use crate::{
    handler::Deployment,
    model::topic::is_pattern,
    settings::{Secret, Settings},
    source::kafka::EmbeddedBroker,
};

/// The Kafka properties with which a group soon reads a new topic that matches a pattern. The
/// embedded broker makes each rebalance last for the session's timeout, less a second.
const PROPERTIES: [(&str, &str); 3] = [
    ("topic.metadata.refresh.interval.ms", "500"),
    ("session.timeout.ms", "3000"),
    ("heartbeat.interval.ms", "300"),
];

/// Starts a broker that runs until it is dropped. `cli/` may not name `source/kafka/` itself.
pub fn start_broker() -> Result<EmbeddedBroker> {
    EmbeddedBroker::start()
}

/// Points the settings at the embedded broker with this address.
pub fn use_broker(settings: &mut Settings, address: &str) {
    settings.use_plain_brokers(address.into());
    settings.kafka = PROPERTIES.map(|(name, value)| (name.into(), Secret::new(value))).into();
}

/// Creates the topics of each plugin as it is deployed. A group that waits for its topics would
/// find them only seconds after the first send.
pub async fn create_topics(broker: &EmbeddedBroker, mut deployment: Receiver<Deployment>) {
    deployment.mark_changed();
    while deployment.changed().await.is_ok() {
        for topic in deployment.borrow().plugins.values().flat_map(|it| &it.subscription.topics) {
            if !is_pattern(topic) {
                // This fails if the topic exists.
                broker.create_topic(topic, 1).ok();
            }
        }
    }
}
