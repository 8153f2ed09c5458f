//! What became of one event, for `semel trace` and the page.

use serde::Serialize;

use crate::{
    decode::{IdSearch, reused_id},
    settings::OutboxSettings,
    store::{DbError, GroupOutcome, OutboxEntry, Store},
};

/// The most matches that a trace lists for a group. An id can be the first part of many composite
/// ids, such as an order id in the ids of its versions.
pub const MOST_PER_GROUP: usize = 20;
const FORGETS: &str = "its guard is in Redis, which forgets an id after `guard_ttl`, and finds one only by its whole stored form";

/// Everything that the database holds about one event id.
#[derive(Serialize)]
pub struct Trace {
    /// The id as the operator gave it.
    pub id: String,
    pub events: Vec<Traced>,
    /// Whether a group has more matches than are listed.
    pub more: bool,
    pub absent: Vec<Absence>,
    /// The event's outbox rows. None if there is no outbox table, or it cannot be read.
    pub outbox: Option<Vec<OutboxEntry>>,
    pub outbox_error: Option<String>,
}

/// The outcome of a matching event in one group.
#[derive(Serialize)]
pub struct Traced {
    #[serde(flatten)]
    pub event: GroupOutcome,
    /// Whether this record reused the id of an earlier event, with another payload.
    pub conflict: bool,
}

/// A group that has no guard row for the id.
#[derive(Serialize)]
pub struct Absence {
    pub group: String,
    /// Whether some of the group's guard rows have been pruned, so that it may have had one.
    pub pruned: bool,
    /// What cannot be known, if the group has ids in Redis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Trace {
    pub async fn read(
        store: &Store,
        outbox: &OutboxSettings,
        search: IdSearch,
    ) -> Result<Self, DbError> {
        let (mut events, mut absent, mut more) = (Vec::new(), Vec::new(), false);
        let pruned = store.pruned_groups().await?;
        for group in store.groups_to_trace(&search.ranges).await? {
            let mut found = store.trace_claims(&group, &search.ranges, MOST_PER_GROUP + 1).await?;
            let mut note = None;
            if store.has_reservations(&group).await? {
                note = Some(match add_reserved(store, &group, &search, &mut found).await {
                    Ok(()) => FORGETS.into(),
                    Err(error) => format!("it cannot be asked, as {error}"),
                });
            }
            if found.is_empty() {
                absent.push(Absence { pruned: pruned.contains(&group), note, group });
            }
            if found.len() > MOST_PER_GROUP {
                // Keep the plain id ahead of composite ones: no narrower search would find it.
                found.sort_by_key(|event| event.event_id.starts_with('['));
                found.truncate(MOST_PER_GROUP);
                more = true;
            }
            events.extend(found.into_iter().map(Traced::new));
        }
        // A host that only consumes may have no right to read the outbox.
        let (outbox, outbox_error) = match store.outbox_entries(outbox, &search.texts).await {
            Ok(rows) => (rows, None),
            Err(error) => (None, Some(error.to_string())),
        };
        Ok(Self { id: search.id, events, more, absent, outbox, outbox_error })
    }
}

/// Adds the searched ids that only Redis knows. It does not know whether they applied or were skipped.
async fn add_reserved(
    store: &Store,
    group: &str,
    search: &IdSearch,
    found: &mut Vec<GroupOutcome>,
) -> Result<(), DbError> {
    let whole =
        search.ranges.iter().filter(|(first, last)| first == last).map(|(id, _)| id.clone());
    let ids = Vec::from_iter(whole.filter(|id| found.iter().all(|event| event.event_id != *id)));
    for (batch, event_id) in store.reserved(group, &ids).await?.into_iter().zip(ids) {
        found.extend(batch.map(|batch| GroupOutcome {
            group: group.into(),
            event_id,
            outcome: "processed".into(),
            at: batch.began_at,
            source: None,
            position: None,
            plugin_version: batch.plugin_version,
            without_writes: false,
            replay: None,
            failure: None,
            repair: None,
            erased: false,
        }));
    }
    Ok(())
}

impl Traced {
    fn new(event: GroupOutcome) -> Self {
        match reused_id(&event.event_id) {
            Some(event_id) => Self { event: GroupOutcome { event_id, ..event }, conflict: true },
            None => Self { event, conflict: false },
        }
    }
}
