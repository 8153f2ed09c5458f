//! Decides where a group starts to read a stream, from what Redis and the database each remember.
//! It does no I/O.

use anyhow::{Result, ensure};

use super::{
    entry::EntryId,
    stream::{Progress, StreamState},
};
use crate::model::{Checkpoint, Cursor, Digest};

/// All that is known of a stream when it is started.
pub struct Evidence<'a> {
    pub stream: &'a StreamState,
    /// The database's checkpoint. It was read after `stream`, so it can be behind that only if the
    /// database has lost something.
    pub checkpoint: Option<&'a Checkpoint>,
    /// The last entry that the stream has before the checkpoint.
    pub preceding: Option<Digest>,
}

/// Where a stream is to be read from.
pub struct StartPosition {
    pub next: Cursor,
    pub began: Cursor,
    /// The id of the checkpoint's log, if the stream is known to be that log still.
    pub log: Option<String>,
    /// How many entries were added before `next`, if the checkpoint tells.
    pub counted: Option<u64>,
    pub incident: Option<String>,
}

impl StartPosition {
    /// The position of a group that begins here, and knows nothing of the stream.
    pub fn at(next: Cursor) -> Self {
        Self { next, began: next, log: None, counted: None, incident: None }
    }
}

impl Evidence<'_> {
    /// Decides where to start. Fails if the stream must wait for an operator.
    pub fn decide(&self) -> Result<StartPosition> {
        self.checkpoint.map_or_else(|| self.without_checkpoint(), |it| Ok(self.with_checkpoint(it)))
    }

    fn without_checkpoint(&self) -> Result<StartPosition> {
        let StreamState { pending, delivered, end, ref progress, .. } = *self.stream;
        ensure!(
            pending == 0 || progress.is_some(),
            "another program has left {pending} entries pending in the consumer group, and semel \
             cannot tell whether it applied them. Let it finish them, or drop them with XACK"
        );
        let next = progress.as_ref().map_or(delivered, |it| it.began).min(end);
        let incident = progress.as_ref().and_then(|it| restored(next, it));
        Ok(StartPosition { incident, ..StartPosition::at(next) })
    }

    fn with_checkpoint(&self, checkpoint: &Checkpoint) -> StartPosition {
        let StreamState { added, end, deleted_to, ref progress, .. } = *self.stream;
        let own = progress.as_ref().filter(|it| Some(&it.log) == checkpoint.log.id.as_ref());
        // If the last entry that was read has been deleted, the one before it proves nothing.
        let was_deleted =
            |(now, then): &(Digest, Digest)| now.cursor < then.cursor && then.cursor < deleted_to;
        let pair = self.preceding.zip(checkpoint.log.last).filter(|pair| !was_deleted(pair));
        let is_same = pair.map(|(now, then)| (now.cursor, now.hash) == (then.cursor, then.hash));
        let next = end.min(match (is_same, own) {
            // A stream only grows at its end, so the entries before this one are those that were read.
            (Some(true) | None, _) => checkpoint.next,
            (Some(false), Some(own)) => checkpoint.next.min(own.acknowledged),
            (Some(false), None) => EntryId::start(),
        });
        let incident = match progress {
            None => Some(format!(
                "the stream or its consumer group was deleted, as by a flush, so the group goes on \
                 at {next}. If entries were deleted before it read them, send those again"
            )),
            Some(_) if next < checkpoint.next => Some(format!(
                "Redis no longer has the entry that the group read last, as after a failover or a \
                 restart, so the group reads again from {next}. If Redis has lost entries that the \
                 group had not read, send those again"
            )),
            Some(progress) => restored(next, progress),
        };
        let is_same_log = next == checkpoint.next && (own.is_some() || is_same == Some(true));
        // A checkpoint has room only for the low bits of the count.
        let tag = checkpoint.log.last.and_then(|last| last.source_tag).filter(|_| is_same_log);
        let unread = tag.and_then(|tag| u64::try_from((added as i32).wrapping_sub(tag)).ok());
        StartPosition {
            next,
            began: progress.as_ref().map_or(EntryId::start(), |it| it.began).min(next),
            log: checkpoint.log.id.clone().filter(|_| is_same_log),
            counted: unread.and_then(|unread| added.checked_sub(unread)),
            incident,
        }
    }
}

