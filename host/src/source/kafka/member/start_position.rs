//! Decides where a group takes up a partition, from what Kafka and the database each remember.

use crate::{
    source::kafka::{CommittedOffset, Partition, unguarded::TopicPruning},
    store::StoredPosition,
};

pub struct Evidence {
    pub committed: Option<CommittedOffset>,
    /// Read after `committed`, so it can be behind only if the database has lost something.
    pub stored: Option<StoredPosition>,
    pub log: Log,
    pub pruning: Option<TopicPruning>,
    pub topic_id: Option<String>,
    /// The first retained offset, and the one after the last.
    pub watermarks: (i64, i64),
}

/// How the partition's log compares with the one that the stored position belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Same,
    Recreated,
    /// It has lost records that the group had read. Those before `shared_to` are known to be left.
    Cut {
        shared_to: Option<i64>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub offset: i64,
    pub began: i64,
    /// Kafka and the database must be told, as they do not agree on this offset yet.
    pub is_new: bool,
    /// What the database has, or is to have.
    pub position: StoredPosition,
    /// What an operator should know.
    pub incidents: Vec<String>,
}

impl Evidence {
    pub fn weigh(&self) -> Placement {
        let low = self.watermarks.0;
        let mut placement = match self.log {
            Log::Same => self.in_same_log(),
            Log::Recreated => {
                let incident = "the topic was recreated, so the group reads it from its start";
                self.jump(low, low, Some(incident.into()))
            }
            Log::Cut { shared_to } => {
                let offset = shared_to.unwrap_or(low);
                let incident = format!(
                    "Kafka no longer has the records that the group read last, as after a restore or an unclean \
                     leader election, so the group reads again from {offset}"
                );
                let began = self.committed.and_then(|committed| committed.began);
                self.jump(offset, began.unwrap_or(offset).min(offset), Some(incident))
            }
        };
        if placement.offset < low {
            let read_to = self.stored.as_ref().map_or(0, |it| it.next_offset).max(placement.offset);
            if read_to < low {
                placement.is_new = true;
                placement.incidents.push(format!(
                    "offsets {read_to} to {} were deleted before the group read them. If they held events, and not \
                     only transaction markers or aborted records, send those again from their source. Raise the \
                     topic's retention",
                    low - 1
                ));
            }
            placement.offset = low;
        }
        placement.is_new |= Some(placement.offset) < placement.position.pruned_to;
        if placement.is_new {
            self.move_to(placement.offset, &mut placement.position);
        }
        placement
    }

    fn jump(&self, offset: i64, began: i64, incident: Option<String>) -> Placement {
        Placement {
            offset,
            began,
            is_new: true,
            position: self.stored.clone().unwrap_or_default(),
            incidents: incident.into_iter().collect(),
        }
    }

    fn in_same_log(&self) -> Placement {
        let low = self.watermarks.0;
        let rewind = |from: i64, to: i64| {
            format!(
                "the database lacks the events from offset {to} to {}, as after a restore, so the group applies them again",
                from - 1
            )
        };
        let stored = self.stored.as_ref();
        let pruned_to = stored.map_or(0, |it| it.pruned_to.unwrap_or(0).min(it.next_offset));
        let has_been_read = stored.is_some_and(|stored| stored.start_time.is_none());
        match (self.committed, stored.map(|stored| stored.next_offset)) {
            (None, None) => self.jump(low, low, None),
            (None, Some(stored)) => {
                let incident = format!(
                    "Kafka has no offset for the group, so it goes on at {stored}, where the database stands"
                );
                self.jump(stored, stored, (has_been_read && stored > low).then_some(incident))
            }
            (Some(CommittedOffset { offset, began: None }), _) if offset.max(low) < pruned_to => {
                let incident = format!(
                    "the group's offset was reset to {offset}, but guard rows before {pruned_to} were pruned, so it \
                     goes on there. `semel replay --force` can reach further back"
                );
                self.jump(pruned_to, pruned_to, Some(incident))
            }
            (Some(CommittedOffset { offset, began: None }), stored) => {
                let incident = stored.filter(|&stored| stored != offset).map(|stored| {
                    let effect = if offset > stored { "are passed over" } else { "come again, as duplicates" };
                    format!("the group's offset was reset from {stored} to {offset}; the records between {effect}")
                });
                self.jump(offset, offset, incident)
            }
            (Some(CommittedOffset { offset, began: Some(began) }), None) => {
                self.jump(began, began, (began < offset).then(|| rewind(offset, began)))
            }
            (Some(CommittedOffset { offset, began: Some(began) }), Some(stored))
                if stored < offset =>
            {
                self.jump(stored, began.min(stored), Some(rewind(offset, stored)))
            }
            // Kafka was restored with an older offset, or an operator has chosen where to go on.
            (Some(CommittedOffset { offset, began: Some(began) }), Some(stored))
                if offset < pruned_to =>
            {
                self.jump(stored, began, None)
            }
            (Some(CommittedOffset { offset, began: Some(began) }), Some(_)) => {
                Placement { is_new: !has_been_read, ..self.jump(offset, began, None) }
            }
        }
    }

