//! Dead letters, grouped by what their reasons have in common.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    operate::status::GroupStatus,
    store::{DbError, DeadLetter, Store},
};

const READ_PER_GROUP: usize = 1_000;
const SHOWN_PER_GROUP: usize = 10;

/// The dead letters of one group that have the same cause and reason. The reason is in its public
/// form, without values, so reasons that differ only in a value count as one.
#[derive(Clone, Serialize)]
pub struct Reason {
    group: String,
    cause: String,
    reason: String,
    count: usize,
    newest: Example,
}

#[derive(Clone, Serialize)]
struct Example {
    number: i64,
    claim_id: String,
    failed_at: Timestamp,
}

/// Groups the newest dead letters of these groups by reason, the commonest first.
pub async fn by_reason(store: &Store, groups: &[GroupStatus]) -> Result<Vec<Reason>, DbError> {
    let mut all = Vec::new();
    let has_dead = |group: &&GroupStatus| group.failed.is_some_and(|now| now.dead > 0);
    for GroupStatus { group, .. } in groups.iter().filter(has_dead) {
        let mut alike = BTreeMap::new();
        for letter in store.dead_letters(group, READ_PER_GROUP).await? {
            let DeadLetter { number, claim_id, cause, reason, failed_at } = letter;
            let newest = Example { number, claim_id, failed_at };
            let first = Reason { group: group.clone(), cause, reason, count: 0, newest };
            alike.entry((first.cause.clone(), first.reason.clone())).or_insert(first).count += 1;
        }
        let mut reasons = Vec::from_iter(alike.into_values());
        reasons.sort_by_key(|reason| Reverse(reason.count));
        all.extend(reasons.into_iter().take(SHOWN_PER_GROUP));
    }
    all.sort_by_key(|reason| Reverse(reason.count));
    Ok(all)
}
