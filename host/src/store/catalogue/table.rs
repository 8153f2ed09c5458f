//! The description of one table, in terms that hold for every database.

use std::{any::Any, collections::BTreeSet, time::Duration};

use serde::Deserialize;

use crate::{
    model::{Message, text::did_you_mean},
    settings::{OutboxSettings, TableSettings},
    store::values::{Kind, OtherType},
};

/// One of the user's tables. The database describes it, and [`super::Catalogue::read`] then applies
/// the settings to `key`, `outbox`, `deletion`, `runs_code` and `counter_id`.
#[derive(Default)]
pub struct Table {
    /// The name as the plugin spells it.
    pub name: String,
    /// The qualified and quoted name, which is the same however a plugin spells it.
    pub sql: String,
    pub columns: Vec<Column>,
    pub primary_key: Option<Vec<String>>,
    /// The unique keys that are neither partial nor deferrable.
    pub unique_keys: Vec<Vec<String>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The `CHECK` constraints, or `None` until [`super::Catalogue::read_checks`] has read them.
    pub checks: Option<Vec<Check>>,
    /// Whether it has a trigger, rule or policy, or shares its rows with a table that may have one.
    /// A trigger for deletes counts only where an event may delete.
    pub has_triggers: bool,
    /// Whether a delete runs a trigger of the user's.
    pub has_delete_triggers: bool,
    /// Whether a delete is known to concern no other row: it runs no trigger, no foreign key refers
    /// to the table, and it frees the value of only one unique key.
    pub deletes_alone: bool,
    /// A description of the first call that a write makes to a function not known to be harmless.
    pub unknown_call: Option<String>,
    /// Whether a write may leave a constraint to be checked at the end of the transaction.
    pub defers_checks: bool,
    /// Whether nothing can see a row's versions within a transaction, and nothing but the columns'
    /// declarations, `checks` and indexes can refuse one.
    pub allows_chains: bool,
    pub counters: Vec<Counter>,
    pub dependencies: Dependencies,
    pub details: Details,

    /// The indexes of the columns by which a write names a row.
    pub key: Vec<usize>,
    /// The outbox's settings if this table is the outbox, into which a handler may only insert.
    pub outbox: Option<OutboxSettings>,
    pub deletion: Option<Deletion>,
    /// Whether its events must be written one at a time, because a write may run code that reads
    /// or writes anything, or because shortcuts are off.
    pub runs_code: bool,
    /// Set if a counter shows the order of inserts. Tables that share a counter have the same id.
    pub counter_id: Option<usize>,
}

/// How the rows of a table are marked as deleted, and when they are removed.
#[derive(Clone, Copy)]
pub struct Deletion {
    /// The index of the column that holds the mark.
    pub column: usize,
    pub remove_after: Option<Duration>,
}

/// A column of a [`Table`].
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The quoted name of its collation, if that calls different texts equal.
    pub collation: Option<String>,
    /// Whether only the database can tell if two values are equal.
    pub opaque_equality: bool,
    /// Whether the database computes the value, so that no write may give one.
    pub generated: bool,
    /// Whether an insert that leaves the column out may still give it a value.
    pub has_default: bool,
    /// Whether it is in a unique or exclusion constraint, so that an update can free a value.
    pub exclusive: bool,
    pub not_null: bool,
    /// Whether only a write shows if a value is accepted, as with an index or a foreign key.
    pub needs_a_write: bool,
    /// Refuses a canonical text that suits `kind`, but that this database would not keep exactly.
    pub limit: Option<fn(&str) -> Option<Message>>,
    pub details: Details,
}

/// A `CHECK` constraint that is enforced.
#[derive(Deserialize)]
pub struct Check {
    /// The expression, in the database's own SQL.
    pub sql: String,
    pub columns: Vec<String>,
}

/// A foreign key from a table's `columns` to those of `parent`, which is named as in [`Table::sql`].
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
}

/// Something that gives each inserted row a higher value than the row before.
#[derive(PartialEq)]
pub enum Counter {
    /// The sequence with this id.
    Sequence(i64),
    Clock,
}

