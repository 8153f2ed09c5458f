use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use crate::{
    cli::output::{say, say_json, table},
    model::{Outcome, excerpt},
    operate::replay::{DRY_RUN_WINDOW, Effects},
    store::{Replay, RowChange},
};

pub fn print(
    Replay { id, dry, force, tally }: &Replay,
    effects: &Effects,
    json: bool,
) -> Result<()> {
    let outcomes = Outcome::NAMES.into_iter().zip(tally.outcomes);
    if json {
        return say_json(&json!({
            "run_id": (!dry).then_some(id),
            "records": tally.records(),
            "outcomes": BTreeMap::from_iter(outcomes),
            "applied_again": tally.applied_again,
            "failed_again": tally.failed_again,
            "applied_after_waiting": effects.applied_after_waiting,
            "tables": effects.tables,
            "changes": effects.changes,
            "failures": effects.failures,
        }));
    }
    let title = if *dry { "Dry run, with nothing written".into() } else { format!("Run {id}") };
    let counts: Vec<_> = outcomes.map(|(name, count)| format!("{count} {name}")).collect();
    let again = if *force {
        format!(" {} of the applied had been processed before.", tally.applied_again)
    } else {
        String::new()
    };
    say(format!("{title}. {} records: {}.{again}", tally.records(), counts.join(", ")))?;
    if effects.applied_after_waiting > 0 {
        say(format!("{} of the waiting have applied since.", effects.applied_after_waiting))?;
    }
    if !effects.failures.is_empty() {
        let rows = effects.failures.iter().map(|failed| {
            let reason = failed.reason.lines().next().unwrap_or_default();
            vec![
                failed.event_id.clone().unwrap_or_else(|| failed.position.clone()),
                failed.outcome.into(),
                reason.into(),
            ]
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
        vec![
            name.clone(),
            effects.inserts.to_string(),
            effects.updates.to_string(),
            columns.join(", "),
        ]
    });
    say(format!("\n{}", table(&["table", "inserts", "updates", "changed columns"], rows)))?;
    let rows = effects
        .changes
        .iter()
        .map(|change| vec![change.table.clone(), change.key.clone(), describe(change)]);
    say(format!("\n{}", table(&["first changes", "row", ""], rows)))?;
    if records > DRY_RUN_WINDOW as i64 {
        say(format!(
            "\nEach {DRY_RUN_WINDOW} records were tried on the tables as they are, without what earlier ones would write."
        ))?;
    }
    Ok(())
}

fn describe(change: &RowChange) -> String {
    let shown = |value: &Option<String>| value.as_deref().map_or_else(|| "null".into(), excerpt);
    let columns = change
        .columns
        .iter()
        .map(|it| format!("{}: {} to {}", it.column, shown(&it.before), shown(&it.after)));
    if change.inserted { "new".into() } else { columns.collect::<Vec<_>>().join(", ") }
}
