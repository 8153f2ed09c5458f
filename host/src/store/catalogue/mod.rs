//! What the database says of the tables that a plugin may write.

mod postgres;
mod sqlite;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::Deserialize;

use super::{
    db::{Dialect, Fault, Query, Row, Session},
    values::Kind,
};
use crate::{
    settings::{OutboxSettings, Settings, TableSettings},
    text::did_you_mean,
};
pub use postgres::quoted_name;

/// The fingerprint does not cover partitions and domains, so these are read again on a timer.
const MAX_AGE: Duration = Duration::from_secs(60);

/// What the settings say of tables.
pub struct Rules {
    tables: BTreeMap<String, TableSettings>,
    outbox: OutboxSettings,
}

pub struct Catalogue {
    pub dialect: Dialect,
    pub tables: Vec<Table>,
    /// Each granted name and its place in `tables`. Two names may be one table.
    granted: Vec<(String, usize)>,
    fingerprint: Fingerprint,
    read_at: Instant,
}

/// Changes when the definition of one of some tables does.
#[derive(PartialEq)]
pub struct Fingerprint(String);

pub struct Table {
    /// As the plugin spells it.
    pub name: String,
    /// Qualified and quoted.
    pub sql: String,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    pub references: Vec<Reference>,
    pub checks: Vec<Check>,
    /// Nothing sees a row's versions within a transaction, and nothing but its columns' own
    /// declarations, `checks` and indexes can refuse one.
    pub is_unwatched: bool,
    /// A write runs the user's own code (a trigger, rule or policy), which may read or write anything.
    pub runs_code: bool,
    /// A write may leave a check to the end of the transaction.
    pub defers_checks: bool,
    /// An insert draws from a sequence, so the order of inserts shows.
    pub numbers_rows: bool,
    /// Set if this is the outbox, into which a handler may only insert.
    pub outbox: Option<OutboxSettings>,
    uniques: Vec<Vec<String>>,
    primary_key: Option<Vec<String>>,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The database computes it.
    pub generated: bool,
    /// An insert that leaves it out may still give it a value.
    pub has_default: bool,
    /// It is part of a unique or exclusion constraint, so an update can free a value for another row.
    pub exclusive: bool,
    /// Only the database can tell whether two values are equal.
    pub opaque_equality: bool,
    pub not_null: bool,
    /// An index or a foreign key may refuse a value, which only a write would show.
    pub needs_a_write: bool,
    /// The type as declared, with its collation. Unused in SQLite.
    pub declaration: String,
    /// The type to cast to, without domain or length. Unused in SQLite.
    pub sql_type: String,
    /// Where the type's own operators are, if not built in.
    pub operator_schema: Option<String>,
    pub collation: Option<String>,
}

/// A `CHECK` constraint.
#[derive(Deserialize)]
pub struct Check {
    pub sql: String,
    pub columns: Vec<String>,
}

/// A foreign key.
pub struct Reference {
    pub columns: Vec<String>,
    /// As in [`Table::sql`].
    pub parent: String,
    pub parent_columns: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    /// A table cannot be written, until someone changes the schema, the plugin or the settings.
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Catalogue {
    pub async fn read(
        session: &mut Session<'_>,
        names: &[String],
        rules: &Rules,
    ) -> Result<Self, CatalogueError> {
        let dialect = session.dialect();
        let fingerprint = Fingerprint::of(&session.run(Fingerprint::query(dialect, names)).await?)?;
        let (mut tables, mut granted) = (Vec::<Table>::new(), Vec::new());
        for name in names {
            let mut settings = rules.tables.get(name).cloned().unwrap_or_default();
            let Some(mut table) = describe(session, name).await? else {
                return Err(missing(session, name).await?);
            };
            if rules.is_outbox(session, &table).await? {
                settings.key.get_or_insert_with(|| vec![rules.outbox.columns.event_id.clone()]);
                table.outbox = Some(rules.outbox.clone());
            }
            table.key = table.choose_key(&settings).map_err(CatalogueError::Unfit)?;
            table.runs_code &= !settings.independent_triggers;
            let known = tables.iter().position(|other| other.sql == table.sql);
            granted.push((name.clone(), known.unwrap_or(tables.len())));
            if known.is_none() {
                tables.push(table);
            }
        }
        Ok(Self { dialect, tables, granted, fingerprint, read_at: Instant::now() })
    }

    /// Whether this still describes these tables.
    pub fn is_current(&self, names: &[String], fingerprint: &Fingerprint) -> bool {
        self.read_at.elapsed() < MAX_AGE
            && self.granted.iter().map(|(name, _)| name).eq(names)
            && self.fingerprint == *fingerprint
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.granted.iter().find(|(granted, _)| granted == name).map(|(_, table)| *table)
    }
}

impl Fingerprint {
    pub fn query(dialect: Dialect, names: &[String]) -> Query<'static> {
        match dialect {
            Dialect::Postgres => postgres::fingerprint(names),
            Dialect::Sqlite => sqlite::fingerprint(),
        }
    }

