//! The table for those who have none, and the indexes for those who have.

use super::{Outbox, fill};
use crate::{
    settings::OutboxSettings,
    store::{
        Store,
        catalogue::quoted_name,
        db::{DbError, Dialect, Query, quote},
    },
};

/// Each holds only the few rows that the relay looks for.
const INDEXES: [(&str, &str); 2] = [
    ("unpublished", "(<id>) WHERE <status> IN (<pending>, 'PROCESSING')"),
    ("failed", "(<aggregate_id>, <id>) WHERE <status> = 'FAILED'"),
];

impl Store {
    /// The statements that make the table and its indexes.
    pub fn outbox_schema(&self, settings: &OutboxSettings) -> String {
        let (table, id, now) = match self.pool.dialect() {
            Dialect::Postgres => {
                let now = match settings.zone().iana_name() {
                    Some(name) => format!("now() AT TIME ZONE '{name}'"),
                    None => {
                        let offset = settings.zone().to_offset(jiff::Timestamp::now());
                        format!("now() AT TIME ZONE interval '{} seconds'", offset.seconds())
                    }
                };
                (quoted_name(&settings.table), "bigserial PRIMARY KEY", now)
            }
            Dialect::Sqlite => (
                quote(&settings.table),
                "integer PRIMARY KEY AUTOINCREMENT",
                "strftime('%Y-%m-%dT%H:%M:%fZ')".into(),
            ),
        };
        let create = format!(
            "CREATE TABLE <table> (
    <id> {id},
    <event_id> uuid NOT NULL UNIQUE,
    <aggregate_type> varchar(50) NOT NULL,
    <aggregate_id> varchar(100) NOT NULL,
    <event_type> varchar(100) NOT NULL,
    <payload> jsonb NOT NULL,
    <status> varchar(20) NOT NULL DEFAULT <pending>,
    <created_at> timestamp NOT NULL DEFAULT ({now}),
    <published_at> timestamp
);"
        );
        format!("{}\n{}", fill(&create, &table, "", settings), indexes("INDEX", &table, settings))
    }

    /// Says whether the table was missing.
    pub async fn create_outbox(&self, settings: &OutboxSettings) -> anyhow::Result<bool> {
        if self.find_outbox(settings).await?.is_some() {
            return Ok(false);
        }
        let mut session = self.pool.session().await?;
        session.begin().await?;
        session.script(&self.outbox_schema(settings)).await?;
        session.commit().await?;
        Ok(true)
    }
}

impl Outbox {
    /// The statements to run if no index covers the status.
    pub async fn missing_indexes(&self) -> Result<Option<String>, DbError> {
        let settings = &self.settings;
        let (find, kind, table) = match self.dialect() {
            Dialect::Postgres => (
                Query::new(
                    "SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid
                     AND strpos(split_part(pg_get_indexdef(indexrelid), ' USING ', 2), $2) > 0",
                )
                .bind(self.key()),
                "INDEX CONCURRENTLY",
                self.table.sql.clone(),
            ),
            Dialect::Sqlite => (
                Query::new(
                    "SELECT 1 FROM sqlite_schema WHERE type = 'index' AND tbl_name = $1 AND instr(sql, $2)",
                )
                .bind(&*settings.table),
                "INDEX",
                quote(&settings.table),
            ),
        };
        let found = self.store.run(find.bind(&*settings.columns.status)).await?;
        Ok(found.is_empty().then(|| indexes(kind, &table, settings)))
    }
}

fn indexes(kind: &str, table: &str, settings: &OutboxSettings) -> String {
    let stem = settings.table.rsplit('.').next().unwrap_or_default();
    // PostgreSQL cuts names at 63 bytes, which would make the two alike.
    let stem = &stem[..stem.floor_char_boundary(50)];
    let create = |(suffix, shape): (&str, &str)| {
        let (name, shape) = (quote(&format!("{stem}_{suffix}")), fill(shape, table, "", settings));
        format!("CREATE {kind} {name} ON {table} {shape};")
    };
    INDEXES.map(create).join("\n")
}