/// The incident, if Redis has had acknowledgements for entries from `next` on.
fn restored(next: Cursor, progress: &Progress) -> Option<String> {
    (next < progress.acknowledged).then(|| {
        format!(
            "the database lacks the events from {next} to {}, as after a restore, so the group \
             applies them again",
            EntryId::before(progress.acknowledged)
        )
    })
}

/// The incident for entries that left the stream before they had an outcome.
pub fn removed_unread(count: u64, next: Cursor) -> String {
    let (entries, were) = if count == 1 { ("entry", "was") } else { ("entries", "were") };
    format!(
        "{count} {entries} after {} {were} trimmed or deleted before the group had applied so far. \
         Send those events again, and trim the stream less",
        EntryId::before(next)
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LogIdentity;

    fn at(sequence: u64) -> Cursor {
        Cursor::of_entry_id((0, sequence)).unwrap()
    }

    fn digest(hash: i64) -> Digest {
        Digest { cursor: at(49), source_tag: Some(49), hash }
    }

    /// The start and the incident, where the group has committed up to 50 in the log `a`.
    fn decide(noted: Option<(&str, u64)>, preceding: Option<i64>, end: u64) -> (Cursor, String) {
        let progress = noted.map(|(log, to)| Progress {
            log: log.into(),
            began: at(10),
            acknowledged: at(to),
        });
        let (added, end) = (end - 1, at(end));
        let stream = StreamState {
            added,
            length: 0,
            first: None,
            end,
            delivered: end,
            deleted_to: at(1),
            pending: 0,
            progress,
        };
        let log = LogIdentity { id: Some("a".into()), last: Some(digest(1)) };
        let checkpoint = Some(&Checkpoint { next: at(50), log, ..Checkpoint::default() });
        let evidence = Evidence { stream: &stream, checkpoint, preceding: preceding.map(digest) };
        let start = evidence.decide().unwrap();
        assert_eq!(start.counted, start.log.map(|_| 49));
        (start.next, start.incident.unwrap_or_default())
    }

    #[test]
    fn each_disagreement_has_its_start_and_its_report() {
        let cases = [
            (decide(Some(("a", 50)), Some(1), 90), 50, ""),
            // Acknowledgements were lost, or the last entry was trimmed or deleted.
            (decide(Some(("a", 30)), Some(1), 90), 50, ""),
            (decide(Some(("a", 50)), None, 90), 50, ""),
            (decide(Some(("a", 50)), Some(2), 90), 50, ""),
            (decide(Some(("a", 70)), Some(1), 90), 50, "from 0-50 to 0-69"),
            (decide(Some(("a", 30)), Some(2), 90), 30, "as after a failover"),
            (decide(Some(("a", 30)), None, 40), 40, "as after a failover"),
            (decide(None, Some(1), 90), 50, "was deleted"),
            (decide(None, Some(2), 90), 1, "was deleted"),
            (decide(None, None, 1), 1, "was deleted"),
            // The database was restored to a time before the stream was replaced.
            (decide(Some(("b", 70)), Some(2), 90), 1, "reads again from 0-1"),
            (decide(Some(("b", 30)), Some(2), 90), 1, "reads again from 0-1"),
        ];
        for (number, ((next, said), expected, report)) in cases.into_iter().enumerate() {
            assert_eq!(next, at(expected), "case {number}");
            let is_right = said.contains(report) && said.is_empty() == report.is_empty();
            assert!(is_right, "case {number}: {said}");
        }
    }
}
