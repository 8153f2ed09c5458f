use anyhow::Result;
use rdkafka::{mocking::MockCluster, producer::DefaultProducerContext};

/// librdkafka's in-process cluster, for `demo` and `dev`. It listens on loopback, keeps the last
/// 5 MiB of each partition in memory, and creates a topic when it is first asked for one.
pub struct EmbeddedBroker(MockCluster<'static, DefaultProducerContext>);

impl EmbeddedBroker {
    pub fn start() -> Result<Self> {
        Ok(Self(MockCluster::new(1)?))
    }

    pub fn address(&self) -> String {
        self.0.bootstrap_servers()
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        Ok(self.0.create_topic(name, partitions, 1)?)
    }
}
