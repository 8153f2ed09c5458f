//! Decides where a group takes up a partition, from what Kafka and the database each remember.

use crate::{kafka::Committed, settings::Start, store::StoredPosition};

pub struct Evidence {
    pub committed: Option<Committed>,
    /// Read after `committed`, so it can be behind only if the database has lost something.
    pub stored: Option<StoredPosition>,
    pub topic_id: Option<String>,
    /// The first retained offset, and the one after the last.
    pub watermarks: (i64, i64),
    /// The offset of a record that came although the group had read past it.
    pub fell_back_to: Option<i64>,
    pub start: Start,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub offset: i64,
    pub began: i64,
    /// Kafka and the database must be told, as they do not agree on this offset yet.
    pub is_new: bool,
    /// What an operator should know.
    pub incidents: Vec<String>,
}

impl Evidence {
    pub fn weigh(&self) -> Placement {
        let mut placement = self.before_retention();
        let (low, offset) = (self.watermarks.0, placement.offset);
        if offset < low {
            let applied_to = self
                .stored
                .as_ref()
                .filter(|_| !placement.is_new)
                .map_or(offset, |stored| stored.next_offset);
            if applied_to < low {
                placement.is_new = true;
                placement.incidents.push(format!(
                    "offsets {applied_to} to {} were deleted before the group read them, and their events are lost. \
                     Send them again from their source, and raise the topic's retention",
                    low - 1
                ));
            }
            placement.offset = low;
        }
        placement
    }

    fn before_retention(&self) -> Placement {
        let (low, high) = self.watermarks;
        let jump = |offset, began, incident: Option<String>| Placement {
            offset,
            began,
            is_new: true,
            incidents: incident.into_iter().collect(),
        };
        let stored_id = self.stored.as_ref().and_then(|stored| stored.topic_id.as_ref());
        if stored_id.zip(self.topic_id.as_ref()).is_some_and(|(then, now)| then != now) {
            return jump(
                low,
                low,
                Some("the topic was recreated, so the group reads it from its start".into()),
            );
        }
        // A return to the start although the offset is still there is the client's doing, not the log's.
        let is_still_there = self.committed.is_some_and(|committed| committed.offset <= high);
        if let Some(offset) = self.fell_back_to.filter(|&offset| offset > low || !is_still_there) {
            let incident = format!(
                "Kafka no longer has the offset that the group had reached, so it reads again from {offset}"
            );
            return jump(offset, offset, Some(incident));
        }
        let rewind = |from: i64, to: i64| {
            format!(
                "the database lacks the events from offset {to} to {}, as after a restore, so the group applies them again",
                from - 1
            )
        };
        let pruned_to =
            self.stored.as_ref().and_then(|stored| stored.pruned_to).unwrap_or_default();
        match (self.committed, self.stored.as_ref().map(|stored| stored.next_offset)) {
            (None, None) => {
                let offset = if self.start == Start::Latest { high } else { low };
                jump(offset, offset, None)
            }
            (None, Some(stored)) => {
                let incident = format!(
                    "Kafka has no offset for the group, so it goes on at {stored}, where the database stands"
                );
                jump(stored, stored, (stored > low).then_some(incident))
            }
            (Some(Committed { offset, began: None }), _) if offset.max(low) < pruned_to => {
                let incident = format!(
                    "the group's offset was reset to {offset}, but guard rows before {pruned_to} were pruned, so it \
                     goes on there. `semel replay --force` can reach further back"
                );
                jump(pruned_to, pruned_to, Some(incident))
            }
            (Some(Committed { offset, began: None }), stored) => {
                let incident = stored.filter(|&stored| stored != offset).map(|stored| {
                    let effect = if offset > stored { "are passed over" } else { "come again, as duplicates" };
                    format!("the group's offset was reset from {stored} to {offset}; the records between {effect}")
                });
                jump(offset, offset, incident)
            }
            (Some(Committed { offset, began: Some(began) }), None) => {
                jump(began, began, (began < offset).then(|| rewind(offset, began)))
            }
            (Some(Committed { offset, began: Some(began) }), Some(stored)) if stored < offset => {
                jump(stored, began.min(stored), Some(rewind(offset, stored)))
            }
            (Some(Committed { offset, began: Some(began) }), Some(_)) => {
                Placement { offset, began, is_new: false, incidents: Vec::new() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(committed: Option<(i64, Option<i64>)>, stored: Option<i64>) -> Evidence {
        Evidence {
            committed: committed.map(|(offset, began)| Committed { offset, began }),
            stored: stored.map(|next_offset| StoredPosition {
                next_offset,
                topic_id: Some("a".into()),
                pruned_to: None,
            }),
            topic_id: Some("a".into()),
            watermarks: (10, 100),
            fell_back_to: None,
            start: Start::Earliest,
        }
    }

    #[test]
    fn each_disagreement_has_its_offset_and_its_report() {
        let cases = [
            (
                Evidence { fell_back_to: Some(10), ..evidence(Some((40, Some(0))), Some(40)) },
                40,
                "",
            ),
            (
                Evidence { fell_back_to: Some(10), ..evidence(Some((140, Some(0))), Some(140)) },
                10,
                "again from 10",
            ),
            (evidence(None, None), 10, ""),
            (Evidence { start: Start::Latest, ..evidence(None, None) }, 100, ""),
            (evidence(Some((40, None)), None), 40, ""),
            (evidence(Some((40, Some(20))), Some(50)), 40, ""),
            (evidence(Some((5, Some(0))), Some(50)), 10, ""),
            (evidence(Some((40, Some(20))), Some(30)), 30, "from offset 30 to 39"),
            (evidence(Some((40, Some(20))), None), 20, "from offset 20 to 39"),
            (evidence(Some((60, None)), Some(50)), 60, "passed over"),
            (evidence(Some((20, None)), Some(50)), 20, "come again"),
            (evidence(None, Some(50)), 50, "no offset"),
            (evidence(Some((3, Some(0))), Some(5)), 10, "offsets 5 to 9 were deleted"),
            (
                Evidence { topic_id: Some("b".into()), ..evidence(Some((40, Some(0))), Some(40)) },
                10,
                "recreated",
            ),
            (
                Evidence { fell_back_to: Some(15), ..evidence(Some((40, Some(0))), Some(40)) },
                15,
                "again from 15",
            ),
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
}
