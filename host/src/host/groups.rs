//! Keeps one group running for each plugin of the deployment.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Host;
use crate::{
    group::{Group, Status},
    handler::{Deployment, Plugin},
    logging::OngoingError,
    model::report::GroupReport,
};

/// The groups that run in this host.
#[derive(Default)]
pub struct RunningGroups {
    running: BTreeMap<String, Running>,
    /// The tasks that the host waits for when it stops: those of the groups, and the relay's.
    pub tasks: JoinSet<()>,
    /// Reported while a group cannot start for lack of open files.
    file_shortage: OngoingError,
}

struct Running {
    plugin: watch::Sender<Arc<Plugin>>,
    status: Arc<Status>,
    stop: CancellationToken,
}

impl RunningGroups {
    /// Starts, reloads and stops groups to match the deployment. A file whose group would exceed
    /// the limit on open files is added to the deployment's refused ones.
    pub fn update(&mut self, host: &Host, deployment: &mut Deployment, stop: &CancellationToken) {
        let removed = self.running.extract_if(.., |name, _| !deployment.plugins.contains_key(name));
        removed.for_each(|(_, group)| group.stop.cancel());
        for (name, plugin) in &deployment.plugins {
            if let Some(running) = self.running.get(name) {
                if running.plugin.send_replace(plugin.clone()).version != plugin.version {
                    running.status.count_reload();
                }
                continue;
            }
            if !host.open_files.allow(self.running.len() + 1, deployment)
                && let Err(shortage) = host.open_files.check(deployment)
            {
                self.file_shortage.report(format!("not every group is started: {shortage}"));
                deployment.refused.insert(plugin.file.clone(), shortage.to_string());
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
                settings: host.state.settings.clone(),
                store: host.state.store.clone(),
                source: host.sources.get(plugin.settings.source),
                status: running.status.clone(),
            };
            let span = tracing::error_span!("group", group = name);
            self.tasks.spawn(group.run(running.stop.clone()).instrument(span));
            self.running.insert(name.clone(), running);
        }
    }

    pub fn reports(&self) -> Vec<GroupReport> {
        self.running.values().map(|group| group.status.report(&group.plugin.borrow())).collect()
    }
}
