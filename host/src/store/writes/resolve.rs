//! Turns writes into changes: converts their values, and finds which name the same row.

use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{
    Change, ChangeSet, Plan, Role, RowId, Shape, Slot, fields,
    layout::{self, Layout, Source},
};
use crate::{
    model::{Message, Micros, Value, Write, excerpt, message},
    store::{
        catalogue::{Catalogue, Column, Table},
        database::{DbError, Session},
        outbox::table::local_time,
        values::{self, Cell, Kind, Rounding},
    },
};

/// The size of converted text at which a plan takes no more events. Conversion can
/// multiply a value's size, so the limit on a batch's records does not bound it.
const PLAN_BYTES: usize = 32 << 20;

const DAY: Micros = 86_400_000_000;

const KEYS_DIFFER: &str = "the record's key is not the value of this field, so a tombstone would \
    remove another row. To go by the field alone, set `key_from = \"fields\"` for the group.";

/// The forms and shapes that the plan has met, so that each form is checked once.
#[derive(Default)]
struct Layouts {
    /// The index of each form's shape, and its layout, by the form's address. A form that changes
    /// nothing has none.
    forms: HashMap<usize, Result<Option<(usize, Layout)>, Message>>,
    shapes: HashMap<Shape, usize>,
}

impl<'a> Plan<'a> {
    /// Checks and converts the writes of the first event, and of as many after it as [`PLAN_BYTES`]
    /// allows. Also returns, for each of those, the rule that it broke. It then has no changes.
    pub async fn resolve(
        session: &mut dyn Session,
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
        for (event, broken) in broken.iter_mut().enumerate() {
            if let Err(rule) = plan.join_rows(event, &mut layouts.shapes) {
                *broken = Some(rule);
                plan.events[event].end = plan.events[event].start;
            }
        }
        Ok((plan, broken))
    }

    fn add(&mut self, write: &'a Write, layouts: &mut Layouts) -> Result<(), Message> {
        let Write { form, values } = write;
        let layout = layouts.forms.entry(Arc::as_ptr(form).addr()).or_insert_with(|| {
            let layout = match &form.mirrored {
                Some(mirrored) => fields::layout(form, mirrored, self.catalogue)?,
                None => Some(layout::of(form, self.catalogue)?),
            };
            Ok(layout.map(|it| (self.index_of(it.shape.clone(), &mut layouts.shapes), it)))
        });
        let &Some((shape, ref layout)) = layout.as_ref().map_err(Message::clone)? else {
            return Ok(());
        };
        let Layout { shape: Shape { table: index, ref slots, .. }, ref sources, .. } = *layout;
        let table = &self.catalogue.tables[index];
        if let Some(&lost) = layout.without_column.iter().find(|&&it| values[it] != Value::Null) {
            return Err(fields::no_column(form, lost, table));
        }
        let mut cells = Vec::with_capacity(slots.len());
        for (slot, source) in slots.iter().zip(sources) {
            cells.push(cell(table, *slot, source, values)?);
        }
        let row = match table.has_opaque_key() {
            true => 0,
            false => row_id(index, table.key_columns().zip(cells.iter().flatten())),
        };
        self.changes.push(Change::new(form, shape, cells.into(), row));
        Ok(())
    }

    /// Returns the shape's index in the plan, to which it is added unless it is `known`.
    pub(super) fn index_of(&mut self, shape: Shape, known: &mut HashMap<Shape, usize>) -> usize {
        *known.entry(shape).or_insert_with_key(|shape| {
            self.shapes.push(shape.clone());
            self.shapes.len() - 1
        })
    }

    /// Has the database read the values of the types that only it knows, before any is written.
    /// An invalid value then fails its event whether or not it would be written.
    async fn check_inputs(&self, session: &mut dyn Session) -> Result<(), DbError> {
        let has_other_type = |shape: &Shape| {
            let mut columns = shape.columns(&self.catalogue.tables[shape.table]);
            columns.any(|(column, _)| column.other_type().is_some())
        };
        if self.shapes.iter().any(has_other_type) {
            for (set, _) in self.all_sets().iter().filter(|(set, _)| has_other_type(set.shape)) {
                session.check_inputs(set).await?;
            }
        }
        Ok(())
    }

