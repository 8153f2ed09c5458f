//! The record of the rows that writes have marked as deleted. A row's own column says whether it is
//! marked, and its record says since when.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use foldhash::HashSet;
use jiff::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::DbError;
use crate::{
    model::Message,
    store::{
        catalogue::Table,
        sql::{Query, Row, Sql},
    },
};

/// A row of the user's that is marked.
#[derive(Debug, PartialEq)]
pub struct MarkedRow {
    /// The hash of `key`.
    pub id: String,
    /// The text of each column of the row's key, by the column's name.
    pub key: BTreeMap<String, String>,
    pub marked_at: Timestamp,
    /// Whether the database has refused to delete it before.
    pub was_refused: bool,
}

/// How many rows of one table are marked.
#[derive(Clone, Debug, Serialize)]
pub struct MarkedTable {
    pub table: String,
    pub remove_after_seconds: Option<f64>,
    pub marked: u64,
    /// The marked rows whose time has come.
    pub overdue: u64,
    /// The marked rows that the database has refused to delete.
    pub refused: u64,
    /// Whether counting stopped early, so that there may be more.
    pub capped: bool,
    /// One of the refused rows.
    pub refusal: Option<Refusal>,
}

/// Why the database would not delete a row.
#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    /// The row's key, as a JSON object. The page does not get it.
    pub key: Option<String>,
    pub reason: String,
    #[serde(skip)]
    pub public_reason: String,
}

impl MarkedRow {
    /// Returns a row that is marked now. `key` has the columns of the table's lasting key.
    pub fn new(table: &Table, key: Vec<String>) -> Self {
        let names = table.lasting_key().into_iter().map(|it| table.columns[it].name.clone());
        let (key, marked_at) = (names.zip(key).collect(), Timestamp::now());
        let mut row = Self { id: String::new(), key, marked_at, was_refused: false };
        row.id = hex::encode(Sha256::digest(row.key_json()));
        row
    }

    pub fn key_json(&self) -> String {
        serde_json::json!(self.key).to_string()
    }
}

/// The operations on the records of marked rows. A transaction changes a record only while it has
/// locked the row, or has found that there is none.
#[async_trait]
pub trait Marks: Sql {
    /// Lists the table for [`Self::marked_tables`], unless it is listed.
    async fn add_marked_table(
        &mut self,
        table: &Table,
        remove_after: Option<Duration>,
    ) -> Result<(), DbError> {
        self.run(list_table(table, remove_after, "NOTHING")).await.map(drop)
    }

    /// Lists the table with this delay, whichever it had before.
    async fn set_marked_table(
        &mut self,
        table: &Table,
        remove_after: Option<Duration>,
    ) -> Result<(), DbError> {
        let update = "UPDATE SET remove_after = excluded.remove_after";
        self.run(list_table(table, remove_after, update)).await.map(drop)
    }

    /// Records the rows' marks. For a row that was marked before, the delay begins again.
    async fn record_marks(&mut self, table: &Table, rows: &[MarkedRow]) -> Result<(), DbError> {
        let upsert = Query::host(
            "INSERT INTO semel.marked_row (table_name, id, row_key, marked_at)
             SELECT $1, id, row_key, marked_at FROM v WHERE true ON CONFLICT (table_name, id) DO UPDATE
             SET marked_at = excluded.marked_at, retry_at = NULL, reason = NULL, public_reason = NULL",
        );
        let upsert = (upsert.bind(&*table.sql).column("id", rows.iter().map(|it| &*it.id)))
            .column("row_key", rows.iter().map(MarkedRow::key_json))
            .column("marked_at", rows.iter().map(|it| it.marked_at));
        self.run(upsert).await.map(drop)
    }

    /// Deletes the rows' records, unless they were marked after `until`, and returns their ids.
    async fn take_marks(
        &mut self,
        table: &Table,
        rows: &[MarkedRow],
        until: Option<Timestamp>,
    ) -> Result<HashSet<String>, DbError> {
        let delete = Query::host(
            "DELETE FROM semel.marked_row WHERE table_name = $1 AND id IN (SELECT id FROM v)
             AND coalesce(marked_at <= $2, true) RETURNING id",
        );
        let ids = rows.iter().map(|it| &*it.id);
        self.run(delete.bind(&*table.sql).bind(until).column("id", ids))
            .await?
            .map(|row| row.get(0))
    }

