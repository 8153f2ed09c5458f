//! The tables and columns that a mirror's records need, and that the database lacks. Items go in,
//! and `CREATE TABLE` and `ALTER TABLE` statements come out, for `evolve` and for `semel ddl`.
//!
//! Start with [`SchemaChange::add`]. `types.rs` chooses the type of each column.

mod types;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    Item, Store,
    catalogue::{Catalogue, Rules, Table},
    database::{DbError, Session},
    sql::quote,
    writes::fields::column_of,
};
use crate::{
    model::{
        Form, MAX_COLUMNS, Purpose, Value, Write,
        text::{is_sql_name, one_line, same_name, snake_case},
    },
    settings::GroupSettings,
};
use types::ColumnType;

/// The columns that every table of PostgreSQL has already.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// What is to be added to the database. Nothing in it drops or changes what is there.
pub struct SchemaChange<'a> {
    settings: &'a GroupSettings,
    tables: BTreeMap<String, Addition>,
    /// The tables for which some record needs what cannot be added.
    refused: BTreeSet<String>,
    /// Whether a type was taken from a change event without a schema, whose values may be encoded.
    pub is_guessed: bool,
}

/// The new columns of one table.
#[derive(Clone, Default)]
struct Addition {
    /// The primary key, if the table is new.
    key: Option<Vec<String>>,
    /// Each column's name and type. It has no type as long as all its values are null, and no
    /// schema gives one.
    columns: Vec<(String, Option<ColumnType>)>,
}

impl Store {
    /// Adds to the change what the items' writes need.
    pub async fn note_needs(
        &self,
        change: &mut SchemaChange<'_>,
        items: &[Item],
    ) -> Result<(), DbError> {
        let (mut session, names) = (self.session().await?, Item::tables_of(items));
        let catalogue =
            Catalogue::read_for_mirror(&mut *session, &names, &self.tables, None).await?;
        change.add(items, &catalogue, &self.tables);
        Ok(())
    }

    pub async fn statements_of(&self, change: &SchemaChange<'_>) -> Result<Vec<String>, DbError> {
        change.statements(&mut *self.session().await?).await
    }
}

impl<'a> SchemaChange<'a> {
    /// The warning for a change that [`Self::is_guessed`].
    pub const GUESSED: &'static str = "the change events have no schema, so a decimal may be stored \
        as base64 and a time as a bare number. In the connector, set \
        `value.converter.schemas.enable=true`, or else `decimal.handling.mode=string` and \
        `time.precision.mode=isostring`";

    pub fn new(settings: &'a GroupSettings) -> Self {
        Self { settings, tables: BTreeMap::new(), refused: BTreeSet::new(), is_guessed: false }
    }

    /// Adds what the items' writes need. The catalogue must cover their tables.
    pub(super) fn add(&mut self, items: &[Item], catalogue: &Catalogue, rules: &Rules) {
        // The parts that have no column, by the address of their form.
        let mut forms = HashMap::<usize, Vec<usize>>::default();
        for write in items.iter().flat_map(|item| item.writes.iter().flatten()) {
            let form = &write.form;
            let table = catalogue.find(&form.table).map(|index| &catalogue.tables[index]);
            let is_missing = || catalogue.unusable(&form.table).is_some_and(|it| it.is_missing);
            let parts = forms.entry(Arc::as_ptr(form).addr()).or_insert_with(|| {
                let may_grow = form.action.may_insert() && is_missing()
                    || table.is_some_and(|it| it.outbox.is_none()) && !form.action.only_removes();
                if may_grow { fields_to_add(form, table) } else { Vec::new() }
            });
            if parts.is_empty() {
                continue;
            }
            match self.with_write(write, parts, table, rules) {
                Some(addition) => {
                    self.is_guessed |= form.mirrored.as_ref().is_some_and(|it| it.lacks_schema);
                    // Another write of this form has the same schema, and can add nothing.
                    if addition
                        .columns
                        .iter()
                        .all(|(_, found)| found.as_ref().is_some_and(|it| it.is_declared))
                    {
                        parts.clear();
                    }
                    self.tables.insert(form.table.clone(), addition);
                }
                None => drop(self.refused.insert(form.table.clone())),
            }
        }
    }

    /// Returns the table's addition with columns for these parts of a write, unless the write would
    /// fail even then.
    fn with_write(
        &self,
        write: &Write,
        parts: &[usize],
        table: Option<&Table>,
        rules: &Rules,
    ) -> Option<Addition> {
        let Write { form, values } = write;
        let mut addition = self.tables.get(&form.table).cloned().unwrap_or_default();
        if table.is_none() && addition.key.is_none() {
            let key = rules.for_table(&form.table).key.or_else(|| key_of(write))?;
            addition.columns = key.iter().map(|name| (name.clone(), None)).collect();
            addition.key = Some(key);
        }
        let key = addition.key.clone().unwrap_or_default();
        for &part in parts {
            let name = match (&*form.parts[part].column, &key[..]) {
                ("", [only]) if !has_field(form, only) => only.clone(),
                ("", _) => continue,
                (field, _) => snake_case(field),
            };
            let is_key = key.iter().any(|column| same_name(column, &name));
            let found = ColumnType::of(write, part, is_key, self.settings);
            let has_room = addition.columns.len() < MAX_COLUMNS;
            match addition.columns.iter_mut().find(|(known, _)| same_name(known, &name)) {
                Some((_, known)) => *known = ColumnType::wider(known.take(), found),
                None if has_room && is_valid_name(&name) => {
                    addition.columns.push((name, found));
                }
                None if values[part] == Value::Null => {}
                None => return None,
            }
        }
        addition.add_mark(rules.for_table(&form.table).deleted);
        let has_key = addition.columns.iter().take(key.len()).all(|(_, found)| found.is_some());
        let added = addition.columns.iter().filter(|(_, found)| found.is_some()).count();
        let fits = added == 0
            || table.map_or(0, |it| it.columns.len()) + added <= self.settings.max_columns;
        (has_key && fits).then_some(addition)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.values().all(|it| it.columns.iter().all(|(_, found)| found.is_none()))
    }

