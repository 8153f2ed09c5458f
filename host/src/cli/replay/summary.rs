//! Prints what a replay did, or in a dry run would do.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::output::{outcome_counts, row_change, say, say_json, table},
    model::Outcome,
    operate::replay::{DRY_RUN_WINDOW, Effects},
    store::Replay,
};

pub fn print(replay: &Replay, effects: &Effects, json: bool) -> Result<()> {
    let Replay { id, dry, force, tally, .. } = replay;
    if json {
        return say_json(&json!({
            "run_id": (!dry).then_some(id),
            "records": tally.records(),
            "outcomes": BTreeMap::from_iter(Outcome::NAMES.into_iter().zip(tally.outcomes)),
            "applied_again": tally.applied_again,
            "failed_again": tally.failed_again,
            "applied_after_waiting": effects.applied_after_waiting,
            "tables": effects.tables,
            "changes": effects.changes,
            "failures": effects.failures,
        }));
    }
    let title = if *dry { "Dry run, with nothing written".into() } else { format!("Run {id}") };
    let again = format!(" {} of the applied had been processed before.", tally.applied_again);
    let (counts, again) = (outcome_counts(tally.outcomes), if *force { &again[..] } else { "" });
    say(format!("{title}. {} records: {counts}.{again}", tally.records()))?;
    if effects.applied_after_waiting > 0 {
        say(format!("{} of the waiting have applied since.", effects.applied_after_waiting))?;
    }
    if !effects.failures.is_empty() {
        let rows = effects.failures.iter().map(|failed| {
            let reason = failed.reason.lines().next().unwrap_or_default();
            let event = failed.event_id.as_ref().unwrap_or(&failed.position);
            vec![event.clone(), failed.outcome.into(), reason.into()]
        });
        say(format!("\n{}", table(&["first failures", "outcome", "reason"], rows)))?;
    }
    if *dry { print_changes(effects, tally.records()) } else { Ok(()) }
}

fn print_changes(effects: &Effects, records: i64) -> Result<()> {
    if effects.tables.is_empty() {
        return say("No row would change.");
    }
    let rows = effects.tables.iter().map(|(name, effects)| {
        let columns: Vec<_> =
            effects.columns.iter().map(|(column, count)| format!("{column} ({count})")).collect();
        let counts = [effects.inserts, effects.updates, effects.removals].map(|it| it.to_string());
        [&[name.clone()][..], &counts, &[columns.join(", ")]].concat()
    });
    let header = ["table", "inserts", "updates", "removals", "changed columns"];
    say(format!("\n{}", table(&header, rows)))?;
    let rows =
        effects.changes.iter().map(|it| vec![it.table.clone(), it.key.clone(), row_change(it)]);
    say(format!("\n{}", table(&["first changes", "row", ""], rows)))?;
    if records > DRY_RUN_WINDOW as i64 {
        say(format!(
            "\nEach {DRY_RUN_WINDOW} records were tried on the tables as they are, without what earlier ones would write."
        ))?;
    }
    Ok(())
}
