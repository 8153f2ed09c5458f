//! Decides the kind of a PostgreSQL error, and the advice for it, by its SQLSTATE and by the
//! server's routine that raised it.

use sqlx::postgres::PgDatabaseError;

use super::error_text::pgbouncer_advice;
use crate::{
    model::{Message, message},
    store::database::{DbError, DbErrorKind},
};

pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const FOREIGN_KEY_VIOLATION: &str = "23503";
pub const CHECK_VIOLATION: &str = "23514";

pub const CHECK_PASSWORD: &str =
    ". Check the user and password in `database` and `database_password`";

/// The server's routines that raise an error about the row in hand, whatever its code: PL/pgSQL's
/// `RAISE` and `ASSERT`, and the `WITH CHECK` of a policy or a view.
const REFUSE_A_ROW: [&str; 3] = ["exec_stmt_raise", "exec_stmt_assert", "ExecWithCheckOptions"];
/// The routines whose 54000 is a limit of the server and not of a value: on multixacts, on
/// transaction ids, on commands in a transaction, and on the size of a table.
const SERVER_LIMITS: [&str; 6] = [
    "GetNewMultiXactId",
    "GetNewTransactionId",
    "CommandCounterIncrement",
    "mdextend",
    "mdzeroextend",
    "ExtendBufferedRelShared",
];
/// Codes and classes that tell of the server's state, even if a trigger passes them on: connection,
/// read-only, rollback, resources, lock, shutdown or cancel, system, and corruption.
const SERVER_STATES: [&str; 9] = ["08", "25006", "40", "53", "55P03", "57", "58", "XX001", "XX002"];
/// Codes and classes with which input functions refuse a text, besides those of data errors: not
/// supported, no such schema, a syntax error or an unknown name, and the code for having none.
const INPUT_CODES: [&str; 4] = ["0A", "3F", "42", "XX000"];

/// Turns the driver's error into one with a kind, and with advice if there is any.
pub fn classify(error: sqlx::Error) -> DbError {
    let Some(error) = from_server(&error) else { return DbError::outage(error.to_string()) };
    let (code, routine) = (error.code(), error.routine().unwrap_or_default());
    let (kind, advice) = match code {
        "23505" => (DbErrorKind::DataOrRace, ""),
        _ if is_about_data(code, routine) => (DbErrorKind::Data, ""),
        "40P01" if !REFUSE_A_ROW.contains(&routine) => (DbErrorKind::Deadlock, ""),
        _ if code.starts_with("28") => (DbErrorKind::Setup, CHECK_PASSWORD),
        "08P01" if let Some(advice) = pgbouncer_advice(error.message()) => {
            (DbErrorKind::Setup, advice)
        }
        "3D000" => (DbErrorKind::Setup, ". Create it, or correct the name in `database`"),
        INSUFFICIENT_PRIVILEGE => {
            (DbErrorKind::Outage, ". Grant the privilege to the user in `database`")
        }
        "25006" => {
            (DbErrorKind::Outage, ". The database is read-only; `database` must name the primary")
        }
        "53100" => (DbErrorKind::Outage, ". The database's disk is full"),
        "55P03" => {
            (DbErrorKind::Lock, ". Another session holds a lock; pg_stat_activity shows which")
        }
        "57014" => (DbErrorKind::Outage, DbError::RAISE_TIMEOUT),
        _ => (DbErrorKind::Outage, ""),
    };
    // The detail may quote a row. It goes on a later line, which the page never shows.
    let detail = error.detail().map(|detail| format!("\n{detail}")).unwrap_or_default();
    let words = Message::foreign(error.message());
    let message = message!("{} (SQLSTATE {code}){advice}{detail}", words);
    DbError { kind, message, sqlstate: Some(code.into()) }
}

/// As [`classify`], for a statement that does nothing but run input functions on events' values.
pub fn classify_input(error: sqlx::Error) -> DbError {
    let is_refused_input = from_server(&error).is_some_and(|error| {
        // Only an error in the statement's own text has a position.
        error.position().is_none()
            && error.code() != INSUFFICIENT_PRIVILEGE
            && INPUT_CODES.iter().any(|start| error.code().starts_with(start))
    });
    let error = classify(error);
    if is_refused_input { DbError { kind: DbErrorKind::Data, ..error } } else { error }
}

/// Whether this SQLSTATE refuses a definition: for a name or a type, or for too many columns.
pub fn is_about_definition(code: &str) -> bool {
    code.starts_with("42") && code != INSUFFICIENT_PRIVILEGE || code == "54011"
}

fn from_server(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

/// Whether the error with this SQLSTATE, from this routine of the server, was caused by a row.
fn is_about_data(code: &str, routine: &str) -> bool {
    let is_among = |starts: &[&str]| starts.iter().any(|start| code.starts_with(start));
    match code {
        _ if is_among(&SERVER_STATES) => false,
        _ if REFUSE_A_ROW.contains(&routine) => true,
        // A value too large for an index, or too deep for the parser.
        "54000" | "54001" => !SERVER_LIMITS.contains(&routine),
        // Data and constraints, and a trigger that finds no case, no row or too many.
        _ => is_among(&["20", "21", "22", "23", "P0"]),
    }
}

#[cfg(test)]
mod tests {
    use super::is_about_data;

    #[test]
    fn limit_is_a_data_error_unless_it_is_the_servers_own() {
        assert!(is_about_data("54000", "index_form_tuple_context"));
        assert!(!is_about_data("54000", "GetNewMultiXactId"));
        assert!(!is_about_data("54000", "GetNewTransactionId"));
    }
}
