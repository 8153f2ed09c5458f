//! The outbox table: creating it, and dealing with the rows that the relay could not publish.

use anyhow::Result;

use crate::{
    settings::{OutboxSettings, Settings},
    store::{FailedRow, Store},
};

/// Returns the SQL that [`create`] would run, without connecting to the database.
pub fn schema(settings: &Settings) -> Result<String> {
    Ok(Store::unopened(settings)?.outbox_schema(&settings.outbox))
}

/// Creates the table and its indexes, and returns true. If the table exists, it checks that the
/// relay can publish it, and returns false.
pub async fn create(store: &Store, outbox: &OutboxSettings) -> Result<bool> {
    store.create_outbox(outbox).await
}

/// Returns the SQL that creates the indexes which the table lacks, if any.
pub async fn missing_indexes(store: &Store, outbox: &OutboxSettings) -> Result<Option<String>> {
    Ok(store.outbox(outbox).await?.missing_indexes().await?)
}

/// Returns the oldest `FAILED` rows.
pub async fn failed(store: &Store, outbox: &OutboxSettings, most: usize) -> Result<Vec<FailedRow>> {
    Ok(store.outbox(outbox).await?.failed_rows(most).await?)
}

/// Makes the `FAILED` rows with these ids pending again, or all of them. Returns the ids it found.
pub async fn retry(store: &Store, outbox: &OutboxSettings, ids: Ids<'_>) -> Result<Vec<i64>> {
    Ok(store.outbox(outbox).await?.retry_rows(ids).await?)
}

/// Like [`retry`], but deletes the rows.
pub async fn discard(store: &Store, outbox: &OutboxSettings, ids: Ids<'_>) -> Result<Vec<i64>> {
    Ok(store.outbox(outbox).await?.discard_rows(ids).await?)
}

/// The ids of some rows. None stands for all.
pub type Ids<'a> = Option<&'a [i64]>;
