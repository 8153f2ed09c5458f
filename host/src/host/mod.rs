//! A running semel process. Settings come in. The host runs a group for each plugin in the folder,
//! the relay, scheduled pruning and removal, and the HTTP server. A report on them goes out.
//!
//! Start with [`Host::run`]. `groups.rs` starts and stops the groups. `demo.rs` and `dev.rs` put a
//! host on the embedded broker.

pub mod demo;
pub mod dev;
mod groups;
mod open_files;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    handler::{self, Deployment, Plugin, Runtime},
    http::{HostState, Server},
    model::report::{HostReport, REPORT_EVERY},
    operate::{prune::Pruner, removal},
    outbox::Relay,
    settings::{BadSettings, Broker, GuardKind, Settings},
    source::Sources,
    store::Store,
};
use groups::RunningGroups;
use open_files::OpenFiles;

/// How soon a change of state reaches the report.
const TICK: Duration = Duration::from_millis(250);

/// A host that has reached its database and its source, and is ready to run.
pub struct Host {
    state: Arc<HostState>,
    sources: Sources,
    deployment: watch::Receiver<Deployment>,
    open_files: OpenFiles,
    relay: Option<Relay>,
    report: watch::Sender<HostReport>,
    server: Option<Server>,
}

impl Host {
    /// Connects to the database and the broker, and loads the plugins.
    pub async fn start(settings: Settings) -> Result<Self> {
        Self::start_with(settings, true).await
    }

    /// Like [`Self::start`], for a host that runs the outbox relay and no plugin.
    pub async fn relay_alone(mut settings: Settings) -> Result<Self> {
        settings.outbox.relay = true;
        Self::start_with(settings, false).await
    }

    async fn start_with(settings: Settings, has_plugins: bool) -> Result<Self> {
        open_files::raise_limit();
        let settings = Arc::new(settings);
        let (sources, store) = (Sources::new(&settings)?, Store::unopened(&settings)?);
        let report = watch::Sender::new(HostReport { has_plugins, ..HostReport::default() });
        let state = Arc::new(HostState {
            settings: settings.clone(),
            store: store.clone(),
            report: report.subscribe(),
            readiness: Default::default(),
        });
        let server = Server::start(state.clone()).await?;
        let store = store.connect(&settings).await?;
        let relay = match settings.outbox.relay {
            true => Some(Relay::new(&store, &settings).await?),
            false => None,
        };
        let deployment = match has_plugins {
            true => load_plugins(settings.clone(), store.clone()).await?,
            false => watch::channel(Deployment::default()).1,
        };
        if has_plugins && settings.groups.values().any(|group| group.guard == GuardKind::Redis) {
            store.reach_redis_guard().await?;
        }
        let (connecting, used) = (sources.clone(), used_brokers(&settings, &deployment.borrow()));
        let brokers = spawn_blocking(move || connecting.connect(used)).await??;
        let open_files = OpenFiles::new(&settings, brokers);
        open_files.check(&deployment.borrow()).map_err(BadSettings)?;
        Ok(Self { state, sources, deployment, open_files, relay, report, server })
    }

