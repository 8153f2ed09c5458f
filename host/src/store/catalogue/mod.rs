//! What is known of the tables that a plugin may write. Their names and the settings go in, and a
//! [`Catalogue`] comes out, against which writes are checked and planned. Start at
//! [`Catalogue::read`]; `table.rs` has the description of one table.

mod table;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use table::{Check, Column, Counter, Dependencies, ForeignKey, Table};

use super::database::{DbError, Session};
use crate::{
    model::{
        Write,
        text::{did_you_mean, unqualified},
    },
    settings::{OutboxSettings, Settings, TableSettings},
};

/// How long a catalogue is used before it is read again. A fingerprint can miss some changes, such
/// as a new replication slot, the publication of a whole schema or the fields of a composite type.
const MAX_AGE: Duration = Duration::from_secs(60);

/// The settings that concern the user's tables.
pub struct Rules {
    tables: BTreeMap<String, TableSettings>,
    outbox: OutboxSettings,
    pub shortcuts: bool,
}

/// The tables that one plugin was granted, or that a mirror's records have named, as the database
/// described them at one time.
pub struct Catalogue {
    pub tables: Vec<Table>,
    /// The names that were asked for. Two of them may be one table.
    pub names: Vec<String>,
    /// For each name, its index in `tables`, or why it has none.
    found: Vec<Result<usize, Unusable>>,
    /// The tables' fingerprint. It was taken before they were read, so an equal one later proves
    /// them unchanged.
    pub fingerprint: Fingerprint,
    /// What the fingerprint covers besides the tables.
    pub dependencies: Dependencies,
    read_at: Instant,
}

/// Why a name stands for no table that can be written.
pub struct Unusable {
    pub reason: String,
    pub is_missing: bool,
}

/// A text that changes when the definition of one of some tables does. It is cheap enough to take
/// in every transaction.
pub type Fingerprint = String;

/// Why a table could not be described.
#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    /// The table cannot be written until someone changes the schema, the plugin or the settings.
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Db(#[from] DbError),
}

impl CatalogueError {
    /// Returns the error for a running host, which waits for an unusable table as for an outage.
    pub fn into_outage(self) -> DbError {
        match self {
            Self::Unusable(reason) => DbError::outage(reason),
            Self::Db(error) => error,
        }
    }

    /// Returns the error for a plugin that names one of semel's or the database's own tables.
    pub fn reserved(name: &str) -> Self {
        Self::Unusable(format!(
            "table `{name}` belongs to semel or to the database itself, and no plugin may write it. \
             Remove it from the subscription"
        ))
    }
}

impl Catalogue {
    /// Describes the tables with these names, without waiting for a lock on any of them. It fails
    /// unless all of them can be written.
    pub async fn read(
        session: &mut dyn Session,
        names: &[String],
        rules: &Rules,
    ) -> Result<Self, CatalogueError> {
        let catalogue = Self::read_reusing(session, names.into(), rules, None).await?;
        catalogue.require(names)?;
        Ok(catalogue)
    }

    /// Describes the tables that a mirror's records name, and notes those that cannot be written.
    /// The tables of a `known` catalogue stay, and are not read again unless one has changed.
    pub async fn read_for_mirror(
        session: &mut dyn Session,
        names: &[&str],
        rules: &Rules,
        known: Option<Self>,
    ) -> Result<Self, DbError> {
        let mut all = known.as_ref().map(|it| it.names.clone()).unwrap_or_default();
        let new = names.iter().filter(|name| !known.as_ref().is_some_and(|it| it.covers(name)));
        all.extend(new.map(|name| name.to_string()));
        let before = known
            .as_ref()
            .map(|it| (it.names.len(), it.dependencies.clone(), it.fingerprint.clone()));
        let mut catalogue = Self::read_reusing(session, all, rules, known).await?;
        if let Some((count, covered, fingerprint)) = before
            && session.fingerprint(&catalogue.names[..count], &covered).await? != fingerprint
        {
            catalogue = Self::read_reusing(session, catalogue.names, rules, None).await?;
        }
        // Any record may delete a row.
        for table in catalogue.tables.iter_mut().filter(|table| table.deletion.is_none()) {
            table.has_triggers |= table.has_delete_triggers;
            table.runs_code |= table.user_code(&rules.for_table(&table.name)).is_some();
        }
        Ok(catalogue)
    }

    async fn read_reusing(
        session: &mut dyn Session,
        names: Vec<String>,
        rules: &Rules,
        known: Option<Self>,
    ) -> Result<Self, DbError> {
        let (mut reusable, mut covered, read_at) = match known {
            Some(known) => (known.tables, known.dependencies, known.read_at),
            None => (Vec::new(), Dependencies::new(), Instant::now()),
        };
        // The fingerprint is taken first, but only the tables say what it must cover.
        loop {
            let fingerprint = session.fingerprint(&names, &covered).await?;
            let (mut tables, mut found) = (Vec::<Table>::new(), Vec::new());
            for name in &names {
                let table = match reusable.iter().position(|table| table.name == *name) {
                    Some(index) => Ok(reusable.swap_remove(index)),
                    None => describe(session, name, rules).await?,
                };
                found.push(table.map(|table| {
                    let alias = tables.iter().position(|other| other.sql == table.sql);
                    tables.extend(alias.is_none().then_some(table));
                    alias.unwrap_or(tables.len() - 1)
                }));
            }
            let dependencies = tables.iter().flat_map(|it| it.dependencies.clone()).collect();
            if dependencies == covered {
                assign_counter_ids(&mut tables);
                return Ok(Self { tables, names, found, fingerprint, dependencies, read_at });
            }
            covered = dependencies;
        }
    }

