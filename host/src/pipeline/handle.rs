//! The first stage: decodes records and runs the handler on them, outside any transaction.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use foldhash::{HashMap, HashMapExt};
use tokio::task::block_in_place;

use super::Delivery;
use crate::{
    decode::{
        WITHOUT_SCHEMA, decode,
        schema::{Schemas, with_hint},
    },
    handler::{HandleError, Plugin},
    model::{Event, Failure, FailureCause, Record, Undecodable, Write, Writes},
    registry::Registry,
    settings::{Format, Settings, TopicLookup, TopicSettings},
    source::Reader,
    store::{Item, Origin},
};

/// The longest that one batch is handled, so that a slow handler still commits, reloads and stops
/// promptly.
const BATCH_TIME: Duration = Duration::from_millis(250);
/// The size of its records and writes at which a batch ends.
pub const BATCH_BYTES: usize = 16 << 20;

/// Turns deliveries into [`Item`]s, which hold the writes or the failure for the store to commit.
#[derive(Clone)]
pub struct HandleStage {
    topics: Arc<BTreeMap<String, TopicSettings>>,
    mirrored_topics: Arc<BTreeMap<String, TopicSettings>>,
    registry: Arc<Registry>,
    shortcuts: bool,
}

impl HandleStage {
    pub fn new(settings: &Settings) -> Self {
        Self {
            topics: Arc::new(settings.topics_for(false)),
            mirrored_topics: Arc::new(settings.topics_for(true)),
            registry: Arc::new(Registry::new(&settings.registry)),
            shortcuts: settings.shortcuts,
        }
    }

    /// Handles the first delivery, and as many after it as the limits allow. Returns the items and
    /// the bytes that they hold. An error is the host's or the schema registry's: an event's failure
    /// is part of its item.
    pub async fn handle<'a>(
        &self,
        plugin: &Arc<Plugin>,
        deliveries: impl Iterator<Item = &'a Delivery>,
        max_bytes: usize,
    ) -> Result<(Vec<Item>, usize)> {
        let deliveries: Vec<_> = deliveries.take(plugin.settings.batch_size).cloned().collect();
        let (this, plugin) = (self.clone(), plugin.clone());
        tokio::task::spawn_blocking(move || this.handle_blocking(&plugin, deliveries, max_bytes))
            .await?
    }

    /// Handles all of a reader's records, for a command that only looks at their writes.
    pub async fn handle_all(
        &self,
        plugin: &Arc<Plugin>,
        reader: &mut dyn Reader,
        mut observe: impl AsyncFnMut(Vec<Item>) -> Result<()>,
    ) -> Result<()> {
        while let records @ [_, ..] =
            &block_in_place(|| reader.next(plugin.settings.batch_size))?[..]
        {
            let delivery = |record| Delivery { record: Arc::clone(record), origin: Origin::Replay };
            let deliveries: Vec<_> = records.iter().map(delivery).collect();
            let mut rest = &deliveries[..];
            while !rest.is_empty() {
                let (items, _) = self.handle(plugin, rest.iter(), BATCH_BYTES).await?;
                rest = &rest[items.len()..];
                observe(items).await?;
            }
        }
        Ok(())
    }

    fn handle_blocking(
        &self,
        plugin: &Plugin,
        deliveries: Vec<Delivery>,
        max_bytes: usize,
    ) -> Result<(Vec<Item>, usize)> {
        let mut runner = plugin.runner();
        let started = Instant::now();
        let (mut items, mut bytes) = (Vec::with_capacity(deliveries.len()), 0);
        let mut elapsed = Duration::ZERO;
        // The index of the item in which each event first came, by its id's hash and its time.
        let mut first_indexes = HashMap::with_capacity(deliveries.len());
        let topics = if plugin.is_mirror() { &self.mirrored_topics } else { &self.topics };
        let (mut lookup, mut schemas) = (TopicLookup::new(topics), Schemas::default());
        for delivery in deliveries {
            let settings = lookup.get(&delivery.record.position.topic);
            if settings.needs_registry() {
                match self.registry.fetch(&delivery.record, settings, &mut schemas) {
                    Ok(()) => {}
                    Err(outage) if items.is_empty() => return Err(outage.into()),
                    // The events before it need not wait.
                    Err(_) => break,
                }
            }
            let mut item = handle_one(settings, &schemas, delivery, |record, event| {
                let id = (Item::hash(event.id.as_bytes()), event.occurred_at);
                match items.get(*first_indexes.entry(id).or_insert(items.len())) {
                    // Handlers are deterministic, so a copy of a record makes the same writes.
                    Some(Item { record: first, writes: Ok(writes), .. })
                        if self.shortcuts && record.is_copy_of(first) =>
                    {
                        Ok(writes.clone())
                    }
                    _ => runner.handle(event),
                }
            })?;
            item.handler_time = started.elapsed() - elapsed;
            elapsed += item.handler_time;
            bytes +=
                item.record.size() + item.writes.iter().flatten().map(Write::size).sum::<usize>();
            items.push(item);
            if bytes >= max_bytes || elapsed >= BATCH_TIME {
                break;
            }
        }
        Ok((items, bytes))
    }
}

/// Decodes a record, and passes its event to `handler`.
fn handle_one(
    settings: &TopicSettings,
    schemas: &Schemas,
    Delivery { record, origin }: Delivery,
    handler: impl FnOnce(&Record, &Event) -> Result<Writes, HandleError>,
) -> Result<Item> {
    let hash = |payload: Option<&[u8]>| Item::hash(payload.unwrap_or_default());
    let failure = |cause, reason| Failure::new(cause, with_hint(reason, &record, settings));
    let decoded = decode(&record, settings, schemas);
    let has_kind = decoded.as_ref().is_ok_and(|event| event.kind.is_some());
    let is_untyped = |event: &Event| event.payload.is_some() && event.payload_type.is_none();
    let lacks_schema =
        settings.format == Format::Debezium && decoded.as_ref().is_ok_and(is_untyped);
    let advice = lacks_schema.then_some(WITHOUT_SCHEMA);
    let (event_id, payload_hash, writes) = match decoded {
        Err(Undecodable { id, reason }) => {
            // A change that is sent again has another time in its envelope, and is no conflict.
            let change = id.as_ref().filter(|_| settings.format == Format::Debezium);
            let hash = hash(change.map(String::as_bytes).or(record.value.as_deref()));
            (id, hash, Err(failure(FailureCause::Decode, reason)))
        }
        Ok(event) if event.is_ignored => (Some(event.id), hash(None), Ok(Writes::new())),
        Ok(mut event) => {
            event.is_retry = matches!(origin, Origin::Stored(_));
            let writes = match handler(&record, &event) {
                Ok(writes) => Ok(writes),
                Err(HandleError::Event(reason)) => {
                    Err(failure(FailureCause::Handler, reason.followed_by(advice)))
                }
                Err(HandleError::Host(error)) => return Err(error),
            };
            (Some(event.id), hash(event.payload.as_deref()), writes)
        }
    };
    Ok(Item {
        record,
        origin,
        event_id,
        has_kind,
        advice,
        payload_hash,
        writes,
        handler_time: Duration::ZERO,
    })
}
