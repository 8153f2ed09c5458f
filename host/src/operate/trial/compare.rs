//! Compares rows with what was expected of them, by value and in any order.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::{Check, RunResult};
use crate::{
    model::{Outcome, text::did_you_mean},
    store::Rows,
};

/// Some cells of a row, by the index of their column.
pub type Wanted<'a> = BTreeMap<usize, &'a Value>;

/// The counts and rows that a trial should end with. It has the form that `semel test --json`
/// prints, and leaves out whatever is not to be checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectation {
    #[serde(default)]
    outcomes: BTreeMap<String, usize>,
    #[serde(default)]
    tables: BTreeMap<String, Vec<Map<String, Value>>>,
    #[serde(default, rename = "events")]
    _events: IgnoredAny,
    #[serde(default, rename = "differences")]
    _differences: IgnoredAny,
    #[serde(skip)]
    file: String,
}

impl Expectation {
    /// Parses the `text` of the named file.
    pub fn parse(file: String, text: &str) -> Result<Self> {
        let form = r#"Write it as {"tables": {"orders": [{"id": 1}]}}, or save what --json prints"#;
        let this: Self = serde_json::from_str(text)
            .map_err(|error| anyhow!("cannot use {file}: {error}. {form}"))?;
        ensure!(this.outcomes.len() + this.tables.len() > 0, "{file} expects nothing. {form}");
        if let Some(name) = this.outcomes.keys().find(|name| !Outcome::NAMES.contains(&&***name)) {
            anyhow::bail!("{file} counts {name:?}. The outcomes are {}", Outcome::NAMES.join(", "));
        }
        Ok(Self { file, ..this })
    }

    pub(super) fn check(&self, result: &RunResult) -> Result<Check> {
        let file = &self.file;
        let miscounted = self.outcomes.iter().filter(|(name, count)| result.count(name) != **count);
        let mut found: Vec<String> = miscounted
            .map(|(name, count)| format!("{} {name}, expected {count}", result.count(name)))
            .collect();
        for (name, rows) in &self.tables {
            let table = result.tables.iter().find(|rows| rows.table == *name);
            let table = table.with_context(|| {
                let hint = did_you_mean(name, result.tables.iter().map(|rows| &*rows.table));
                format!("{file} names {name:?}, which is not among the plugin's tables.{hint}")
            })?;
            let index = |column: &String| {
                table.column(column).with_context(|| {
                    let hint = did_you_mean(column, table.columns.iter().map(String::as_str));
                    format!("{file} names {column:?}, which is no column of `{name}`.{hint}")
                })
            };
            let wanted = rows.iter().map(|row| {
                row.iter().map(|(column, cell)| Ok((index(column)?, cell))).collect::<Result<_>>()
            });
            let wanted = wanted.collect::<Result<Vec<Wanted>>>()?;
            found.extend(differences(&wanted, table, "expected"));
        }
        Ok(Check {
            name: "expect",
            passed: format!("The result is as {file} expects."),
            failed: format!("the result is not as {file} expects"),
            differences: found,
        })
    }
}

/// Turns rows into wanted ones, with the columns that `keep` picks.
pub fn wanted(rows: &Rows, keep: impl Fn(&str) -> bool) -> Vec<Wanted<'_>> {
    let kept: Vec<usize> = (0..rows.columns.len()).filter(|&at| keep(&rows.columns[at])).collect();
    rows.rows.iter().map(|row| kept.iter().map(|&at| (at, &row[at])).collect()).collect()
}

/// Returns a line for each row that is missing or extra, and for each cell that differs. `verb`
/// introduces the wanted value, as in "total is 5, expected 7".
pub fn differences(wanted: &[Wanted], actual: &Rows, verb: &str) -> Vec<String> {
    let mut taken = vec![false; actual.rows.len()];
    let (table, mut lines) = (&actual.table, Vec::new());
    let describe = |cells: &mut dyn Iterator<Item = (usize, &Value)>| {
        let cells = cells.map(|(column, cell)| format!("{} = {cell}", actual.columns[column]));
        cells.collect::<Vec<_>>().join(", ")
    };
    for (row, partner) in pair_up(wanted, actual, &mut taken) {
        let Some(partner) = partner.map(|index| &actual.rows[index]) else {
            let cells = describe(&mut row.iter().map(|(column, cell)| (*column, *cell)));
            lines.push(format!("{table} lacks the row ({cells})"));
            continue;
        };
        for (&column, &cell) in row {
            let (name, now) = (&actual.columns[column], &partner[column]);
            if actual.meaning(column, cell) != actual.meaning(column, now) {
                let key = describe(&mut actual.key.iter().map(|&at| (at, &partner[at])));
                lines.push(format!("{table} ({key}): {name} is {now}, {verb} {cell}"));
            }
        }
    }
    for (row, _) in actual.rows.iter().zip(taken).filter(|(_, taken)| !taken) {
        let cells = describe(&mut row.iter().enumerate());
        lines.push(format!("{table} has the extra row ({cells})"));
    }
    lines
}

/// Pairs each wanted row with the index of an actual one: by its key or, if it has none, by all of
/// its cells. Sets `taken` for each actual row that is paired.
fn pair_up<'w, 'a>(
    wanted: &'w [Wanted<'a>],
    actual: &Rows,
    taken: &mut [bool],
) -> Vec<(&'w Wanted<'a>, Option<usize>)> {
    let mut by_columns = BTreeMap::<_, Vec<&Wanted>>::new();
    for row in wanted {
        let has_key = actual.key.iter().all(|column| row.contains_key(column));
        let columns = if has_key { actual.key.clone() } else { row.keys().copied().collect() };
        // Rows with a key are paired first, and then those with the most cells.
        by_columns.entry((!has_key, usize::MAX - columns.len(), columns)).or_default().push(row);
    }
    let mut pairs = Vec::new();
    for ((.., columns), rows) in by_columns {
        let mut free = HashMap::<Vec<_>, Vec<usize>>::new();
        for (index, row) in actual.rows.iter().enumerate().filter(|(index, _)| !taken[*index]) {
            let cells = columns.iter().map(|&column| actual.meaning(column, &row[column]));
            free.entry(cells.collect()).or_default().push(index);
        }
        for row in rows {
            let cells: Vec<_> = columns.iter().map(|&at| actual.meaning(at, row[&at])).collect();
            let partner = free.get_mut(&cells).and_then(Vec::pop);
            partner.into_iter().for_each(|index| taken[index] = true);
            pairs.push((row, partner));
        }
    }
    pairs
}
