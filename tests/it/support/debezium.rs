//! Debezium on Kafka Connect, with the connector settings of the manual.

use std::fs;

use super::{Database, repository, services::Server};

impl Server {
    /// A PostgreSQL whose log Debezium can read.
    pub fn postgres_for_debezium() -> Self {
        let mut server = Self::new("postgres");
        server.variables.push(("POSTGRES_OPTIONS", "-c fsync=off -c wal_level=logical".into()));
        server.started()
    }

    /// A connector for `postgres` or `mysql` that has not started yet. Of two lines with one name,
    /// the later counts. Only `stop` stores its offsets, so after a `crash` it sends changes again.
    pub fn debezium(source: &str, properties: &str) -> Self {
        let mut connect = Self::new("debezium");
        let file = connect.folder().join("connector.properties");
        fs::write(&file, properties).unwrap();
        connect.variables.extend([("CONNECTOR", file), ("DEBEZIUM_SOURCE", source.into())]);
        connect
    }

    /// A connector that sends each table's changes to the topic `PREFIX.SCHEMA.TABLE`, and creates
    /// the topics. `more` adds properties.
    pub fn debezium_on(source: &Database, prefix: &str, more: &str) -> Self {
        let properties = format!(
            "{}
             database.port={}
             database.dbname={}
             topic.prefix={prefix}
             topic.creation.default.partitions=1
             topic.creation.default.replication.factor=1
             {more}",
            documented_properties("reference/change-events.md"),
            source.rows("SHOW port")[0],
            source.name
        );
        Self::debezium("postgres", &properties)
    }
}

/// The first connector's settings on a page of the manual.
pub fn documented_properties(page: &str) -> String {
    let text = fs::read_to_string(repository("docs").join(page)).unwrap();
    text.split("```").find_map(|block| block.strip_prefix("properties\n")).unwrap().to_owned()
}
