//! Decides where a group starts to read a partition, from what Kafka and the database each remember.
//! It does no I/O.

use crate::{
    model::{Checkpoint, Cursor, Partition},
    source::kafka::{consumer::CommittedOffset, unguarded::TopicPruning},
};

/// All that is known of a partition when it is started.
pub struct Evidence {
    pub committed: Option<CommittedOffset>,
    /// The database's checkpoint. It was read after `committed`, so it can be behind only if the
    /// database has lost something.
    pub checkpoint: Option<Checkpoint>,
    pub log: LogState,
    pub pruning: Option<TopicPruning>,
    pub topic_id: Option<String>,
    /// The first retained offset, and the one after the last.
    pub watermarks: (Cursor, Cursor),
}

/// How the partition's log compares with the one that the checkpoint belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogState {
    Same,
    Recreated,
    /// It has lost records that the group had read. Those before `shared_to` are known to be left.
    Cut {
        shared_to: Option<Cursor>,
    },
}

/// Where a partition is to be read from.
#[derive(Debug, PartialEq, Eq)]
pub struct StartPosition {
    pub offset: Cursor,
    /// The offset at which the group began to read. After a restore, it goes back no further.
    pub began: Cursor,
    /// Whether Kafka and the database must be told, as they do not agree on this offset yet.
    pub is_new: bool,
    /// The checkpoint that the database has, or is to have.
    pub checkpoint: Checkpoint,
    /// A sentence for each disagreement that an operator should know of.
    pub incidents: Vec<String>,
}

impl Evidence {
    pub fn decide(&self) -> StartPosition {
        let low = self.watermarks.0;
        let mut start = match self.log {
            LogState::Same => self.in_same_log(),
            LogState::Recreated => {
                let incident = "the topic was recreated, so the group reads it from its start";
                self.jump(low, low, Some(incident.into()))
            }
            LogState::Cut { shared_to } => {
                let offset = shared_to.unwrap_or(low);
                let incident = format!(
                    "Kafka no longer has the records that the group read last, as after a restore or an unclean \
                     leader election, so the group reads again from {offset}"
                );
                let began = self.committed.and_then(|committed| committed.began);
                self.jump(offset, began.unwrap_or(offset).min(offset), Some(incident))
            }
        };
        if start.offset < low {
            let read_to =
                self.checkpoint.as_ref().map_or(Cursor::MIN, |it| it.next).max(start.offset);
            if read_to < low {
                start.is_new = true;
                start.incidents.push(format!(
                    "offsets {read_to} to {} were deleted before the group read them. If they held events, and not \
                     only transaction markers or aborted records, send those again from their source. Raise the \
                     topic's retention",
                    low.plus(-1)
                ));
            }
            start.offset = low;
        }
        start.is_new |= Some(start.offset) < start.checkpoint.pruned_to;
        if start.is_new {
            self.move_to(start.offset, &mut start.checkpoint);
        }
        start
    }

    /// A start position that Kafka and the database must be told of.
    fn jump(&self, offset: Cursor, began: Cursor, incident: Option<String>) -> StartPosition {
        StartPosition {
            offset,
            began,
            is_new: true,
            checkpoint: self.checkpoint.clone().unwrap_or_default(),
            incidents: incident.into_iter().collect(),
        }
    }