    /// Sets the row id of the changes whose keys only the database can compare.
    async fn identify_opaque_rows(&mut self, session: &mut dyn Session) -> Result<(), DbError> {
        let tables = self.catalogue.tables.iter().enumerate();
        for (index, table) in tables.filter(|(_, table)| table.has_opaque_key()) {
            let all = self.changes.iter_mut();
            let mut changes: Vec<_> =
                all.filter(|change| self.shapes[change.shape].table == index).collect();
            // Every shape of the table starts with these slots.
            let shape = &Shape::of_key(index, &table.key, false);
            let set = ChangeSet { table, shape, changes: changes.iter().map(|it| &**it).collect() };
            for (change, first) in session.first_equal_keys(&set).await? {
                changes[change].row = (index as RowId) << 64 | first as RowId;
            }
        }
        Ok(())
    }
}

/// Hashes a table's index and the cells of a key that semel can compare itself.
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

    /// Names the row, for a reason's second line. The first holds no values, so reasons group well.
    pub(super) fn describe_row(&self, table: &Table) -> String {
        format!("The row of `{}` has {}.", table.name, self.describe_key(table))
    }

    pub fn describe_key(&self, table: &Table) -> String {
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

/// Converts the value or the list of values for one slot.
fn cell<'a>(
    table: &Table,
    Slot { column: index, role }: Slot,
    source: &Source,
    values: &'a [Value],
) -> Result<Option<Cell<'a>>, Message> {
    let (name, column) = (&table.name, &table.columns[index]);
    let rounding = if role == Role::Key { Rounding::Refused } else { Rounding::Allowed };
    let check = |cell: Option<Cell<'a>>| {
        let problem = match &cell {
            None => (role == Role::Key).then(|| "a key holds no null".into()),
            Some(cell) => column.limit.and_then(|limit| limit(&cell.text())).or_else(|| {
                let (Role::Value(rule), Cell::Text(text)) = (role, cell) else { return None };
                values::refusal_of_value(rule, text)
            }),
        };
        problem.map_or(Ok(cell), Err)
    };
    let convert = |value| check(Cell::of(value, &column.kind, rounding)?);
    let field = |part: usize, lacks_schema| {
        check(Cell::of_field(&values[part], &column.kind, rounding, lacks_schema)?)
    };
    let list = |cells: Vec<Option<Cell>>| {
        let texts: Vec<_> = cells.iter().map(|cell| cell.as_ref().map(Cell::text)).collect();
        Some(Cell::Text(values::array_literal(texts.iter().map(Option::as_deref)).into()))
    };
    let cell = match source {
        Source::One(index) => convert(&values[*index]),
        Source::List(range) => {
            values[range.clone()].iter().map(convert).collect::<Result<_, _>>().map(list)
        }
        Source::Clock => Ok(table
            .outbox
            .as_ref()
            .map(|outbox| Cell::Text(local_time(jiff::Timestamp::now(), &outbox.zone()).into()))),
        &Source::Field { part, lacks_schema } => field(part, lacks_schema),
        &Source::Agreeing { key, row, lacks_schema } => field(row, lacks_schema).and_then(|cell| {
            let identity = |cell: &Cell| values::identity(&cell.text(), &column.kind).into_owned();
            let agrees = values[key] == values[row]
                || field(key, lacks_schema).is_ok_and(|other| {
                    other == cell || other.as_ref().map(identity) == cell.as_ref().map(identity)
                });
            if agrees { Ok(cell) } else { Err(KEYS_DIFFER.into()) }
        }),
        &Source::Mark { time } => match (&column.kind, time.map(|time| &values[time])) {
            (Kind::Boolean, time) => Ok(Some(Cell::Text(time.is_some().to_string().into()))),
            (Kind::Date, Some(&Value::Time(micros))) => {
                let midnight = Value::Time(micros - micros.rem_euclid(DAY));
                values::convert(&midnight, &Kind::Date, rounding)
                    .map(|date| date.map(|it| Cell::Text(it.into_owned().into())))
            }
            (_, Some(time)) => convert(time),
            (_, None) => Ok(None),
        },
    };
    cell.map_err(|problem: Message| match source {
        Source::Field { .. } => message!("{}: {}", fields::name_of(table, index), problem),
        _ => message!("{name}.{}: {}", Message::own(&column.name), problem),
    })
}
