//! Finds out whether the order of the events matters.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Check, RunResult, Trial, compare};
use crate::model::{Record, text::same_name};

/// Runs the records in other orders, until one gives other rows than the `first` run did.
pub async fn check(
    trial: &Trial<'_>,
    records: &[Arc<Record>],
    first: &RunResult,
    orders: u16,
    seed: u64,
) -> Result<Check> {
    let mut differences = Vec::new();
    for attempt in 0..orders {
        let indexes = order(records.len(), attempt, seed).into_iter();
        let order: Vec<_> = indexes.map(|index| records[index].clone()).collect();
        let result = trial.run(&order, false).await?;
        for (before, now) in first.tables.iter().zip(&result.tables) {
            // Compare only what the handler wrote: a default from a sequence or a clock always differs.
            let written = |column: &str| {
                let columns = [first, &result].map(|result| result.written.get(&before.table));
                columns.into_iter().flatten().flatten().any(|name| same_name(name, column))
            };
            let wanted = compare::wanted(before, written);
            differences.extend(compare::differences(&wanted, now, "was"));
        }
        if !differences.is_empty() {
            let lines: Vec<_> = order.iter().map(|it| trial.file.line(it).to_string()).collect();
            differences.insert(0, format!("with the lines in the order {}", lines.join(", ")));
            break;
        }
    }
    Ok(Check {
        name: "shuffle",
        passed: format!("The rows are the same in {orders} other orders."),
        failed: "the order of the events matters. Keep them in order with one key, or make the \
                 writes conditional on a version"
            .into(),
        differences,
    })
}

/// Returns the indexes in the order of this attempt. The first is backwards, which swaps every
/// pair.
fn order(count: usize, attempt: u16, seed: u64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).rev().collect();
    if attempt > 0 {
        let rank = |index: usize| (index as u64) << 16 | u64::from(attempt);
        order.sort_by_cached_key(|&index| xxh3_64_with_seed(&rank(index).to_le_bytes(), seed));
    }
    order
}
