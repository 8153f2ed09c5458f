//! The only code that looks at the text of a database's error, because nothing else tells these
//! errors apart.
//!
//! PgBouncer sends every error of its own with the code 08P01 and no other field. At login that may
//! be a wrong password or a full pool, and at `BEGIN` the wrong pool mode or a lost server. One of
//! each pair is a mistake in the setup, and the other passes. PgBouncer speaks only English. An
//! error that is not recognised here is an outage: it is logged, and the host tries again.

use super::error::CHECK_PASSWORD;

/// Returns what to do about an error with the code 08P01, if it is a mistake in the setup.
pub fn pgbouncer_advice(message: &str) -> Option<&'static str> {
    if message.contains("authentication failed") {
        return Some(CHECK_PASSWORD);
    }
    message.contains("statement pooling").then_some(". Set PgBouncer's `pool_mode` to transaction")
}
