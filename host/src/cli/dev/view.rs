//! Prints the outcomes and the changed rows after each burst of events.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use tokio::sync::watch::Receiver;

use crate::{
    cli::output::{rows_table, say},
    handler::Deployment,
    model::{Outcome, report::HostReport, text::one_line},
    operate::{dead, tables},
    store::{Filter, Store},
};

const POLL_EVERY: Duration = Duration::from_millis(400);
const ROWS_SHOWN: usize = 40;

/// The counts that are polled. While they stay the same, no event has changed a row.
#[derive(Default, PartialEq)]
struct Activity {
    /// Each group's deliveries, by outcome.
    outcomes: BTreeMap<String, [u64; Outcome::NAMES.len()]>,
    /// The waiting and dead events. A retry is not counted as a delivery, but changes these.
    failed: Vec<(String, String, usize)>,
}

/// Polls and prints until the output is closed.
pub async fn follow(
    store: Store,
    deployment: Receiver<Deployment>,
    reports: Receiver<HostReport>,
) -> Result<()> {
    let (mut shown, mut seen) = (Activity::default(), BTreeMap::<String, HashSet<String>>::new());
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        // The groups report trouble with the database or a table themselves.
        let Ok(failed) = dead::count(&store, &Filter::default()).await else { continue };
        let groups = reports.borrow().groups.clone().into_iter();
        let outcomes = groups
            .filter(|group| group.deliveries() > 0)
            .map(|group| (group.group.clone(), Outcome::NAMES.map(|name| group.count(name))));
        let now = Activity { outcomes: outcomes.collect(), failed };
        if now == shown {
            continue;
        }
        let deployed = deployment.borrow().clone();
        let Ok(tables) = tables::rows(&store, deployed).await else { continue };

        print_outcomes(&shown, &now)?;
        for table in &tables {
            let texts = table.rows.iter().map(|row| serde_json::json!(row).to_string());
            let texts: Vec<String> = texts.collect();
            let before = seen.entry(table.table.clone()).or_default();
            let changed = table.rows.iter().zip(&texts).filter(|(_, text)| !before.contains(*text));
            let changed: Vec<_> = changed.map(|(row, _)| row).collect();
            if !changed.is_empty() {
                let (name, count, total) = (one_line(&table.table), changed.len(), texts.len());
                say(format!("\n{name}: {count} of {total} rows changed"))?;
                say(rows_table(table, changed.into_iter().take(ROWS_SHOWN)))?;
                if count > ROWS_SHOWN {
                    say(format!("and {} more", count - ROWS_SHOWN))?;
                }
            }
            if texts.len() < before.len() {
                let (name, fewer) = (one_line(&table.table), before.len() - texts.len());
                say(format!("\n{name}: {fewer} of {} rows removed", before.len()))?;
            }
            *before = texts.into_iter().collect();
        }
        shown = now;
    }
}

fn print_outcomes(before: &Activity, now: &Activity) -> Result<()> {
    for (group, counts) in &now.outcomes {
        let earlier = before.outcomes.get(group).copied().unwrap_or_default();
        let added = counts.iter().zip(earlier).map(|(now, earlier)| now.saturating_sub(earlier));
        let new: Vec<_> = added.zip(Outcome::NAMES).filter(|(count, _)| *count > 0).collect();
        if new.is_empty() {
            continue;
        }
        let parts: Vec<_> = new.iter().map(|(count, name)| format!("{count} {name}")).collect();
        say(format!("\n{group}: {}", parts.join(", ")))?;
        if let [(_, "duplicate")] = new[..] {
            let advice = "Change them, or restart `semel dev` for empty tables.";
            say(format!("These ids were seen before. {advice}"))?;
        }
    }
    if now.failed != before.failed {
        for (group, status, count) in &now.failed {
            let flag = if status == "waiting" { " --waiting" } else { "" };
            say(format!("{group} has {count} {status}: see `semel dead list{flag}`"))?;
        }
    }
    Ok(())
}