    pub fn of(rows: &[Row]) -> Result<Self, Fault> {
        rows.iter().map(|row| row.get::<&str>(0)).collect::<Result<_, _>>().map(Self)
    }
}

impl Rules {
    pub fn of(settings: &Settings) -> Self {
        Self { tables: settings.tables.clone(), outbox: settings.outbox.clone() }
    }

    /// A name with its schema and one without may be the same table.
    async fn is_outbox(
        &self,
        session: &mut Session<'_>,
        table: &Table,
    ) -> Result<bool, CatalogueError> {
        let name = &self.outbox.table;
        Ok(name.rsplit('.').next() == table.name.rsplit('.').next()
            && describe(session, name).await?.is_some_and(|outbox| outbox.sql == table.sql))
    }
}

impl Column {
    /// The column's kind or, for an array, that of its elements.
    pub fn scalar_kind(&self) -> &Kind {
        match &self.kind {
            Kind::Array(element) => element,
            kind => kind,
        }
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&column| &self.columns[column])
    }

    pub fn generates_key(&self) -> bool {
        self.key_columns().any(|column| column.generated)
    }

    pub fn has_opaque_key(&self) -> bool {
        self.key_columns().any(|column| column.opaque_equality)
    }

    fn choose_key(&self, settings: &TableSettings) -> Result<Vec<usize>, String> {
        let name = &self.name;
        let key = match &settings.key {
            None => self.primary_key.as_ref().ok_or_else(|| {
                format!(
                    "table `{name}` has no primary key, or a deferrable one. Add one, or name a \
                     unique key with `key = [...]` in [tables.\"{name}\"]"
                )
            })?,
            Some(wanted) => {
                let same = |unique: &&Vec<String>| {
                    BTreeSet::from_iter(*unique) == BTreeSet::from_iter(wanted)
                };
                self.uniques.iter().chain(&self.primary_key).find(same).ok_or_else(|| {
                    format!(
                        "table `{name}` has no unique key on exactly ({}) that is neither partial \
                         nor deferrable. Add one, or correct `key` in [tables.\"{name}\"]",
                        wanted.join(", ")
                    )
                })?
            }
        };
        Ok(key.iter().filter_map(|column| self.column(column)).collect())
    }
}

/// The table as the database has it, before a key is chosen.
pub async fn describe(
    session: &mut Session<'_>,
    name: &str,
) -> Result<Option<Table>, CatalogueError> {
    match session.dialect() {
        Dialect::Postgres => postgres::read(session, name).await,
        Dialect::Sqlite => sqlite::read(session, name).await,
    }
}

async fn missing(session: &mut Session<'_>, name: &str) -> Result<CatalogueError, Fault> {
    let tables = match session.dialect() {
        Dialect::Postgres => postgres::table_names(),
        Dialect::Sqlite => sqlite::table_names(),
    };
    let rows = session.run(tables).await?;
    let known = rows.iter().map(|row| row.get::<&str>(0)).collect::<Result<Vec<_>, _>>()?;
    Ok(CatalogueError::Unfit(format!(
        "the database has no table `{name}`.{} Create it, or check that `database` is the right one",
        did_you_mean(name, known)
    )))
}

fn host_table(name: &str) -> CatalogueError {
    CatalogueError::Unfit(format!(
        "table `{name}` belongs to semel or to the database itself, and no plugin may write it. \
         Remove it from the subscription"
    ))
}
