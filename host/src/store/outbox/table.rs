//! The user's outbox table: whether it can be published, and how statements name its parts.
//!
//! Statements are templates. `<table>` is the table, `<status>` and the like are its columns by
//! their roles, `<pending>` is the status of a new row, and `<host>` is the prefix of the host's
//! tables. Statuses are literals, so that partial indexes apply and the column may be an enum.

use std::borrow::Cow;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::{
    model::text::did_you_mean,
    settings::OutboxSettings,
    store::{
        catalogue::Table,
        sql::{Query, quote},
        values::Kind,
    },
};

/// An expression that tells the row `t` from every other. Its id alone would not do: after a
/// failover or a restore that lost the row, the database may give the same id to another.
pub const IDENTITY: &str =
    "CAST(t.<id> AS text) || ' ' || coalesce(CAST(t.<event_id> AS text), '')";

/// What [`IDENTITY`] is for a row with this id and event id.
pub(super) fn identity((id, event_id): &(i64, String)) -> String {
    format!("{id} {event_id}")
}

/// An outbox's definition in the database, with its settings.
pub struct OutboxTable {
    pub settings: OutboxSettings,
    table: Table,
    host_prefix: String,
}

impl OutboxTable {
    /// Checks that the table has each column that the settings name, of a type that will do.
    pub(super) fn new(
        table: Table,
        settings: &OutboxSettings,
        host_prefix: &str,
    ) -> Result<Self, String> {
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
        Ok(Self { settings: settings.clone(), table, host_prefix: host_prefix.into() })
    }

    /// Makes a query of a template.
    pub fn query<'a>(&self, template: &str) -> Query<'a> {
        Query::new(fill(template, self.name(), &self.host_prefix, &self.settings))
    }

    /// The table's qualified and quoted name. The host's tables know the outbox by it, however the
    /// settings spell it.
    pub fn name(&self) -> &str {
        self.table.sql.as_str()
    }

    pub fn kind(&self, column: &str) -> &Kind {
        &self.table.columns[self.table.column(column).expect("`new` has checked it")].kind
    }

    pub fn is_zoned(&self, column: &str) -> bool {
        matches!(self.kind(column), Kind::Timestamp { zoned: true, .. })
    }

    /// Formats a time for one of the two timestamp columns.
    pub fn format_time(&self, column: &str, time: Timestamp) -> String {
        match self.is_zoned(column) {
            true => format!("{time:.6}"),
            false => local_time(time, &self.settings.zone()),
        }
    }

    /// Parses the text of a timestamp column. None for what is no time, such as `infinity`. Of an
    /// hour that a change of clocks repeats, this takes the first.
    pub(super) fn parse_time(&self, text: Option<&str>) -> Option<Timestamp> {
        let text = text?;
        let local = || self.settings.zone().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        text.parse().ok().or_else(local)
    }
}

/// Formats a time as a column without a zone holds it.
pub fn local_time(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%F %T%.6f").to_string()
}

/// Fills in a template. It makes one pass, so no name of the user's is read as a placeholder.
pub(super) fn fill(
    template: &str,
    table: &str,
    host_prefix: &str,
    settings: &OutboxSettings,
) -> String {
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
