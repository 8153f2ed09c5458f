//! Finds out whether the order of the events matters.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Check,
    compare::{self, Wording},
    trial::{Bench, Trial},
};

/// Stops at the first order that gives other rows than `straight`, the file's own.
pub async fn check(bench: &Bench<'_>, straight: &Trial, orders: u16, seed: u64) -> Result<Check> {
    let mut differences = Vec::new();
    for round in 0..orders {
        let order = order(bench.records.len(), round, seed);
        let trial = bench.run(&order, false).await?;
        for (first, now) in straight.tables.iter().zip(&trial.tables) {
            // A sequence, a clock or a random default differs between any two runs.
            let written = |column: &str| {
                let columns = [straight, &trial].map(|trial| trial.written.get(&first.table));
                columns.into_iter().flatten().any(|columns| columns.contains(column))
            };
            let wanted = compare::wanted(first, written);
            differences.extend(compare::differences(&wanted, now, Wording::Was));
        }
        if !differences.is_empty() {
            let lines: Vec<_> = order.iter().map(|&at| bench.records[at].0.to_string()).collect();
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

/// The first is backwards, which swaps every pair.
fn order(count: usize, round: u16, seed: u64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).rev().collect();
    if round > 0 {
        let rank = |place: usize| (place as u64) << 16 | u64::from(round);
        order.sort_by_cached_key(|&place| xxh3_64_with_seed(&rank(place).to_le_bytes(), seed));
    }
    order
}
