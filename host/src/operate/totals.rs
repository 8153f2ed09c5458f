//! The database-wide figures behind a host's metrics.

use crate::{
    model::report::HostReport,
    settings::OutboxSettings,
    store::{DbError, GroupTotals, MarkedTable, OutboxStatus, Store},
};

/// Reads the totals of the groups that this host runs.
pub async fn groups(store: &Store, host: &HostReport) -> Result<Vec<GroupTotals>, DbError> {
    store.group_totals(&Vec::from_iter(host.groups.iter().map(|group| &*group.group))).await
}

/// Counts the marked rows of each table, unless this host is only a relay.
pub async fn marked_rows(store: &Store, host: &HostReport) -> Result<Vec<MarkedTable>, DbError> {
    if host.has_plugins { store.marked_tables(i64::MAX).await } else { Ok(Vec::new()) }
}

/// Reads the outbox's backlog if this host has a relay. Without one, a table of that name may
/// belong to somebody else.
pub async fn outbox(
    store: &Store,
    host: &HostReport,
    outbox: &OutboxSettings,
) -> Result<Option<OutboxStatus>, DbError> {
    if host.relay.is_some() { store.outbox_status(outbox).await } else { Ok(None) }
}
