//! Runs today's handler over a group's whole source, and collects each row's writes.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::spool::Spool;
use crate::{
    group::StoredGroup,
    handler::Plugin,
    model::{Cursor, Partition, Range},
    operate::{Progress, retained::Retained},
    pipeline::HandleStage,
    settings::Settings,
    source::{Reader, RecordFilter, Selection, Sources},
    store::{
        Item, Store,
        repair::{RecordWrite, RepairTransaction, Repairer, Scope},
    },
};

/// The most failed events whose reasons are kept.
const MAX_REASONS: usize = 10_000;

/// The reading of a source, which can go on to what the running group has read since.
pub struct History {
    plugin: Arc<Plugin>,
    handling: HandleStage,
    reader: Box<dyn Reader>,
    /// How far each partition has been read.
    ends: BTreeMap<Partition, Cursor>,
    pub collected: Collected,
}

/// What has been made of the records so far.
pub struct Collected {
    /// The records that are to be repaired.
    selected: BTreeMap<Partition, std::ops::Range<Cursor>>,
    /// Whether a record may have been processed although it has no claim.
    pub may_be_pruned: RecordFilter,
    pub spool: Spool,
    /// The events whose writes are known.
    pub retained: Retained,
    /// Why today's handler fails on an event, by its id.
    pub failures: HashMap<String, String>,
    /// How many selected records fail that may have applied, and have no claim to tell.
    pub unclaimed_failures: usize,
    pub records: u64,
}

impl History {
    /// Opens the source. Also returns its warnings about the selection.
    pub async fn open(
        store: &Store,
        settings: &Settings,
        plugin: &Arc<Plugin>,
        selection: &Selection,
    ) -> Result<(Self, Vec<String>)> {
        let (group, topics) = (&plugin.subscription.group, plugin.subscription.topics.clone());
        let source = Sources::new(settings)?.get(plugin.settings.source);
        let mut retained = Retained::new(store, group).await?;
        let stored = StoredGroup::new(group, store, settings);
        let (selected, whole, may_be_pruned) = block_in_place(|| {
            let selected = source.open(group, selection)?;
            let whole = source.open(group, &Selection { topics, ..Selection::default() })?;
            let may_be_pruned = source.unguarded(&stored, &whole.ranges)?;
            anyhow::Ok((selected, whole, may_be_pruned))
        })?;
        retained.note_opened(&whole);
        let collected = Collected {
            selected: selected
                .ranges
                .into_iter()
                .map(|it| (it.partition, it.start..it.end))
                .collect(),
            may_be_pruned,
            spool: Spool::new(whole.reader.remaining())?,
            retained,
            failures: HashMap::default(),
            unclaimed_failures: 0,
            records: 0,
        };
        let ends = whole.ranges.into_iter().map(|range| (range.partition, range.end)).collect();
        let (plugin, handling) = (plugin.clone(), HandleStage::new(settings));
        Ok((Self { plugin, handling, reader: whole.reader, ends, collected }, selected.warnings))
    }

    /// Reads all that the source had when it was opened.
    pub async fn read(&mut self, repairer: &Repairer<'_>, progress: impl Progress) -> Result<()> {
        let (total, collected) = (self.reader.remaining(), &mut self.collected);
        let collect = async |items: Vec<Item>| {
            let mut transaction = repairer.begin_reading().await?;
            collected.add(&mut transaction, &items).await?;
            progress(collected.records, total.max(collected.records));
            transaction.end(false).await
        };
        self.handling.handle_all(&self.plugin, &mut *self.reader, collect).await
    }

    /// Reads on to the group's checkpoints.
    pub async fn catch_up(
        &mut self,
        transaction: &mut RepairTransaction<'_>,
        scope: &mut Scope,
    ) -> Result<()> {
        let mut ranges = Vec::new();
        for (partition, checkpoint) in transaction.checkpoints().await? {
            let is_read = self.plugin.subscription.reads(&partition.topic);
            let end = self.ends.entry(partition.clone()).or_insert(Cursor::MIN);
            if is_read && *end < checkpoint.next {
                let start = std::mem::replace(end, checkpoint.next);
                ranges.push(Range { partition, start, end: checkpoint.next });
            }
        }
        self.reader.resume(0, &ranges);
        let collected = &mut self.collected;
        let collect = async |items: Vec<Item>| {
            let failed = collected.add(transaction, &items).await?;
            if transaction.claims(failed).await?.values().any(|claim| claim.is_applied) {
                scope.incomplete_until = Some(Timestamp::MAX);
            }
            Ok(())
        };
        self.handling.handle_all(&self.plugin, &mut *self.reader, collect).await
    }
}

impl Collected {
    /// Returns the ids of the events that have no writes, as they fail.
    async fn add<'i>(
        &mut self,
        transaction: &mut RepairTransaction<'_>,
        items: &'i [Item],
    ) -> Result<Vec<&'i str>> {
        let (mut failed, mut unclaimed) = (Vec::new(), Vec::new());
        self.records += items.len() as u64;
        for (Item { record, event_id, payload_hash, .. }, writes) in
            items.iter().zip(transaction.row_writes(items).await?)
        {
            self.retained.note_record(record);
            let Some(event_id) = event_id else { continue };
            let range = self.selected.get(&Partition::of(&record.position));
            let is_in_range = range.is_some_and(|it| it.contains(&record.position.cursor));
            let may_be_pruned = (self.may_be_pruned)(record);
            let writes = match writes {
                Ok(writes) => writes,
                Err(reason) => {
                    failed.push(&**event_id);
                    unclaimed.extend((is_in_range && may_be_pruned).then_some(&**event_id));
                    if self.failures.len() < MAX_REASONS {
                        self.failures.insert(event_id.clone(), reason.lines().take(1).collect());
                    }
                    continue;
                }
            };
            self.retained.note_event(event_id, *payload_hash);
            for write in writes {
                self.spool.push(&RecordWrite {
                    event_id: event_id.clone(),
                    payload_hash: *payload_hash,
                    position: record.position.to_string(),
                    has_key: record.key.is_some(),
                    is_in_range,
                    may_be_pruned,
                    write,
                })?;
            }
        }
        let claims = transaction.claims(unclaimed.clone()).await?;
        self.unclaimed_failures += unclaimed.iter().filter(|id| !claims.contains_key(**id)).count();
        Ok(failed)
    }
}
