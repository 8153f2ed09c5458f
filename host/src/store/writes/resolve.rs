//! Checks writes against the catalogue and the contract's rules, and converts their values.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Change, Plan, Role, RowId, Shape, Slot, Test, statements};
use crate::{
    model::{Action, Comparison, Field, OnConflict, Value, Write, excerpt},
    store::{
        catalogue::{Catalogue, Column, Table},
        db::{Dialect, Fault, Session},
        outbox::local_time,
        values::{self, Cell, Kind},
    },
    text::did_you_mean,
};

/// The digits that survive in a float, which is where SQLite keeps a decimal.
const SQLITE_DIGITS: usize = 15;

impl<'a> Plan<'a> {
    /// Also gives the rule that each event broke, if any. Such an event has no changes.
    pub async fn resolve(
        session: &mut Session<'_>,
        catalogue: &'a Catalogue,
        events: &[&'a [Write]],
    ) -> Result<(Self, Vec<Option<String>>), Fault> {
        let mut plan =
            Self { catalogue, shapes: Vec::new(), events: Vec::with_capacity(events.len()) };
        let mut shapes = HashMap::default();
        let mut broken = Vec::with_capacity(events.len());
        for writes in events {
            let mut changes = Vec::with_capacity(writes.len());
            let resolved = writes.iter().try_for_each(|write| {
                plan.change(write, &mut shapes).map(|change| changes.push(change))
            });
            plan.events.push(if resolved.is_ok() { changes } else { Vec::new() });
            broken.push(resolved.err());
        }
        plan.identify_opaque_rows(session).await?;
        for (changes, broken) in
            plan.events.iter_mut().zip(&mut broken).filter(|(changes, _)| changes.len() > 1)
        {
            let mut rows = HashSet::default();
            if let Some(again) = changes.iter().find(|change| !rows.insert(change.row)) {
                let table = &catalogue.tables[plan.shapes[again.shape].table];
                *broken = Some(format!(
                    "a handler names each row at most once per event; merge the two writes\n{}",
                    again.describe_row(table)
                ));
                changes.clear();
            }
        }
        Ok((plan, broken))
    }

    fn change(
        &mut self,
        write: &'a Write,
        shapes: &mut HashMap<Shape, usize>,
    ) -> Result<Change<'a>, String> {
        let index = self.catalogue.find(&write.table).ok_or_else(|| {
            format!(
                "table {} was not granted. Add it to the subscription's tables",
                excerpt(&write.table)
            )
        })?;
        let table = &self.catalogue.tables[index];
        let width =
            write.key.len() + write.values.len() + write.initial().len() + write.conditions().len();
        let mut row = RowBuilder {
            dialect: self.catalogue.dialect,
            table,
            slots: Vec::with_capacity(width),
            cells: Vec::with_capacity(width),
        };
        let locks =
            !matches!(write.action, Action::Upsert { on_conflict: OnConflict::Keep(_), .. });
        if table.outbox.is_some() && locks {
            return Err(format!(
                "`{}` is the outbox, where a handler may only insert. Use an upsert with `keep`, \
                 which the SDKs call `insert`",
                table.name
            ));
        }
        row.key(&write.key)?;
        row.fields(&write.values, Role::Value)?;
        row.fields(write.initial(), Role::Initial)?;
        row.date_outbox_row();
        row.conditions(write)?;

        let key = table
            .key_columns()
            .zip(&row.cells)
            .filter_map(|(column, cell)| Some((column, cell.as_ref()?)));
        let id = if table.has_opaque_key() { 0 } else { row_id(index, key) };
        let shape = Shape { table: index, locks, slots: row.slots };
        let shape = match self.shapes.last() {
            // Comparing is quicker than hashing, and many batches have just one shape.
            Some(last) if *last == shape => self.shapes.len() - 1,
            _ => *shapes.entry(shape).or_insert_with_key(|shape| {
                self.shapes.push(shape.clone());
                self.shapes.len() - 1
            }),
        };
        Ok(Change { write, shape, cells: row.cells, row: id })
    }

