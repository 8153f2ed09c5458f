//! Repairs what a group's applied events wrote, with today's handler, beside the running group. A
//! range of the source comes in, and the changes and problems go out.
//!
//! Start with [`Repair::run`]. `history.rs` collects each row's writes from the whole source, and
//! `store/repair/` decides what may be written. A repair keeps no progress: rows that are right stay
//! as they are, so after a crash it is simply run again.

mod history;
mod report;
mod spool;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;

pub use report::{Problem, Repaired};

use super::{Progress, actions, erase::DROPS_IDS, groups::has_ids_in_redis};
use crate::{
    handler::Plugin,
    model::{text::unqualified, topic::any_matches},
    settings::{BadSettings, Settings},
    source::{Bound, Selection},
    store::{
        GroupContext, Store, StoredClaim,
        repair::{Repairer, RowHistory, Scope},
    },
};
use history::{Collected, History};

/// The most rows in one transaction, during which the group commits nothing.
const ROWS_AT_ONCE: usize = 2_000;
/// The number of writes in its rows' histories at which a transaction takes no more rows.
const WRITES_AT_ONCE: usize = 20_000;
/// How much later than it began a transaction may have committed. A claim has the time at which its
/// transaction began.
const LONGEST_TRANSACTION: Duration = Duration::from_mins(10);
const LOST: &str = "the source no longer has the event, or today's handler fails on it";

/// One repair of one group.
pub struct Repair<'a> {
    pub store: &'a Store,
    pub settings: &'a Settings,
    /// All plugins of the deployment, by group.
    pub plugins: &'a BTreeMap<String, Arc<Plugin>>,
    pub group: &'a str,
    pub selection: Selection,
    /// Only the events that this plugin version applied.
    pub version: Option<String>,
    pub dry_run: bool,
    /// The most changes to list, and the most problems.
    pub limit: usize,
}

