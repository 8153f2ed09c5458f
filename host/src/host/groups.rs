//! Keeps one group running for each plugin of the deployment.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{environment::Environment, open_files::OpenFiles};
use crate::{
    group::{Group, Status},
    handler::{Deployment, Plugin},
    logging::OngoingError,
    model::report::GroupReport,
};

/// The groups that run in this host.
pub struct RunningGroups {
    running: BTreeMap<String, Running>,
    /// The tasks that the host waits for when it stops: those of the groups, and the relay's.
    pub tasks: JoinSet<()>,
    open_files: OpenFiles,
    /// The error that is reported while a group cannot start for lack of open files.
    file_shortage: OngoingError,
    stop: CancellationToken,
}

/// One group that has been started.
struct Running {
    plugin: watch::Sender<Arc<Plugin>>,
    /// The environment in which it was started.
    environment: Arc<Environment>,
    /// The [`GroupReport::settings`] that are in force.
    digests: BTreeMap<String, String>,
    status: Arc<Status>,
    stop: CancellationToken,
    /// A token that is cancelled once its task has ended.
    ended: CancellationToken,
}

impl RunningGroups {
    /// Begins with no group. All groups stop when `stop` is cancelled.
    pub fn new(open_files: OpenFiles, stop: CancellationToken) -> Self {
        let (running, tasks, file_shortage) = Default::default();
        Self { running, tasks, open_files, file_shortage, stop }
    }

    /// Starts, reloads and stops groups to match the deployment. A file whose group would exceed
    /// the limit on open files is added to the deployment's refused ones.
    pub fn update(&mut self, environment: &Arc<Environment>, deployment: &mut Deployment) {
        let removed = self.running.extract_if(.., |name, _| !deployment.plugins.contains_key(name));
        removed.for_each(|(_, group)| group.stop.cancel());
        for (name, plugin) in &deployment.plugins {
            let subscription = &plugin.subscription;
            if let Some(running) = self.running.get_mut(name) {
                // New settings bring a new plugin too.
                let old = running.plugin.borrow().clone();
                if Arc::ptr_eq(&old, plugin) {
                    continue;
                }
                if old.version != plugin.version {
                    running.status.count_reload();
                }
                if !running.environment.is_outdated_for(subscription, environment) {
                    running.plugin.send_replace(plugin.clone());
                    running.digests = environment.given.digests(subscription);
                    continue;
                }
                tracing::info!(group = name, "the group starts again, for its new settings");
            } else if !self.open_files.allow(self.running.len() + 1, deployment)
                && let Err(shortage) = self.open_files.check(deployment)
            {
                self.file_shortage.report(format!("not every group is started: {shortage}"));
                deployment.refused.insert(plugin.file.clone(), shortage.to_string());
                continue;
            }
            self.start(name, plugin, environment);
        }
    }

    /// Starts a group. If it is running, that run ends first, and its counts go on.
    fn start(&mut self, name: &str, plugin: &Arc<Plugin>, environment: &Arc<Environment>) {
        let previous = self.running.remove(name).inspect(|previous| previous.stop.cancel());
        let running = Running {
            plugin: watch::Sender::new(plugin.clone()),
            environment: environment.clone(),
            digests: environment.given.digests(&plugin.subscription),
            status: previous.as_ref().map(|it| it.status.clone()).unwrap_or_default(),
            stop: self.stop.child_token(),
            ended: CancellationToken::new(),
        };
        let group = Group {
            name: name.into(),
            plugin: running.plugin.subscribe(),
            settings: environment.settings.clone(),
            store: environment.store.clone(),
            source: environment.sources.get(plugin.settings.source),
            status: running.status.clone(),
        };
        let (stop, ended) = (running.stop.clone(), running.ended.clone().drop_guard());
        let previous = previous.map(|previous| previous.ended);
        let run = async move {
            let _ended = ended;
            if let Some(previous) = previous {
                previous.cancelled().await;
            }
            group.run(stop).await;
        };
        self.tasks.spawn(run.instrument(tracing::error_span!("group", group = name)));
        self.running.insert(name.into(), running);
    }

    pub fn reports(&self) -> Vec<GroupReport> {
        let report = |group: &Running| GroupReport {
            settings: Some(group.digests.clone()),
            ..group.status.report(&group.plugin.borrow())
        };
        self.running.values().map(report).collect()
    }
}
