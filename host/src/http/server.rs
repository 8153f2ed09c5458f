//! The HTTP server. It answers from before the database is reached until the host has stopped.

use std::{io::ErrorKind, net::SocketAddr, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{http::StatusCode, routing::get};
use tokio::{net::TcpListener, task::JoinSet};

use super::{HostState, metrics, page};
use crate::{model::text::one_line, settings::Listen};

/// A running server. It stops when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    _tasks: JoinSet<std::io::Result<()>>,
}

impl Server {
    /// Starts to serve, or returns None if `listen` is off.
    pub async fn start(host: Arc<HostState>) -> Result<Option<Self>> {
        let Some(listener) = bind(&host.settings().listen).await? else { return Ok(None) };
        let address = listener.local_addr()?;
        let router = metrics::router(host.clone())
            .merge(page::router(host.clone()))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(async move || ready(&host)));
        let mut tasks = JoinSet::new();
        tasks.spawn(axum::serve(listener, router).into_future());
        tracing::info!("listening on http://{address}");
        Ok(Some(Self { address, _tasks: tasks }))
    }
}

fn ready(host: &HostState) -> (StatusCode, String) {
    match host.readiness.check() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", one_line(&reason))),
    }
}

async fn bind(listen: &Listen) -> Result<Option<TcpListener>> {
    let (address, bound) = match listen {
        Listen::Off => return Ok(None),
        Listen::At(address) => (address.clone(), TcpListener::bind(address).await),
        Listen::Usual => match TcpListener::bind(Listen::USUAL).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!(
                    "{} is taken, so this host takes a free port. For a fixed one, use --listen",
                    Listen::USUAL
                );
                (Listen::USUAL.ip().to_string(), TcpListener::bind((Listen::USUAL.ip(), 0)).await)
            }
            bound => (Listen::USUAL.to_string(), bound),
        },
    };
    bound.map(Some).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}. Give --listen a free address of this machine, or \"off\"")
    })
}
