//! The two questions that the page asks. However many browsers ask, each has one read under way.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, watch::Receiver},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    conceal,
    history::{self, Sample},
    reasons::{self, Reason},
};
use crate::{
    decode::IdSearch,
    model::report::HostReport,
    operate::{status::Status, trace::Trace},
    settings::Settings,
    store::{Store, explain},
};

/// How long an answer waits for the database.
const PATIENCE: Duration = Duration::from_secs(5);
/// A search is not repeated by itself, so it waits longer.
const SEARCH_PATIENCE: Duration = Duration::from_secs(12);
/// How long one read serves all who ask.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The error is in its public form.
type Stored = Result<(Status, Vec<Reason>), String>;
type Refusal = (StatusCode, String);

pub struct Source {
    store: Store,
    settings: Arc<Settings>,
    own: Receiver<HostReport>,
    history: Receiver<VecDeque<Sample>>,
    survey: Mutex<Survey>,
    tracing: Arc<Mutex<()>>,
}

#[derive(Default)]
struct Survey {
    last: Option<(Instant, Stored)>,
    under_way: Option<JoinHandle<Stored>>,
}

#[derive(Serialize)]
pub struct Overview {
    host: String,
    now: Timestamp,
    database_error: Option<String>,
    status: Status,
    dead_letters: Vec<Reason>,
    samples: Vec<Sample>,
}

#[derive(Deserialize)]
pub struct OverviewQuery {
    /// The time of the newest sample that the browser has.
    #[serde(default)]
    after: i64,
}

#[derive(Deserialize)]
pub struct TraceQuery {
    id: String,
}

impl Source {
    pub fn new(store: Store, own: Receiver<HostReport>, settings: Arc<Settings>) -> Self {
        let history = history::record(store.clone(), own.clone());
        Self { store, settings, own, history, survey: Mutex::default(), tracing: Arc::default() }
    }

    fn own_report(&self) -> Result<HostReport, Refusal> {
        let own = self.own.borrow().clone();
        let starting = "It is starting, and waits for the database, its plugins or Kafka.";
        if own.is_starting() {
            Err((StatusCode::SERVICE_UNAVAILABLE, starting.into()))
        } else {
            Ok(own)
        }
    }

    /// A read outlives the request that began it: cancelling one would cost its connection.
    async fn stored(&self, own: HostReport) -> Stored {
        let mut survey = self.survey.lock().await;
        if let Some((_, stored)) = survey.last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return stored.clone();
        }
        // One that ended while nobody was waiting may be hours old.
        survey.under_way.take_if(|read| read.is_finished());
        let (store, settings) = (self.store.clone(), self.settings.clone());
        let read = async move {
            let status = Status::read(&store, &settings.outbox, Some(own)).await;
            let status = status.map_err(|error| explain(&error).public().to_owned())?;
            let reasons = reasons::read(&store, &status.groups).await;
            Ok((status, reasons.map_err(|fault| fault.message.public().to_owned())?))
        };
        let stored = survey.under_way.get_or_insert_with(|| tokio::spawn(read)).await;
        let stored = stored.unwrap_or_else(|panic| Err(panic.to_string()));
        *survey = Survey { last: Some((Instant::now(), stored.clone())), under_way: None };
        stored
    }
}

pub async fn overview(
    State(source): State<Arc<Source>>,
    Query(OverviewQuery { after }): Query<OverviewQuery>,
) -> Result<Json<Overview>, Refusal> {
    let stored = timeout(PATIENCE, source.stored(source.own_report()?)).await;
    let own = source.own_report()?;
    let host = own.host.clone();
    let ((mut status, dead_letters), database_error) =
        match stored.unwrap_or_else(|_| Err(silence(PATIENCE))) {
            Ok(stored) => (stored, None),
            Err(error) => ((Status::of_host(own), Vec::new()), Some(error)),
        };
    conceal::status(&mut status);
    let samples = source.history.borrow().iter().filter(|it| it.at > after).cloned().collect();
    Ok(Json(Overview {
        host,
        now: Timestamp::now(),
        database_error,
        status,
        dead_letters,
        samples,
    }))
}

pub async fn trace(
    State(source): State<Arc<Source>>,
    Query(TraceQuery { id }): Query<TraceQuery>,
) -> Result<Json<Trace>, Refusal> {
    let search = IdSearch::new(&id)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("Cannot search: {error}.")))?;
    source.own_report()?;
    let read = async move {
        let turn = source.tracing.clone().lock_owned().await;
        let read = tokio::spawn(async move {
            let _turn = turn;
            let trace = Trace::read(&source.store, &source.settings.outbox, search).await;
            trace.map_err(|fault| fault.message.public().to_owned())
        });
        read.await.unwrap_or_else(|panic| Err(panic.to_string()))
    };
    let trace =
        timeout(SEARCH_PATIENCE, read).await.unwrap_or_else(|_| Err(silence(SEARCH_PATIENCE)));
    let mut trace = trace.map_err(|error| {
        (StatusCode::SERVICE_UNAVAILABLE, format!("The database does not answer: {error}"))
    })?;
    conceal::trace(&mut trace);
    Ok(Json(trace))
}

fn silence(waited: Duration) -> String {
    format!("nothing came within {waited:?}")
}
