//! The definition of an outbox table for users who have none, and its indexes for those who have.

use super::table::fill;
use crate::{model::text::unqualified, settings::OutboxSettings, store::sql::quote};

/// Each index holds only the few rows that the relay looks for.
const INDEXES: [(&str, &str); 2] = [
    ("unpublished", "(<id>) WHERE <status> IN (<pending>, 'PROCESSING')"),
    ("failed", "(<aggregate_id>, <id>) WHERE <status> = 'FAILED'"),
];

/// The statements that create `table` and its indexes. `id` declares a key that the database
/// counts up, and `now` is the default of `created_at`.
pub fn create_table(table: &str, id: &str, now: &str, settings: &OutboxSettings) -> String {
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
    let indexes = create_indexes("CREATE INDEX", table, settings);
    format!("{}\n{indexes}", fill(&create, table, "", settings))
}

/// The statements that create the indexes of `table`, each starting with `command`.
pub fn create_indexes(command: &str, table: &str, settings: &OutboxSettings) -> String {
    let stem = unqualified(&settings.table);
    // PostgreSQL cuts names at 63 bytes, which would make the two alike.
    let stem = &stem[..stem.floor_char_boundary(50)];
    let create = |(suffix, shape): (&str, &str)| {
        let (name, shape) = (quote(&format!("{stem}_{suffix}")), fill(shape, table, "", settings));
        format!("{command} {name} ON {table} {shape};")
    };
    INDEXES.map(create).join("\n")
}
