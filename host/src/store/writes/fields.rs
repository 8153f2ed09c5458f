//! Lays out one of the mirror's writes: finds the column of each of the record's fields, and the
//! values of the table's key.

use super::{
    Role, Shape, Slot,
    layout::{Layout, Source},
};
use crate::{
    model::{
        Action, Form, Message, Mirrored, Purpose, Rule, message,
        text::{did_you_mean, same_name, snake_case},
    },
    store::catalogue::{Catalogue, Table},
};

/// The fields that go to one column, as indexes of the write's parts.
#[derive(Clone, Copy, Default)]
struct Fields {
    of_key: Option<usize>,
    of_row: Option<usize>,
}

/// Returns the layout of such writes, or the reason why they fail. Returns `None` if they delete
/// from a table that the mirror has not had to create yet.
pub fn layout(
    form: &Form,
    mirrored: &Mirrored,
    catalogue: &Catalogue,
) -> Result<Option<Layout>, Message> {
    let Some(index) = table_of(form, mirrored, catalogue)? else { return Ok(None) };
    let (table, is_delete) = (&catalogue.tables[index], form.action == Action::Delete);
    let (columns, mut without_column) = match_columns(form, table)?;
    let field = |part| Source::Field { part, lacks_schema: mirrored.lacks_schema };
    let mut slots = Vec::new();
    let mut push = |column, role, source| slots.push((Slot { column, role }, source));

    for &column in &table.key {
        let source = match columns[column] {
            Fields { of_key: Some(key), of_row: Some(row) } => {
                Source::Agreeing { key, row, lacks_schema: mirrored.lacks_schema }
            }
            Fields { of_key, of_row } => {
                field(of_key.or(of_row).ok_or_else(|| no_key(table, column, is_delete))?)
            }
        };
        push(column, Role::Key, source);
    }
    let mark = table.deletion.map(|deletion| deletion.column);
    for (column, fields) in columns.iter().enumerate() {
        match fields.of_row.or(fields.of_key).filter(|_| !is_delete) {
            _ if table.key.contains(&column) => {}
            Some(_) if table.columns[column].generated => {
                return Err(message!(
                    "{}: the database generates this column. List its field in `exclude`",
                    name_of(table, column)
                ));
            }
            Some(part) => push(column, Role::Value(Rule::Set), field(part)),
            None if mark == Some(column) => {
                let time = is_delete.then(|| form.parts.len() - 1);
                push(column, Role::Value(Rule::Set), Source::Mark { time });
            }
            None => {}
        }
    }
    for (part, condition) in form.parts.iter().enumerate() {
        if let Purpose::Condition(test) = condition.purpose
            && let Some(column) = column_of(table, &condition.column)?
        {
            push(column, Role::Condition(test.test), field(part));
        }
    }

    without_column.retain(|_| !is_delete);
    let (slots, sources) = slots.into_iter().unzip();
    let locks = !matches!(form.action, Action::Insert { .. });
    Ok(Some(Layout { shape: Shape { table: index, locks, slots }, sources, without_column }))
}

/// Returns the index of the write's table, or `None` if there is nothing to delete from.
pub fn table_of(
    form: &Form,
    mirrored: &Mirrored,
    catalogue: &Catalogue,
) -> Result<Option<usize>, Message> {
    let name = Message::name(&form.table);
    match (catalogue.find(&form.table), catalogue.unusable(&form.table)) {
        (Some(index), _) if catalogue.tables[index].outbox.is_some() => {
            Err(message!("{} is the outbox, which no mirror may write. Change `mirror`", name))
        }
        (Some(index), _) => Ok(Some(index)),
        (None, Some(unusable)) if !unusable.is_missing => Err(Message::foreign(&unusable.reason)),
        (None, _) if mirrored.evolves && form.action.only_removes() => Ok(None),
        (None, _) if mirrored.evolves => Err(message!(
            "the database has no table {}, and `evolve` cannot create it. That needs a record key or \
             `key` in [tables], names that the database accepts, and room under `max_tables` and \
             `max_columns`",
            name
        )),
        (None, _) => Err(message!(
            "the database has no table {}. `semel ddl` prints the statement that creates it",
            name
        )),
    }
}

/// Returns the fields of each column, and those that have no column.
fn match_columns(form: &Form, table: &Table) -> Result<(Vec<Fields>, Vec<usize>), Message> {
    let (mut columns, mut without_column) =
        (vec![Fields::default(); table.columns.len()], Vec::new());
    for (index, part) in form.parts.iter().enumerate() {
        let column = match (part.purpose, &table.key[..]) {
            (Purpose::Key, &[only]) if part.column.is_empty() => Some(only),
            (Purpose::Key | Purpose::Value(_), _) if !part.column.is_empty() => {
                column_of(table, &part.column)?
            }
            _ => continue,
        };
        let Some(column) = column else {
            without_column.push(index);
            continue;
        };
        let Fields { of_key, of_row } = &mut columns[column];
        let field = if part.purpose == Purpose::Key { of_key } else { of_row };
        // Of a name that JSON repeats, the last counts.
        let earlier = field.replace(index).map(|earlier| &form.parts[earlier].column);
        if let Some(earlier) = earlier.filter(|earlier| **earlier != part.column) {
            return Err(message!(
                "the fields {} and {} both go to {}. Name one of them in `rename` or `exclude`",
                Message::name(earlier),
                Message::name(&part.column),
                name_of(table, column)
            ));
        }
    }
    Ok((columns, without_column))
}

/// Returns the column with a field's name, or else the only one that spells it in another style.
pub fn column_of(table: &Table, field: &str) -> Result<Option<usize>, Message> {
    let snake = snake_case(field);
    if let Some(exact) = table.column(field).or_else(|| table.column(&snake)) {
        return Ok(Some(exact));
    }
    let mut alike =
        (0..table.columns.len()).filter(|&it| same_name(&table.columns[it].name, &snake));
    match (alike.next(), alike.next()) {
        (Some(_), Some(_)) => Err(message!(
            "the field {} fits several columns of `{}`. Choose one with `rename`",
            Message::name(field),
            Message::own(&table.name)
        )),
        (only, _) => Ok(only),
    }
}

/// The reason for a field that has a value, but no column.
pub fn no_column(form: &Form, part: usize, table: &Table) -> Message {
    let field = &form.parts[part].column;
    let fix = match form.mirrored.as_ref().is_some_and(|mirrored| mirrored.evolves) {
        true => "`evolve` adds none past `max_columns` or with such a name. Raise that limit",
        false => "Add it, as `semel ddl` shows, or set `evolve = true`",
    };
    message!(
        "table `{}` has no column for the field {}.{} {fix}, or name the field in `rename` or `exclude`",
        Message::own(&table.name),
        Message::name(field),
        Message::name_as(field, did_you_mean(field, table.columns.iter().map(|it| &*it.name)))
    )
}

/// Names a column for a message. `evolve` may have named it after a field whose name is data.
pub fn name_of(table: &Table, column: usize) -> Message {
    let name = &table.columns[column].name;
    Message::name_as(name, format!("{}.{name}", table.name))
}

fn no_key(table: &Table, column: usize, is_delete: bool) -> Message {
    let (lacks, fix) = match is_delete {
        true => ("the record's key does not give", "Key the records by the table's key"),
        false => ("neither the record's key nor a field gives", "Name its field in `rename`"),
    };
    message!(
        "{lacks} {}, which is in the table's key. {fix}, or choose another `key` in [tables]",
        name_of(table, column)
    )
}
