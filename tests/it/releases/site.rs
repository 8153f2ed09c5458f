//! An installation with a release's own settings, handler and topics. It has a broker to itself, as
//! the stored positions name their topics and groups.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};
use tempfile::TempDir;

use crate::support::{
    Database, Host, Kafka, Message, Ran, block_on, eventually_eq, kafka, repository, semel,
    services::Server,
};

/// Each group and its topic.
pub const GROUPS: [(&str, &str); 2] = [("order-service", "orders"), ("bad-deploy", "broken")];
/// The first offset of `orders` whose guard row was not pruned.
pub const UNPRUNED: &str = "1";
/// The replay that the release began, and did not finish.
pub const INTERRUPTED: [&str; 5] = ["replay", "--group", "order-service", "--from", UNPRUNED];

pub struct Site {
    /// None for SQLite.
    pub postgres: Option<Database>,
    pub kafka: Kafka,
    fixtures: PathBuf,
    broker: Server,
    folder: TempDir,
}

impl Site {
    pub fn new(release: &str, postgres: Option<Database>) -> Self {
        let (broker, folder) = (Server::kafka(), TempDir::new().unwrap());
        let fixtures = repository("tests/fixtures/releases").join(release);
        let site = Self { postgres, kafka: broker.cluster(), fixtures, broker, folder };
        fs::create_dir(site.path("plugins")).unwrap();
        for file in ["semel.toml", "backfill.jsonl"] {
            fs::copy(site.fixture(file), site.path(file)).unwrap();
        }
        fs::copy(site.fixture("orders.wasm"), site.path("plugins/orders.wasm")).unwrap();
        for topic in ["orders", "broken", "outbox.event.Order"] {
            site.kafka.create_topic(topic, 1);
        }
        site
    }

    pub fn fixture(&self, file: &str) -> PathBuf {
        self.fixtures.join(file)
    }

    /// Holds the groups' offsets in Kafka, and the release's own [`Self::answers`].
    pub fn state_file(&self) -> PathBuf {
        self.fixture(if self.postgres.is_some() { "postgres.json" } else { "sqlite.json" })
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = semel(self.folder.path());
        command.args(arguments).env("SEMEL_BROKERS", &self.kafka.brokers);
        command.envs(self.postgres.iter().map(|db| ("SEMEL_DATABASE", &db.url)));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> Value {
        self.run(&[arguments, &["--json"]].concat()).json()
    }

    pub fn start(&self) -> Host {
        Host::spawn(&mut self.command(&["run"]))
    }

    /// The first column of each row. The host's tables are named as in PostgreSQL.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        match &self.postgres {
            Some(db) => db.rows(sql),
            None => sqlite_rows(&self.path("semel.db"), sql.replace("semel.", "semel_")).unwrap(),
        }
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, rows: &[&str]) {
        eventually_eq(sql, || self.sql(sql), rows);
    }

    /// The records that the release had in this topic.
    pub fn records(&self, topic: &str) -> Vec<Message> {
        let events = fs::read_to_string(self.fixture(&format!("{topic}.jsonl"))).unwrap();
        events.lines().map(keyed_by_order).collect()
    }

    #[track_caller]
    pub fn wait_for_offset(&self, (group, topic): (&str, &str), offset: usize) {
        let client = self.kafka.group(group);
        eventually_eq("the offset", || kafka::committed(&client, topic, 1), [offset as i64]);
    }

    /// As a position holds it.
    pub fn topic_id(&self, topic: &str) -> String {
        let file = self.broker.folder().join(format!("server/data/{topic}-0/partition.metadata"));
        let metadata = fs::read_to_string(file).unwrap();
        hex::encode(URL_SAFE_NO_PAD.decode(metadata.split_whitespace().last().unwrap()).unwrap())
    }

    /// What the commands that only read say, while the last host's report counts as fresh.
    pub fn answers(&self) -> Value {
        self.sql("UPDATE semel.host SET seen_at = '2999-01-01T00:00:00.000000Z'");
        let mut answers = json!({});
        let traces = "pruned applied skipped waiting dead held discarded replayed bad-1 unread";
        let traces = traces.split(' ').map(|id| format!("trace {id}"));
        let others =
            ["status", "dead list", "dead list --waiting", "dead show dead", "outbox failed"];
        for command in traces.chain(others.map(String::from)) {
            answers[&command] = self.ask(&command.split(' ').collect::<Vec<_>>());
        }
        self.sql("UPDATE semel.host SET seen_at = '2000-01-01T00:00:00.000000Z'");
        answers
    }
}

pub fn keyed_by_order(event: &str) -> Message {
    let body: Value = serde_json::from_str(event).unwrap();
    Message::body(event).key(body["order_id"].as_str().unwrap())
}

fn sqlite_rows(file: &Path, sql: String) -> sqlx::Result<Vec<String>> {
    block_on(async {
        let mut connection =
            SqliteConnection::connect(&format!("sqlite:{}", file.display())).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
        let rows = rows.iter().map(|row| row.try_get_unchecked(0)).collect();
        connection.close().await?;
        rows
    })
}
