//! The embedded broker that `semel dev` runs its host on.

use anyhow::Result;
use tokio::sync::watch::Receiver;

use crate::{handler::Deployment, settings::Settings, source::kafka::EmbeddedBroker};

/// Starts a broker that runs until it is dropped, and points `settings` at it.
pub fn start_broker(settings: &mut Settings) -> Result<EmbeddedBroker> {
    let broker = EmbeddedBroker::start()?;
    settings.brokers = broker.address();
    settings.kafka.clear();
    Ok(broker)
}

/// Creates the topics of each plugin as it is deployed. A group that waits for its topics would
/// find them only seconds after the first send.
pub async fn create_topics(broker: &EmbeddedBroker, mut deployment: Receiver<Deployment>) {
    deployment.mark_changed();
    while deployment.changed().await.is_ok() {
        for topic in deployment.borrow().plugins.values().flat_map(|it| &it.subscription.topics) {
            // This fails if the topic exists.
            broker.create_topic(topic, 1).ok();
        }
    }
}