    /// Returns where the host serves HTTP, unless `listen` is off.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.as_ref().map(|server| server.address)
    }

    pub fn store(&self) -> &Store {
        &self.state.store
    }

    pub fn deployment(&self) -> watch::Receiver<Deployment> {
        self.deployment.clone()
    }

    /// Subscribes to the host's report, which is renewed several times a second while it runs.
    pub fn reports(&self) -> watch::Receiver<HostReport> {
        self.report.subscribe()
    }

    /// Runs until `stop`, and then until each group has committed and given up its partitions.
    pub async fn run(mut self, stop: CancellationToken) {
        let id = uuid::Uuid::new_v4().to_string();
        let heartbeat = tokio::spawn(publish(self.state.clone(), id.clone()));
        let (store, settings) = (self.state.store.clone(), self.state.settings.clone());
        let pruner = Pruner { store, sources: self.sources.clone(), settings: settings.clone() };
        let pruner = tokio::spawn(pruner.schedule(self.deployment()));
        // A relay that runs alone may have no right to the tables.
        let has_plugins = self.report.borrow().has_plugins;
        let remover = has_plugins.then(|| tokio::spawn(removal::schedule(self.store().clone())));
        let mut groups = RunningGroups::default();
        let relay_status = self.relay.as_ref().map(Relay::status);
        if let Some(relay) = self.relay.take() {
            let span = tracing::error_span!("relay", outbox = settings.outbox.table);
            groups.tasks.spawn(relay.run(stop.clone()).instrument(span));
        } else if self.deployment.borrow().plugins.is_empty() {
            let folder = settings.plugins.display();
            tracing::warn!("no plugin is running. Drop a component into {folder}");
        }
        while !stop.is_cancelled() {
            let mut deployment = self.deployment.borrow_and_update().clone();
            groups.update(&self, &mut deployment, &stop);
            let mut report = HostReport::new(groups.reports(), deployment.refused);
            report.relay = relay_status.as_ref().map(|status| status.report());
            report.id = id.clone();
            report.has_plugins = has_plugins;
            self.report.send_replace(report);
            tokio::select! {
                () = stop.cancelled() => {}
                Ok(()) = self.deployment.changed() => {}
                Some(_) = groups.tasks.join_next() => {}
                () = tokio::time::sleep(TICK) => {}
            }
        }
        self.state.readiness.note_stop();
        while groups.tasks.join_next().await.is_some() {}
        pruner.abort();
        remover.iter().for_each(|task| task.abort());
        heartbeat.abort();
        timeout(TICK * 4, self.store().withdraw_report(&id)).await.ok();
        for group in groups.reports() {
            tracing::info!(group = group.group, "stopped: {}", group.tally());
        }
    }
}

/// What the host must reach before it runs. One without work yet waits for Kafka, unless its
/// settings are for streams.
fn used_brokers(settings: &Settings, deployment: &Deployment) -> Vec<Broker> {
    let sources = deployment.plugins.values().map(|plugin| plugin.settings.source);
    let used =
        Vec::from_iter(sources.chain(settings.outbox.relay.then_some(settings.outbox.target)));
    let usual = if settings.reads_streams() { Broker::Redis } else { Broker::Kafka };
    if used.is_empty() { vec![usual] } else { used }
}

/// Starts to watch the plugins folder. A plugin whose tables cannot be written is refused.
async fn load_plugins(
    settings: Arc<Settings>,
    store: Store,
) -> Result<watch::Receiver<Deployment>> {
    let tokio = Handle::current();
    let check = move |plugin: &Plugin| {
        for reason in tokio.block_on(store.check_tables(&plugin.subscription.tables))? {
            tracing::info!(group = plugin.subscription.group, "{reason}");
        }
        Ok(())
    };
    let load = move || {
        let runtime = Runtime::new(settings.cache.as_deref(), settings.shortcuts)?;
        let (folder, groups) = (settings.plugins.clone(), settings.groups.clone());
        Ok(handler::watch(runtime, folder, groups, Box::new(check)).map_err(BadSettings)?)
    };
    spawn_blocking(load).await?
}

/// Writes the report to the database for `semel status`: whenever it changes, and as a heartbeat.
async fn publish(host: Arc<HostState>, id: String) {
    let (mut reports, mut published) = (host.report.clone(), None);
    while reports.changed().await.is_ok() {
        let report = serde_json::json!(*reports.borrow()).to_string();
        let is_due =
            |(last, at): &(String, Instant)| *last != report || at.elapsed() >= REPORT_EVERY;
        if published.as_ref().is_none_or(is_due) {
            // The groups log an outage themselves.
            let result = host.store.publish_report(&id, &report).await;
            published = result.is_ok().then(|| (report, Instant::now()));
            host.readiness.note_report(result.map_err(|error| error.to_string()));
        }
        tokio::time::sleep(2 * TICK).await;
    }
}
