//! The running host: one group for each plugin in the folder, for as long as the file is there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    admin::{HostReport, REPORT_EVERY},
    group::{Group, Status},
    kafka::Cluster,
    outbox::Relay,
    plugin::{self, Deployment, Plugin, Runtime},
    retention,
    settings::{BadSettings, Settings},
    store::Store,
};

/// How soon a change of state reaches the report.
const TICK: Duration = Duration::from_millis(250);

pub struct Host {
    settings: Arc<Settings>,
    store: Store,
    cluster: Cluster,
    deployment: watch::Receiver<Deployment>,
    groups: BTreeMap<String, Running>,
    relay: Option<Relay>,
    tasks: JoinSet<()>,
    report: watch::Sender<HostReport>,
}

struct Running {
    plugin: watch::Sender<Arc<Plugin>>,
    status: Arc<Status>,
    stop: CancellationToken,
}

impl Host {
    /// Reaches the database and the broker, and loads the plugins.
    pub async fn start(settings: Settings) -> Result<Self> {
        let cluster = Cluster::new(&settings)?;
        let store = Store::open(&settings).await?;
        let relay = match settings.outbox.relay {
            true => Some(Relay::new(&store, &cluster, &settings.outbox).await?),
            false => None,
        };
        let settings = Arc::new(settings);
        let (tokio, context) =
            (Handle::current(), (settings.clone(), store.clone(), cluster.clone()));
        let deployment = spawn_blocking(move || {
            let (settings, store, cluster) = context;
            let check = move |plugin: &Plugin| {
                tokio.block_on(store.check_tables(&plugin.subscription.tables))
            };
            let runtime = Runtime::new(settings.cache.as_deref())?;
            let deployment = plugin::watch(
                runtime,
                settings.plugins.clone(),
                settings.groups.clone(),
                Box::new(check),
            );
            let deployment = deployment.map_err(BadSettings)?;
            cluster.reach(settings.startup_timeout)?;
            anyhow::Ok(deployment)
        });
        Ok(Self {
            deployment: deployment.await??,
            settings,
            store,
            cluster,
            groups: BTreeMap::new(),
            relay,
            tasks: JoinSet::new(),
            report: watch::Sender::new(HostReport::default()),
        })
    }

    /// Runs the outbox relay and no plugin, until `stop`.
    pub async fn relay_alone(settings: Settings, stop: CancellationToken) -> Result<()> {
        let start = async {
            let cluster = Cluster::new(&settings)?;
            let store = Store::open(&settings).await?;
            let relay = Relay::new(&store, &cluster, &settings.outbox).await?;
            let (reached, patience) = (cluster.clone(), settings.startup_timeout);
            spawn_blocking(move || reached.reach(patience)).await??;
            anyhow::Ok((cluster, store, relay))
        };
        let Some(started) = stop.run_until_cancelled(start).await else { return Ok(()) };
        let (cluster, store, relay) = started?;
        tracing::info!("the relay is running on {}", store.describe());
        let host = Self {
            deployment: watch::channel(Deployment::default()).1,
            settings: Arc::new(settings),
            store,
            cluster,
            groups: BTreeMap::new(),
            relay: Some(relay),
            tasks: JoinSet::new(),
            report: watch::Sender::new(HostReport::default()),
        };
        host.run(stop).await;
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn deployment(&self) -> watch::Receiver<Deployment> {
        self.deployment.clone()
    }

    /// Follows how the host is doing while it runs.
    pub fn reports(&self) -> watch::Receiver<HostReport> {
        self.report.subscribe()
    }

    /// Runs until `stop`, and then until each group has finished its transaction and left Kafka.
    pub async fn run(mut self, stop: CancellationToken) {
        let id = uuid::Uuid::new_v4().to_string();
        let publisher = tokio::spawn(publish(self.store.clone(), id.clone(), self.reports()));
        let pruner =
            retention::schedule(self.store.clone(), self.cluster.clone(), self.settings.clone());
        let pruner = tokio::spawn(pruner);
        let relay_status = self.relay.as_ref().map(Relay::status);
        if let Some(relay) = self.relay.take() {
            self.tasks.spawn(relay.run(stop.clone()).instrument(tracing::error_span!("relay")));
        } else if self.deployment.borrow().plugins.is_empty() {
            tracing::warn!(
                "no plugin is running. Drop a component into {}",
                self.settings.plugins.display()
            );
        }
        while !stop.is_cancelled() {
            let deployment = self.deployment.borrow_and_update().clone();
            self.follow(&deployment, &stop);
            let mut report = HostReport::new(
                self.groups
                    .values()
                    .map(|group| group.status.report(&group.plugin.borrow()))
                    .collect(),
                deployment.refused,
            );
            report.relay = relay_status.as_ref().map(|status| status.report());
            self.report.send_replace(report);
            tokio::select! {
                () = stop.cancelled() => {}
                Ok(()) = self.deployment.changed() => {}
                Some(_) = self.tasks.join_next() => {}
                () = tokio::time::sleep(TICK) => {}
            }
        }
        while self.tasks.join_next().await.is_some() {}
        pruner.abort();
        publisher.abort();
        timeout(TICK * 4, self.store.withdraw_report(&id)).await.ok();
        for group in self.groups.values().map(|group| group.status.report(&group.plugin.borrow())) {
            tracing::info!(group = group.group, "stopped: {}", group.tally());
        }
    }

    fn follow(&mut self, deployment: &Deployment, stop: &CancellationToken) {
        for (_, gone) in
            self.groups.extract_if(.., |name, _| !deployment.plugins.contains_key(name))
        {
            gone.stop.cancel();
        }
        for (name, plugin) in &deployment.plugins {
            if let Some(running) = self.groups.get(name) {
                running.plugin.send_replace(plugin.clone());
                continue;
            }
            let running = Running {
                plugin: watch::Sender::new(plugin.clone()),
                status: Arc::default(),
                stop: stop.child_token(),
            };
            let group = Group {
                name: name.clone(),
                plugin: running.plugin.subscribe(),
                settings: self.settings.clone(),
                store: self.store.clone(),
                cluster: self.cluster.clone(),
                status: running.status.clone(),
            };
            self.tasks.spawn(
                group.run(running.stop.clone()).instrument(tracing::error_span!("group", %name)),
            );
            self.groups.insert(name.clone(), running);
        }
    }
}

/// Leaves the report where `semel status` finds it: when it changes, and as a sign of life.
async fn publish(store: Store, id: String, mut reports: watch::Receiver<HostReport>) {
    let mut published = None;
    while reports.changed().await.is_ok() {
        let report = serde_json::json!(*reports.borrow()).to_string();
        let is_due =
            |(last, at): &(String, Instant)| *last != report || at.elapsed() >= REPORT_EVERY;
        // The groups report an outage themselves.
        if published.as_ref().is_none_or(is_due) && store.publish_report(&id, &report).await.is_ok()
        {
            published = Some((report, Instant::now()));
        }
        tokio::time::sleep(2 * TICK).await;
    }
}
