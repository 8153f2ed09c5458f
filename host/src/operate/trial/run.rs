//! One run of a trial's records, in one order, on empty tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;

use super::{Trial, compare};
use crate::{
    model::{Cursor, Form, Outcome, Purpose, Record},
    pipeline::{BATCH_BYTES, Delivery, Pipeline},
    settings::GroupSettings,
    store::{Filter, GroupContext, Item, Origin, RowChange, Rows, Scratch, Writer},
};

const PAGE: usize = 500;

/// What a run left behind.
#[derive(Default)]
pub struct RunResult {
    /// The events, in their file's order.
    pub events: Vec<EventResult>,
    pub tables: Vec<Rows>,
    /// For each table, the columns that the handler wrote.
    pub(super) written: BTreeMap<String, BTreeSet<String>>,
    /// A line for each change that came from applying an event a second time.
    pub(super) changed_by_repeats: Vec<String>,
}

/// The last outcome of one event, and whether it waited before that.
pub struct EventResult {
    pub line: usize,
    pub id: Option<String>,
    pub outcome: Outcome,
    pub waited: bool,
    /// The rows that it removed, or marked to be removed later.
    pub removals: Vec<RowChange>,
}

struct TrialRun<'a> {
    trial: &'a Trial<'a>,
    scratch: Scratch,
    pipeline: Pipeline,
    /// The writer that applies each event a second time, if the run does that.
    repeater: Option<Writer>,
    events: BTreeMap<Cursor, EventResult>,
    result: RunResult,
}

impl Trial<'_> {
    /// Applies the records in this order, each twice if `repeat` is set.
    pub(super) async fn run(&self, records: &[Arc<Record>], repeat: bool) -> Result<RunResult> {
        let scratch = self.schema.scratch(&self.plugin, self.settings, self.use_database).await?;
        let mut run = TrialRun {
            trial: self,
            pipeline: Pipeline::new(scratch.store.clone(), self.settings),
            repeater: repeat.then(|| Writer::new(scratch.store.clone())),
            scratch,
            events: BTreeMap::new(),
            result: RunResult::default(),
        };
        run.pipeline.writer.previews = self.plugin.is_mirror()
            || self.settings.tables.values().any(|it| it.remove_after.is_some());
        let delivery =
            |record: &Arc<Record>| Delivery { record: record.clone(), origin: Origin::File };
        run.deliver(records.iter().map(delivery)).await?;
        while run.retry_waiting().await? {}
        let mut names = self.plugin.subscription.tables.clone();
        if self.plugin.is_mirror() && names.is_empty() {
            let written = Vec::from_iter(run.result.written.keys().map(String::as_str));
            names = run.scratch.choose_mirrored(&written).await?;
        }
        let tables = run.scratch.store.rows(&names).await?;
        Ok(RunResult { tables, events: run.events.into_values().collect(), ..run.result })
    }
}

impl TrialRun<'_> {
    /// Runs the waiting events again. Returns whether any stopped waiting, which may free another.
    async fn retry_waiting(&mut self) -> Result<bool> {
        let group = Some(self.trial.plugin.subscription.group.clone());
        let waiting = Filter { status: Some("waiting"), group, ..Filter::default() };
        let (mut after, mut progress) = (0, false);
        loop {
            let page = self.scratch.store.failed_events(&waiting, after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(progress) };
            after = last.stored.id;
            progress |= self.deliver(page.iter().map(Delivery::from)).await?;
        }
    }

    /// Handles and commits the deliveries one by one. Returns whether any got an outcome other than
    /// waiting.
    async fn deliver(&mut self, deliveries: impl Iterator<Item = Delivery>) -> Result<bool> {
        // A repeat is handled right behind its event, so that a reused instance sees both.
        let copies = 1 + usize::from(self.repeater.is_some());
        let deliveries: Vec<_> =
            deliveries.flat_map(|one| std::iter::repeat_n(one, copies)).collect();
        let (mut items, mut handled, mut progress) = (Vec::new(), 0, false);
        while handled < deliveries.len() {
            let rest = deliveries[handled..].iter();
            let (batch, _) =
                self.pipeline.handling.handle(&self.trial.plugin, rest, BATCH_BYTES).await?;
            handled += batch.len();
            items.extend(batch);
            for pair in items.chunks_exact(copies) {
                let outcome = self.commit(&pair[0]).await?;
                progress |= !matches!(outcome, Outcome::Waiting(_));
                if let (Outcome::Applied, Some(again)) = (outcome, pair.get(1)) {
                    self.repeat(again).await?;
                }
            }
            items.drain(..items.len() - items.len() % copies);
        }
        Ok(progress)
    }

    async fn commit(&mut self, item: &Item) -> Result<Outcome> {
        self.choose_mirrored(item).await?;
        let mut committed =
            self.pipeline.commit(&self.trial.plugin, std::slice::from_ref(item)).await?;
        let outcome = committed.outcomes[0].clone();
        for write in item.writes.iter().flatten() {
            let Form { table, parts, .. } = &*write.form;
            let fields = parts.iter().filter(|it| !matches!(it.purpose, Purpose::Condition(_)));
            let columns = self.result.written.entry(table.clone()).or_default();
            columns.extend(fields.map(|field| field.column.to_string()));
        }
        committed.changes.retain(|change| change.removed_after_seconds.is_some());
        let result = EventResult {
            line: self.trial.file.line(&item.record),
            id: item.event_id.clone(),
            outcome: outcome.clone(),
            waited: matches!(item.origin, Origin::Stored(_)),
            removals: committed.changes,
        };
        self.events.insert(item.record.position.cursor, result);
        Ok(outcome)
    }

    /// Has the scratch store describe the table that a mirror's item writes, as it is by now.
    async fn choose_mirrored(&mut self, item: &Item) -> Result<()> {
        if self.trial.plugin.is_mirror() {
            self.scratch.choose_mirrored(&Item::tables_of(std::slice::from_ref(item))).await?;
        }
        Ok(())
    }

    /// Applies the event again, and notes what that changed. It runs as another group, which has no
    /// guard row for the event, and whose dead letters do not mix with the trial's.
    async fn repeat(&mut self, item: &Item) -> Result<()> {
        self.choose_mirrored(item).await?;
        let (plugin, line) = (&self.trial.plugin, self.trial.file.line(&item.record));
        let (Some(repeater), Ok(writes)) = (&mut self.repeater, &item.writes) else {
            return Ok(());
        };
        let context = GroupContext {
            group: &format!("{} again", plugin.subscription.group),
            version: &plugin.version,
            tables: &plugin.subscription.tables,
            settings: &GroupSettings {
                mirror: plugin.settings.mirror.clone(),
                ..GroupSettings::default()
            },
        };
        let before = self.scratch.rows_named_by(writes).await?;
        repeater.commit(&context, &[Item { origin: Origin::File, ..item.clone() }]).await?;
        for (before, after) in before.iter().zip(self.scratch.rows_named_by(writes).await?) {
            let wanted = compare::wanted(before, |_| true);
            let changes = compare::differences(&wanted, &after, "was");
            let changes = changes.iter().map(|change| format!("line {line}: {change}"));
            self.result.changed_by_repeats.extend(changes);
        }
        Ok(())
    }
}

impl RunResult {
    /// Counts the events whose last outcome has this name.
    pub fn count(&self, outcome: &str) -> usize {
        self.events.iter().filter(|event| event.outcome.name() == outcome).count()
    }
}
