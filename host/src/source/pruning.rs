//! What pruning means for any live source. A record whose guard row was pruned would be applied
//! again, so the rows of records that may still be delivered have to stay.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::GroupStore;
use crate::model::{Cursor, Partition, Position, PruneBoundary};

/// Which of a group's guard rows can be pruned.
pub struct Horizon {
    /// Rows that were processed before this time are old enough.
    pub before: Timestamp,
    /// How far each partition is pruned, once the rows that [`Self::release`] allowed are gone.
    pub boundaries: BTreeMap<Partition, PruneBoundary>,
    /// The limits of each partition. One that is not here keeps its rows.
    pub(super) limits: BTreeMap<Partition, Limits>,
}

/// The cursors that limit the pruning of one partition.
pub(super) struct Limits {
    /// The records that the group would read after a crash. The partition has none past them, so a
    /// row that names a later cursor dates from before the partition was cut or recreated.
    pub unread: std::ops::Range<Cursor>,
    /// No record from here on has an old row, so an old row that names one also dates from then.
    pub young_from: Cursor,
}

impl Horizon {
    /// Whether an old row of the record at this position can be pruned. It moves the partition's
    /// boundary past the record.
    pub fn release(&mut self, position: &Position) -> bool {
        let partition = Partition::of(position);
        let found = self.limits.get(&partition).zip(self.boundaries.get_mut(&partition));
        let Some((limits, boundary)) = found else { return false };
        if position.cursor < limits.young_from {
            boundary.cursor = boundary.cursor.max(position.cursor.successor());
        }
        !limits.unread.contains(&position.cursor)
    }
}

/// Lets a partition go on at `from`, after it has stopped at a record whose guard row may have been
/// pruned. With `force`, such records are applied from there on.
pub async fn resume_partition(
    store: &dyn GroupStore,
    partition: &Partition,
    from: Cursor,
    force: bool,
) -> Result<()> {
    let (group, stopped) = (store.group(), store.checkpoint(partition).await?);
    let Some(stopped) = stopped.filter(|checkpoint| checkpoint.stop_reason.is_some()) else {
        bail!("{partition} of `{group}` does not wait for an operator. See `semel status`");
    };
    let waits_at = stopped.next;
    ensure!(
        from.entry_id().is_some() == waits_at.entry_id().is_some(),
        "{partition} waits at {waits_at}. Write --from in that form"
    );
    ensure!(
        from >= waits_at,
        "{partition} waits at offset {waits_at}, so --from cannot be lower. `semel replay` reads earlier records"
    );
    let mut resumed = stopped.clone();
    (resumed.next, resumed.stop_reason) = (from, None);
    resumed.unproven_to = stopped.unproven_to.filter(|_| !force);
    if from > waits_at {
        // The records that are passed over count as pruned, so that no reset or replay reads them.
        (resumed.log.last, resumed.pruned_to) = (None, Some(from));
    }
    let was_set = store.replace_checkpoint(partition, Some(&stopped), &resumed).await?;
    ensure!(was_set, "{partition} has moved meanwhile. See `semel status`");
    let how = if force { ", by force" } else { "" };
    store.record_incident(&format!("{partition}: an operator let it go on at {from}{how}")).await
}
