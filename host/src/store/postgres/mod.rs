//! PostgreSQL behind the database seam: the setting `database` goes in, and sessions come out.
//!
//! `address.rs`, `servers.rs` and `tls.rs` make a connection. `session.rs` and `wire.rs` run
//! statements on it, and `error.rs` classifies what fails. The other files hold the operations that
//! PostgreSQL does in its own way. Read `batch.rs` first, which is on the path of every event.

mod address;
mod batch;
mod error;
mod error_text;
mod migrations;
mod outbox;
mod planned;
mod scratch;
mod servers;
mod session;
mod tables;
mod tls;
mod wire;

use async_trait::async_trait;

use session::PgSession;

use super::database::{
    Actions, Batches, Checkpointing, Control, Database, DbError, FailedEvents, Forgetting,
    GuardScans, Marks, Pruning, Replays, Reports, Session,
};
use crate::settings::{OutboxSettings, Settings};
use address::Host;
use servers::Servers;

/// Returns the database that the setting `database` names, without connecting to it.
pub fn open(settings: &Settings) -> anyhow::Result<Box<dyn Database>> {
    Ok(Box::new(Servers::new(settings)?))
}

#[async_trait]
impl Database for Servers {
    async fn connect(&self) -> Result<Box<dyn Session>, DbError> {
        Ok(Box::new(self.connect_to_any().await?))
    }

    fn describe(&self) -> String {
        let hosts: Vec<_> = self.address.hosts.iter().map(Host::describe).collect();
        let options = &self.address.hosts[0].options;
        let name = options.get_database().unwrap_or(options.get_username());
        format!("PostgreSQL at {}/{name}", hosts.join(","))
    }

    fn can_be_borrowed(&self) -> bool {
        true
    }

    fn explain_script_error(&self, file: &str, error: &str) -> String {
        format!("{file} fails in PostgreSQL: {error}")
    }

    fn max_connections(&self) -> usize {
        self.max_connections
    }

    fn max_events_per_transaction(&self) -> usize {
        usize::MAX
    }

    fn outbox_schema(&self, settings: &OutboxSettings) -> String {
        outbox::schema(settings)
    }
}

impl Session for PgSession {}

// The standard SQL of these areas serves as it is.
impl Checkpointing for PgSession {}
impl Batches for PgSession {}
impl Marks for PgSession {}
impl Pruning for PgSession {}
impl FailedEvents for PgSession {}
impl Replays for PgSession {}
impl Control for PgSession {}
impl Actions for PgSession {}
impl Forgetting for PgSession {}
impl GuardScans for PgSession {}
impl Reports for PgSession {}