/// The other objects that belong to a table's definition, each as the database's kind and id.
pub type Dependencies = BTreeSet<(&'static str, i64)>;

/// What a database's folder keeps about a table or a column for its own statements. Shared code
/// carries it, and never looks inside.
pub type Details = Option<Box<dyn Any + Send + Sync>>;

impl Table {
    /// Returns a table that is assumed to have triggers, and for which no shortcut is proven.
    pub fn new(name: &str, sql: String, columns: Vec<Column>) -> Self {
        Self { name: name.into(), sql, columns, has_triggers: true, ..Self::default() }
    }

    /// Returns the index of the column with this name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Returns the `CHECK` constraints, or none if they have not been read.
    pub fn checks(&self) -> &[Check] {
        self.checks.as_deref().unwrap_or_default()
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

    /// Whether a row is removed in the transaction of the event that marks it.
    pub fn removes_at_once(&self) -> bool {
        self.deletion.is_some_and(|it| it.remove_after == Some(Duration::ZERO))
    }

    /// Returns the columns by which a marked row is found again. The primary key is preferred, as
    /// it does not change with the setting `key`, unless the database lets it hold a null.
    pub fn lasting_key(&self) -> Vec<usize> {
        let required = |name: &String| self.column(name).filter(|&it| self.columns[it].not_null);
        let primary = self.primary_key.as_ref().and_then(|key| key.iter().map(required).collect());
        primary.unwrap_or_else(|| self.key.clone())
    }

    /// Applies the settings `deleted` and `remove_after` of the section with this name.
    pub(super) fn allow_deletion(
        &mut self,
        section: &str,
        settings: &TableSettings,
    ) -> Result<(), String> {
        let Some(name) = &settings.deleted else { return Ok(()) };
        let refuse = |problem: &str| {
            format!("`deleted` in [tables.\"{section}\"] names `{name}`, {problem}")
        };
        let index = self.column(name).ok_or_else(|| {
            let meant = did_you_mean(name, self.columns.iter().map(|it| &*it.name));
            refuse(&format!("which is no column of that table.{meant} Add it, or correct the name"))
        })?;
        let column = &self.columns[index];
        let is_time = matches!(column.kind, Kind::Timestamp { .. } | Kind::Date);
        let problem = if self.outbox.is_some() {
            "but that table is the outbox. Use `retention.outbox_rows`"
        } else if !is_time && column.kind != Kind::Boolean {
            "which is no timestamp, date or boolean. Name a column that is"
        } else if is_time && column.not_null {
            "which is NOT NULL, so every row would be marked. Name a column that can be null"
        } else if column.generated || self.key.contains(&index) {
            "which no write can change. Name a column that is neither generated nor in the key"
        } else {
            self.deletion = Some(Deletion { column: index, remove_after: settings.remove_after });
            self.has_triggers |= self.has_delete_triggers && self.removes_at_once();
            return Ok(());
        };
        Err(refuse(problem))
    }

    /// Describes the code that a write may run and that the settings do not declare independent.
    /// Also returns the setting that would declare it so.
    pub(super) fn user_code(&self, settings: &TableSettings) -> Option<(&str, &'static str)> {
        if self.has_triggers && !settings.independent_triggers {
            return Some(("it may run a trigger, rule or policy", "independent_triggers"));
        }
        let call = self.unknown_call.as_deref().filter(|_| !settings.independent_functions)?;
        Some((call, "independent_functions"))
    }

    /// Returns the columns of the unique key that the settings name, or else of the primary key.
    pub(super) fn choose_key(&self, settings: &TableSettings) -> Result<Vec<usize>, String> {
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
                self.unique_keys.iter().chain(&self.primary_key).find(same).ok_or_else(|| {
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

impl Column {
    /// Returns a column of which nothing else is known, so that only a write can check a value.
    pub fn new(name: String, kind: Kind, collation: Option<String>) -> Self {
        Self {
            opaque_equality: collation.is_some()
                || matches!(kind, Kind::Json | Kind::Label | Kind::Array(_) | Kind::Other(_)),
            name,
            kind,
            collation,
            generated: false,
            has_default: true,
            exclusive: false,
            not_null: false,
            needs_a_write: true,
            limit: None,
            details: None,
        }
    }

    /// Returns the column's kind or, for an array, that of its elements.
    pub fn scalar_kind(&self) -> &Kind {
        match &self.kind {
            Kind::Array(element) => element,
            kind => kind,
        }
    }

    /// Returns the type of the column or its elements, if only the database can read it.
    pub fn other_type(&self) -> Option<&OtherType> {
        match self.scalar_kind() {
            Kind::Other(other) => Some(other),
            _ => None,
        }
    }
}
