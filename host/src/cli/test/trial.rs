//! One run of the events, in one order, on empty tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;

use super::compare::{self, Wording};
use crate::{
    cli::{event_file::Line, files::Schema},
    handler::Plugin,
    model::{Form, Outcome, Purpose, Record, Repeat},
    pipeline::{BATCH_BYTES, Delivery, Pipeline},
    settings::{GroupSettings, Settings},
    store::{Filter, GroupContext, Item, Origin, Rows, Scratch, Writer},
};

const PAGE: usize = 500;

/// What every trial starts from.
pub struct Bench<'a> {
    plugin: Arc<Plugin>,
    schema: Schema,
    settings: &'a Settings,
    borrow: bool,
    /// In the file's order, each with its line.
    pub records: Vec<(usize, Arc<Record>)>,
}

pub struct Trial {
    /// In the file's order.
    pub events: Vec<Tried>,
    pub tables: Vec<Rows>,
    /// For each table, the columns that the handler named.
    pub written: BTreeMap<String, BTreeSet<String>>,
    pub changed_by_repeats: Vec<String>,
}

pub struct Tried {
    pub line: usize,
    pub id: Option<String>,
    /// The last that it had.
    pub outcome: Outcome,
    pub waited: bool,
}

struct Run<'a> {
    bench: &'a Bench<'a>,
    scratch: Scratch,
    pipeline: Pipeline,
    /// Applies each event for the second time.
    repeater: Option<Writer>,
    events: BTreeMap<i64, Tried>,
    written: BTreeMap<String, BTreeSet<String>>,
    changed_by_repeats: Vec<String>,
}

impl<'a> Bench<'a> {
    pub fn new(
        plugin: Arc<Plugin>,
        schema: Schema,
        settings: &'a Settings,
        borrow: bool,
        lines: Vec<Line>,
    ) -> Self {
        let records = lines.into_iter().map(|line| (line.number, Arc::new(line.record))).collect();
        Self { plugin, schema, settings, borrow, records }
    }

    pub async fn run_with_repeats(&self) -> Result<Trial> {
        self.run(&Vec::from_iter(0..self.records.len()), true).await
    }

    /// `order` holds places in [`Self::records`].
    pub async fn run(&self, order: &[usize], repeat: bool) -> Result<Trial> {
        let scratch = self.schema.scratch(&self.plugin, self.settings, self.borrow).await?;
        let mut run = Run {
            bench: self,
            pipeline: Pipeline::new(scratch.store.clone(), self.settings),
            repeater: repeat.then(|| Writer::new(scratch.store.clone())),
            scratch,
            events: BTreeMap::new(),
            written: BTreeMap::new(),
            changed_by_repeats: Vec::new(),
        };
        let delivery = |&place: &usize| Delivery {
            record: self.records[place].1.clone(),
            origin: Origin::File,
        };
        run.deliver(order.iter().map(delivery)).await?;
        while run.retry_waiting().await? {}
        Ok(Trial {
            tables: run.scratch.store.rows(&self.plugin.subscription.tables).await?,
            events: run.events.into_values().collect(),
            written: run.written,
            changed_by_repeats: run.changed_by_repeats,
        })
    }
}

impl Run<'_> {
    /// Says whether any event stopped waiting, which may free another.
    async fn retry_waiting(&mut self) -> Result<bool> {
        let group = Some(self.bench.plugin.subscription.group.clone());
        let waiting = Filter { status: Some("waiting"), group, ..Filter::default() };
        let (mut after, mut progress) = (0, false);
        loop {
            let page = self.scratch.store.failed_events(&waiting, after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(progress) };
            after = last.stored.id;
            progress |= self.deliver(page.iter().map(Delivery::from)).await?;
        }
    }

    /// Says whether any delivery got an outcome other than waiting.
    async fn deliver(&mut self, deliveries: impl Iterator<Item = Delivery>) -> Result<bool> {
        // A repeat is handled right behind its event, so that a reused instance sees both.
        let copies = 1 + usize::from(self.repeater.is_some());
        let deliveries: Vec<_> =
            deliveries.flat_map(|one| std::iter::repeat_n(one, copies)).collect();
        let (mut items, mut handled, mut progress) = (Vec::new(), 0, false);
        while handled < deliveries.len() {
            let rest = deliveries[handled..].iter();
            let (batch, _) =
                self.pipeline.handling.handle(&self.bench.plugin, rest, BATCH_BYTES).await?;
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
        let settled = self.pipeline.commit(&self.bench.plugin, std::slice::from_ref(item)).await?;
        let outcome = settled.outcomes[0].clone();
        for write in item.writes.iter().flatten() {
            let Form { table, parts, .. } = &*write.form;
            let fields = parts.iter().filter(|it| !matches!(it.purpose, Purpose::Condition(_)));
            let columns = self.written.entry(table.clone()).or_default();
            columns.extend(fields.map(|field| field.column.to_string()));
        }
        let tried = Tried {
            line: self.line(item),
            id: item.event_id.clone(),
            outcome: outcome.clone(),
            waited: matches!(item.origin, Origin::Stored(_)),
        };
        self.events.insert(item.record.position.offset, tried);
        Ok(outcome)
    }

    /// Another group has no guard row for the event, and keeps what becomes of it out of the way.
    async fn repeat(&mut self, item: &Item) -> Result<()> {
        let (plugin, line) = (&self.bench.plugin, self.line(item));
        let (Some(repeater), Ok(writes)) = (&mut self.repeater, &item.writes) else {
            return Ok(());
        };
        let target = GroupContext {
            group: &format!("{} again", plugin.subscription.group),
            version: &plugin.version,
            tables: &plugin.subscription.tables,
            settings: &GroupSettings::default(),
        };
        let before = self.scratch.rows_named_by(writes).await?;
        repeater.commit(&target, &[Item { origin: Origin::File, ..item.clone() }]).await?;
        for (before, after) in before.iter().zip(self.scratch.rows_named_by(writes).await?) {
            let wanted = compare::wanted(before, |_| true);
            let changes = compare::differences(&wanted, &after, Wording::Was);
            let changes = changes.iter().map(|change| format!("line {line}: {change}"));
            self.changed_by_repeats.extend(changes);
        }
        Ok(())
    }

    fn line(&self, item: &Item) -> usize {
        self.bench.records[item.record.position.offset as usize].0
    }
}

impl Trial {
    pub fn count(&self, outcome: &str) -> usize {
        self.events.iter().filter(|event| event.outcome.name() == outcome).count()
    }
}

impl Tried {
    pub fn note(&self) -> &'static str {
        match self.outcome {
            Outcome::Duplicate(Repeat { conflicts: true, .. }) => {
                "the id was used before, with another payload"
            }
            Outcome::Waiting(_) => "",
            _ if self.waited => "after waiting",
            _ => "",
        }
    }
}
