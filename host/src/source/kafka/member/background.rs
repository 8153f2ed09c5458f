//! The polling thread's work that blocks on Kafka or the database, and so runs beside it.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    lease::Lease,
    placer::{Finding, Placer, Request},
};
use crate::{settings::Start, source::kafka::Partition};

const AUDIT_EVERY: Duration = Duration::from_secs(5);
/// After a failure, and while a partition waits.
const PLACE_AGAIN_AFTER: Duration = Duration::from_secs(1);
const PASS_EVERY: Duration = Duration::from_secs(1);
/// How long a partition that is given up waits for its last markers to be recorded.
const PASS_PATIENCE: Duration = Duration::from_secs(1);

/// What was found of each partition.
pub type Findings = Vec<(Partition, Finding)>;
/// A lease, and the offset before which it has nothing left to apply.
pub type Done = (Arc<Lease>, i64);

/// One placement or audit runs at a time, and beside it one recording of markers.
pub struct Errands {
    placer: Arc<Placer>,
    running: Option<Errand>,
    next_placement: Instant,
    next_audit: Instant,
    passing: Option<tokio::task::JoinHandle<()>>,
    next_pass: Instant,
}

struct Errand {
    thread: JoinHandle<Result<Findings>>,
    is_audit: bool,
    /// What it found may be out of date for these.
    revoked_since: Vec<Partition>,
}

impl Errands {
    pub fn new(placer: Placer) -> Self {
        // An audit notes that a topic is missing, which must be done before it has any records.
        let starts_late = placer.group.plugin().settings.start == Start::Latest;
        let now = Instant::now();
        Self {
            placer: Arc::new(placer),
            running: None,
            next_placement: now,
            next_audit: if starts_late { now } else { now + AUDIT_EVERY },
            passing: None,
            next_pass: now,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub fn note_assigned(&mut self) {
        self.next_placement = Instant::now();
    }

    pub fn note_revoked(&mut self, partitions: &[Partition]) {
        if let Some(errand) = &mut self.running {
            errand.revoked_since.extend_from_slice(partitions);
        }
    }

    /// The result of an errand that has just ended. The outer error is fatal to the consumer.
    pub fn finish(&mut self) -> Result<Option<Result<Findings>>> {
        let Some(errand) = self.running.take_if(|errand| errand.thread.is_finished()) else {
            return Ok(None);
        };
        let mut result = errand.thread.join().map_err(|_| anyhow!("placing a partition failed"))?;
        let is_placed = |(_, finding): &(_, Finding)| matches!(finding, Finding::Placed(_));
        if errand.is_audit {
            self.next_audit = Instant::now() + AUDIT_EVERY;
        } else if !result.as_ref().is_ok_and(|findings| findings.iter().all(is_placed)) {
            self.next_placement = Instant::now() + PLACE_AGAIN_AFTER;
        }
        if let Ok(findings) = &mut result {
            findings.retain(|(partition, _)| !errand.revoked_since.contains(partition));
        }
        Ok(Some(result))
    }

    /// Starts the errand that is due, if none is running.
    pub fn start(&mut self, requests: Vec<Request>, leases: Vec<Arc<Lease>>) -> Result<()> {
        let now = Instant::now();
        let is_audit = requests.is_empty() || now < self.next_placement;
        if self.is_busy() || (is_audit && now < self.next_audit) {
            return Ok(());
        }
        let (placer, span) = (self.placer.clone(), tracing::Span::current());
        let work = move || if is_audit { placer.audit(&leases) } else { placer.place(&requests) };
        let thread =
            thread::Builder::new().name("place".into()).spawn(move || span.in_scope(work))?;
        self.running = Some(Errand { thread, is_audit, revoked_since: Vec::new() });
        Ok(())
    }

    /// Moves positions past markers and aborted records, which no batch settles. When Kafka deletes
    /// those, nothing is then taken for lost.
    pub fn pass_markers(&mut self, done: Vec<Done>) {
        let is_free = self.passing.as_ref().is_none_or(|task| task.is_finished());
        if !done.is_empty() && is_free && Instant::now() >= self.next_pass {
            self.passing = Some(self.placer.runtime.spawn(pass(self.placer.clone(), done)));
            self.next_pass = Instant::now() + PASS_EVERY;
        }
    }

    /// The same at once, for partitions that are about to be given up.
    pub fn pass_markers_now(&self, done: Vec<Done>) {
        if !done.is_empty() {
            let passing = pass(self.placer.clone(), done);
            let in_time = async { tokio::time::timeout(PASS_PATIENCE, passing).await };
            self.placer.runtime.block_on(in_time).ok();
        }
    }
}

/// The batches and the audit report an outage.
async fn pass(placer: Arc<Placer>, done: Vec<Done>) {
    for (lease, offset) in done {
        let (group, Lease { partition, topic_id, .. }) = (&placer.group, &*lease);
        let (place, offsets) = ((&*partition.topic, partition.number), lease.settled()..offset);
        match group.store.pass_offsets(&group.name, place, topic_id.as_deref(), offsets).await {
            Ok(true) => lease.settle(offset - 1),
            Ok(false) => lease.end(),
            Err(_) => return,
        }
    }
}
