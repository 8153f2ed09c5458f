//! What became of one event, for `semel trace` and the page.

use serde::Serialize;

use crate::{
    decode::{IdSearch, reused_id},
    settings::OutboxSettings,
    store::{DbError, GroupOutcome, OutboxEntry, Store},
};

/// An id can be the first part of many, as an order's is of its versions.
pub const MOST_PER_GROUP: usize = 20;

#[derive(Serialize)]
pub struct Trace {
    /// As it was asked for.
    pub id: String,
    pub events: Vec<Traced>,
    /// A group has more matches than are listed.
    pub more: bool,
    pub absent: Vec<Absence>,
    /// None if there is no outbox table, or it cannot be read.
    pub outbox: Option<Vec<OutboxEntry>>,
    pub outbox_error: Option<String>,
}

#[derive(Serialize)]
pub struct Traced {
    #[serde(flatten)]
    pub fate: GroupOutcome,
    /// This record reused the id of an earlier event, with another payload.
    pub conflict: bool,
}

/// A group that has no guard row for the id.
#[derive(Serialize)]
pub struct Absence {
    pub group: String,
    /// Some of its guard rows have been pruned, so it may have had one.
    pub pruned: bool,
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
            let mut fates = store.fates(&group, &search.ranges, MOST_PER_GROUP + 1).await?;
            if fates.is_empty() {
                absent.push(Absence { pruned: pruned.contains(&group), group });
            }
            if fates.len() > MOST_PER_GROUP {
                // No other spelling would find the plain id alone, so it must not be cut.
                fates.sort_by_key(|fate| fate.event_id.starts_with('['));
                fates.truncate(MOST_PER_GROUP);
                more = true;
            }
            events.extend(fates.into_iter().map(Traced::new));
        }
        // A host that only consumes may have no right to read it.
        let (outbox, outbox_error) = match store.outbox_entries(outbox, &search.texts).await {
            Ok(rows) => (rows, None),
            Err(fault) => (None, Some(fault.to_string())),
        };
        Ok(Self { id: search.id, events, more, absent, outbox, outbox_error })
    }
}

impl Traced {
    fn new(fate: GroupOutcome) -> Self {
        match reused_id(&fate.event_id) {
            Some(event_id) => Self { fate: GroupOutcome { event_id, ..fate }, conflict: true },
            None => Self { fate, conflict: false },
        }
    }
}