    /// Fails if one of these names stands for no table that can be written.
    pub fn require(&self, names: &[String]) -> Result<(), CatalogueError> {
        let unusable = names.iter().find_map(|name| self.unusable(name));
        unusable.map_or(Ok(()), |it| Err(CatalogueError::Unusable(it.reason.clone())))
    }

    /// Reads the `CHECK` constraints of the tables at these indexes, unless they are known. The
    /// caller should hold those tables' locks, as the database may take them to answer.
    pub async fn read_checks(
        &mut self,
        session: &mut dyn Session,
        tables: &[usize],
    ) -> Result<(), DbError> {
        for &index in tables {
            let table = &mut self.tables[index];
            if table.checks.is_none() {
                table.checks = Some(session.read_checks(table).await?);
            }
        }
        Ok(())
    }

    /// Whether this was read recently. Only a fingerprint shows that it is current.
    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < MAX_AGE
    }

    pub fn is_fresh_for(&self, names: &[String]) -> bool {
        self.is_fresh() && self.names == names
    }

    /// Whether any of the tables [`Table::runs_code`].
    pub fn runs_code(&self) -> bool {
        self.tables.iter().any(|table| table.runs_code)
    }

    /// Returns a warning for each table that runs the user's code, with the cause and the remedy.
    pub fn slow_tables(&self, rules: &Rules) -> Vec<String> {
        let warning = |table: &Table| {
            let name = &table.name;
            let (code, setting) = table.user_code(&rules.for_table(name))?;
            Some(format!(
                "`{name}` is written one event at a time, as {code}. If that looks at no other \
                 row, set `{setting} = true` in [tables.\"{name}\"]"
            ))
        };
        self.tables.iter().filter_map(warning).collect()
    }

    /// Returns the indexes of the tables that these writes name, in the order in which to lock them.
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

    /// Returns the index of the table with this name, if it can be written.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.look_up(name)?.as_ref().ok().copied()
    }

    pub fn unusable(&self, name: &str) -> Option<&Unusable> {
        self.look_up(name)?.as_ref().err()
    }

    /// Whether the database was asked about this name.
    pub fn covers(&self, name: &str) -> bool {
        self.look_up(name).is_some()
    }

    fn look_up(&self, name: &str) -> Option<&Result<usize, Unusable>> {
        self.names.iter().position(|known| known == name).map(|index| &self.found[index])
    }
}

/// Returns the table with this name, or why it cannot be written.
async fn describe(
    session: &mut dyn Session,
    name: &str,
    rules: &Rules,
) -> Result<Result<Table, Unusable>, DbError> {
    match with_settings(session, name, rules).await {
        Ok(Some(table)) => Ok(Ok(table)),
        Ok(None) => {
            let known = session.table_names().await?;
            let reason = format!(
                "the database has no table `{name}`.{} Create it, or check that `database` is the \
                 right one",
                did_you_mean(name, known.iter().map(String::as_str))
            );
            Ok(Err(Unusable { reason, is_missing: true }))
        }
        Err(CatalogueError::Unusable(reason)) => Ok(Err(Unusable { reason, is_missing: false })),
        Err(CatalogueError::Db(error)) => Err(error),
    }
}

/// Has the database describe a table, and applies the table's settings.
async fn with_settings(
    session: &mut dyn Session,
    name: &str,
    rules: &Rules,
) -> Result<Option<Table>, CatalogueError> {
    let mut settings = rules.for_table(name);
    let Some(mut table) = session.describe_table(name).await? else { return Ok(None) };
    if is_named(session, &table, &rules.outbox.table).await? {
        settings.key.get_or_insert_with(|| vec![rules.outbox.columns.event_id.clone()]);
        table.outbox = Some(rules.outbox.clone());
    }
    table.key = table.choose_key(&settings).map_err(CatalogueError::Unusable)?;
    for (section, settings) in rules.with_deletion() {
        if is_named(session, &table, section).await? {
            table.allow_deletion(section, settings).map_err(CatalogueError::Unusable)?;
            break;
        }
    }
    table.runs_code = !rules.shortcuts || table.user_code(&settings).is_some();
    Ok(Some(table))
}

/// Sets each [`Table::counter_id`]. If any two tables share a counter, all get the same id.
fn assign_counter_ids(tables: &mut [Table]) {
    let share =
        |one: &Table, other: &Table| one.counters.iter().any(|it| other.counters.contains(it));
    let some_share = (0..tables.len())
        .any(|index| tables[..index].iter().any(|earlier| share(earlier, &tables[index])));
    for (index, table) in tables.iter_mut().enumerate() {
        let id = if some_share { 0 } else { index };
        table.counter_id = (!table.counters.is_empty()).then_some(id);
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

    pub fn for_table(&self, name: &str) -> TableSettings {
        self.tables.get(name).cloned().unwrap_or_default()
    }

    /// Returns the sections that have the setting `deleted`, each with its name.
    pub fn with_deletion(&self) -> impl Iterator<Item = (&String, &TableSettings)> {
        self.tables.iter().filter(|(_, settings)| settings.deleted.is_some())
    }
}

/// Whether a name from the settings means this table. Only the database knows if `a.b` is `b`.
async fn is_named(
    session: &mut dyn Session,
    table: &Table,
    name: &str,
) -> Result<bool, CatalogueError> {
    Ok(name == table.name
        || unqualified(name) == unqualified(&table.name)
            && session.describe_table(name).await?.is_some_and(|named| named.sql == table.sql))
}
