//! A Kafka broker inside this process, for `semel demo` and `semel dev`.

use anyhow::Result;
use rdkafka::{
    ClientConfig, bindings,
    mocking::MockCluster,
    producer::{BaseProducer, DefaultProducerContext, Producer},
};

/// librdkafka's mock cluster, with one broker. It listens on loopback, keeps the last
/// 5 MiB of each partition in memory, and creates a topic when it is first asked for one.
pub struct EmbeddedBroker {
    /// The cluster lives as long as this client.
    owner: BaseProducer,
}

impl EmbeddedBroker {
    pub fn start() -> Result<Self> {
        const ONLY_BROKER: i32 = 1;
        let owner: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
        // SAFETY: the setting above gave the client a cluster, which it still owns.
        unsafe {
            let cluster = bindings::rd_kafka_handle_mock_cluster(owner.client().native_ptr());
            // Without a controller, a request for a topic's id is never answered.
            bindings::rd_kafka_mock_set_controller_id(cluster, ONLY_BROKER);
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
        Ok(Self { owner })
    }

    pub fn address(&self) -> String {
        self.cluster().bootstrap_servers()
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        Ok(self.cluster().create_topic(name, partitions, 1)?)
    }

    fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.owner.client().mock_cluster().expect("the client was made with a cluster")
    }
}
