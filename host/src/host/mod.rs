//! A running semel process. Settings come in. The host runs a group for each plugin in the folder,
//! the relay, scheduled pruning and removal, and the HTTP server. A report on them goes out.
//!
//! Start with [`Host::run`]. `groups.rs` starts and stops the groups, `reload.rs` follows the
//! settings, and `reporting.rs` stores the report. `demo.rs` and `dev.rs` put a host on the embedded
//! broker.

pub mod demo;
pub mod dev;
mod environment;
mod groups;
mod open_files;
mod reload;
mod reporting;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use reload::SettingsSource;

use crate::{
    handler::{self, Deployment, Plugin, PluginCheck, Runtime, Watcher},
    http::{HostState, Server},
    model::report::HostReport,
    operate::{dead, prune::Pruner, removal},
    outbox::{Relay, RelayStatus},
    settings::{BadSettings, Broker, Settings},
    source::Sources,
    store::Store,
};
use environment::Environment;
use groups::RunningGroups;
use open_files::OpenFiles;
use reload::{Reloaded, Reloader};

/// How soon a change of state reaches the report.
const TICK: Duration = Duration::from_millis(250);

/// A host that has reached its database and its source, and is ready to run.
pub struct Host {
    state: Arc<HostState>,
    environment: Arc<Environment>,
    settings: watch::Sender<Arc<Settings>>,
    /// How the settings are read again. None if they never change.
    settings_source: Option<SettingsSource>,
    deployment: watch::Receiver<Deployment>,
    /// The watcher of the plugins folder. None if the host runs only the relay.
    watcher: Option<Watcher>,
    open_files: OpenFiles,
    relay: Option<Relay>,
    report: watch::Sender<HostReport>,
    server: Option<Server>,
}

impl Host {
    /// Connects to the database and the broker, and loads the plugins.
    pub async fn start(settings: Settings, source: Option<SettingsSource>) -> Result<Self> {
        Self::start_with(settings, source, true).await
    }

    /// Like [`Self::start`], for a host that runs no plugin.
    pub async fn without_plugins(settings: Settings, source: SettingsSource) -> Result<Self> {
        Self::start_with(settings, Some(source), false).await
    }

