//! Deletes a paused group's guard rows and stored events, for `reset` and `retire`.

use anyhow::Result;
use serde::Serialize;

use super::Progress;
use crate::store::{Filter, IdRange, OperatorAction, Store};

/// What the database holds of a group's events.
#[derive(Clone, Copy, Serialize)]
pub struct StoredEvents {
    pub guard_rows: usize,
    pub waiting: usize,
    pub dead: usize,
}

impl StoredEvents {
    pub(super) async fn count(store: &Store, group: &str, progress: impl Progress) -> Result<Self> {
        let mut counts = Self::failed(store, group).await?;
        let mut range = IdRange::default();
        while let Some(next) = store.next_id_range(&range).await? {
            range = next;
            counts.guard_rows += store.count_claims(group, &range).await?;
            progress(range.claims_so_far, 0);
        }
        Ok(counts)
    }

    /// Deletes them in short transactions, for as long as the action has the group paused.
    pub(super) async fn delete(
        store: &Store,
        group: &str,
        action: &OperatorAction,
        expected: Self,
        progress: impl Progress,
    ) -> Result<Self> {
        let mut deleted = Self::failed(store, group).await?;
        loop {
            let mut session = store.session().await?;
            session.begin_paused(action).await?;
            let count = session.forget_some_events(group).await?;
            session.commit().await?;
            if count == 0 {
                break;
            }
        }
        let mut range = IdRange::default();
        while let Some(next) = store.next_id_range(&range).await? {
            range = next;
            let mut session = store.session().await?;
            session.begin_paused(action).await?;
            deleted.guard_rows += session.delete_claims(group, &range).await?;
            session.commit().await?;
            fail::fail_point!("while_forgetting", |_| std::process::abort());
            progress(deleted.guard_rows as u64, expected.guard_rows.max(deleted.guard_rows) as u64);
        }
        Ok(deleted)
    }

    async fn failed(store: &Store, group: &str) -> Result<Self> {
        let filter = Filter { group: Some(group.into()), ..Filter::default() };
        let counts = store.count_failed(&filter).await?;
        let count = |status| counts.iter().find(|it| it.1 == status).map_or(0, |it| it.2);
        Ok(Self { guard_rows: 0, waiting: count("waiting"), dead: count("dead") })
    }

    pub fn describe(&self) -> String {
        let Self { guard_rows, waiting, dead } = self;
        format!("{guard_rows} guard rows, {waiting} waiting events and {dead} dead letters")
    }
}
