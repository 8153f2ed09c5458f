//! What the database says of the tables that a plugin may write.

mod calls;
mod fingerprint;
mod postgres;
mod sqlite;
mod types;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Deserialize;

use super::{
    db::{DbError, Dialect, Query, Session},
    values::{Kind, OtherType},
};
use crate::{
    model::{Write, text::did_you_mean},
    settings::{OutboxSettings, Settings, TableSettings},
};
use fingerprint::Dependencies;
pub use fingerprint::Fingerprint;
pub use postgres::quoted_name;

/// The fingerprint does not cover replication slots, the publication of a whole schema or the
/// fields of a composite type, so the catalogue is read again on a timer.
const MAX_AGE: Duration = Duration::from_secs(60);

/// What the settings say of tables.
pub struct Rules {
    tables: BTreeMap<String, TableSettings>,
    outbox: OutboxSettings,
    pub shortcuts: bool,
}

pub struct Catalogue {
    pub dialect: Dialect,
    pub tables: Vec<Table>,
    /// Each granted name and its place in `tables`. Two names may be one table.
    granted: Vec<(String, usize)>,
    /// Taken before the tables were read, so one that is equal later proves them unchanged.
    pub fingerprint: Fingerprint,
    dependencies: Dependencies,
    read_at: Instant,
}

pub struct Table {
    /// As the plugin spells it.
    pub name: String,
    /// Qualified and quoted.
    pub sql: String,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    pub references: Vec<Reference>,
    /// Takes the lock that a write needs, which keeps the definition from changing.
    pub lock_sql: String,
    /// None until [`Catalogue::read_checks`], for a table that has any.
    checks: Option<Vec<Check>>,
    /// Nothing sees a row's versions within a transaction, and nothing but its columns' own
    /// declarations, `checks` and indexes can refuse one.
    pub is_unwatched: bool,
    /// A write may run code that reads or writes anything, or shortcuts are off. Its events are
    /// then written one at a time.
    pub runs_code: bool,
    /// It has a trigger, rule or policy, or other tables that may have them store or name its rows.
    has_triggers: bool,
    /// A call, in words, of a function that is not known to be harmless.
    unknown_call: Option<String>,
    /// A write may leave a check to the end of the transaction.
    pub defers_checks: bool,
    /// Set if the order of inserts shows. Tables that share a counter have the same number here.
    pub numbering: Option<usize>,
    counters: Vec<Counter>,
    dependencies: Dependencies,
    /// Set if this is the outbox, into which a handler may only insert.
    pub outbox: Option<OutboxSettings>,
    uniques: Vec<Vec<String>>,
    primary_key: Option<Vec<String>>,
}

/// What gives each insert a higher value than the one before.
#[derive(PartialEq)]
enum Counter {
    /// With this object id.
    Sequence(i64),
    Clock,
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

/// A `CHECK` constraint that is enforced.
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
    Db(#[from] DbError),
}

impl Catalogue {
    /// It waits for no lock on any table.
    pub async fn read(
        session: &mut Session<'_>,
        names: &[String],
        rules: &Rules,
    ) -> Result<Self, CatalogueError> {
        // The fingerprint comes first, but only the tables say what it must cover.
        let mut covered = Dependencies::default();
        loop {
            let catalogue = Self::read_once(session, names, rules, &covered).await?;
            if catalogue.dependencies == covered {
                return Ok(catalogue);
            }
            covered = catalogue.dependencies;
        }
    }

    async fn read_once(
        session: &mut Session<'_>,
        names: &[String],
        rules: &Rules,
        covered: &Dependencies,
    ) -> Result<Self, CatalogueError> {
        let dialect = session.dialect();
        let fingerprint = session.run(Fingerprint::query(dialect, names, covered)).await?;
        let fingerprint = Fingerprint::of(&fingerprint)?;
        let (mut tables, mut granted) = (Vec::<Table>::new(), Vec::new());
        let mut dependencies = Dependencies::default();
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
            table.runs_code = !rules.shortcuts || table.code(&settings).is_some();
            dependencies.partitions.extend(&table.dependencies.partitions);
            dependencies.domains.extend(&table.dependencies.domains);
            let known = tables.iter().position(|other| other.sql == table.sql);
            granted.push((name.clone(), known.unwrap_or(tables.len())));
            if known.is_none() {
                tables.push(table);
            }
        }
        assign_numberings(&mut tables);
        Ok(Self { dialect, tables, granted, fingerprint, dependencies, read_at: Instant::now() })
    }