impl Repair<'_> {
    /// Fails if the group cannot be repaired at all.
    pub async fn check(&self) -> Result<()> {
        let group = self.group;
        if self.plugins[group].is_mirror() {
            let problem =
                anyhow!("`{group}` is a mirror, which `semel replay --group {group}` repairs");
            return Err(BadSettings(problem).into());
        }
        self.store.check_tables(&self.plugins[group].subscription.tables).await.map(drop)
    }

    /// Makes the repair. `flags` are those of the command, for the record of who did what.
    pub async fn run(&self, flags: &str, progress: impl Progress) -> Result<Repaired> {
        let Self { store, settings, group, .. } = *self;
        let plugin = &self.plugins[group];
        let (version, tables) = (&plugin.version, &plugin.subscription.tables);
        let context = GroupContext { group, version, tables, settings: &plugin.settings };
        let repairer = Repairer::new(store, context).await?;
        let (mut history, warnings) =
            History::open(store, settings, plugin, &self.selection).await?;
        let mut report = Repaired { warnings, limit: self.limit, ..Repaired::default() };
        history.read(&repairer, &progress).await?;
        report.records = history.collected.records;
        let mut scope = self.find_lost(&mut history.collected, &mut report, &progress).await?;

        let action = match self.dry_run {
            true => None,
            false => Some(actions::begin(store, "repair", Some(group), Some(flags)).await?),
        };
        for bucket in 0..history.collected.spool.buckets() {
            self.repair_bucket(&repairer, &mut history, bucket, &mut scope, &mut report, &progress)
                .await
                .context(
                    "the repair is interrupted. What it has repaired stays, so run it again",
                )?;
        }
        if let Some(action) = action {
            let Repaired { rows_changed, not_repaired, .. } = report;
            let result = format!(
                "changed {rows_changed} rows with version {version}, {not_repaired} not repaired"
            );
            store.finish_action(&action.id, &result).await?;
        }
        Ok(report)
    }

    /// Reports the selected events whose writes are not known, and works out what that leaves unproven.
    async fn find_lost(
        &self,
        Collected { retained, failures, unclaimed_failures, may_be_pruned, .. }: &mut Collected,
        report: &mut Repaired,
        progress: impl Progress,
    ) -> Result<Scope> {
        let Self { store, settings, group, .. } = *self;
        let mut scope = Scope {
            plugin_version: self.version.clone(),
            // An erasure that drops ids takes events out of the history.
            incomplete_until: store.last_erasure(Some(DROPS_IDS)).await?,
            erased_at: store.last_erasure(None).await?,
            has_removals: settings.tables.values().any(|table| table.remove_after.is_some()),
        };
        let mut versions = BTreeSet::new();
        let look = |claim: StoredClaim, is_lost| {
            if is_lost {
                let until = claim.processed_at.saturating_add(LONGEST_TRANSACTION).ok();
                scope.incomplete_until = scope.incomplete_until.max(until);
            }
            if is_lost
                && claim.erased_key.is_none()
                && scope.includes(&claim)
                && self.may_select(&claim)
            {
                let failure = failures
                    .get(&claim.id)
                    .map(|why| format!("today's handler fails on it: {why}"));
                let (event_id, reason) = (Some(claim.id), failure.unwrap_or_else(|| LOST.into()));
                report.add_problem(Problem { event_id, reason, ..Problem::default() });
            }
            versions.extend(claim.plugin_version);
        };
        retained.check_claims(store, group, true, look, progress).await?;
        if let Some(version) = self.version.as_ref().filter(|it| !versions.contains(*it)) {
            let known = if versions.is_empty() {
                "none".into()
            } else {
                Vec::from_iter(versions).join(", ")
            };
            let problem = anyhow!(
                "no guard row of `{group}` names the version {version}. They name: {known}"
            );
            return Err(BadSettings(problem).into());
        }
        let mut add_reason =
            |reason: String| report.add_problem(Problem { reason, ..Problem::default() });
        for partition in retained.lost_without_trace() {
            // Those events are older than any that still has a claim.
            scope.incomplete_until = scope.incomplete_until.max(Some(Timestamp::MIN));
            if self.selection.start.is_none() {
                add_reason(format!(
                    "{partition} has lost records whose guard rows were pruned too. With --from, \
                     a repair leaves those out"
                ));
            }
        }
        if *unclaimed_failures > 0 {
            scope.incomplete_until = scope.incomplete_until.max(Some(Timestamp::MIN));
            add_reason(format!(
                "today's handler fails on {unclaimed_failures} events whose guard rows are gone"
            ));
        }
        let is_in_redis = has_ids_in_redis(store, settings, group).await?;
        if is_in_redis {
            // The records that the group reads from now on get no claims either.
            *may_be_pruned = Box::new(|_| true);
        }
        if is_in_redis || self.shares_a_table() {
            scope.incomplete_until = Some(Timestamp::MAX);
        }
        Ok(scope)
    }

    /// Whether a record that the source no longer has may have been within the selection.
    fn may_select(&self, claim: &StoredClaim) -> bool {
        let Selection { topics, partition, start, end } = &self.selection;
        let position = claim.position.as_ref().filter(|position| position.has_partition());
        let own = &self.plugins[self.group].subscription.topics;
        let is_in_partitions = match position {
            Some(it) => {
                (topics == own || any_matches(topics, &it.topic))
                    && partition.is_none_or(|only| only == it.partition)
            }
            None => topics == own && partition.is_none(),
        };
        is_in_partitions
            && start.is_none_or(|start| match start {
                Bound::Cursor(start) => position.is_some_and(|it| it.cursor >= start),
                Bound::Time(start) => claim.processed_at >= start,
            })
            && !matches!(end, Some(Bound::Cursor(end)) if position.is_none_or(|it| it.cursor >= *end))
    }

    /// Whether another group may write one of the tables, so that rows have writes of other sources.
    fn shares_a_table(&self) -> bool {
        let names = |plugin: &Plugin| {
            let tables = plugin.subscription.tables.iter();
            BTreeSet::from_iter(tables.map(|name| unqualified(name).to_owned()))
        };
        let mut own = names(&self.plugins[self.group]);
        own.remove(unqualified(&self.settings.outbox.table));
        self.plugins
            .iter()
            .any(|(group, other)| group != self.group && !names(other).is_disjoint(&own))
    }

    /// Repairs the rows of one bucket, each with all the events that the group has committed by then.
    async fn repair_bucket(
        &self,
        repairer: &Repairer<'_>,
        history: &mut History,
        bucket: usize,
        scope: &mut Scope,
        report: &mut Repaired,
        progress: impl Progress,
    ) -> Result<()> {
        let mut rows = BTreeMap::<u128, RowHistory>::new();
        let extend = |rows: &mut BTreeMap<_, RowHistory>, history: &mut History| {
            let writes = history.collected.spool.take(bucket)?;
            writes.into_iter().for_each(|it| rows.entry(it.write.row).or_default().push(it));
            anyhow::Ok(())
        };
        extend(&mut rows, history)?;
        let in_range = rows.values().filter(|row| row.iter().any(|it| it.is_in_range));
        let mut in_range = Vec::from_iter(in_range);
        in_range.sort_by_key(|row| (row[0].write.table, &row[0].write.key));
        let mut pages = Vec::new();
        let mut transaction = repairer.begin_reading().await?;
        while !in_range.is_empty() {
            let mut writes = 0;
            let fits = |row: &&&RowHistory| {
                let has_room = writes < WRITES_AT_ONCE;
                writes += row.len();
                has_room
            };
            let count = in_range.iter().take(ROWS_AT_ONCE).take_while(fits).count();
            let selected =
                transaction.selected(&Vec::from_iter(in_range.drain(..count)), scope).await?;
            pages.push(Vec::from_iter(selected.iter().map(|row| row[0].write.row)));
        }
        transaction.end(false).await?;

        for page in pages.iter().filter(|page| !page.is_empty()) {
            // The group goes on during the first of these, which leaves little for the second.
            let mut transaction = repairer.begin_reading().await?;
            history.catch_up(&mut transaction, scope).await?;
            transaction.end(false).await?;
            let mut transaction = repairer.begin().await?;
            history.catch_up(&mut transaction, scope).await?;
            extend(&mut rows, history)?;
            let results = transaction
                .repair(&Vec::from_iter(page.iter().map(|row| &rows[row])), scope)
                .await?;
            transaction.end(!self.dry_run).await?;
            fail::fail_point!("while_repairing", |_| std::process::abort());
            results.into_iter().for_each(|result| report.add_row(result));
            progress(report.rows_checked as u64, 0);
        }
        Ok(())
    }
}
