//! How a raw record is kept in the host's tables, for a failed or a postponed event.

use crate::{
    model::{Cursor, Headers, Position, Record},
    store::{
        database::DbError,
        sql::{Query, Row},
    },
};

/// The most bytes that one page of records holds, besides its last record.
const PAGE_BYTES: i64 = 8 << 20;

pub const COLUMNS: &str = "topic, record_partition, record_offset, record_time, record_key, \
    record_value, record_headers, record_size, record_log";

/// Adds [`COLUMNS`] to the query's rows.
pub fn with_columns<'a>(
    query: Query<'a>,
    records: impl Iterator<Item = &'a Record> + Clone,
) -> Query<'a> {
    let records = || records.clone();
    query
        .column("topic", records().map(|record| &*record.position.topic))
        .column("record_partition", records().map(|record| record.position.partition))
        .column("record_offset", records().map(|record| record.position.cursor.to_raw()))
        .column("record_time", records().map(|record| record.timestamp))
        .column("record_key", records().map(|record| record.key.as_deref()))
        .column("record_value", records().map(|record| record.value.as_deref()))
        .column("record_headers", records().map(|record| headers_to_json(&record.headers)))
        .column("record_size", records().map(|record| record.size() as i64))
        .column("record_log", records().map(|record| record.log_hash))
}

/// Selects [`COLUMNS`] and then `others`, of as many of the first `rows` by `id` as fit a page.
pub fn page(others: &str, rows: &str) -> String {
    format!(
        "SELECT {COLUMNS}, {others}
         FROM (SELECT *, sum(record_size) OVER (ORDER BY id) - record_size AS bytes_before FROM ({rows}) oldest) sized
         WHERE bytes_before < {PAGE_BYTES} ORDER BY id"
    )
}

/// The index of the first of the other columns in a row of a [`page`].
pub const OTHERS: usize = 9;

/// Reads the record in a row of a [`page`].
pub fn read(row: &Row) -> Result<Record, DbError> {
    let position = Position {
        topic: row.get::<&str>(0)?.into(),
        partition: row.get::<i64>(1)? as i32,
        cursor: Cursor::from_raw(row.get(2)?),
    };
    let headers = headers_from_json(row.get(6)?).map_err(|error| {
        DbError::outage(format!(
            "`record_headers` of the stored record {position} is damaged: {error}"
        ))
    })?;
    Ok(Record {
        position,
        timestamp: row.get(3)?,
        key: row.get(4)?,
        value: row.get(5)?,
        headers,
        log_hash: row.get(8)?,
        ..Record::default()
    })
}

/// Returns the headers as `[["name", "hex"], ["name", null]]`
fn headers_to_json(headers: &Headers) -> String {
    let pairs = headers.iter().map(|header| (header.name, header.value.map(hex::encode)));
    serde_json::json!(pairs.collect::<Vec<_>>()).to_string()
}

fn headers_from_json(json: &str) -> anyhow::Result<Headers> {
    let pairs: Vec<(String, Option<String>)> = serde_json::from_str(json)?;
    pairs.into_iter().map(|(name, value)| Ok((name, value.map(hex::decode).transpose()?))).collect()
}
