use serde::Deserialize;

use super::{CatalogueError, Check, Column, Reference, Table, host_table};
use crate::store::{
    db::{Fault, Query, Session, quote},
    values::Kind,
};

/// What `table.sql` gives.
#[derive(Deserialize)]
struct Description {
    schema: String,
    sql: String,
    is_table: bool,
    runs_code: bool,
    defers_checks: bool,
    is_published: bool,
    has_partitions: bool,
    checks: Vec<Check>,
    columns: Vec<Attribute>,
    keys: Vec<Key>,
    references: Vec<ForeignKey>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    scalar: String,
    modifier: i32,
    is_array: bool,
    is_enum: bool,
    sql_type: String,
    operator_schema: Option<String>,
    loose_collation: Option<String>,
    computed: bool,
    always_numbered: bool,
    has_default: bool,
    numbered: bool,
    exclusive: bool,
    not_null: bool,
    needs_a_write: bool,
    declaration: String,
}

#[derive(Deserialize)]
struct Key {
    primary: bool,
    columns: Vec<String>,
}

#[derive(Deserialize)]
struct ForeignKey {
    parent: String,
    pairs: Vec<(String, String)>,
}

pub async fn read(session: &mut Session<'_>, name: &str) -> Result<Option<Table>, CatalogueError> {
    let rows = session.run(Query::new(include_str!("table.sql")).bind(quoted_name(name))).await?;
    let Some(row) = rows.first() else { return Ok(None) };
    let table: Description = serde_json::from_str(row.get(0)?).map_err(|error| {
        Fault::outage(format!("cannot read the description of `{name}`: {error}"))
    })?;
    if matches!(&*table.schema, "semel" | "pg_catalog" | "information_schema")
        || table.sql.starts_with(session.host_prefix())
    {
        return Err(host_table(name));
    }
    if !table.is_table {
        return Err(CatalogueError::Unfit(format!(
            "`{name}` is no table. Name the table behind it"
        )));
    }
    // A computed column may depend on any other.
    let all_exclusive = table.columns.iter().any(|column| column.computed && column.exclusive);
    let computes = table.columns.iter().any(|column| column.computed);
    let reference = |key: ForeignKey| {
        let (columns, parent_columns) = key.pairs.into_iter().unzip();
        Reference { columns, parent: key.parent, parent_columns }
    };
    Ok(Some(Table {
        name: name.to_owned(),
        sql: table.sql,
        key: Vec::new(),
        outbox: None,
        checks: table.checks,
        is_unwatched: !(table.runs_code || table.is_published || table.has_partitions || computes),
        runs_code: table.runs_code,
        // A trigger may write to a table that does.
        defers_checks: table.defers_checks || table.runs_code,
        numbers_rows: table.columns.iter().any(|column| column.numbered),
        columns: table
            .columns
            .into_iter()
            .map(|column| column.into_column(all_exclusive))
            .collect(),
        references: table.references.into_iter().map(reference).collect(),
        primary_key: table.keys.iter().find(|key| key.primary).map(|key| key.columns.clone()),
        uniques: table.keys.into_iter().map(|key| key.columns).collect(),
    }))
}

/// Changes with each DDL statement on one of the tables, as that rewrites a catalogue row.
pub fn fingerprint(names: &[String]) -> Query<'static> {
    Query::new(
        "SELECT concat(t.oid, (SELECT xmin FROM pg_class WHERE oid = t.oid),
             ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0),
             ARRAY(SELECT xmin FROM pg_index WHERE indrelid = t.oid),
             ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = t.oid))
         FROM v, LATERAL (SELECT to_regclass(v.name)::oid OFFSET 0) AS t (oid)",
    )
    .column("name", names.iter().map(|name| quoted_name(name)))
}

pub fn table_names() -> Query<'static> {
    Query::new(
        "SELECT CASE WHEN schemaname = ANY (current_schemas(false)) THEN '' ELSE schemaname || '.' END || tablename
         FROM pg_tables WHERE schemaname NOT IN ('semel', 'pg_catalog', 'information_schema') LIMIT 10000",
    )
}

/// `TABLE` or `SCHEMA.TABLE`, each part taken letter for letter.
pub fn quoted_name(name: &str) -> String {
    let name = name.replace('\0', "\u{fffd}");
    match name.split_once('.') {
        Some((schema, table)) => format!("{}.{}", quote(schema), quote(table)),
        None => quote(&name),
    }
}

impl Attribute {
    fn into_column(self, all_exclusive: bool) -> Column {
        let scalar = self.scalar_kind();
        let kind = if self.is_array { Kind::Array(Box::new(scalar)) } else { scalar };
        Column {
            opaque_equality: self.loose_collation.is_some()
                || self.scalar == "citext"
                || matches!(kind, Kind::Json | Kind::Label | Kind::Array(_)),
            name: self.name,
            kind,
            generated: self.computed || self.always_numbered,
            has_default: self.has_default,
            exclusive: self.exclusive || all_exclusive,
            not_null: self.not_null,
            needs_a_write: self.needs_a_write,
            declaration: self.declaration,
            sql_type: self.sql_type,
            operator_schema: self.operator_schema,
            collation: self.loose_collation,
        }
    }

    fn scalar_kind(&self) -> Kind {
        // A length or a numeric's limits are stored plus 4, a time's precision as it is, and none as -1.
        let declared = (self.modifier >= 4).then(|| self.modifier - 4);
        let max_chars = declared.map(|length| length as usize);
        let precision = u8::try_from(self.modifier).unwrap_or(6);
        match &*self.scalar {
            _ if self.is_enum => Kind::Label,
            "bool" => Kind::Boolean,
            "int2" => Kind::Integer { bits: 16 },
            "int4" => Kind::Integer { bits: 32 },
            "int8" => Kind::Integer { bits: 64 },
            "float4" => Kind::Float { bits: 32 },
            "float8" => Kind::Float { bits: 64 },
            // The scale is the low 11 bits, signed.
            "numeric" => Kind::Numeric {
                limits: declared
                    .map(|bits| ((bits >> 16) as u16, (((bits & 0x7ff) ^ 0x400) - 0x400) as i16)),
            },
            "text" | "citext" | "varchar" => Kind::Text { max_chars, padded: false },
            "bpchar" => Kind::Text { max_chars, padded: true },
            "uuid" => Kind::Uuid,
            "bytea" => Kind::Bytes,
            "json" | "jsonb" => Kind::Json,
            "date" => Kind::Date,
            "time" => Kind::Time { precision },
            "timestamp" => Kind::Timestamp { precision, zoned: false },
            "timestamptz" => Kind::Timestamp { precision, zoned: true },
            "inet" | "cidr" | "macaddr" => Kind::Label,
            _ => Kind::Unsupported,
        }
    }
}
