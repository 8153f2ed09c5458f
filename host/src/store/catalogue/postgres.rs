use serde::{Deserialize, de::DeserializeOwned};

use super::{
    CatalogueError, Check, Column, Dependencies, Reference, Table,
    calls::Calls,
    host_table,
    types::{Types, known_kind},
};
use crate::store::{
    db::{DbError, Query, Session, quote},
    values::Kind,
};

/// What `table.sql` gives.
#[derive(Deserialize)]
struct Description {
    schema: String,
    sql: String,
    is_table: bool,
    may_lock: bool,
    has_triggers: bool,
    defers_checks: bool,
    is_published: bool,
    has_checks: bool,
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
    let table = select_json::<Description>(session, include_str!("table.sql"), quoted_name(name));
    let Some(table) = table.await?.pop() else { return Ok(None) };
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
    let calls = select_json::<Calls>(session, include_str!("calls.sql"), quoted_name(name));
    let Some(calls) = calls.await?.pop() else { return Ok(None) };
    let unknown_call = calls.unknown();
    let runs_code = table.has_triggers || unknown_call.is_some();
    let has_partitions = !calls.partitions.is_empty();
    let types = match table.columns.iter().all(|column| column.known_kind().is_some()) {
        true => Types::default(),
        false => Types::read(session, &table.sql).await?,
    };
    // A computed column may depend on any other.
    let all_exclusive = table.columns.iter().any(|column| column.computed && column.exclusive);
    let computes = table.columns.iter().any(|column| column.computed);
    let reference = |key: ForeignKey| {
        let (columns, parent_columns) = key.pairs.into_iter().unzip();
        Reference { columns, parent: key.parent, parent_columns }
    };
    Ok(Some(Table {
        name: name.to_owned(),
        lock_sql: match table.may_lock {
            true => format!("LOCK {} IN ROW EXCLUSIVE MODE", table.sql),
            // LOCK needs a privilege on the whole table. Parsing a write takes the same lock.
            false => {
                format!("PREPARE semel_lock AS DELETE FROM {}; DEALLOCATE semel_lock", table.sql)
            }
        },
        sql: table.sql,
        key: Vec::new(),
        outbox: None,
        checks: (!table.has_checks).then(Vec::new),
        is_unwatched: !(runs_code || table.is_published || has_partitions || computes),
        runs_code,
        has_triggers: table.has_triggers,
        unknown_call,
        // A trigger or a function may write to a table that does.
        defers_checks: table.defers_checks || runs_code,
        numbering: None,
        counters: calls.counters(),
        dependencies: Dependencies {
            partitions: calls.partitions.into_iter().collect(),
            domains: calls.domains.into_iter().collect(),
        },
        columns: table
            .columns
            .into_iter()
            .map(|column| column.into_column(all_exclusive, &types))
            .collect::<Option<_>>()
            .ok_or_else(|| DbError::outage(format!("table `{name}` changed while it was read")))?,
        references: table.references.into_iter().map(reference).collect(),
        primary_key: table.keys.iter().find(|key| key.primary).map(|key| key.columns.clone()),
        uniques: table.keys.into_iter().map(|key| key.columns).collect(),
    }))
}

/// `table` is qualified and quoted.
pub async fn checks(session: &mut Session<'_>, table: &str) -> Result<Vec<Check>, DbError> {
    // Only PostgreSQL 18 and later have `conenforced`.
    let sql = "SELECT json_build_object('sql', pg_get_expr(conbin, conrelid), 'columns', ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attnum > 0
        ))::text
        FROM pg_constraint c WHERE conrelid = to_regclass($1) AND contype = 'c'
        AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'";
    select_json(session, sql, table.into()).await
}

/// Runs a query about one table, each row of which is a JSON object.
pub(super) async fn select_json<T: DeserializeOwned>(
    session: &mut Session<'_>,
    sql: &'static str,
    table: String,
) -> Result<Vec<T>, DbError> {
    let rows = session.run(Query::new(sql).bind(&*table)).await?;
    let unreadable =
        |error| DbError::outage(format!("cannot read the description of {table}: {error}"));
    rows.iter().map(|row| serde_json::from_str(row.get(0)?).map_err(unreadable)).collect()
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
    fn into_column(self, all_exclusive: bool, types: &Types) -> Option<Column> {
        let other = || Some(Kind::Other(types.of_column(&self.name)?.into()));
        let scalar = self.known_kind().or_else(other)?;
        let is_other = matches!(scalar, Kind::Other(_));
        let kind = if self.is_array { Kind::Array(Box::new(scalar)) } else { scalar };
        Some(Column {
            opaque_equality: self.loose_collation.is_some()
                || self.scalar == "citext"
                || matches!(kind, Kind::Json | Kind::Label | Kind::Array(_) | Kind::Other(_)),
            name: self.name,
            kind,
            generated: self.computed || self.always_numbered,
            has_default: self.has_default,
            exclusive: self.exclusive || all_exclusive,
            not_null: self.not_null,
            // A cast may pad or cut such a value, where a write refuses it.
            needs_a_write: self.needs_a_write || is_other,
            declaration: self.declaration,
            sql_type: self.sql_type,
            operator_schema: self.operator_schema,
            collation: self.loose_collation,
        })
    }

    /// The kind of the column or its elements, if semel converts that itself.
    fn known_kind(&self) -> Option<Kind> {
        if self.is_enum { Some(Kind::Label) } else { known_kind(&self.scalar, self.modifier) }
    }
}
