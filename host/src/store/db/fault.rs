use std::time::Duration;

use sqlx::{postgres::PgDatabaseError, sqlite::SqliteError};

/// A failed call to the database.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub blame: Blame,
    message: String,
}

/// Whose fault an error is. It is decided by code alone, as messages come in any language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The data that was written.
    Data,
    /// The data, unless another transaction inserted the same row a moment before.
    DataOrRace,
    Deadlock,
    /// The address or the credentials: at start, waiting would not help.
    Setup,
    /// Anything else. It is waited out.
    Outage,
}

impl Fault {
    pub fn outage(message: impl Into<String>) -> Self {
        Self { blame: Blame::Outage, message: message.into() }
    }

    pub fn setup(message: String) -> Self {
        Self { blame: Blame::Setup, message }
    }

    pub fn silence(limit: Duration) -> Self {
        Self::outage(format!(
            "the database did not answer within {limit:?}. If it is only slow, raise `database_timeout`"
        ))
    }

    fn of_postgres(error: &PgDatabaseError) -> Self {
        let code = error.code();
        let (blame, advice) = match code {
            "23505" => (Blame::DataOrRace, ""),
            // A trigger's RAISE, and a value too large for an index or too deep for the parser.
            "P0001" | "P0002" | "P0003" | "P0004" | "54000" | "54001" => (Blame::Data, ""),
            _ if code.starts_with("22") || code.starts_with("23") => (Blame::Data, ""),
            "40P01" => (Blame::Deadlock, ""),
            _ if code.starts_with("28") => {
                (Blame::Setup, ". Check the user and password in `database`")
            }
            "3D000" => (Blame::Setup, ". Create it, or correct the name in `database`"),
            "42501" => (Blame::Outage, ". Grant the privilege to the user in `database`"),
            "25006" => {
                (Blame::Outage, ". The database is read-only; `database` must name the primary")
            }
            "53100" => (Blame::Outage, ". The database's disk is full"),
            "55P03" => {
                (Blame::Outage, ". Another session holds a lock; pg_stat_activity shows which")
            }
            _ => (Blame::Outage, ""),
        };
        let detail = error.detail().map(|detail| format!("\n{detail}")).unwrap_or_default();
        Self { blame, message: format!("{} (SQLSTATE {code}){advice}{detail}", error.message()) }
    }

    fn of_sqlite(error: &SqliteError) -> Self {
        use sqlx::error::DatabaseError;
        const CANTOPEN: u32 = 14;
        const TOOBIG: u32 = 18;
        const CONSTRAINT: u32 = 19;
        const MISMATCH: u32 = 20;
        const NOTADB: u32 = 26;
        let extended = error.code().and_then(|code| code.parse::<u32>().ok());
        let (blame, advice) = match extended.map(|code| code & 0xff) {
            Some(TOOBIG | CONSTRAINT | MISMATCH) => (Blame::Data, ""),
            Some(CANTOPEN | NOTADB) => (Blame::Setup, ". Check the path in `database`"),
            _ => (Blame::Outage, ""),
        };
        Self { blame, message: format!("{}{advice}", error.message()) }
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        let reported = error.as_database_error();
        if let Some(error) = reported.and_then(|error| error.try_downcast_ref()) {
            Self::of_postgres(error)
        } else if let Some(error) = reported.and_then(|error| error.try_downcast_ref()) {
            Self::of_sqlite(error)
        } else {
            Self::outage(error.to_string())
        }
    }
}
