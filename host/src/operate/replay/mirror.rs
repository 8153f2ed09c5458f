//! A mirror's replay of a range. A record is a whole state of its row, so an old one may apply only
//! if all newer ones apply after it. The replay is therefore forced, runs to each partition's end,
//! and pauses the group until it has caught up with it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use tokio::task::block_in_place;

use super::{Input, Replayer};
use crate::{
    model::{Cursor, Message, Partition, Range},
    operate::Progress,
    pipeline::HandleStage,
    settings::BadSettings,
    source::{EventFile, Opened, Selection, Source},
    store::Item,
};

type Cursors = BTreeMap<Partition, Cursor>;

impl Replayer<'_> {
    /// Fails if the input could leave an older state in the place of a newer one.
    pub(super) async fn refuse_older_states(&self, input: &Input) -> Result<()> {
        let problem = match input {
            Input::Range(Selection { end: Some(_), .. }) => {
                "a mirror's replay runs to the end of each partition, or it would leave rows in an \
                 older state. Leave out --to"
            }
            Input::File(_) if self.plugin.settings.version.is_none() => {
                "nothing says whether a file's records are older than the mirror's rows. Name a \
                 `version` for the group, or send them to its topic with `semel send`"
            }
            Input::File(file) if self.has_removal(file).await? => {
                "the file has a delete, a tombstone or a truncate. Those have no version, and could \
                 remove newer rows. Take them out, or send them to the topic with `semel send`"
            }
            _ => return Ok(()),
        };
        Err(BadSettings(anyhow!(problem)).into())
    }

    async fn has_removal(&self, file: &EventFile) -> Result<bool> {
        let mut found = false;
        let look = async |items: Vec<Item>| {
            let mut writes = items.iter().flat_map(|item| item.writes.iter().flatten());
            found |= writes.any(|write| write.form.action.only_removes());
            Ok(())
        };
        HandleStage::new(self.settings).handle_all(self.plugin, &mut *file.reader(), look).await?;
        Ok(found)
    }

    /// Forces the replay, and opens the ranges to their present ends. Each begins no later than where
    /// the group goes on, which would otherwise apply older records after the replay's. An
    /// interrupted run cannot go on if the source has lost some of what it had left to read.
    pub(super) async fn open_for_mirror(
        &mut self,
        source: &dyn Source,
        selection: &Selection,
        asked: &[Range],
        was_interrupted: bool,
    ) -> Result<Opened> {
        let passed = self.checkpoints().await?;
        let start = |range: &Range| {
            let next = passed.get(&range.partition).copied().unwrap_or(Cursor::MIN);
            (range.partition.clone(), range.start.min(next))
        };
        let opened = self.open_from(source, selection, &asked.iter().map(start).collect())?;
        if was_interrupted {
            let reached = asked.iter().map(|it| (it.partition.clone(), it.start)).collect();
            // Only its error matters here, as the ranges already reach to the present ends.
            is_overtaken(&self.applied().await?, &reached, &opened)?;
        }
        (self.replay.force, self.replay.passed) = (true, Some(Arc::new(passed)));
        Ok(opened)
    }

    /// Runs the ranges with the group paused, and then what others have applied beyond them.
    pub(super) async fn run_for_mirror(
        &mut self,
        source: &dyn Source,
        selection: &Selection,
        mut opened: Opened,
        request: &str,
        progress: impl Progress,
    ) -> Result<()> {
        let group = &self.plugin.subscription.group;
        let reason = Message::own(format_args!(
            "`semel replay --group {group}{request}` is writing its rows again, and resumes it at the \
             end. If that was interrupted, rows may be out of date until the same command has finished"
        ));
        self.store.pause_for_replay(group, request, &reason).await?;
        loop {
            self.run_batches(&mut *opened.reader, &progress).await?;
            // A host takes a moment to notice the pause. Whatever it commits after this look has
            // waited for the replay's rows, and is newer.
            let applied = self.applied().await?;
            let ends = opened.ranges.iter().map(|it| (it.partition.clone(), it.end)).collect();
            opened = self.open_from(source, selection, &ends)?;
            if !is_overtaken(&applied, &ends, &opened)? {
                return Ok(self.store.resume_after_replay(group, request).await?);
            }
        }
    }

    /// How far the group and each of its replays have come.
    async fn applied(&self) -> Result<Vec<(Partition, Cursor)>> {
        let mut applied = self.store.replayed_to(&self.plugin.subscription.group).await?;
        applied.extend(self.checkpoints().await?);
        Ok(applied)
    }

    async fn checkpoints(&self) -> Result<Cursors> {
        let checkpoints = self.store.checkpoints(&self.plugin.subscription.group).await?;
        Ok(checkpoints.into_iter().map(|(partition, it)| (partition, it.next)).collect())
    }

    /// Opens these partitions, each from its cursor to its present end.
    fn open_from(
        &self,
        source: &dyn Source,
        selection: &Selection,
        starts: &Cursors,
    ) -> Result<Opened> {
        let (topics, partition) = (selection.topics.clone(), selection.partition);
        let whole = Selection { topics, partition, start: None, end: None };
        let mut opened = block_in_place(|| source.open(&self.plugin.subscription.group, &whole))?;
        opened.ranges.retain(|range| starts.contains_key(&range.partition));
        for range in &mut opened.ranges {
            range.start = starts[&range.partition].clamp(range.start, range.end);
        }
        opened.reader.resume(0, &opened.ranges);
        Ok(opened)
    }
}

/// Whether records were applied beyond those that a replay has `reached`. It may have overwritten
/// their states, so this fails unless they are still in the `opened` ranges.
fn is_overtaken(
    applied: &[(Partition, Cursor)],
    reached: &Cursors,
    opened: &Opened,
) -> Result<bool> {
    let ranges = BTreeMap::from_iter(opened.ranges.iter().map(|it| (&it.partition, it)));
    let mut is_overtaken = false;
    for (partition, next) in applied {
        let Some(Range { start, end, .. }) = ranges.get(partition) else { continue };
        let reached = &reached[partition];
        // A cursor past the end dates from before the partition was cut or recreated.
        if reached < next && next <= end {
            ensure!(
                start <= reached,
                "the replay has reached {reached} in {partition}, which now begins at {start}. Rows \
                 whose latest record lay between may be out of date, until their producer sends \
                 them again. Add --restart to replay what is left"
            );
            is_overtaken = true;
        }
    }
    Ok(is_overtaken)
}
