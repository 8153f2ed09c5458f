//! The operations that the rest of the host calls on a [`Store`]. Each borrows a session from the
//! pool for one call of the operation with the same name in `database/`, where it is documented.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{
    DbError, DeadLetter, Due, FailedEvent, FailedNow, Filter, GroupOutcome, GroupRun, GroupTotals,
    IdRange, Incident, MarkedTable, OperatorAction, Queue, Replay, Store, StoredClaim, Tally,
};
use crate::model::{
    Checkpoint, Checkpoints, Cursor, GuardRow, Message, Partition, PruneBoundary, Range, Record,
};

/// Defines a method for each signature that calls the session's operation of that name. The first
/// line says where the store is, and which arguments come before the method's own.
macro_rules! forward {
    (|$this:ident| $store:expr, $first:tt; $($name:ident $arguments:tt -> $result:ty;)*) => {
        $(forward!(@method $this, $store, $first, $name $arguments -> $result);)*
    };
    (@method $this:ident, $store:expr, ($($first:expr)?), $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        pub async fn $name(&self, $($argument: $type),*) -> Result<$result, DbError> {
            let $this = self;
            $store.session().await?.$name($($first,)? $($argument),*).await
        }
    };
}
pub(super) use forward;

impl Store {
    forward! {
        |store| store, ();

        // Batches
        has_reservations(group: &str) -> bool;
        delete_old_batches(group: &str) -> usize;

        // Checkpointing
        checkpoints(group: &str) -> Checkpoints;
        checkpoint(group: &str, partition: &Partition) -> Option<Checkpoint>;
        start_checkpoints(group: &str, new: &Checkpoints) -> ();
        advance_checkpoint(group: &str, range: &Range, log_id: Option<&str>) -> bool;
        replace_checkpoint(group: &str, partition: &Partition, previous: Option<&Checkpoint>, new: &Checkpoint) -> bool;

        // Marks
        marked_tables(most: i64) -> Vec<MarkedTable>;

        // Pruning
        try_start_pruning(group: &str, every: Duration) -> bool;
        guard_rows(group: &str, ids: &[String]) -> BTreeMap<String, GuardRow>;
        old_guard_rows(before: Timestamp, after: &(String, String)) -> (Vec<GuardRow>, Option<(String, String)>);
        prune_guard_rows(group: &str, before: Timestamp, rows: &[&GuardRow], boundaries: &BTreeMap<Partition, PruneBoundary>) -> Option<usize>;

        // FailedEvents
        discard(group: &str, events: &[FailedEvent]) -> usize;
        failed_events(filter: &Filter, after: i64, limit: usize) -> Vec<FailedEvent>;
        waiting_events(ids: &[i64]) -> Vec<FailedEvent>;
        waiting_from_replay(run: (&str, &str), after: i64, limit: usize) -> Vec<FailedEvent>;
        count_failed(filter: &Filter) -> Vec<(String, String, usize)>;
        newest_failed() -> i64;

        // Retries
        has_waiting(group: &str) -> bool;
        woken(group: &str, limit: usize) -> Vec<Due>;
        overdue(group: &str, limit: usize) -> Vec<Due>;
        walk_keys(group: &str, hold_key: bool, from: i64, limit: usize) -> (Vec<Due>, i64);
        queued_ids(group: &str, queues: &[Queue], after: i64, limit: usize) -> HashMap<Queue, Vec<i64>>;

        // Replays
        start_replay(id: &str, group: &str, request: &str, ranges: &[Range]) -> ();
        finish_replay(replay: &Replay) -> ();
        unfinished_replay(group: &str, request: &str) -> Option<(String, Tally, Vec<Range>)>;
        replayed_to(group: &str) -> Vec<(Partition, Cursor)>;
        postponed_ids(run_id: &str, after: i64, limit: usize) -> Vec<i64>;
        postponed_in(run_id: &str, queues: &HashSet<Queue>, limit: usize) -> Vec<i64>;
        postponed_records(run_id: &str, ids: &[i64]) -> Vec<(i64, Arc<Record>)>;

        // Control
        pause_reason(group: &str, version: &str) -> Option<Message>;
        pause(group: &str, version: &str, reason: &Message) -> ();
        pause_for_replay(group: &str, request: &str, reason: &Message) -> ();
        resume_after_replay(group: &str, request: &str) -> ();
        resume(group: &str) -> bool;
        request_skip(group: &str, event_id: &str) -> ();
        skip_requests(group: &str) -> Vec<String>;
        withdraw_skip(group: &str, event_id: &str) -> ();
        record_incident(group: &str, message: &str) -> ();
        incidents(limit: i64) -> Vec<Incident>;
        publish_report(host: &str, report: &str) -> ();
        amend_report(host: &str, old: &str, new: &str) -> ();
        note_runs(groups: &[(&str, &str)], stopped: bool) -> ();
        group_runs() -> Vec<GroupRun>;
        withdraw_report(host: &str) -> ();
        reports(age: Duration) -> Vec<(String, String, Timestamp)>;

        // Actions
        record_action(action: &OperatorAction) -> ();
        finish_action(id: &str, result: &str) -> ();
        actions(limit: i64) -> Vec<OperatorAction>;
        last_erasure(with_flags: Option<&str>) -> Option<Timestamp>;
        hold_pause(action: &OperatorAction) -> ();
        end_pause(group: &str, command: &str) -> bool;
        pauses(group: Option<&str>) -> Vec<OperatorAction>;
        wait_for_batches(group: &str) -> ();

        // GuardScans
        next_id_range(previous: &IdRange) -> Option<IdRange>;
        applied_claims(group: &str, range: &IdRange) -> Vec<StoredClaim>;
        count_claims(group: &str, range: &IdRange) -> usize;
        claims_of_key(range: &IdRange, aggregate_id: &str, texts: [&str; 2]) -> Vec<StoredClaim>;

        // Forgetting
        erase_claims(group: &str, ids: Vec<&str>, erased_key: i64) -> usize;
        drop_claims(group: &str, ids: Vec<&str>) -> usize;
        count_postponed(key: &[u8]) -> usize;
        count_marked_rows(json: &str) -> usize;
        erase_elsewhere(key: &[u8], text: &str) -> ();

        // Reports
        known_groups() -> Vec<String>;
        failed_now() -> Vec<(String, FailedNow)>;
        dead_letters(group: &str, limit: usize) -> Vec<DeadLetter>;
        group_totals(groups: &[&str]) -> Vec<GroupTotals>;

        // Traces
        groups_to_trace(ranges: &[(String, String)]) -> Vec<String>;
        pruned_groups() -> Vec<String>;
        trace_claims(group: &str, ranges: &[(String, String)], limit: usize) -> Vec<GroupOutcome>;
        outcomes_of(group: &str, ids: &[String]) -> Vec<Option<String>>;
    }
}