    /// Compares Kafka's offset with the checkpoint. An offset without `began` was set by an operator.
    fn in_same_log(&self) -> StartPosition {
        let low = self.watermarks.0;
        let rewind = |from: Cursor, to: Cursor| {
            format!(
                "the database lacks the events from offset {to} to {}, as after a restore, so the group applies them again",
                from.plus(-1)
            )
        };
        let stored = self.checkpoint.as_ref();
        let pruned_to =
            stored.map_or(Cursor::MIN, |it| it.pruned_to.unwrap_or(Cursor::MIN).min(it.next));
        let has_been_read = stored.is_some_and(|stored| stored.start_time.is_none());
        match (self.committed, stored.map(|stored| stored.next)) {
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
                StartPosition { is_new: !has_been_read, ..self.jump(offset, began, None) }
            }
        }
    }

    /// Moves the checkpoint to `offset`. Records from there on that may have lost their guard rows
    /// become unproven.
    fn move_to(&self, offset: Cursor, checkpoint: &mut Checkpoint) {
        let is_forwards = offset > checkpoint.next;
        if is_forwards || self.log != LogState::Same {
            checkpoint.log.last = None;
        }
        let is_unread = self.checkpoint.is_none() || self.log == LogState::Recreated;
        if let Some(pruning) = self.pruning.filter(|it| is_unread && it.is_of_earlier_log) {
            // The topic may be a copy with other offsets and partitions, and may still be empty.
            checkpoint.unproven_to = Some(self.watermarks.1.max(offset.plus(1)));
            (checkpoint.pruned_to, checkpoint.pruned_time) = (Some(offset), pruning.time);
        } else if Some(offset) < checkpoint.pruned_to {
            checkpoint.unproven_to = checkpoint.unproven_to.max(checkpoint.pruned_to);
            checkpoint.pruned_to = Some(offset);
        } else if is_forwards && !checkpoint.unproven().is_empty() {
            checkpoint.pruned_to = Some(offset);
        }
        checkpoint.next = offset;
        checkpoint.log.id.clone_from(&self.topic_id);
        (checkpoint.stop_reason, checkpoint.start_time) = (None, None);
    }
}

/// Says why a partition waits at `offset`, and what an operator can do. `first_new` is the offset of
/// the first record that is provably new, or the partition's end. It is None if no record can be.
pub fn stop_reason(
    group: &str,
    partition: &Partition,
    offset: Cursor,
    first_new: Option<Cursor>,
) -> String {
    let resume = format!("semel resume {group} --partition {partition} --from");
    let pass_over = first_new.filter(|first_new| *first_new > offset).map(|first_new| {
        format!(
            "If offsets {offset} to {} hold only old events, pass over them: `{resume} {first_new}`. ",
            first_new.plus(-1)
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

    const fn at(offset: i64) -> Cursor {
        Cursor::from_raw(offset)
    }

    fn evidence(committed: Option<(i64, Option<i64>)>, stored: Option<i64>) -> Evidence {
        Evidence {
            committed: committed.map(|(offset, began)| CommittedOffset {
                offset: at(offset),
                began: began.map(at),
            }),
            checkpoint: stored.map(|next| Checkpoint { next: at(next), ..Checkpoint::default() }),
            log: LogState::Same,
            pruning: None,
            topic_id: None,
            watermarks: (at(10), at(100)),
        }
    }

    fn changed(log: LogState) -> Evidence {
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
            (changed(LogState::Recreated), 10, "recreated"),
            (changed(LogState::Cut { shared_to: None }), 10, "again from 10"),
            (changed(LogState::Cut { shared_to: Some(at(15)) }), 15, "again from 15"),
        ];
        for (number, (evidence, offset, report)) in cases.into_iter().enumerate() {
            let start = evidence.decide();
            let said = start.incidents.concat();
            assert_eq!(start.offset, at(offset), "case {number}");
            assert!(
                said.contains(report) && said.is_empty() == report.is_empty(),
                "case {number}: {said}"
            );
        }
    }

    #[test]
    fn whatever_kafka_says_a_record_behind_pruned_rows_must_prove_that_it_is_new() {
        let offsets = [0, 20, 30, 50, 70];
        let commits = offsets.into_iter().flat_map(|it| [Some((it, None)), Some((it, Some(0)))]);
        let logs = [LogState::Same, LogState::Recreated, LogState::Cut { shared_to: None }];
        for (committed, log) in commits.chain([None]).flat_map(|it| logs.map(|log| (it, log))) {
            for next_offset in offsets {
                let is_of_earlier_log = log == LogState::Recreated;
                let evidence = Evidence {
                    checkpoint: Some(Checkpoint {
                        next: at(next_offset),
                        pruned_to: Some(at(30)),
                        ..Checkpoint::default()
                    }),
                    log,
                    pruning: Some(TopicPruning { time: None, is_of_earlier_log }),
                    ..evidence(committed, None)
                };
                let StartPosition { offset, checkpoint, .. } = evidence.decide();
                let mut at_risk = offset.to_raw()..if is_of_earlier_log { 100 } else { 30 };
                let case = format!("{committed:?}, {log:?}, {next_offset}");
                assert!(
                    at_risk.all(|offset| checkpoint.unproven().contains(&at(offset))),
                    "{case}"
                );
                assert!(checkpoint.pruned_to <= Some(offset), "no batch could commit: {case}");
            }
        }
    }
}
