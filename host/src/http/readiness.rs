//! The answer of `/readyz`.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::model::report::REPORT_EVERY;

/// How late a report may be before the database counts as silent.
const GRACE: Duration = Duration::from_secs(5);

/// Whether the host can do its work. The host writes its report to the database every few seconds,
/// so the result of that write serves as the database's health check.
#[derive(Default)]
pub struct Readiness(Mutex<Health>);

#[derive(Default)]
struct Health {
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

    /// Fails with the reason if the host is not ready.
    pub fn check(&self) -> Result<(), String> {
        let health = self.0.lock().unwrap();
        match &health.report {
            _ if health.stopping => Err("stopping".into()),
            None => Err("starting".into()),
            Some(Err(error)) => Err(format!("waiting for the database: {error}")),
            Some(Ok(at)) if at.elapsed() > REPORT_EVERY + GRACE => {
                Err("waiting for the database: it does not answer".into())
            }
            Some(Ok(_)) => Ok(()),
        }
    }
}
