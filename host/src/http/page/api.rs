//! `/api/overview` and `/api/trace`. However many browsers ask, each runs one read at a time.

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
};
use crate::{
    decode::IdSearch,
    http::HostState,
    model::report::HostReport,
    operate::{
        dead::Reason,
        status::{self, Status},
        trace::Trace,
    },
};

/// How long an overview waits for the database.
const OVERVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a trace waits. It is longer, as all browsers' traces take turns.
const TRACE_TIMEOUT: Duration = Duration::from_secs(12);
/// How long one read serves all who ask.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The part of an overview that the database holds, or the public form of the error.
type Snapshot = Result<(Status, Vec<Reason>), String>;
type HttpError = (StatusCode, String);

/// The state that all requests share.
pub struct Api {
    host: Arc<HostState>,
    history: Receiver<VecDeque<Sample>>,
    cache: Mutex<SnapshotCache>,
    /// Held while a trace is read.
    trace_lock: Arc<Mutex<()>>,
}

#[derive(Default)]
struct SnapshotCache {
    last: Option<(Instant, Snapshot)>,
    under_way: Option<JoinHandle<Snapshot>>,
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

impl Api {
    pub fn new(host: Arc<HostState>) -> Self {
        let history = history::record(host.store.clone(), host.report.clone());
        Self { host, history, cache: Mutex::default(), trace_lock: Arc::default() }
    }

    fn own_report(&self) -> Result<HostReport, HttpError> {
        let own = self.host.report.borrow().clone();
        let starting = "It is starting, and waits for the database, its plugins, Kafka or Redis.";
        if own.is_starting() {
            Err((StatusCode::SERVICE_UNAVAILABLE, starting.into()))
        } else {
            Ok(own)
        }
    }

    /// Returns a fresh enough result, or joins the read that is under way, or starts one. A read
    /// outlives the request that began it, since cancelling it would cost its connection.
    async fn snapshot(&self, own: HostReport) -> Snapshot {
        let mut cache = self.cache.lock().await;
        if let Some((_, snapshot)) = cache.last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR)
        {
            return snapshot.clone();
        }
        // A read that ended while nobody was waiting may be hours old.
        cache.under_way.take_if(|read| read.is_finished());
        let host = self.host.clone();
        let read = async move {
            let overview = status::overview(&host.store, &host.settings().outbox, own).await;
            overview.map_err(|message| message.public().to_owned())
        };
        let snapshot = cache.under_way.get_or_insert_with(|| tokio::spawn(read)).await;
        let snapshot = snapshot.unwrap_or_else(|panic| Err(panic.to_string()));
        *cache = SnapshotCache { last: Some((Instant::now(), snapshot.clone())), under_way: None };
        snapshot
    }
}

pub async fn overview(
    State(api): State<Arc<Api>>,
    Query(OverviewQuery { after }): Query<OverviewQuery>,
) -> Result<Json<Overview>, HttpError> {
    let snapshot = timeout(OVERVIEW_TIMEOUT, api.snapshot(api.own_report()?)).await;
    let own = api.own_report()?;
    let host = own.host.clone();
    let ((mut status, dead_letters), database_error) =
        match snapshot.unwrap_or_else(|_| Err(timed_out(OVERVIEW_TIMEOUT))) {
            Ok(snapshot) => (snapshot, None),
            Err(error) => ((Status::of_host(own), Vec::new()), Some(error)),
        };
    conceal::status(&mut status);
    let samples = api.history.borrow().iter().filter(|it| it.at > after).cloned().collect();
    let now = Timestamp::now();
    Ok(Json(Overview { host, now, database_error, status, dead_letters, samples }))
}

pub async fn trace(
    State(api): State<Arc<Api>>,
    Query(TraceQuery { id }): Query<TraceQuery>,
) -> Result<Json<Trace>, HttpError> {
    let search = IdSearch::new(&id)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("Cannot search: {error}.")))?;
    api.own_report()?;
    let read = async move {
        let lock = api.trace_lock.clone().lock_owned().await;
        let read = tokio::spawn(async move {
            let _lock = lock;
            let settings = api.host.settings();
            let store = api.host.store.with_settings(&settings).map_err(|it| it.to_string())?;
            let trace = Trace::read(&store, &settings.outbox, search).await;
            trace.map_err(|error| error.message.public().to_owned())
        });
        read.await.unwrap_or_else(|panic| Err(panic.to_string()))
    };
    let trace =
        timeout(TRACE_TIMEOUT, read).await.unwrap_or_else(|_| Err(timed_out(TRACE_TIMEOUT)));
    let mut trace = trace.map_err(|error| {
        (StatusCode::SERVICE_UNAVAILABLE, format!("The database does not answer: {error}"))
    })?;
    conceal::trace(&mut trace);
    Ok(Json(trace))
}

fn timed_out(waited: Duration) -> String {
    format!("nothing came within {waited:?}")
}
