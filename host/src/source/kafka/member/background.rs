//! Runs the work that blocks on Kafka or the database, so that the polling thread can keep polling.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    KafkaAssignment, Member,
    starter::{CheckResult, CheckResults, StartRequest, Starter},
};
use crate::{
    model::{Cursor, Partition, Range},
    settings::Start,
};

const AUDIT_EVERY: Duration = Duration::from_secs(5);
/// How soon a partition that could not be started is tried again.
const START_AGAIN_AFTER: Duration = Duration::from_secs(1);
const COMMIT_GAPS_EVERY: Duration = Duration::from_secs(1);
/// How long a partition that is given up waits for its last gap to be committed.
const LAST_GAP_TIMEOUT: Duration = Duration::from_secs(1);

/// The offsets from an assignment's last acknowledged record up to `end`, which hold only transaction
/// markers and aborted records. No batch moves the checkpoint past them. It must pass them all the
/// same, or they would be reported as lost once Kafka deletes them.
pub struct Gap {
    pub assignment: KafkaAssignment,
    pub end: Cursor,
}

/// The polling thread's background work: one check at a time, and beside it one commit of gaps.
pub struct Background {
    member: Arc<Member>,
    check: Option<RunningCheck>,
    next_start: Instant,
    next_audit: Instant,
    gap_commit: Option<tokio::task::JoinHandle<()>>,
    next_gap_commit: Instant,
}

/// A running [`Starter::start`] or [`Starter::audit`].
struct RunningCheck {
    thread: JoinHandle<Result<CheckResults>>,
    is_audit: bool,
    /// The partitions that were revoked while it ran, for which its results are out of date.
    revoked_since: Vec<Partition>,
}

impl Background {
    pub fn new(member: Arc<Member>) -> Self {
        // With `start = "latest"`, an audit must note that a topic is missing before it has records.
        let starts_late = member.subscriber.start() == Start::Latest;
        let now = Instant::now();
        Self {
            member,
            check: None,
            next_start: now,
            next_audit: if starts_late { now } else { now + AUDIT_EVERY },
            gap_commit: None,
            next_gap_commit: now,
        }
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    pub fn note_assigned(&mut self) {
        self.next_start = Instant::now();
    }

    pub fn note_revoked(&mut self, partitions: &[Partition]) {
        if let Some(check) = &mut self.check {
            check.revoked_since.extend_from_slice(partitions);
        }
    }

    /// The results of a check that has just ended, if one has. The outer error means that it panicked.
    pub fn finish_check(&mut self) -> Result<Option<Result<CheckResults>>> {
        let Some(check) = self.check.take_if(|check| check.thread.is_finished()) else {
            return Ok(None);
        };
        let mut results = check.thread.join().map_err(|_| anyhow!("placing a partition failed"))?;
        let is_ready = |(_, result): &(_, CheckResult)| matches!(result, CheckResult::Ready(_));
        if check.is_audit {
            self.next_audit = Instant::now() + AUDIT_EVERY;
        } else if !results.as_ref().is_ok_and(|results| results.iter().all(is_ready)) {
            self.next_start = Instant::now() + START_AGAIN_AFTER;
        }
        if let Ok(results) = &mut results {
            results.retain(|(partition, _)| !check.revoked_since.contains(partition));
        }
        Ok(Some(results))
    }

    /// Begins the check that is due, if none is running. Starting partitions goes before an audit.
    pub fn begin_check(
        &mut self,
        requests: Vec<StartRequest>,
        assignments: Vec<KafkaAssignment>,
    ) -> Result<()> {
        let now = Instant::now();
        let is_audit = requests.is_empty() || now < self.next_start;
        if self.is_checking() || (is_audit && now < self.next_audit) {
            return Ok(());
        }
        let (member, span) = (self.member.clone(), tracing::Span::current());
        let thread = thread::Builder::new().name("check".into()).spawn(move || {
            let _context = (span.enter(), member.runtime.enter());
            let starter = Starter::new(&member);
            if is_audit { starter.audit(&assignments) } else { starter.start(&requests) }
        })?;
        self.check = Some(RunningCheck { thread, is_audit, revoked_since: Vec::new() });
        Ok(())
    }

    /// Moves checkpoints past the gaps, in the background and at most once a second.
    pub fn checkpoint_gaps(&mut self, gaps: Vec<Gap>) {
        let is_free = self.gap_commit.as_ref().is_none_or(|task| task.is_finished());
        if !gaps.is_empty() && is_free && Instant::now() >= self.next_gap_commit {
            self.gap_commit = Some(self.member.runtime.spawn(commit(self.member.clone(), gaps)));
            self.next_gap_commit = Instant::now() + COMMIT_GAPS_EVERY;
        }
    }

    /// Does the same at once and waits for it, for partitions that are about to be given up.
    pub fn checkpoint_gaps_now(&self, gaps: Vec<Gap>) {
        if !gaps.is_empty() {
            let committing = commit(self.member.clone(), gaps);
            let in_time = async { tokio::time::timeout(LAST_GAP_TIMEOUT, committing).await };
            self.member.runtime.block_on(in_time).ok();
        }
    }
}

async fn commit(member: Arc<Member>, gaps: Vec<Gap>) {
    for Gap { assignment, end } in gaps {
        let (partition, start) = (assignment.partition.clone(), assignment.acknowledged());
        let range = Range { partition, start, end };
        match member.store.advance_checkpoint(&range, assignment.topic_id.as_deref()).await {
            Ok(true) => assignment.acknowledge(end.plus(-1)),
            Ok(false) => assignment.end(),
            // The batches and the audit report an outage.
            Err(_) => return,
        }
    }
}
