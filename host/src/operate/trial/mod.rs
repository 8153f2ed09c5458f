//! The trial run of `semel test`. A plugin, a schema and records come in, go through the real
//! pipeline into throwaway tables, and the rows and the results of some checks go out.
//!
//! Start with [`Trial::check`]. `run.rs` applies the records once, `shuffle.rs` tries other orders,
//! and `compare.rs` compares rows.

mod compare;
mod run;
mod shuffle;

use std::sync::Arc;

use anyhow::Result;

pub use compare::Expectation;
pub use run::{EventResult, RunResult};

use super::tables::Schema;
use crate::{handler::Plugin, settings::Settings, source::EventFile};

/// What every run of a trial starts from.
pub struct Trial<'a> {
    pub plugin: Arc<Plugin>,
    pub schema: Schema,
    pub settings: &'a Settings,
    /// Whether to run inside the database that `settings` name, and not on SQLite.
    pub use_database: bool,
    pub file: EventFile,
}

/// One check of a trial, with what to say if it passed or failed. It passes without differences.
pub struct Check {
    pub name: &'static str,
    pub passed: String,
    pub failed: String,
    pub differences: Vec<String>,
}

impl Trial<'_> {
    /// Runs the records in their order, and checks that applying an event twice changes no row.
    /// It can also check the result against an expectation, and against `shuffle` other orders.
    pub async fn check(
        &self,
        expectation: Option<Expectation>,
        shuffle: Option<u16>,
        seed: u64,
    ) -> Result<(RunResult, Vec<Check>)> {
        let records = self.file.reader().read_all()?;
        let mut result = self.run(&records, true).await?;
        let mut checks = vec![Check {
            name: "repeat",
            passed: "Applying each event again, without the guard, changed no row.".into(),
            failed: "applying an event again changed a row. A handler must keep no state between \
                     events, and no trigger may change the row each time"
                .into(),
            differences: std::mem::take(&mut result.changed_by_repeats),
        }];
        if let Some(expectation) = expectation {
            checks.push(expectation.check(&result)?);
        }
        if let Some(orders) = shuffle {
            checks.push(shuffle::check(self, &records, &result, orders, seed).await?);
        }
        Ok((result, checks))
    }
}
