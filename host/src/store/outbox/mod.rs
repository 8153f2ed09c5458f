//! The user's outbox table. Whatever else the relay must remember is in the host's own tables.

mod backlog;
mod create;
mod failed;
mod lease;
mod marks;
mod pending;
mod trace;

use std::borrow::Cow;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

pub use backlog::OutboxStatus;
pub use failed::FailedRow;
pub use lease::Term;
pub use marks::Settlement;
pub use pending::OutboxRow;
pub use trace::OutboxEntry;

use super::{
    Store,
    catalogue::{self, CatalogueError, Table},
    db::{DbError, Dialect, Query, Session, quote},
    values::Kind,
};
use crate::{model::text::did_you_mean, settings::OutboxSettings};

/// An outbox table that has been found fit.
pub struct Outbox {
    store: Store,
    settings: OutboxSettings,
    table: Table,
}

impl Store {
    /// Says why the table cannot be published, if so.
    pub async fn outbox(&self, settings: &OutboxSettings) -> anyhow::Result<Outbox> {
        self.find_outbox(settings).await?.ok_or_else(|| {
            anyhow::anyhow!(
                "{} has no table `{}`. Run `semel outbox create`, or name yours with `table` in [outbox]",
                self.describe(),
                settings.table
            )
        })
    }

    async fn find_outbox(
        &self,
        settings: &OutboxSettings,
    ) -> Result<Option<Outbox>, CatalogueError> {
        let found = catalogue::describe(&mut self.pool.session().await?, &settings.table).await?;
        let Some(table) = found else { return Ok(None) };
        check_columns(&table, settings).map_err(CatalogueError::Unfit)?;
        Ok(Some(Outbox { store: self.clone(), settings: settings.clone(), table }))
    }

    /// Deletes up to `limit` rows that were published before `before`, in one short transaction.
    pub async fn prune_outbox(
        &self,
        settings: &OutboxSettings,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize, DbError> {
        let outbox = match self.find_outbox(settings).await {
            Ok(Some(outbox)) => outbox,
            Ok(None) => return Ok(0),
            Err(CatalogueError::Unfit(problem)) => return Err(DbError::setup(problem)),
            Err(CatalogueError::Db(fault)) => return Err(fault),
        };
        let columns = &settings.columns;
        let is_older = |role: &str, column: &str, parameter: &str| match outbox.dialect() {
            Dialect::Postgres => format!("<{role}> < {}", outbox.cast(column, parameter)),
            Dialect::Sqlite => format!("julianday(<{role}>) < julianday({parameter})"),
        };
        // An older publisher may have left `published_at` empty.
        let delete = outbox.sql(&format!(
            "DELETE FROM <table> WHERE <status> = 'PUBLISHED' AND <id> IN (
                 SELECT <id> FROM <table> WHERE <status> = 'PUBLISHED' AND coalesce({}, {})
                 ORDER BY <id> LIMIT $3
             ) RETURNING 1",
            is_older("published_at", &columns.published_at, "$1"),
            is_older("created_at", &columns.created_at, "$2")
        ));
        let delete = delete
            .bind(outbox.spell_time(&columns.published_at, before))
            .bind(outbox.spell_time(&columns.created_at, before))
            .bind(i64::try_from(limit).unwrap_or(i64::MAX));
        let mut session = self.pool.session().await?;
        session.begin().await?;
        let deleted = session.run(delete).await?.len();
        session.commit().await?;
        Ok(deleted)
    }
}

fn check_columns(table: &Table, settings: &OutboxSettings) -> Result<(), String> {
    for (role, name) in settings.columns.all() {
        let Some(column) = table.column(name) else {
            return Err(format!(
                "the outbox `{}` has no column `{name}`.{} Name yours with `columns.{role}` in [outbox]",
                table.name,
                did_you_mean(name, table.columns.iter().map(|column| &*column.name))
            ));
        };
        let wanted = match (role, &table.columns[column].kind) {
            ("id", Kind::Integer { .. }) => continue,
            ("id", _) => "an integer that rises with each row",
            ("created_at" | "published_at", Kind::Timestamp { .. }) => continue,
            ("created_at" | "published_at", _) => "a timestamp",
            _ => continue,
        };
        return Err(format!(
            "`{name}` of the outbox `{}` must be {wanted}. Name such a column with `columns.{role}` in [outbox]",
            table.name
        ));
    }
    Ok(())
}

/// Puts this outbox's names for `<table>`, `<host>`, `<pending>` and each `<column>`. It makes one
/// pass, so no name is read as a placeholder.
fn fill(template: &str, table: &str, host_prefix: &str, settings: &OutboxSettings) -> String {
    let name = |placeholder: &str| -> Option<Cow<str>> {
        Some(match placeholder {
            "table" => table.into(),
            "host" => host_prefix.into(),
            "pending" => format!("'{}'", settings.pending_status.replace('\'', "''")).into(),
            _ => quote(settings.columns.all().iter().find(|(role, _)| *role == placeholder)?.1)
                .into(),
        })
    };
    let mut parts = template.split('<');
    let mut sql = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('>').and_then(|(inside, rest)| Some((name(inside)?, rest))) {
            Some((name, rest)) => sql.extend([&*name, rest]),
            None => sql.extend(["<", part]),
        }
    }
    sql
}

fn json_list(items: &[impl serde::Serialize]) -> String {
    serde_json::to_string(items).expect("numbers and text always serialise")
}

/// A time as a column without zone holds it.
pub(super) fn local_time(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%F %T%.6f").to_string()
}

impl Outbox {
    fn dialect(&self) -> Dialect {
        self.store.pool.dialect()
    }

    async fn session(&self) -> Result<Session<'_>, DbError> {
        self.store.pool.session().await
    }

    /// Statuses are literals, so that partial indexes apply and the column may be an enum.
    fn sql<'a>(&self, template: &str) -> Query<'a> {
        Query::new(fill(template, &self.table.sql, &self.store.pool.host_prefix, &self.settings))
    }

    /// What the host's tables call this outbox, however the settings spell it.
    fn key(&self) -> &str {
        &self.table.sql
    }

    fn kind(&self, column: &str) -> &Kind {
        &self.table.columns[self.table.column(column).expect("checked when it was found")].kind
    }

    fn is_zoned(&self, column: &str) -> bool {
        matches!(self.kind(column), Kind::Timestamp { zoned: true, .. })
    }

    fn spell_time(&self, column: &str, time: Timestamp) -> String {
        if self.is_zoned(column) {
            format!("{time:.6}")
        } else {
            local_time(time, &self.settings.zone())
        }
    }

    /// Reads a parameter that [`Self::spell_time`] wrote.
    fn cast(&self, column: &str, parameter: &str) -> String {
        match self.dialect() {
            Dialect::Postgres if self.is_zoned(column) => format!("{parameter}::timestamptz"),
            Dialect::Postgres => format!("{parameter}::timestamp"),
            Dialect::Sqlite => parameter.into(),
        }
    }

    /// None for what is no time, such as `infinity`. Of an hour that a change of clocks repeats,
    /// this takes the first.
    fn read_time(&self, text: &str) -> Option<Timestamp> {
        let local = || self.settings.zone().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        text.parse().ok().or_else(local)
    }
}
