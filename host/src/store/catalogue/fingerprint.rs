//! A cheap way to tell, in each transaction, that the definition of some tables has not changed.

use std::collections::BTreeSet;

use super::quoted_name;
use crate::store::db::{DbError, Dialect, Query, ResultSet};

/// Changes when the definition of one of some tables does.
#[derive(PartialEq)]
pub struct Fingerprint(String);

/// The object ids of what belongs to the definition of some tables, besides those tables.
#[derive(Clone, Default, PartialEq)]
pub struct Dependencies {
    pub partitions: BTreeSet<i64>,
    pub domains: BTreeSet<i64>,
}

impl Fingerprint {
    pub fn query(dialect: Dialect, names: &[String], also: &Dependencies) -> Query<'static> {
        match dialect {
            Dialect::Postgres => postgres(names, also),
            Dialect::Sqlite => {
                Query::new("SELECT CAST(schema_version AS text) FROM pragma_schema_version")
            }
        }
    }

    pub fn of(rows: &ResultSet) -> Result<Self, DbError> {
        rows.iter().map(|row| row.get::<&str>(0)).collect::<Result<_, _>>().map(Self)
    }
}

/// Each DDL statement rewrites a row of the catalogue, which changes that row's `xmin`.
fn postgres(names: &[String], also: &Dependencies) -> Query<'static> {
    let mut sql = String::from(
        "SELECT concat(t.oid, (SELECT xmin FROM pg_class WHERE oid = t.oid),
             ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0),
             ARRAY(SELECT xmin FROM pg_index WHERE indrelid = t.oid),
             ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = t.oid),
             ARRAY(SELECT xmin FROM pg_constraint WHERE conrelid = t.oid),
             ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = t.oid),
             ARRAY(SELECT xmin FROM pg_publication_rel WHERE prrelid = t.oid),
             ARRAY(SELECT xmin FROM pg_publication))
         FROM v, LATERAL (SELECT to_regclass(v.name)::oid OFFSET 0) AS t (oid)",
    );
    for (catalogue, column, ids) in [
        ("pg_class", "oid", &also.partitions),
        ("pg_index", "indrelid", &also.partitions),
        ("pg_trigger", "tgrelid", &also.partitions),
        ("pg_inherits", "inhparent", &also.partitions),
        ("pg_type", "oid", &also.domains),
        ("pg_constraint", "contypid", &also.domains),
    ] {
        if !ids.is_empty() {
            let ids = ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
            sql += &format!(
                " UNION ALL SELECT ARRAY(SELECT xmin::text FROM {catalogue}
                  WHERE {column} = ANY ('{{{ids}}}') ORDER BY 1)::text"
            );
        }
    }
    Query::new(sql).column("name", names.iter().map(|name| quoted_name(name)))
}
