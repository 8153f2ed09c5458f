//! Starts a stream: takes its lease, compares it with the database, and makes the two agree.

use anyhow::{Result, bail};

use super::{
    entry::EntryId,
    start_position::{Evidence, StartPosition, removed_unread},
    stream::{Progress, Stream, StreamState},
};
use crate::{
    model::{Checkpoint, Cursor, Digest, LogIdentity, text::shell_word},
    redis_client::RedisConnection,
    settings::Start,
    source::{GroupStore, report_incident},
};

/// A stream whose group is about to deliver the entries from `next` on.
pub struct Started {
    pub next: Cursor,
    /// How many entries the stream has had, and how many of them are not among those to come.
    pub added: u64,
    pub counted: u64,
}

/// What starting one stream works with.
pub struct Starter<'a> {
    pub redis: &'a mut RedisConnection,
    pub store: &'a dyn GroupStore,
    pub stream: &'a Stream,
}

impl Starter<'_> {
    /// Starts the stream. Returns None if another host is still at work on it. An error says why
    /// the stream waits.
    pub async fn start(mut self, start: Start) -> Result<Option<Started>> {
        let Self { store, stream, .. } = self;
        if !stream.acquire(self.redis, start).await? {
            return Ok(None);
        }
        let Some(state) = stream.inspect(self.redis).await? else { return Ok(None) };
        let partition = stream.partition();
        let previous = store.checkpoint(&partition).await?;
        // The group may have read a Kafka topic of this name before.
        let own = previous.as_ref().filter(|it| it.next.entry_id().is_some());
        if let Some(reason) = own.and_then(|it| it.stop_reason.clone()) {
            bail!(reason);
        }
        let preceding = match own {
            Some(checkpoint) => stream.last_before(self.redis, checkpoint.next).await?,
            None => None,
        };
        let StartPosition { next, began, log, counted, incident } = match &previous {
            Some(previous) if previous.is_reset => StartPosition::at(EntryId::start()),
            _ => Evidence { stream: &state, checkpoint: own, preceding }.decide()?,
        };
        let mut incidents = Vec::from_iter(incident);
        let (last, counted) = self.describe_start(&state, next, counted, &mut incidents).await?;

        let log = log.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
        let mut checkpoint = Checkpoint {
            next,
            log: LogIdentity { id: Some(log.clone()), last: Some(last) },
            start_time: None,
            is_reset: false,
            ..previous.clone().unwrap_or_default()
        };
        // The group has read these entries before the checkpoint went to another stream or source.
        let own_log = own.and_then(|it| it.log.id.as_ref());
        let earlier = state.progress.as_ref().filter(|it| Some(&it.log) != own_log);
        let read_before = earlier.filter(|_| checkpoint.pruned_to.is_some());
        checkpoint.unproven_to = checkpoint.unproven_to.max(read_before.map(|it| it.acknowledged));
        self.stop_if_unguarded(&mut checkpoint, state.end).await?;
        for incident in incidents.iter().chain(&checkpoint.stop_reason) {
            report_incident(store, &partition, incident).await?;
        }
        // The database is told first, as Redis's progress must never be ahead of it.
        let is_stored = previous.as_ref() == Some(&checkpoint)
            || store.replace_checkpoint(&partition, previous.as_ref(), &checkpoint).await?;
        let progress = Progress { log, began, acknowledged: next };
        if !is_stored || !stream.begin(self.redis, &progress, counted).await? {
            return Ok(None);
        }
        match checkpoint.stop_reason {
            Some(reason) => bail!(reason),
            None => Ok(Some(Started { next, added: state.added, counted })),
        }
    }

    /// Returns what the checkpoint keeps to recognise the stream by, and how many entries are not
    /// among those from `next` on. Those that exceed the `known` number were removed unread.
    async fn describe_start(
        &mut self,
        state: &StreamState,
        next: Cursor,
        known: Option<u64>,
        incidents: &mut Vec<String>,
    ) -> Result<(Digest, u64)> {
        let last = self.stream.last_before(self.redis, next).await?;
        let counted = match known {
            _ if state.first.is_none_or(|first| first.floor() >= next) => {
                state.added.saturating_sub(state.length)
            }
            Some(known) => known,
            None => {
                state.added.saturating_sub(self.stream.count(self.redis, next..state.end).await?)
            }
        };
        if let Some(removed @ 1..) = known.and_then(|known| counted.checked_sub(known)) {
            incidents.push(removed_unread(removed, next));
        }
        let none = Digest { cursor: EntryId::before(next).floor(), source_tag: None, hash: 0 };
        Ok((Digest { source_tag: Some(counted as i32), ..last.unwrap_or(none) }, counted))
    }

    /// Makes the stream wait for an operator, if it has gone back to entries that the guard may
    /// have forgotten. Nothing proves whether those are old or new.
    async fn stop_if_unguarded(&mut self, checkpoint: &mut Checkpoint, end: Cursor) -> Result<()> {
        let next = checkpoint.next;
        if Some(next) < checkpoint.pruned_to {
            checkpoint.unproven_to = checkpoint.unproven_to.max(checkpoint.pruned_to);
            checkpoint.pruned_to = Some(next);
        }
        let unproven = checkpoint.unproven();
        let first = self.stream.first_within(self.redis, unproven.clone()).await?;
        checkpoint.unproven_to.take_if(|_| first.is_none());
        checkpoint.stop_reason = first.map(|first| {
            let (group, partition) = (self.store.group(), self.stream.partition().to_string());
            let (group, partition) = (shell_word(group), shell_word(&partition));
            let resume = format!("semel resume {group} --partition {partition} --from");
            let after = unproven.end.min(end);
            format!(
                "the stream was restored or replaced, and the guard may have forgotten the entries \
                 from {first} to before {after}, so the stream waits. If they hold only old events, \
                 pass over them: `{resume} {after}`. To apply them, even twice: `{resume} {next} --force`"
            )
        });
        Ok(())
    }
}
