use std::time::Duration;

use sqlx::{postgres::PgDatabaseError, sqlite::SqliteError};

use crate::model::{Message, message};

const CHECK_PASSWORD: &str = ". Check the user and password in `database` and `database_password`";
const RAISE_TIMEOUT: &str = ". If it is only slow, raise `database_timeout`";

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

/// A failed call to the database.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", message.full())]
pub struct DbError {
    pub kind: DbErrorKind,
    pub message: Message,
    is_denial: bool,
    /// An input function may have raised it.
    may_be_input: bool,
}

/// Whose fault an error is. It is decided by code and routine, as messages come in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DbErrorKind {
    /// The data that was written.
    Data,
    /// The data, unless another transaction inserted the same row a moment before.
    DataOrRace,
    Deadlock,
    /// Another session held a lock for longer than the statement could wait.
    Lock,
    /// The address or the credentials: at start, waiting would not help.
    Setup,
    /// Anything else. It is waited out.
    Outage,
}

impl DbError {
    pub fn outage(words: impl Into<String>) -> Self {
        Self::new(DbErrorKind::Outage, Message::own(words.into()))
    }

    pub fn data(words: &str) -> Self {
        Self::new(DbErrorKind::Data, Message::own(words))
    }

    pub fn setup(words: String) -> Self {
        Self::new(DbErrorKind::Setup, Message::own(words))
    }

    pub(super) fn new(kind: DbErrorKind, message: Message) -> Self {
        Self { kind, message, is_denial: false, may_be_input: false }
    }

    pub fn silence(limit: Duration) -> Self {
        Self::outage(format!("the database did not answer within {limit:?}{RAISE_TIMEOUT}"))
    }

    /// A running host waits for a privilege to come back. One that never had it should not.
    pub(in crate::store) fn while_migrating(self) -> Self {
        match self.is_denial {
            true => Self::setup(format!("{self}, after the owner has run `semel migrate`")),
            false => self,
        }
    }

    /// For a statement that does nothing but run input functions on events' values.
    pub(in crate::store) fn while_reading_input(self) -> Self {
        if self.may_be_input { Self { kind: DbErrorKind::Data, ..self } } else { self }
    }

    fn of_postgres(error: &PgDatabaseError) -> Self {
        let (code, routine) = (error.code(), error.routine().unwrap_or_default());
        let (kind, advice) = match code {
            "23505" => (DbErrorKind::DataOrRace, ""),
            _ if is_about_data(code, routine) => (DbErrorKind::Data, ""),
            "40P01" if !REFUSE_A_ROW.contains(&routine) => (DbErrorKind::Deadlock, ""),
            _ if code.starts_with("28") => (DbErrorKind::Setup, CHECK_PASSWORD),
            // PgBouncer has one code for all its errors, and speaks only English.
            "08P01" if error.message().contains("authentication failed") => {
                (DbErrorKind::Setup, CHECK_PASSWORD)
            }
            "08P01" if error.message().contains("statement pooling") => {
                (DbErrorKind::Setup, ". Set PgBouncer's `pool_mode` to transaction")
            }
            "3D000" => (DbErrorKind::Setup, ". Create it, or correct the name in `database`"),
            "42501" => (DbErrorKind::Outage, ". Grant the privilege to the user in `database`"),
            "25006" => (
                DbErrorKind::Outage,
                ". The database is read-only; `database` must name the primary",
            ),
            "53100" => (DbErrorKind::Outage, ". The database's disk is full"),
            "55P03" => {
                (DbErrorKind::Lock, ". Another session holds a lock; pg_stat_activity shows which")
            }
            "57014" => (DbErrorKind::Outage, RAISE_TIMEOUT),
            _ => (DbErrorKind::Outage, ""),
        };
        let detail = error.detail().map(|detail| format!("\n{detail}")).unwrap_or_default();
        // The detail may quote a row. It is on a later line, which the page never shows.
        let words = Message::foreign(error.message());
        let message = message!("{} (SQLSTATE {code}){advice}{detail}", words);
        // Only an error in the statement's own text has a position.
        let may_be_input = error.position().is_none()
            && code != "42501"
            && INPUT_CODES.iter().any(|start| code.starts_with(start));
        Self { kind, message, is_denial: code == "42501", may_be_input }
    }

    /// The words are OpenSSL's and sqlx's own, which give no code.
    fn of_tls(cause: &str) -> Self {
        let problem = if cause.contains("hostname mismatch") || cause.contains("address mismatch") {
            "its certificate is for another host name. Use a name in `database` that the certificate lists"
        } else if cause.contains("certificate has expired") || cause.contains("not yet valid") {
            "its certificate has expired or is not valid yet. Renew it, or set the clock"
        } else if cause.contains("certificate verify failed") {
            "its certificate is not trusted. Name the PEM file of the authority that signed it as \
             `sslrootcert` in `database`. The system's authorities and SSL_CERT_FILE count only \
             where there is no such file"
        } else if cause.contains("does not support TLS") {
            "it offers no TLS. Turn on `ssl` in the server, or change `sslmode` in `database`"
        } else {
            return Self::outage(format!("TLS failed: {cause}"));
        };
        Self::setup(problem.into())
    }

    fn of_sqlite(error: &SqliteError) -> Self {
        use sqlx::error::DatabaseError;
        const CANTOPEN: u32 = 14;
        const TOOBIG: u32 = 18;
        const CONSTRAINT: u32 = 19;
        const MISMATCH: u32 = 20;
        const NOTADB: u32 = 26;
        let extended = error.code().and_then(|code| code.parse::<u32>().ok());
        let (kind, advice) = match extended.map(|code| code & 0xff) {
            Some(TOOBIG | CONSTRAINT | MISMATCH) => (DbErrorKind::Data, ""),
            Some(CANTOPEN | NOTADB) => (DbErrorKind::Setup, ". Check the path in `database`"),
            _ => (DbErrorKind::Outage, ""),
        };
        Self::new(kind, message!("{}{advice}", Message::foreign(error.message())))
    }
}

/// Whether the error with this SQLSTATE, from this routine of the server, is the fault of a row.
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

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        let reported = error.as_database_error();
        if let Some(error) = reported.and_then(|error| error.try_downcast_ref()) {
            Self::of_postgres(error)
        } else if let Some(error) = reported.and_then(|error| error.try_downcast_ref()) {
            Self::of_sqlite(error)
        } else if let sqlx::Error::Tls(cause) = &error {
            Self::of_tls(&cause.to_string())
        } else {
            Self::outage(error.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_about_data;

    #[test]
    fn limit_is_the_rows_fault_unless_it_is_the_servers_own() {
        assert!(is_about_data("54000", "index_form_tuple_context"));
        assert!(!is_about_data("54000", "GetNewMultiXactId"));
        assert!(!is_about_data("54000", "GetNewTransactionId"));
    }
}
