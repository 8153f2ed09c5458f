//! The fingerprint of some tables. Each DDL statement rewrites a row of the system catalogues and
//! so changes its `xmin`, and the fingerprint is the `xmin` of all the rows that define the tables.

use super::quoted_name;
use crate::store::{catalogue::Dependencies, sql::Query};

const PARTITION: &str = "partition";
const DOMAIN: &str = "domain";

/// Returns the dependencies of a table whose partitions and domains have these object ids.
pub fn dependencies(partitions: &[i64], domains: &[i64]) -> Dependencies {
    let partitions = partitions.iter().map(|&id| (PARTITION, id));
    partitions.chain(domains.iter().map(|&id| (DOMAIN, id))).collect()
}

pub fn query(names: &[String], also: &Dependencies) -> Query<'static> {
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
    for (catalogue, column, kind) in [
        ("pg_class", "oid", PARTITION),
        ("pg_index", "indrelid", PARTITION),
        ("pg_trigger", "tgrelid", PARTITION),
        ("pg_inherits", "inhparent", PARTITION),
        ("pg_type", "oid", DOMAIN),
        ("pg_constraint", "contypid", DOMAIN),
    ] {
        let ids = also.iter().filter(|(of, _)| *of == kind).map(|(_, id)| id.to_string());
        let ids = ids.collect::<Vec<_>>().join(",");
        if !ids.is_empty() {
            sql += &format!(
                " UNION ALL SELECT ARRAY(SELECT xmin::text FROM {catalogue}
                  WHERE {column} = ANY ('{{{ids}}}') ORDER BY 1)::text"
            );
        }
    }
    Query::new(sql).column("name", names.iter().map(|name| quoted_name(name)))
}