    async fn start_with(
        settings: Settings,
        settings_source: Option<SettingsSource>,
        has_plugins: bool,
    ) -> Result<Self> {
        open_files::raise_limit();
        let settings = Arc::new(settings);
        let (sources, store) = (Sources::new(&settings)?, Store::unopened(&settings)?);
        let report = watch::Sender::new(HostReport { has_plugins, ..HostReport::default() });
        let in_force = watch::Sender::new(settings.clone());
        let state = Arc::new(HostState {
            settings: in_force.subscribe(),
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
        let (deployment, watcher) = match has_plugins {
            true => {
                let (deployment, watcher) = load_plugins(settings.clone(), store.clone()).await?;
                (deployment, Some(watcher))
            }
            false => (watch::channel(Deployment::default()).1, None),
        };
        if has_plugins && settings.guards_in_redis() {
            store.reach_redis_guard().await?;
        }
        let (connecting, used) = (sources.clone(), used_brokers(&settings, &deployment.borrow()));
        let brokers = spawn_blocking(move || connecting.connect(used)).await??;
        let open_files = OpenFiles::new(&settings, brokers);
        open_files.check(&deployment.borrow()).map_err(BadSettings)?;
        let given = settings_source.as_ref().map(|it| it.given.clone()).unwrap_or_default();
        let environment = Arc::new(Environment { revision: 0, given, settings, store, sources });
        Ok(Self {
            state,
            environment,
            settings: in_force,
            settings_source,
            deployment,
            watcher,
            open_files,
            relay,
            report,
            server,
        })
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
        let (id, has_plugins) = (uuid::Uuid::new_v4().to_string(), self.watcher.is_some());
        let folder = std::path::absolute(&self.environment.settings.plugins).unwrap_or_default();
        let mut background = JoinSet::new();
        background.spawn(reporting::publish(self.state.clone()));
        let (reloads, mut reloaded) = mpsc::unbounded_channel();
        let (report, settings_report) = watch::channel(Default::default());
        if let Some(source) = self.settings_source.take() {
            let (current, watcher) = (self.environment.clone(), self.watcher.clone());
            let (deployment, signed_in) = (self.deployment(), current.given.clone());
            background.spawn(
                Reloader { source, current, signed_in, deployment, watcher, reloads, report }.run(),
            );
        }
        let mut cleanup = self.start_cleanup();
        let mut groups = RunningGroups::new(self.open_files, stop.clone());
        let mut relay = self.relay.take().map(|it| self.start_relay(it, &mut groups.tasks, &stop));
        if relay.is_none() && self.deployment.borrow().plugins.is_empty() {
            let folder = self.environment.settings.plugins.display();
            tracing::warn!("no plugin is running. Drop a component into {folder}");
        }
        while !stop.is_cancelled() {
            let mut deployment = self.deployment.borrow_and_update().clone();
            // New settings and the plugins under them arrive apart, and apply together.
            if deployment.revision == self.environment.revision {
                groups.update(&self.environment, &mut deployment);
            }
            self.report.send_replace(HostReport {
                id: id.clone(),
                relay: relay.as_ref().map(|(status, _)| status.report()),
                plugins: has_plugins.then(|| folder.display().to_string()),
                settings: settings_report.borrow().clone(),
                has_plugins,
                ..HostReport::new(groups.reports(), deployment.refused)
            });
            tokio::select! {
                () = stop.cancelled() => {}
                Ok(()) = self.deployment.changed() => {}
                Some(Reloaded { environment, relay: new_relay }) = reloaded.recv() => {
                    self.settings.send_replace(environment.settings.clone());
                    self.environment = environment;
                    cleanup = self.start_cleanup();
                    if let Some(new) = new_relay {
                        relay.inspect(|(_, stop)| stop.cancel());
                        relay = new.map(|it| self.start_relay(it, &mut groups.tasks, &stop));
                    }
                }
                Some(_) = groups.tasks.join_next() => {}
                () = tokio::time::sleep(TICK) => {}
            }
        }
        self.state.readiness.note_stop();
        while groups.tasks.join_next().await.is_some() {}
        drop((cleanup, background));
        let last = self.report.borrow().clone();
        timeout(TICK * 4, reporting::withdraw(self.store(), &last)).await.ok();
        for group in groups.reports() {
            tracing::info!(group = group.group, "stopped: {}", group.tally());
        }
    }

    /// Starts the tasks that delete what is old or marked. They end when the result is dropped.
    fn start_cleanup(&self) -> JoinSet<()> {
        let Environment { settings, store, sources, .. } = &*self.environment;
        let pruner =
            Pruner { store: store.clone(), sources: sources.clone(), settings: settings.clone() };
        let mut tasks = JoinSet::new();
        tasks.spawn(pruner.schedule(self.deployment()));
        if let Some(age) = settings.retention.dead_letters {
            tasks.spawn(dead::expire_on_schedule(store.clone(), age, self.deployment()));
        }
        // A relay that runs alone may have no right to the tables.
        if self.watcher.is_some() {
            tasks.spawn(removal::schedule(store.clone()));
        }
        tasks
    }

    /// Returns the relay's status, and a token that stops only the relay.
    fn start_relay(
        &self,
        relay: Relay,
        tasks: &mut JoinSet<()>,
        stop: &CancellationToken,
    ) -> (Arc<RelayStatus>, CancellationToken) {
        let (status, stop) = (relay.status(), stop.child_token());
        let span = tracing::error_span!("relay", outbox = self.environment.settings.outbox.table);
        tasks.spawn(relay.run(stop.clone()).instrument(span));
        (status, stop)
    }
}

/// The brokers that the host must reach before it runs. A host that has no work yet waits for Kafka,
/// unless its settings are for streams.
fn used_brokers(settings: &Settings, deployment: &Deployment) -> Vec<Broker> {
    let sources = deployment.plugins.values().map(|plugin| plugin.settings.source);
    let used =
        Vec::from_iter(sources.chain(settings.outbox.relay.then_some(settings.outbox.target)));
    let usual = if settings.reads_streams() { Broker::Redis } else { Broker::Kafka };
    if used.is_empty() { vec![usual] } else { used }
}

/// Returns the check that refuses a plugin whose tables cannot be written.
fn plugin_check(store: Store) -> Box<PluginCheck> {
    let tokio = Handle::current();
    Box::new(move |plugin: &Plugin| {
        for reason in tokio.block_on(store.check_tables(&plugin.subscription.tables))? {
            tracing::info!(group = plugin.subscription.group, "{reason}");
        }
        Ok(())
    })
}

/// Starts to watch the plugins folder.
async fn load_plugins(
    settings: Arc<Settings>,
    store: Store,
) -> Result<(watch::Receiver<Deployment>, Watcher)> {
    let check = plugin_check(store);
    let load = move || {
        let runtime = Runtime::new(settings.cache.as_deref(), settings.shortcuts)?;
        let (folder, groups) = (settings.plugins.clone(), settings.groups.clone());
        Ok(handler::watch(runtime, folder, groups, check).map_err(BadSettings)?)
    };
    spawn_blocking(load).await?
}
