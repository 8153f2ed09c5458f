//! Prints a command's result as text, tables or JSON.

use std::{
    fmt::Display,
    io::{IsTerminal, Write, stderr, stdout},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Span, SpanRound, Unit};
use serde::Serialize;
use serde_json::Value;

use crate::{
    model::{Outcome, excerpt, text::one_line},
    operate::Progress,
    store::{RowChange, Rows},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

/// Prints a line. Unlike `println!`, it does not panic when a reader such as `head` has gone.
pub fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// Draws a progress bar on standard error until the result is dropped. Where that is no terminal,
/// it prints a line now and then.
pub fn progress() -> impl Progress {
    let [of_total, without_total] =
        ["{wide_bar} {human_pos}/{human_len}, {eta} left", "{spinner} {human_pos} so far"]
            .map(|template| ProgressStyle::with_template(template).expect("the template is valid"));
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let printed_at = Mutex::new(Instant::now());
    move |done, total| {
        bar.set_style(if total > 0 { &of_total } else { &without_total }.clone());
        bar.set_length(total);
        bar.set_position(done);
        let mut printed_at = printed_at.lock().unwrap();
        if !stderr().is_terminal() && printed_at.elapsed() >= PROGRESS_EVERY {
            *printed_at = Instant::now();
            eprintln!("{done} {}", if total > 0 { format!("of {total}") } else { "so far".into() });
        }
    }
}

/// Lays out rows in columns, with control characters escaped.
pub fn table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(header.iter().map(|name| one_line(name.as_ref())));
    for row in rows {
        table.add_row(row.iter().map(|cell| one_line(cell)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Lays out an indented line for each name that has a value.
pub fn fields(lines: &[(&str, String)]) -> String {
    let filled = lines.iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(name, value)| format!("  {name:12}{}\n", one_line(value))).collect()
}

/// Lays out some of a database table's rows under its header.
pub fn rows_table<'a>(of: &Rows, rows: impl IntoIterator<Item = &'a Vec<Value>>) -> String {
    let cell = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), String::from);
    table(&of.columns, rows.into_iter().map(|row| row.iter().map(cell).collect()))
}

/// Prints each database table under its name.
pub fn say_tables(tables: &[Rows]) -> Result<()> {
    let text = |it: &Rows| format!("\n{}\n{}", one_line(&it.table), rows_table(it, &it.rows));
    tables.iter().map(text).try_for_each(say)
}

/// Returns an object with the rows of each database table.
pub fn tables_json(tables: &[Rows]) -> Value {
    tables.iter().map(|rows| (rows.table.clone(), serde_json::json!(rows))).collect()
}

/// Returns "3 applied, 0 duplicate, …" for counts in the order of [`Outcome::NAMES`].
pub fn outcome_counts(counts: [impl Display; Outcome::NAMES.len()]) -> String {
    let parts = counts.iter().zip(Outcome::NAMES).map(|(count, name)| format!("{count} {name}"));
    parts.collect::<Vec<_>>().join(", ")
}

/// Spells a number of seconds as a setting would, such as `7d` or `1m 30s`.
pub fn delay(seconds: f64) -> String {
    let in_days = SpanRound::new().largest(Unit::Day).days_are_24_hours();
    let span = Span::new().milliseconds((seconds * 1e3).round() as i64);
    format!("{:#}", span.round(in_days).unwrap_or(span))
}

/// Says when a marked row is removed.
pub fn removal(after_seconds: u64) -> String {
    match after_seconds {
        0 => "removed".into(),
        _ => format!("marked, to be removed after {}", delay(after_seconds as f64)),
    }
}

/// Says what happens to a row, with the old and the new value of each column.
pub fn row_change(change: &RowChange) -> String {
    let shown = |value: &Option<String>| value.as_deref().map_or_else(|| "null".into(), excerpt);
    let columns = change
        .columns
        .iter()
        .map(|it| format!("{}: {} to {}", it.column, shown(&it.before), shown(&it.after)));
    match change.removed_after_seconds {
        Some(seconds) => removal(seconds),
        None if change.inserted => "new".into(),
        None => columns.collect::<Vec<_>>().join(", "),
    }
}
