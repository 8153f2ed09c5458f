//! Whether the host can do its work. Its reports are writes, so they double as the test of the database.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::report::REPORT_EVERY;

/// How late a report may be before the database counts as silent.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Readiness(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// When the last report was written, or why it was not.
    report: Option<Result<Instant, String>>,
    stopping: bool,
}

impl Readiness {
    pub fn note_report(&self, result: Result<(), String>) {
        self.0.lock().unwrap().report = Some(result.map(|()| Instant::now()));
    }

    pub fn note_stop(&self) {
        self.0.lock().unwrap().stopping = true;
    }

    /// Says why the host is not ready, if so.
    pub fn check(&self) -> Result<(), String> {
        let known = self.0.lock().unwrap();
        match &known.report {
            _ if known.stopping => Err("stopping".into()),
            None => Err("starting".into()),
            Some(Err(fault)) => Err(format!("waiting for the database: {fault}")),
            Some(Ok(at)) if at.elapsed() > REPORT_EVERY + GRACE => {
                Err("waiting for the database: it does not answer".into())
            }
            Some(Ok(_)) => Ok(()),
        }
    }
}