    /// Asks the database which keys are the same row, where only it knows.
    async fn identify_opaque_rows(&mut self, session: &mut Session<'_>) -> Result<(), Fault> {
        for (index, table) in
            self.catalogue.tables.iter().enumerate().filter(|(_, table)| table.has_opaque_key())
        {
            let all = self.events.iter_mut().flatten();
            let mut changes: Vec<_> =
                all.filter(|change| self.shapes[change.shape].table == index).collect();
            let shared: Vec<_> = changes.iter().map(|change| &**change).collect();
            let rows = session
                .run(statements::first_of_equals(self.catalogue.dialect, table, &shared))
                .await?;
            for row in rows {
                changes[row.index(0)?].row = (index as RowId) << 64 | row.index(1)? as RowId;
            }
        }
        Ok(())
    }
}

pub(super) fn row_id<'c>(
    table: usize,
    key: impl Iterator<Item = (&'c Column, &'c Cell<'c>)>,
) -> RowId {
    key.fold(table as RowId, |id, (column, cell)| {
        let seed = id as u64 ^ (id >> 64) as u64;
        let hash = |bytes: &[u8]| xxh3_128_with_seed(bytes, seed);
        match cell {
            Cell::Integer(number) | Cell::Instant(number) => hash(&number.to_le_bytes()),
            Cell::Uuid(uuid) => hash(uuid.as_bytes()),
            Cell::Text(text) => hash(values::identity(text, &column.kind).as_bytes()),
        }
    })
}

