//! Printing a command's result.

use std::io::{Write, stdout};

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

use crate::{model::text::one_line, store::Rows};

/// Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// On standard error, and only if that is a terminal.
pub fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(total)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

pub fn table(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(header.iter().map(|name| one_line(name.as_ref())));
    for row in rows {
        table.add_row(row.iter().map(|cell| one_line(cell)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// An indented line for each name that has a value.
pub fn fields(lines: &[(&str, String)]) -> String {
    let filled = lines.iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(name, value)| format!("  {name:12}{}\n", one_line(value))).collect()
}

/// Some of a table's rows, under its header.
pub fn rows_table<'a>(of: &Rows, rows: impl IntoIterator<Item = &'a Vec<Value>>) -> String {
    let cell = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), String::from);
    table(&of.columns, rows.into_iter().map(|row| row.iter().map(cell).collect()))
}
