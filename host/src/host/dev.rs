//! The embedded broker that `semel dev` runs its host on.

use anyhow::Result;
use tokio::sync::watch::Receiver;

use crate::{handler::Deployment, settings::Settings, source::kafka::EmbeddedBroker};

/// A broker that runs inside this process until it is dropped.
pub struct DevBroker(EmbeddedBroker);

impl DevBroker {
    /// Starts the broker, and points `settings` at it.
    pub fn start(settings: &mut Settings) -> Result<Self> {
        let broker = EmbeddedBroker::start()?;
        settings.brokers = broker.address();
        settings.kafka.clear();
        Ok(Self(broker))
    }

    /// Creates the topics of each plugin as it is deployed. A group that waits for its topics
    /// would find them only seconds after the first send.
    pub async fn create_topics(&self, mut deployment: Receiver<Deployment>) {
        loop {
            for plugin in deployment.borrow_and_update().plugins.values() {
                for topic in &plugin.subscription.topics {
                    // This fails if the topic exists.
                    self.0.create_topic(topic, 1).ok();
                }
            }
            if deployment.changed().await.is_err() {
                return;
            }
        }
    }
}