    /// Returns rows that were marked no later than `until`, in a transaction of its own: those that
    /// have not been tried, or with `tried` those that are to be tried again by now.
    async fn due_marks(
        &mut self,
        table: &Table,
        until: Timestamp,
        tried: bool,
        limit: i64,
    ) -> Result<Vec<MarkedRow>, DbError> {
        let select = Query::host(format!(
            "SELECT id, row_key, marked_at, reason IS NOT NULL FROM semel.marked_row
             WHERE table_name = $1 AND marked_at <= $2 AND retry_at {} ORDER BY retry_at, marked_at LIMIT $3",
            if tried { "<= $4" } else { "IS NULL" }
        ));
        let select = select.bind(&*table.sql).bind(until).bind(limit);
        let select = if tried { select.bind(Timestamp::now()) } else { select };
        self.read_by_index(select).await?.map(|row| {
            let key = serde_json::from_str(row.get(1)?).unwrap_or_default();
            Ok(MarkedRow { id: row.get(0)?, key, marked_at: row.get(2)?, was_refused: row.get(3)? })
        })
    }

    /// Puts a row's removal off, with the reason if it was refused, unless it has been marked again.
    async fn postpone_mark(
        &mut self,
        table: &Table,
        row: &MarkedRow,
        retry_at: Timestamp,
        reason: Option<&Message>,
    ) -> Result<(), DbError> {
        let update = Query::host(
            "UPDATE semel.marked_row SET retry_at = $4, reason = $5, public_reason = $6
             WHERE table_name = $1 AND id = $2 AND marked_at = $3",
        );
        let update = update.bind(&*table.sql).bind(&*row.id).bind(row.marked_at).bind(retry_at);
        let update = update.bind(reason.map(Message::full)).bind(reason.map(Message::public));
        self.run(update).await.map(drop)
    }

    /// Counts the marked rows of each table, up to `most`.
    async fn marked_tables(&mut self, most: i64) -> Result<Vec<MarkedTable>, DbError> {
        const ROWS: &str = "FROM semel.marked_row WHERE table_name = $1";
        const REFUSED: &str = "AND retry_at IS NOT NULL AND reason IS NOT NULL";
        let select = "SELECT table_name, remove_after FROM semel.marked_table ORDER BY table_name";
        let mut tables = Vec::new();
        for listed in self.read_report(Query::host(select)).await?.iter() {
            let table: &str = listed.get(0)?;
            let delay = listed.get::<Option<i64>>(1)?.map(|it| Duration::from_millis(it as u64));
            let count =
                |which| format!("(SELECT count(*) FROM (SELECT 1 {ROWS} {which} LIMIT $3) it)");
            let select = Query::host(format!(
                "SELECT {}, {} + {}, {}, row_key, reason, public_reason FROM (SELECT 1) one LEFT JOIN
                 (SELECT row_key, reason, public_reason {ROWS} {REFUSED} ORDER BY retry_at LIMIT 1) it ON true",
                count(""),
                // Each of the two is a range of the index.
                count("AND retry_at IS NULL AND marked_at <= $2"),
                count("AND retry_at IS NOT NULL AND marked_at <= $2"),
                count(REFUSED)
            ));
            let until = delay.map(|delay| Timestamp::now() - delay);
            let found = self.read_report(select.bind(table).bind(until).bind(most)).await?;
            let count = |column| found[0].get::<i64>(column).map(|count| count as u64);
            tables.push(MarkedTable {
                table: table.into(),
                remove_after_seconds: delay.map(|delay| delay.as_secs_f64()),
                marked: count(0)?,
                overdue: count(1)?.min(most as u64),
                refused: count(2)?,
                capped: count(0)? == most as u64,
                refusal: read_refusal(&found[0])?,
            });
        }
        Ok(tables)
    }
}

fn list_table<'a>(table: &'a Table, remove_after: Option<Duration>, if_listed: &str) -> Query<'a> {
    let insert = Query::host(format!(
        "INSERT INTO semel.marked_table VALUES ($1, $2) ON CONFLICT (table_name) DO {if_listed}"
    ));
    insert.bind(&*table.sql).bind(remove_after.map(|delay| delay.as_millis() as i64))
}

fn read_refusal(row: &Row) -> Result<Option<Refusal>, DbError> {
    let Some(reason) = row.get(4)? else { return Ok(None) };
    Ok(Some(Refusal { key: row.get(3)?, reason, public_reason: row.get(5)? }))
}