impl Change<'_> {
    /// For the second line of a reason. The first holds no values, so that reasons group well.
    pub(super) fn describe_row(&self, table: &Table) -> String {
        format!("The row of `{}` has {}.", table.name, self.describe_key(table))
    }

    pub(super) fn describe_key(&self, table: &Table) -> String {
        let parts = table.key_columns().zip(&self.cells).map(|(column, cell)| {
            format!(
                "{} = {}",
                column.name,
                excerpt(&cell.as_ref().map(Cell::text).unwrap_or_default())
            )
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}

struct RowBuilder<'a> {
    dialect: Dialect,
    table: &'a Table,
    slots: Vec<Slot>,
    cells: Vec<Option<Cell<'a>>>,
}

impl<'a> RowBuilder<'a> {
    /// Keeps a statement inside what both databases take.
    const MAX_CONDITIONS: usize = 100;

    fn key(&mut self, fields: &'a [Field]) -> Result<(), String> {
        let table = self.table;
        let wrong_key = || {
            let columns: Vec<&str> = table.key_columns().map(|column| &*column.name).collect();
            format!(
                "the key of `{}` is ({}). Give exactly these columns as `key`",
                table.name,
                columns.join(", ")
            )
        };
        if fields.len() != table.key.len() {
            return Err(wrong_key());
        }
        for &column in &table.key {
            let name = &table.columns[column].name;
            let field = fields.iter().find(|field| field.column == *name).ok_or_else(wrong_key)?;
            let cell = self.convert(column, &field.value)?;
            if cell.is_none() {
                return Err(format!("{}.{name}: a key holds no null", table.name));
            }
            self.push(column, Role::Key, cell);
        }
        Ok(())
    }

    fn fields(&mut self, fields: &'a [Field], role: Role) -> Result<(), String> {
        let table = &self.table.name;
        for Field { column: name, value } in fields {
            let column = self.find(name)?;
            if self.slots.iter().any(|slot| slot.column == column) {
                return Err(format!(
                    "{table}.{name}: a column is named once among `key`, `values` and `initial`"
                ));
            }
            if self.table.columns[column].generated {
                return Err(format!(
                    "{table}.{name}: the database generates this column. Leave it out"
                ));
            }
            self.push(column, role, self.convert(column, value)?);
        }
        Ok(())
    }

    /// A default of `now()` would give the time in UTC, which is the zone of the host's sessions.
    fn date_outbox_row(&mut self) {
        let Some(outbox) = &self.table.outbox else { return };
        if let Some(column) = self.table.column(&outbox.columns.created_at)
            && matches!(self.table.columns[column].kind, Kind::Timestamp { zoned: false, .. })
            && !self.slots.iter().any(|slot| slot.column == column)
        {
            let now = local_time(jiff::Timestamp::now(), &outbox.zone());
            self.push(column, Role::Initial, Some(Cell::Text(now.into())));
        }
    }

    fn conditions(&mut self, write: &'a Write) -> Result<(), String> {
        if write.conditions().len() > Self::MAX_CONDITIONS {
            return Err(format!(
                "a write has at most {} conditions. Use `one-of` or `none-of`",
                Self::MAX_CONDITIONS
            ));
        }
        for condition in write.conditions() {
            let column = self.find(&condition.column)?;
            if matches!(self.table.columns[column].scalar_kind(), Kind::Unsupported) {
                return Err(format!(
                    "{}.{}: semel cannot compare this column's type",
                    self.table.name, condition.column
                ));
            }
            let (test, cell) = match &condition.comparison {
                Comparison::Equals(value) => (Test::Equals, self.convert(column, value)?),
                Comparison::NotEquals(value) => (Test::NotEquals, self.convert(column, value)?),
                Comparison::LessThan(value) => (Test::LessThan, self.convert(column, value)?),
                Comparison::AtMost(value) => (Test::AtMost, self.convert(column, value)?),
                Comparison::GreaterThan(value) => (Test::GreaterThan, self.convert(column, value)?),
                Comparison::AtLeast(value) => (Test::AtLeast, self.convert(column, value)?),
                Comparison::OneOf(list) => (Test::OneOf, Some(self.list(column, list)?)),
                Comparison::NoneOf(list) => (Test::NoneOf, Some(self.list(column, list)?)),
            };
            self.push(column, Role::Test(test), cell);
        }
        Ok(())
    }

    fn list(&self, column: usize, list: &'a [Value]) -> Result<Cell<'a>, String> {
        let cells =
            list.iter().map(|value| self.convert(column, value)).collect::<Result<Vec<_>, _>>()?;
        let texts: Vec<_> = cells.iter().map(|cell| cell.as_ref().map(Cell::text)).collect();
        Ok(Cell::Text(match self.dialect {
            Dialect::Postgres => values::array_literal(texts.iter().map(Option::as_deref)).into(),
            Dialect::Sqlite => serde_json::json!(texts).to_string().into(),
        }))
    }

    fn find(&self, name: &str) -> Result<usize, String> {
        self.table.column(name).ok_or_else(|| {
            format!(
                "table `{}` has no column {}.{} Add the column, or correct the handler",
                self.table.name,
                excerpt(name),
                did_you_mean(name, self.table.columns.iter().map(|column| &*column.name))
            )
        })
    }

    fn convert(&self, column: usize, value: &'a Value) -> Result<Option<Cell<'a>>, String> {
        let Column { name, kind, .. } = &self.table.columns[column];
        let failed = |problem: &str| format!("{}.{name}: {problem}", self.table.name);
        let cell = Cell::of(value, kind).map_err(|problem| failed(&problem))?;
        if self.dialect == Dialect::Sqlite
            && cell.as_ref().is_some_and(|cell| sqlite_would_round(&cell.text(), kind))
        {
            return Err(failed(
                "SQLite keeps only 15 digits of such a number. Use PostgreSQL, or a text column",
            ));
        }
        Ok(cell)
    }

    fn push(&mut self, column: usize, role: Role, cell: Option<Cell<'a>>) {
        self.slots.push(Slot { column, role });
        self.cells.push(cell);
    }
}

/// Columns of these kinds turn whatever looks like a number into an integer or a float.
fn sqlite_would_round(cell: &str, kind: &Kind) -> bool {
    matches!(kind, Kind::Numeric { .. } | Kind::Json | Kind::Label)
        && cell.parse::<i64>().is_err()
        && cell.parse::<f64>().is_ok()
        && cell.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
            > SQLITE_DIGITS
}
