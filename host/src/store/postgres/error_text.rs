//! The only code that looks at the text of a database's error, because nothing else tells these
//! errors apart.
//!
//! PgBouncer sends every error of its own with the code 08P01 and no other field. At login that may
//! be a wrong password or a full pool, and at `BEGIN` the wrong pool mode or a lost server. One of
//! each pair is a mistake in the setup, and the other passes. PgBouncer speaks only English. An
//! error that is not recognised here is an outage: it is logged, and the host tries again.

/// A mistake in the setup that PgBouncer reports.
pub enum PgBouncerRefusal {
    WrongPassword,
    StatementPooling,
}

impl PgBouncerRefusal {
    /// Recognises the message of an error that has the code 08P01.
    pub fn of(message: &str) -> Option<Self> {
        if message.contains("authentication failed") {
            return Some(Self::WrongPassword);
        }
        message.contains("statement pooling").then_some(Self::StatementPooling)
    }
}