    /// Reads the checks of these tables, unless they are known. PostgreSQL spells a check only
    /// under its table's lock, which the caller should therefore hold.
    pub async fn read_checks(
        &mut self,
        session: &mut Session<'_>,
        tables: &[usize],
    ) -> Result<(), DbError> {
        for &place in tables {
            let table = &mut self.tables[place];
            if table.checks.is_none() {
                table.checks = Some(postgres::checks(session, &table.sql).await?);
            }
        }
        Ok(())
    }

    /// Whether this was lately read for these names. Only a fingerprint shows that it still holds.
    pub fn is_fresh_for(&self, names: &[String]) -> bool {
        self.read_at.elapsed() < MAX_AGE && self.granted.iter().map(|(name, _)| name).eq(names)
    }

    pub fn fingerprint_query(&self, names: &[String]) -> Query<'static> {
        Fingerprint::query(self.dialect, names, &self.dependencies)
    }

    /// Whether any of the tables [`Table::runs_code`].
    pub fn runs_code(&self) -> bool {
        self.tables.iter().any(|table| table.runs_code)
    }

    /// For each table that runs the user's code, a sentence that says which, and what to do.
    pub fn slow_tables(&self, rules: &Rules) -> Vec<String> {
        let describe = |table: &Table| {
            let name = &table.name;
            let (code, setting) =
                table.code(&rules.tables.get(name).cloned().unwrap_or_default())?;
            Some(format!(
                "`{name}` is written one event at a time, as {code}. If that looks at no other \
                 row, set `{setting} = true` in [tables.\"{name}\"]"
            ))
        };
        let tables = self.tables.iter().filter(|_| self.dialect == Dialect::Postgres);
        tables.filter_map(describe).collect()
    }

    /// The places of the tables that these writes name, in the order in which to lock them.
    pub fn written_by<'w>(&self, writes: impl Iterator<Item = &'w Write>) -> Vec<usize> {
        let (mut written, mut last_form) = (Vec::new(), None);
        for Write { form, .. } in writes {
            if written.len() == self.tables.len() {
                break;
            }
            if last_form.replace(Arc::as_ptr(form)) != Some(Arc::as_ptr(form)) {
                let table = self.find(&form.table).filter(|table| !written.contains(table));
                written.extend(table);
            }
        }
        written.sort_unstable_by_key(|&table| &self.tables[table].sql);
        written
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.granted.iter().find(|(granted, _)| granted == name).map(|(_, table)| *table)
    }
}

/// If any two tables share a counter, all that have one are ordered together.
fn assign_numberings(tables: &mut [Table]) {
    let share =
        |one: &Table, other: &Table| one.counters.iter().any(|it| other.counters.contains(it));
    let some_share = (0..tables.len())
        .any(|place| tables[..place].iter().any(|earlier| share(earlier, &tables[place])));
    for (place, table) in tables.iter_mut().enumerate() {
        let numbering = if some_share { 0 } else { place };
        table.numbering = (!table.counters.is_empty()).then_some(numbering);
    }
}

impl Rules {
    pub fn of(settings: &Settings) -> Self {
        Self {
            tables: settings.tables.clone(),
            outbox: settings.outbox.clone(),
            shortcuts: settings.shortcuts,
        }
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

    /// The type of the column or its elements, if only the database can read it.
    pub fn other_type(&self) -> Option<&OtherType> {
        match self.scalar_kind() {
            Kind::Other(other) => Some(other),
            _ => None,
        }
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Empty if they have not been read.
    pub fn checks(&self) -> &[Check] {
        self.checks.as_deref().unwrap_or_default()
    }

    /// The code that a write runs and that the operator has not vouched for, in words, with the
    /// setting that would vouch for it.
    fn code(&self, settings: &TableSettings) -> Option<(&str, &'static str)> {
        if self.has_triggers && !settings.independent_triggers {
            return Some(("it may run a trigger, rule or policy", "independent_triggers"));
        }
        let call = self.unknown_call.as_deref().filter(|_| !settings.independent_functions)?;
        Some((call, "independent_functions"))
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

async fn missing(session: &mut Session<'_>, name: &str) -> Result<CatalogueError, DbError> {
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
