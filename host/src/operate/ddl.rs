//! Works out the SQL that gives a mirror the tables and columns which its records need. It changes
//! nothing.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;

use super::{Progress, replay::Input};
use crate::{
    handler::Plugin,
    model::{MAX_COLUMNS, text::one_line},
    pipeline::HandleStage,
    settings::{GroupSettings, Settings},
    store::{Item, SchemaChange, Scratch, Store},
};

/// What some records need.
#[derive(Serialize)]
pub struct Needs {
    pub records: u64,
    pub statements: Vec<String>,
    /// A sentence for each thing that the statements leave open.
    pub warnings: Vec<String>,
}

/// Reads the records, and compares their fields with the tables of the database.
pub async fn needs(
    settings: &Settings,
    plugin: &Arc<Plugin>,
    input: Input,
    progress: impl Progress,
) -> Result<Needs> {
    // A SQLite file that does not exist yet is like an empty one.
    let empty;
    let store = match Store::existing(settings) {
        Ok(store) => store,
        Err(_) => {
            Store::unopened(settings)?;
            empty = Scratch::open(settings, false).await?;
            empty.store.clone()
        }
    };
    let (source, selection) = input.into_source(settings, plugin)?;
    let mut opened = block_in_place(|| source.open(&plugin.subscription.group, &selection))?;
    // The limits are those of `evolve`, where no person reads the statements first.
    let unlimited = GroupSettings {
        max_columns: MAX_COLUMNS,
        max_tables: usize::MAX,
        ..plugin.settings.clone()
    };
    let (stage, mut change) = (HandleStage::new(settings), SchemaChange::new(&unlimited));
    let (total, mut records) = (opened.reader.remaining(), 0);
    let (mut failed, mut first_reason) = (0, None);

    let look = async |items: Vec<Item>| {
        store.note_needs(&mut change, &items).await?;
        for failure in items.iter().filter_map(|item| item.writes.as_ref().err()) {
            failed += 1;
            first_reason.get_or_insert_with(|| one_line(&failure.reason).into_owned());
        }
        records += items.len() as u64;
        progress(records, total);
        Ok(())
    };
    stage.handle_all(plugin, &mut *opened.reader, look).await?;

    let mut warnings = opened.warnings;
    if let Some(reason) = first_reason {
        warnings
            .push(format!("{failed} records cannot be mirrored. The first one fails so: {reason}"));
    }
    warnings.extend(change.warnings());
    Ok(Needs { records, statements: store.statements_of(&change).await?, warnings })
}
