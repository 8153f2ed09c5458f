//! Checks the form of a write, which is all of it but its values, against the catalogue and the
//! contract's rules, and lays it out as a [`Shape`].

use std::ops::Range;

use super::{Role, Shape, Slot};
use crate::{
    model::{Action, Comparison, Form, Message, Part, Purpose, message, text::did_you_mean},
    store::{
        catalogue::{Catalogue, Table},
        values::{self, Kind, Operators},
    },
};

/// The most conditions in a write, which keeps a statement within what databases accept.
pub const MAX_CONDITIONS: usize = 100;

/// Where the cell for a slot comes from. The numbers are indexes into a write's values.
pub enum Source {
    One(usize),
    List(Range<usize>),
    /// The present time in the outbox's zone. A default of `now()` would give it in UTC, which is
    /// the zone of the host's sessions.
    Clock,
    /// A field of a mirrored record.
    Field {
        part: usize,
        lacks_schema: bool,
    },
    /// A field that both the record's key and its value have. The two must be equal.
    Agreeing {
        key: usize,
        row: usize,
        lacks_schema: bool,
    },
    /// The mark of a row that the mirror deletes at this time, or else what clears that mark.
    Mark {
        time: Option<usize>,
    },
}

/// How the writes of one form become changes.
pub struct Layout {
    pub shape: Shape,
    /// The source of each of the shape's slots.
    pub sources: Vec<Source>,
    /// The mirrored fields for which the table has no column. Only a null is not lost there.
    pub without_column: Vec<usize>,
}

/// Returns the layout of a handler's writes of this form, or else the rule that they break.
pub fn of(form: &Form, catalogue: &Catalogue) -> Result<Layout, Message> {
    let table_index = catalogue.find(&form.table).ok_or_else(|| {
        message!(
            "table {} was not granted. Add it to the subscription's tables",
            Message::name(&form.table)
        )
    })?;
    let table = &catalogue.tables[table_index];
    let locks = !matches!(form.action, Action::Insert { .. });
    if table.outbox.is_some() && locks {
        return Err(message!(
            "`{}` is the outbox, where a handler may only insert. Use an upsert with `keep`, \
             which the SDKs call `insert`",
            Message::own(&table.name)
        ));
    }
    if form.conditions().count() > MAX_CONDITIONS {
        return Err(message!(
            "a write has at most {MAX_CONDITIONS} conditions. Use `one-of` or `none-of`"
        ));
    }
    let mut layout = Slots { table, slots: Vec::new(), sources: Vec::new() };
    let (key, rest) =
        form.parts.split_at(form.parts.partition_point(|it| it.purpose == Purpose::Key));
    layout.key(key)?;
    let mut index = key.len();
    for part in rest {
        layout.part(part, index)?;
        index += part.purpose.width();
    }
    layout.add_created_at();
    let shape = Shape { table: table_index, locks, slots: layout.slots };
    Ok(Layout { shape, sources: layout.sources, without_column: Vec::new() })
}

fn needs_order(comparison: Comparison) -> bool {
    use Comparison::{AtLeast, AtMost, GreaterThan, LessThan};
    matches!(comparison, LessThan | AtMost | GreaterThan | AtLeast)
}

/// A shape's slots and their sources, while they are being collected.
struct Slots<'a> {
    table: &'a Table,
    slots: Vec<Slot>,
    sources: Vec<Source>,
}

impl Slots<'_> {
    fn key(&mut self, parts: &[Part]) -> Result<(), Message> {
        let table = self.table;
        let wrong_key = || {
            let columns: Vec<&str> = table.key_columns().map(|column| &*column.name).collect();
            message!(
                "the key of `{}` is ({}). Give exactly these columns as `key`",
                Message::own(&table.name),
                Message::own(columns.join(", "))
            )
        };
        if parts.len() != table.key.len() {
            return Err(wrong_key());
        }
        for &column in &table.key {
            let name = &table.columns[column].name;
            let index = parts.iter().position(|part| part.column == *name).ok_or_else(wrong_key)?;
            self.push(column, Role::Key, Source::One(index));
        }
        Ok(())
    }

    fn part(&mut self, Part { column: name, purpose }: &Part, index: usize) -> Result<(), Message> {
        let (table, column) = (self.table, self.find(name)?);
        let broken = |rule: &str| Err(message!("{}.{name}: {rule}", Message::own(&table.name)));
        let has_order =
            table.columns[column].other_type().is_none_or(|it| it.operators == Operators::Order);
        let role = match purpose {
            Purpose::Condition(condition) if !has_order && needs_order(condition.test) => {
                return broken("this column's type has no order. Test it for equality");
            }
            Purpose::Condition(condition) => Role::Condition(condition.test),
            _ if self.names(column) => {
                return broken("a column is named once among `key`, `values` and `initial`");
            }
            _ if table.columns[column].generated => {
                return broken("the database generates this column. Leave it out");
            }
            Purpose::Key => unreachable!("the key comes first"),
            &Purpose::Value(rule) => {
                match values::refusal_of_kind(rule, &table.columns[column].kind) {
                    Some(why) => return broken(why.full()),
                    None => Role::Value(rule),
                }
            }
            Purpose::Initial => Role::Initial,
        };
        let source = match role.is_list() {
            true => Source::List(index..index + purpose.width()),
            false => Source::One(index),
        };
        self.push(column, role, source);
        Ok(())
    }

    /// Adds the time of creation to an outbox row, if its column has no zone and the write omits it.
    fn add_created_at(&mut self) {
        let Some(outbox) = &self.table.outbox else { return };
        if let Some(column) = self.table.column(&outbox.columns.created_at)
            && matches!(self.table.columns[column].kind, Kind::Timestamp { zoned: false, .. })
            && !self.names(column)
        {
            self.push(column, Role::Initial, Source::Clock);
        }
    }

    fn find(&self, name: &str) -> Result<usize, Message> {
        self.table.column(name).ok_or_else(|| {
            message!(
                "table `{}` has no column {}.{} Add the column, or correct the handler",
                Message::own(&self.table.name),
                Message::name(name),
                Message::own(did_you_mean(name, self.table.columns.iter().map(|it| &*it.name)))
            )
        })
    }

    fn names(&self, column: usize) -> bool {
        self.slots.iter().any(|slot| slot.column == column)
    }

    fn push(&mut self, column: usize, role: Role, source: Source) {
        self.slots.push(Slot { column, role });
        self.sources.push(source);
    }
}
