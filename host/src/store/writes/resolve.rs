//! Turns writes into changes: converts their values, and finds which name the same row.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{
    Change, Plan, Role, RowId, Shape, Slot,
    layout::{self, Source},
    statements,
};
use crate::{
    model::{Message, Value, Write, excerpt, message},
    store::{
        catalogue::{Catalogue, Column, Table},
        db::{DbError, Dialect, Session},
        outbox::table::local_time,
        values::{self, Cell, FLOAT_DIGITS, Kind, Rounding},
    },
};

/// A plan takes no more events once their converted values hold this much text. Conversion can
/// multiply a value's size, so the limit on a batch's records does not bound it.
const PLAN_BYTES: usize = 32 << 20;

/// What is known of the forms so far, so that each is checked once.
#[derive(Default)]
struct Layouts {
    /// By the form's address: its shape's place in the plan, and the source of each slot.
    forms: HashMap<usize, Result<(usize, Vec<Source>), Message>>,
    shapes: HashMap<Shape, usize>,
}

impl<'a> Plan<'a> {
    /// Also gives the rule that each event broke, if any. Such an event has no changes.
    ///
    /// It takes the first event, and as many after it as [`PLAN_BYTES`] allows.
    pub async fn resolve(
        session: &mut Session<'_>,
        catalogue: &'a Catalogue,
        events: &[&'a [Write]],
    ) -> Result<(Self, Vec<Option<Message>>), DbError> {
        let mut plan = Self {
            catalogue,
            shapes: Vec::new(),
            changes: Vec::with_capacity(events.iter().map(|writes| writes.len()).sum()),
            events: Vec::with_capacity(events.len()),
        };
        let mut layouts = Layouts::default();
        let mut broken = Vec::with_capacity(events.len());
        let mut bytes = 0;
        for writes in events {
            if bytes >= PLAN_BYTES {
                break;
            }
            let first = plan.changes.len();
            let rule = writes.iter().try_for_each(|write| plan.add(write, &mut layouts)).err();
            if rule.is_some() {
                plan.changes.truncate(first);
            }
            bytes += plan.changes[first..].iter().map(Change::text_bytes).sum::<usize>();
            plan.events.push(first..plan.changes.len());
            broken.push(rule);
        }
        plan.check_inputs(session).await?;
        plan.identify_opaque_rows(session).await?;
        for (own, broken) in plan.events.iter_mut().zip(&mut broken).filter(|it| it.0.len() > 1) {
            let mut rows = HashSet::default();
            if let Some(again) = plan.changes[own.clone()].iter().find(|it| !rows.insert(it.row)) {
                let table = &catalogue.tables[plan.shapes[again.shape].table];
                *broken = Some(message!(
                    "a handler names each row at most once per event; merge the two writes\n{}",
                    Message::value(again.describe_row(table))
                ));
                own.end = own.start;
            }
        }
        Ok((plan, broken))
    }

    fn add(&mut self, write: &'a Write, layouts: &mut Layouts) -> Result<(), Message> {
        let Write { form, values } = write;
        let layout = layouts.forms.entry(Arc::as_ptr(form).addr()).or_insert_with(|| {
            let (shape, sources) = layout::of(form, self.catalogue)?;
            let shape = *layouts.shapes.entry(shape).or_insert_with_key(|shape| {
                self.shapes.push(shape.clone());
                self.shapes.len() - 1
            });
            Ok((shape, sources))
        });
        let &(shape, ref sources) = layout.as_ref().map_err(Message::clone)?;
        let Shape { table: index, ref slots, .. } = self.shapes[shape];
        let table = &self.catalogue.tables[index];
        let converter = Converter { dialect: self.catalogue.dialect, table };
        let mut cells = Vec::with_capacity(slots.len());
        for (slot, source) in slots.iter().zip(sources) {
            cells.push(converter.cell(*slot, source, values)?);
        }
        let row = match table.has_opaque_key() {
            true => 0,
            false => row_id(index, table.key_columns().zip(cells.iter().flatten())),
        };
        self.changes.push(Change { form, shape, cells: cells.into(), row });
        Ok(())
    }

    /// Asks the database which keys are the same row, where only it knows.
    async fn identify_opaque_rows(&mut self, session: &mut Session<'_>) -> Result<(), DbError> {
        for (index, table) in
            self.catalogue.tables.iter().enumerate().filter(|(_, table)| table.has_opaque_key())
        {
            let all = self.changes.iter_mut();
            let mut changes: Vec<_> =
                all.filter(|change| self.shapes[change.shape].table == index).collect();
            let shared: Vec<_> = changes.iter().map(|change| &**change).collect();
            let rows = session
                .run(statements::first_of_equals(self.catalogue.dialect, table, &shared))
                .await?;
            for row in rows.iter() {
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
    fn text_bytes(&self) -> usize {
        let length = |cell: &Cell| if let Cell::Text(text) = cell { text.len() } else { 0 };
        self.cells.iter().flatten().map(length).sum()
    }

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

struct Converter<'a> {
    dialect: Dialect,
    table: &'a Table,
}

impl<'a> Converter<'a> {
    fn cell(
        &self,
        Slot { column, role }: Slot,
        source: &Source,
        values: &'a [Value],
    ) -> Result<Option<Cell<'a>>, Message> {
        let rounding = if role == Role::Key { Rounding::Refused } else { Rounding::Allowed };
        match source {
            Source::One(place) => match self.convert(column, &values[*place], rounding)? {
                None if role == Role::Key => {
                    Err(self.problem(column, "a key holds no null".into()))
                }
                cell => Ok(cell),
            },
            Source::List(places) => self.list(column, &values[places.clone()]).map(Some),
            Source::Clock => Ok(self.table.outbox.as_ref().map(|outbox| {
                Cell::Text(local_time(jiff::Timestamp::now(), &outbox.zone()).into())
            })),
        }
    }

    fn list(&self, column: usize, list: &'a [Value]) -> Result<Cell<'a>, Message> {
        let cells = list
            .iter()
            .map(|value| self.convert(column, value, Rounding::Allowed))
            .collect::<Result<Vec<_>, _>>()?;
        let texts: Vec<_> = cells.iter().map(|cell| cell.as_ref().map(Cell::text)).collect();
        Ok(Cell::Text(match self.dialect {
            Dialect::Postgres => values::array_literal(texts.iter().map(Option::as_deref)).into(),
            Dialect::Sqlite => serde_json::json!(texts).to_string().into(),
        }))
    }

    fn convert(
        &self,
        column: usize,
        value: &'a Value,
        rounding: Rounding,
    ) -> Result<Option<Cell<'a>>, Message> {
        let kind = &self.table.columns[column].kind;
        let failed = |problem| self.problem(column, problem);
        let cell = Cell::of(value, kind, rounding).map_err(failed)?;
        if self.dialect == Dialect::Sqlite
            && cell.as_ref().is_some_and(|cell| sqlite_would_round(&cell.text(), kind))
        {
            return Err(failed(message!(
                "SQLite keeps only {FLOAT_DIGITS} digits of such a number, and an exponent within \
                 ±307. Use PostgreSQL, or a text column"
            )));
        }
        Ok(cell)
    }

    fn problem(&self, column: usize, problem: Message) -> Message {
        let (table, column) = (&self.table.name, &self.table.columns[column].name);
        message!("{table}.{column}: {}", problem)
    }
}

/// Columns of these kinds turn whatever looks like a number into an integer or a float.
fn sqlite_would_round(cell: &str, kind: &Kind) -> bool {
    matches!(kind, Kind::Numeric { .. } | Kind::Json | Kind::Label | Kind::Other(_))
        && values::is_lost_in_a_float(cell)
}
