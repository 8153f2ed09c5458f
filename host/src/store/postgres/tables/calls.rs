//! Finds the functions that a write to a table can call, and whether they could notice a batch.
//!
//! A function counts as harmless only if PostgreSQL or an extension ships it and it is known to
//! read no table. A user's own never does: `IMMUTABLE` is a claim that nothing checks, and that is
//! often made to get a lookup into a `CHECK` or an index.

use serde::Deserialize;

use crate::store::catalogue::Counter;

/// Functions that are not immutable, and whose result says nothing of other rows or their order.
const HARMLESS: [&str; 35] = [
    "age",
    "array_to_json",
    "array_to_string",
    "concat",
    "concat_ws",
    "current_database",
    "current_schema",
    "current_setting",
    "current_user",
    "date_part",
    "date_trunc",
    "extract",
    "format",
    "gen_random_bytes",
    "gen_random_uuid",
    "json_build_array",
    "json_build_object",
    "jsonb_build_array",
    "jsonb_build_object",
    "make_timestamptz",
    "now",
    "pg_current_xact_id",
    "random",
    "session_user",
    "timezone",
    "to_char",
    "to_date",
    "to_json",
    "to_jsonb",
    "to_timestamp",
    "to_tsvector",
    "transaction_timestamp",
    "txid_current",
    "uuid_generate_v4",
    "uuidv4",
];

/// Functions whose result rises with each call, as a sequence's does.
const CLOCKS: [&str; 6] = [
    "clock_timestamp",
    "statement_timestamp",
    "timeofday",
    "uuid_generate_v1",
    "uuid_generate_v1mc",
    "uuidv7",
];

/// What `calls.sql` returns. The numbers are object ids.
#[derive(Deserialize)]
pub struct Calls {
    calls: Vec<Call>,
    /// The sequences that defaults name.
    sequences: Vec<i64>,
    /// The sequences of identity columns.
    identities: Vec<i64>,
    pub partitions: Vec<i64>,
    pub domains: Vec<i64>,
}

#[derive(Deserialize)]
struct Call {
    function: String,
    /// The part of the table that makes the call, in words.
    caller: String,
    /// Whether it is in a default, so that only an insert makes it.
    is_default: bool,
    /// Whether the function comes with PostgreSQL or an extension.
    is_shipped: bool,
    /// `i` for immutable, `s` for stable and `v` for volatile.
    volatility: char,
    is_operator_or_cast: bool,
}

impl Calls {
    /// Describes the first call that is not known to be harmless.
    pub fn unknown(&self) -> Option<String> {
        let is_known = |call: &Call| {
            let draws_number = call.function == "nextval" && !self.sequences.is_empty();
            call.is_shipped
                && (call.is_harmless() || call.is_default && (draws_number || call.reads_clock()))
        };
        let Call { caller, function, .. } = self.calls.iter().find(|call| !is_known(call))?;
        Some(format!("{caller} calls `{function}`"))
    }

    /// Returns the counters from which an insert takes rising values.
    pub fn counters(&self) -> Vec<Counter> {
        let sequences = self.sequences.iter().chain(&self.identities);
        let clock = self.calls.iter().any(Call::reads_clock).then_some(Counter::Clock);
        sequences.map(|&sequence| Counter::Sequence(sequence)).chain(clock).collect()
    }
}

impl Call {
    fn is_harmless(&self) -> bool {
        match self.volatility {
            'i' => true,
            // The cast to `regclass` would hide which sequence `nextval` draws from.
            's' if self.is_operator_or_cast => self.function != "regclass",
            _ => HARMLESS.contains(&&*self.function),
        }
    }

    fn reads_clock(&self) -> bool {
        CLOCKS.contains(&&*self.function)
    }
}
