//! Describes a table from PostgreSQL's system catalogues.

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    calls::Calls,
    fingerprint,
    statements::ColumnType,
    types::{Types, known_kind},
};
use crate::store::{
    catalogue::{CatalogueError, Check, Column, ForeignKey, Table},
    database::DbError,
    postgres::PgSession,
    sql::{Query, Sql, quote},
    values::Kind,
};

/// What `table.sql` returns.
#[derive(Deserialize)]
struct Description {
    schema: String,
    sql: String,
    is_table: bool,
    may_lock: bool,
    has_triggers: bool,
    has_delete_triggers: bool,
    deletes_alone: bool,
    defers_checks: bool,
    is_published: bool,
    has_checks: bool,
    columns: Vec<Attribute>,
    keys: Vec<Key>,
    references: Vec<Reference>,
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
struct Reference {
    parent: String,
    pairs: Vec<(String, String)>,
}

/// Returns a statement that takes the lock which a write needs, so the definition cannot change.
pub fn lock_sql(table: &Table) -> &String {
    table.details.as_ref().and_then(|it| it.downcast_ref()).expect("PostgreSQL described it")
}

/// Describes the table with this name, if there is one.
pub async fn table(session: &mut PgSession, name: &str) -> Result<Option<Table>, CatalogueError> {
    if name.split_once('.').is_some_and(|(schema, _)| is_reserved(schema)) {
        return Err(CatalogueError::reserved(name));
    }
    let table = select_json::<Description>(session, include_str!("table.sql"), quoted_name(name));
    let Some(table) = table.await?.pop() else { return Ok(None) };
    if is_reserved(&table.schema) || table.sql.starts_with(session.host_prefix()) {
        return Err(CatalogueError::reserved(name));
    }
    if !table.is_table {
        return Err(CatalogueError::Unusable(format!(
            "`{name}` is no table. Name the table behind it"
        )));
    }
    let calls = select_json::<Calls>(session, include_str!("calls.sql"), quoted_name(name));
    let Some(calls) = calls.await?.pop() else { return Ok(None) };
    let unknown_call = calls.unknown();
    let runs_code = table.has_triggers || unknown_call.is_some();
    let types = match table.columns.iter().all(|column| column.known_kind().is_some()) {
        true => Types::default(),
        false => Types::read(session, &table.sql).await?,
    };
    // A computed column may depend on any other.
    let all_exclusive = table.columns.iter().any(|column| column.computed && column.exclusive);
    let computes = table.columns.iter().any(|column| column.computed);
    let columns = table.columns.into_iter().map(|it| it.into_column(all_exclusive, &types));
    let columns = columns
        .collect::<Option<_>>()
        .ok_or_else(|| DbError::outage(format!("table `{name}` changed while it was read")))?;
    let foreign_key = |key: Reference| {
        let (columns, parent_columns) = key.pairs.into_iter().unzip();
        ForeignKey { columns, parent: key.parent, parent_columns }
    };
    let lock_sql = match table.may_lock {
        true => format!("LOCK {} IN ROW EXCLUSIVE MODE", table.sql),
        // LOCK needs a privilege on the whole table. Parsing a write takes the same lock.
        false => format!("PREPARE semel_lock AS DELETE FROM {}; DEALLOCATE semel_lock", table.sql),
    };
    Ok(Some(Table {
        primary_key: table.keys.iter().find(|key| key.primary).map(|key| key.columns.clone()),
        unique_keys: table.keys.into_iter().map(|key| key.columns).collect(),
        foreign_keys: table.references.into_iter().map(foreign_key).collect(),
        checks: (!table.has_checks).then(Vec::new),
        has_triggers: table.has_triggers,
        has_delete_triggers: table.has_delete_triggers,
        deletes_alone: table.deletes_alone,
        unknown_call,
        // A trigger or a function may write to a table that defers checks.
        defers_checks: table.defers_checks || runs_code,
        allows_chains: !(runs_code || table.is_published || computes)
            && calls.partitions.is_empty(),
        counters: calls.counters(),
        dependencies: fingerprint::dependencies(&calls.partitions, &calls.domains),
        details: Some(Box::new(lock_sql)),
        ..Table::new(name, table.sql, columns)
    }))
}

fn is_reserved(schema: &str) -> bool {
    matches!(schema, "semel" | "information_schema") || schema.starts_with("pg_")
}

/// Reads a table's `CHECK` constraints. PostgreSQL takes the table's lock to print them.
pub async fn checks(session: &mut PgSession, table: &Table) -> Result<Vec<Check>, DbError> {
    // Only PostgreSQL 18 and later have `conenforced`.
    let sql = "SELECT json_build_object('sql', pg_get_expr(conbin, conrelid), 'columns', ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attnum > 0
        ))::text
        FROM pg_constraint c WHERE conrelid = to_regclass($1) AND contype = 'c'
        AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'";
    select_json(session, sql, table.sql.clone()).await
}

/// Runs a query about one table, each row of which is a JSON object.
pub(super) async fn select_json<T: DeserializeOwned>(
    session: &mut PgSession,
    sql: &'static str,
    table: String,
) -> Result<Vec<T>, DbError> {
    let rows = session.run(Query::new(sql).bind(&*table)).await?;
    let unreadable =
        |error| DbError::outage(format!("cannot read the description of {table}: {error}"));
    rows.iter().map(|row| serde_json::from_str(row.get(0)?).map_err(unreadable)).collect()
}

/// Quotes a name of the form `TABLE` or `SCHEMA.TABLE`, each part of which is taken literally.
pub fn quoted_name(name: &str) -> String {
    let name = name.replace('\0', "\u{fffd}");
    match name.split_once('.') {
        Some((schema, table)) => format!("{}.{}", quote(schema), quote(table)),
        None => quote(&name),
    }
}

impl Attribute {
    /// Returns `None` if `types`, which was read later, lacks the column.
    fn into_column(self, all_exclusive: bool, types: &Types) -> Option<Column> {
        let (scalar, modified) = match self.known_kind() {
            Some(kind) => (kind, None),
            None => types.of_column(&self.name)?,
        };
        let is_other = matches!(scalar, Kind::Other(_));
        let kind = if self.is_array { Kind::Array(Box::new(scalar)) } else { scalar };
        let column = Column::new(self.name, kind, self.loose_collation);
        let Self { declaration, sql_type: base, operator_schema, .. } = self;
        Some(Column {
            opaque_equality: column.opaque_equality || self.scalar == "citext",
            generated: self.computed || self.always_numbered,
            has_default: self.has_default,
            exclusive: self.exclusive || all_exclusive,
            not_null: self.not_null,
            // A cast may pad or cut a value of another type, where a write refuses it.
            needs_a_write: self.needs_a_write || is_other,
            details: Some(Box::new(ColumnType { declaration, base, modified, operator_schema })),
            ..column
        })
    }

    /// Returns the kind of the column or its elements, if semel converts that itself.
    fn known_kind(&self) -> Option<Kind> {
        if self.is_enum { Some(Kind::Label) } else { known_kind(&self.scalar, self.modifier) }
    }
}
