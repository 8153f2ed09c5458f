//! An event's row in the outbox, without its payload.

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    settings::OutboxSettings,
    store::{
        Store,
        catalogue::CatalogueError,
        db::{DbError, Dialect, Row},
        values::Kind,
    },
};

/// An outbox's event ids should be unique, but the table is the user's.
const MOST_ROWS: usize = 20;

#[derive(Debug, Serialize)]
pub struct OutboxEntry {
    pub table: String,
    pub id: i64,
    pub event_id: String,
    pub status: Option<String>,
    pub aggregate_type: Option<String>,
    pub event_type: Option<String>,
    pub created_at: Option<Timestamp>,
    pub published_at: Option<Timestamp>,
    /// Why it is `FAILED`.
    pub reason: Option<String>,
}

impl Store {
    /// The rows that have one of these event ids. None if there is no table that a relay could publish.
    pub async fn outbox_entries(
        &self,
        settings: &OutboxSettings,
        ids: &[String],
    ) -> Result<Option<Vec<OutboxEntry>>, DbError> {
        let outbox = match self.find_outbox(settings).await {
            Ok(Some(outbox)) => outbox,
            Ok(None) | Err(CatalogueError::Unfit(_)) => return Ok(None),
            Err(CatalogueError::Db(fault)) => return Err(fault),
        };
        // The ids take the column's type, so that its index applies.
        type Spell = fn(&String) -> Option<String>;
        let as_it_is: Spell = |id| Some(id.clone());
        let (column, sql_type, spell): (_, _, Spell) =
            match (outbox.dialect(), outbox.kind(&settings.columns.event_id)) {
                (Dialect::Sqlite, _) => ("t.<event_id>", "text", as_it_is),
                (_, Kind::Uuid) => {
                    ("t.<event_id>", "uuid", |id| Some(id.parse::<Uuid>().ok()?.to_string()))
                }
                (_, Kind::Integer { .. }) => {
                    ("t.<event_id>", "bigint", |id| Some(id.parse::<i64>().ok()?.to_string()))
                }
                (_, Kind::Text { padded: true, .. }) => ("t.<event_id>", "bpchar", as_it_is),
                _ => ("CAST(t.<event_id> AS text)", "text", as_it_is),
            };
        let ids: Vec<String> = ids.iter().filter_map(spell).collect();
        if ids.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let wanted: Vec<_> =
            (2..ids.len() + 2).map(|number| format!("CAST(${number} AS {sql_type})")).collect();
        let select = outbox.sql(&format!(
            "SELECT CAST(t.<id> AS bigint), CAST(t.<event_id> AS text), CAST(t.<status> AS text),
                    CAST(t.<aggregate_type> AS text), CAST(t.<event_type> AS text),
                    CAST(t.<created_at> AS text), CAST(t.<published_at> AS text),
                    (SELECT f.reason FROM <host>outbox_failure f
                     WHERE f.outbox = $1 AND f.row_id = t.<id> AND t.<status> = 'FAILED')
             FROM <table> t WHERE {column} IN ({}) LIMIT {MOST_ROWS}",
            wanted.join(", ")
        ));
        let select = ids.into_iter().fold(select.bind(outbox.key()), |select, id| select.bind(id));
        let read = |row: &Row| {
            let time = |column| row.get::<Option<&str>>(column).map(|text| outbox.read_time(text?));
            Ok(OutboxEntry {
                table: settings.table.clone(),
                id: row.get(0)?,
                event_id: row.get(1)?,
                status: row.get(2)?,
                aggregate_type: row.get(3)?,
                event_type: row.get(4)?,
                created_at: time(5)?,
                published_at: time(6)?,
                reason: row.get(7)?,
            })
        };
        self.look(select).await?.iter().map(read).collect::<Result<_, _>>().map(Some)
    }
}