    /// Makes the position that of a group which goes on at `offset`.
    fn move_to(&self, offset: i64, position: &mut StoredPosition) {
        let is_forwards = offset > position.next_offset;
        if is_forwards || self.log != Log::Same {
            position.last = None;
        }
        let is_unread = self.stored.is_none() || self.log == Log::Recreated;
        if let Some(pruning) = self.pruning.filter(|it| is_unread && it.is_of_earlier_log) {
            // It may be a copy with other offsets and partitions, and may be empty as yet.
            position.unproven_to = Some(self.watermarks.1.max(offset + 1));
            (position.pruned_to, position.pruned_time) = (Some(offset), pruning.time);
        } else if Some(offset) < position.pruned_to {
            position.unproven_to = position.unproven_to.max(position.pruned_to);
            position.pruned_to = Some(offset);
        } else if is_forwards && !position.unproven().is_empty() {
            position.pruned_to = Some(offset);
        }
        position.next_offset = offset;
        position.topic_id.clone_from(&self.topic_id);
        (position.stop_reason, position.start_time) = (None, None);
    }
}

/// Why a partition waits at `offset`, and what an operator can do. `first_new` is the offset of the
/// first record that is provably new, or the partition's end. It is None if no record can be.
pub fn stop_reason(
    group: &str,
    partition: &Partition,
    offset: i64,
    first_new: Option<i64>,
) -> String {
    let resume = format!("semel resume {group} --partition {partition} --from");
    let pass_over = first_new.filter(|first_new| *first_new > offset).map(|first_new| {
        format!(
            "If offsets {offset} to {} hold only old events, pass over them: `{resume} {first_new}`. ",
            first_new - 1
        )
    });
    format!(
        "the partition was restored, cut or recreated after guard rows were pruned, and the record at {offset} may \
         have been applied before, so the partition waits. {}To apply every record from this or a later offset, \
         even twice: `{resume} {offset} --force`",
        pass_over.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(committed: Option<(i64, Option<i64>)>, stored: Option<i64>) -> Evidence {
        Evidence {
            committed: committed.map(|(offset, began)| CommittedOffset { offset, began }),
            stored: stored
                .map(|next_offset| StoredPosition { next_offset, ..StoredPosition::default() }),
            log: Log::Same,
            pruning: None,
            topic_id: None,
            watermarks: (10, 100),
        }
    }

    fn changed(log: Log) -> Evidence {
        Evidence { log, ..evidence(Some((40, Some(0))), Some(40)) }
    }

    #[test]
    fn each_disagreement_has_its_offset_and_its_report() {
        let cases = [
            (evidence(None, None), 10, ""),
            (evidence(Some((40, None)), None), 40, ""),
            (evidence(Some((40, Some(20))), Some(50)), 40, ""),
            (evidence(Some((5, Some(0))), Some(50)), 10, ""),
            (evidence(Some((40, Some(20))), Some(30)), 30, "from offset 30 to 39"),
            (evidence(Some((40, Some(20))), None), 20, "from offset 20 to 39"),
            (evidence(Some((60, None)), Some(50)), 60, "passed over"),
            (evidence(Some((20, None)), Some(50)), 20, "come again"),
            (evidence(None, Some(50)), 50, "no offset"),
            (evidence(Some((3, Some(0))), Some(5)), 10, "offsets 5 to 9 were deleted"),
            (changed(Log::Recreated), 10, "recreated"),
            (changed(Log::Cut { shared_to: None }), 10, "again from 10"),
            (changed(Log::Cut { shared_to: Some(15) }), 15, "again from 15"),
        ];
        for (number, (evidence, offset, report)) in cases.into_iter().enumerate() {
            let placement = evidence.weigh();
            let said = placement.incidents.concat();
            assert_eq!(placement.offset, offset, "case {number}");
            assert!(
                said.contains(report) && said.is_empty() == report.is_empty(),
                "case {number}: {said}"
            );
        }
    }

    #[test]
    fn whatever_kafka_says_a_record_behind_pruned_rows_must_prove_that_it_is_new() {
        let offsets = [0, 20, 30, 50, 70];
        let marks = offsets.into_iter().flat_map(|at| [Some((at, None)), Some((at, Some(0)))]);
        let logs = [Log::Same, Log::Recreated, Log::Cut { shared_to: None }];
        for (committed, log) in marks.chain([None]).flat_map(|it| logs.map(|log| (it, log))) {
            for next_offset in offsets {
                let is_of_earlier_log = log == Log::Recreated;
                let evidence = Evidence {
                    stored: Some(StoredPosition {
                        next_offset,
                        pruned_to: Some(30),
                        ..StoredPosition::default()
                    }),
                    log,
                    pruning: Some(TopicPruning { time: None, is_of_earlier_log }),
                    ..evidence(committed, None)
                };
                let Placement { offset, position, .. } = evidence.weigh();
                let mut at_risk = offset..if is_of_earlier_log { 100 } else { 30 };
                let case = format!("{committed:?}, {log:?}, {next_offset}");
                assert!(at_risk.all(|offset| position.unproven().contains(&offset)), "{case}");
                assert!(position.pruned_to <= Some(offset), "no batch could commit: {case}");
            }
        }
    }
}
