//! The process's limit on open files, and how many groups fit within it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{handler::Deployment, settings::Settings};

// The most open files that each part needs.
/// The runtime, the log, the plugins folder and the clients of the page.
const HOST: u64 = 48;
/// A socket, and with `sslrootcert` both ends of another.
const DATABASE_CONNECTION: u64 = 3;
/// librdkafka has a socket and a pipe for each broker, and again for a group's coordinator.
const BROKER: u64 = 3;
/// librdkafka's own pipe.
const GROUP: u64 = 2;
/// The images of a plugin's memory, which its groups share.
const PLUGIN_FILE: u64 = 2;
/// The relay and the pruning each have up to two clients, which count as a group each.
const OTHER_CLIENTS: u64 = 4;

/// The limit, and an estimate of what the host needs.
#[derive(Clone, Copy)]
pub struct OpenFiles {
    limit: u64,
    /// What a host without groups needs.
    fixed: u64,
    per_group: u64,
}

/// Raises the soft limit to the hard one. The usual 1,024 only protects programs that use `select`.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, `OpenFiles::check` reports the limit that is left.
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

impl OpenFiles {
    pub fn new(settings: &Settings, brokers: usize) -> Self {
        let per_group = GROUP + BROKER * (brokers as u64 + 1);
        let connections = DATABASE_CONNECTION * settings.database_connections as u64;
        Self {
            limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            fixed: HOST + connections + OTHER_CLIENTS * per_group,
            per_group,
        }
    }

    /// Whether the host can run this many of the deployment's groups.
    pub fn allow(&self, groups: usize, deployment: &Deployment) -> bool {
        self.needed(groups, deployment) <= self.limit
    }

    /// Fails with advice if the host cannot run all of the deployment's groups.
    pub fn check(&self, deployment: &Deployment) -> Result<()> {
        let groups = deployment.plugins.len();
        let needed = self.needed(groups, deployment);
        ensure!(
            needed <= self.limit,
            "{groups} groups need up to {needed} open files, and this process may have only {}. \
             Raise its hard limit (`ulimit -Hn`, LimitNOFILE in systemd, --ulimit nofile in Docker) \
             and start it again, or spread the groups over more hosts",
            self.limit
        );
        Ok(())
    }

    fn needed(&self, groups: usize, deployment: &Deployment) -> u64 {
        let files: BTreeSet<_> = deployment.plugins.values().map(|plugin| &plugin.file).collect();
        self.fixed + PLUGIN_FILE * files.len().min(groups) as u64 + self.per_group * groups as u64
    }
}