    /// Returns a sentence for each thing that the statements leave open.
    pub fn warnings(&self) -> Vec<String> {
        let untyped = self.tables.iter().flat_map(|(table, addition)| {
            let untyped = addition.columns.iter().filter(|(_, found)| found.is_none());
            untyped
                .map(move |(name, _)| format!("{table}.{name} has no type, as it was always null"))
        });
        let refused = self.refused.iter().map(|table| {
            format!(
                "some records of {table} have no key, or a field that cannot name a column. Set `key` \
                 in [tables.\"{table}\"], or `rename` for the group"
            )
        });
        let guessed = self.is_guessed.then(|| Self::GUESSED.into());
        untyped.chain(refused).chain(guessed).map(|text| one_line(&text).into()).collect()
    }

    /// Returns the statements, in order. They create no more tables than `max_tables` allows.
    pub(super) async fn statements(
        &self,
        session: &mut dyn Session,
    ) -> Result<Vec<String>, DbError> {
        let mut room = self.settings.max_tables.saturating_sub(session.table_names().await?.len());
        let mut statements = Vec::new();
        for (name, Addition { key, columns }) in &self.tables {
            let table = session.spell_table(name);
            let columns = columns.iter().filter_map(|(name, found)| {
                Some(format!("{} {}", quote(name), found.as_ref()?.sql()))
            });
            let Some(key) = key else {
                statements.extend(columns.map(|it| format!("ALTER TABLE {table} ADD COLUMN {it}")));
                continue;
            };
            let Some(left) = room.checked_sub(1) else { continue };
            room = left;
            let schema = session.missing_schema(name).await?;
            let schema = schema.map(|schema| format!("CREATE SCHEMA {}", quote(&schema)));
            let schema = schema.filter(|statement| !statements.contains(statement));
            let key = Vec::from_iter(key.iter().map(|column| quote(column))).join(", ");
            let lines = Vec::from_iter(columns.chain([format!("PRIMARY KEY ({key})")]));
            statements.extend(schema);
            statements.push(format!("CREATE TABLE {table} (\n    {}\n)", lines.join(",\n    ")));
        }
        Ok(statements)
    }
}

impl Addition {
    /// Gives a new table the column that its setting `deleted` names, unless a field does.
    fn add_mark(&mut self, deleted: Option<String>) {
        let Some(name) = deleted.filter(|_| self.key.is_some()) else { return };
        match self.columns.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => drop(known.get_or_insert(ColumnType::MARK)),
            None => self.columns.push((name, Some(ColumnType::MARK))),
        }
    }
}

/// Returns the fields of a form that a table has no column for, or all of them for a missing table.
fn fields_to_add(form: &Form, table: Option<&Table>) -> Vec<usize> {
    let lacks = |name: &str| {
        table.is_none_or(|table| !name.is_empty() && matches!(column_of(table, name), Ok(None)))
    };
    let parts = form.parts.iter().enumerate();
    let fields = parts.filter(|(_, it)| matches!(it.purpose, Purpose::Key | Purpose::Value(_)));
    fields.filter(|(_, it)| lacks(&it.column)).map(|(index, _)| index).collect()
}

/// Whether a new column can have this name.
fn is_valid_name(name: &str) -> bool {
    is_sql_name(name) && !SYSTEM_COLUMNS.contains(&name)
}

fn has_field(form: &Form, column: &str) -> bool {
    form.parts.iter().any(|part| same_name(&snake_case(&part.column), column))
}

/// Returns the key of a new table: the fields of the record's key. A key that has none is the field
/// `id` if that has the same value, and otherwise gets a column `key`.
fn key_of(Write { form, values }: &Write) -> Option<Vec<String>> {
    let key = form.parts.iter().take_while(|part| part.purpose == Purpose::Key);
    let mut key = Vec::from_iter(key.map(|part| snake_case(&part.column)));
    if key == [""] {
        let is_key = |value: &Value| match (value, &values[0]) {
            (Value::Integer(number), Value::Text(text)) => number.to_string() == *text,
            (value, key) => value == key,
        };
        let mut fields = form.parts.iter().zip(values);
        let has_id = fields.any(|(part, value)| same_name(&part.column, "id") && is_key(value));
        key = vec![if has_id { "id" } else { "key" }.into()];
    }
    let is_new =
        |(index, name): (usize, &String)| !key[..index].iter().any(|it| same_name(it, name));
    let is_usable = key.iter().enumerate().all(is_new) && key.iter().all(|it| is_valid_name(it));
    (is_usable && !key.is_empty()).then_some(key)
}
