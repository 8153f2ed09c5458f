//! One revision of a host's settings, and what is made from it.

use std::sync::Arc;

use crate::{
    model::Subscription,
    settings::{Given, Settings},
    source::Sources,
    store::Store,
};

/// The top-level names of the settings by which a host reaches Kafka and Redis.
pub const BROKER_SETTINGS: [&str; 7] =
    ["brokers", "kafka", "oauth", "msk", "redis", "redis_password", "redis_timeout"];
/// The settings of a group on which its threads and tasks are built. A plugin carries the others.
const GROUP_STRUCTURE: [&str; 4] = ["source", "lanes", "batch_size", "mirror"];

/// All that a group or a background task needs, apart from the plugins.
pub struct Environment {
    /// The [`Deployment::revision`](crate::handler::Deployment::revision) that belongs to it.
    pub revision: u64,
    pub given: Given,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub sources: Sources,
}

impl Environment {
    /// Whether a group that was started in this environment must start again in the `new` one.
    pub fn is_outdated_for(&self, group: &Subscription, new: &Self) -> bool {
        self.given.differences(&new.given).into_iter().any(|path| match &*path[0] {
            "groups" => Given::concerns(path, group) && GROUP_STRUCTURE.contains(&&*path[2]),
            // A topic's section counts even if it is empty, as it then takes a pattern's place.
            "topics" if path.len() == 2 => Given::concerns(&[path, &path[..1]].concat(), group),
            "topics" | "tables" => Given::concerns(path, group),
            "outbox" | "registry" => true,
            name => BROKER_SETTINGS.contains(&name),
        })
    }

    /// Whether any setting under these top-level names differs in the other environment.
    pub fn differs_in(&self, names: &[&str], other: &Self) -> bool {
        self.given.differences(&other.given).iter().any(|path| names.contains(&&*path[0]))
    }
}
