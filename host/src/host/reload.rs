//! Follows the settings while a host runs.
//!
//! The file and its secrets are read twice a second, which also notices a swapped link or a network
//! mount. New settings apply as a whole, or are refused as a whole.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    signal::unix::Signal,
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    environment::{BROKER_SETTINGS, Environment},
    plugin_check, used_brokers,
};
use crate::{
    handler::{Deployment, Watcher},
    model::{report::SettingsReport, text::one_line},
    outbox::Relay,
    redis_client::RedisServer,
    settings::{Broker, Given, Loader, Settings},
    source::Sources,
    store::Store,
};

const READ_EVERY: Duration = Duration::from_millis(500);
/// How often refused settings are tried again, as their cause may lie in the database.
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// The settings that keep their value until the host is restarted.
#[rustfmt::skip]
const NEED_RESTART: [&str; 8] = [
    "cache", "database_connections", "database_timeout", "listen", "log", "log_format", "plugins",
    "shortcuts",
];
/// The settings that say which database, or which Redis, the host uses.
const DATABASE: [&str; 2] = ["database", "database_password"];
const REDIS: [&str; 2] = ["redis", "redis_password"];

/// How a host reads its settings again.
pub struct SettingsSource {
    pub loader: Loader,
    /// What the loader gave at the start.
    pub given: Given,
    /// The changes that the command makes to the settings.
    pub adjust: Box<dyn Fn(&mut Settings) + Send + Sync>,
    /// The SIGHUP signals, each of which has the settings read at once.
    pub hangups: Option<Signal>,
}

/// Settings that have been accepted.
pub struct Reloaded {
    pub environment: Arc<Environment>,
    /// Set if the relay's settings have changed: the new relay, if there is to be one.
    pub relay: Option<Option<Relay>>,
}

/// The task that follows the settings.
pub struct Reloader {
    pub source: SettingsSource,
    pub current: Arc<Environment>,
    /// The settings whose database credentials are in use. Those change ahead of the rest, as the
    /// other checks need the database.
    pub signed_in: Given,
    pub deployment: watch::Receiver<Deployment>,
    /// The watcher of the plugins folder. None if the host runs only the relay.
    pub watcher: Option<Watcher>,
    pub reloads: mpsc::UnboundedSender<Reloaded>,
    pub report: watch::Sender<SettingsReport>,
}

/// One reading of the settings, or why there is none.
type Reading = Result<Given, String>;

impl Reloader {
    /// Runs until it is aborted.
    pub async fn run(mut self) {
        let mut last: Reading = Ok(self.source.given.clone());
        // The reading that was tried last, and when to try it again if it was refused.
        let (mut tried, mut retry_at) = (last.clone(), None);
        loop {
            let hangup = async { self.source.hangups.as_mut()?.recv().await };
            let has_hangup = tokio::select! {
                Some(()) = hangup => true,
                () = sleep(READ_EVERY) => false,
            };
            let reading = self.read().await;
            // A file that is still being written differs from one reading to the next.
            let is_stable = is_same(&reading, &std::mem::replace(&mut last, reading.clone()));
            let is_due =
                !is_same(&reading, &tried) || retry_at.is_some_and(|at| at <= Instant::now());
            if !(has_hangup || is_stable && is_due) {
                continue;
            }
            tried = reading.clone();
            let refused = match reading {
                Ok(given) => self.apply(given).await.err().map(|error| format!("{error:#}")),
                Err(error) => Some(error),
            };
            retry_at = refused.is_some().then(|| Instant::now() + RETRY_EVERY);
            if let Some(why) =
                refused.as_ref().filter(|_| has_hangup || self.report.borrow().refused != refused)
            {
                tracing::error!(
                    "the new settings are refused, and the old ones stay: {}",
                    one_line(why)
                );
            }
            self.report.send_modify(|report| report.refused = refused);
        }
    }

    async fn read(&self) -> Reading {
        let (loader, had_text) = (self.source.loader.clone(), self.source.given.has_text);
        let read = move || {
            let given = loader.read()?;
            ensure!(
                given.has_text || !had_text,
                "{} is empty or has gone. Put it back, or restart the host to run without it",
                loader.path().display()
            );
            Ok(given)
        };
        let given = spawn_blocking(read).await.unwrap_or_else(|panic| Err(panic.into()));
        given.map_err(|error: anyhow::Error| format!("{error:#}"))
    }

    fn settings_of(&self, given: &Given) -> Result<Settings> {
        let mut settings = given.settings()?;
        (self.source.adjust)(&mut settings);
        Ok(settings)
    }

    /// Checks all that the settings would change, and then hands them to the host.
    async fn apply(&mut self, mut given: Given) -> Result<()> {
        let old = self.current.clone();
        let need_restart = self.revert_what_needs_a_restart(&mut given)?;
        let changed = Vec::from_iter(old.given.differences(&given).iter().map(|it| it.join(".")));
        self.source.given.has_text = given.has_text;
        if self.signed_in.differences(&given).iter().any(|path| DATABASE.contains(&&*path[0])) {
            old.store.rotate_credentials(&self.settings_of(&given)?).await?;
            self.signed_in = given.clone();
        }
        if changed.is_empty() {
            tracing::info!("the settings in force have not changed");
        } else {
            let settings = Arc::new(self.settings_of(&given)?);
            let (store, sources) = (old.store.with_settings(&settings)?, Sources::new(&settings)?);
            let revision = old.revision + u64::from(self.watcher.is_some());
            let new = Arc::new(Environment { revision, given, settings, store, sources });
            let relay = self.prepare(&old, &new).await?;
            tracing::info!("the settings are reloaded: {}", one_line(&changed.join(", ")));
            self.current = new.clone();
            // This fails only if the host is stopping.
            self.reloads.send(Reloaded { environment: new, relay }).ok();
        }
        for name in &need_restart {
            tracing::warn!("`{name}` has changed, which takes a restart");
        }
        self.report.send_modify(|report| report.need_restart = need_restart);
        Ok(())
    }

    /// Puts back the old value of each setting that needs a restart, and returns their names. The
    /// address of Kafka or Redis can change while nothing uses it, so that a first group can bring it.
    fn revert_what_needs_a_restart(&self, given: &mut Given) -> Result<Vec<String>> {
        let (old, new) = (&self.current, self.settings_of(given)?);
        let mut fixed = Vec::from(NEED_RESTART);
        if Store::unopened(&new)?.describe() != old.store.describe() {
            fixed.extend(DATABASE);
        }
        let used = used_brokers(&old.settings, &self.deployment.borrow());
        if used.contains(&Broker::Kafka) {
            fixed.push("brokers");
        }
        if (used.contains(&Broker::Redis) || old.settings.guards_in_redis())
            && !RedisServer::new(&new)?.is_same(&RedisServer::new(&old.settings)?)
        {
            fixed.extend(REDIS);
        }
        let differences = old.given.differences(given);
        fixed.retain(|name| differences.iter().any(|path| path[0] == *name));
        fixed.iter().for_each(|name| given.revert(name, &old.given));
        Ok(fixed.into_iter().map(Into::into).collect())
    }

    /// Tries the new credentials, the relay and the plugins. Returns [`Reloaded::relay`].
    async fn prepare(&self, old: &Environment, new: &Environment) -> Result<Option<Option<Relay>>> {
        let Environment { settings, store, .. } = new;
        let has_new_brokers = old.differs_in(&BROKER_SETTINGS, new);
        if self.watcher.is_some()
            && settings.guards_in_redis()
            && (has_new_brokers || !old.settings.guards_in_redis())
        {
            store.reach_redis_guard().await?;
        }
        let mut used = match has_new_brokers {
            true => used_brokers(settings, &self.deployment.borrow()),
            false => Vec::new(),
        };
        used.extend(
            (settings.reads_streams() && !old.settings.reads_streams()).then_some(Broker::Redis),
        );
        let sources = new.sources.clone();
        spawn_blocking(move || sources.connect(used)).await??;
        let relay = match has_new_brokers || old.differs_in(&["outbox"], new) {
            true if settings.outbox.relay => Some(Some(Relay::new(store, settings).await?)),
            true => Some(None),
            false => None,
        };
        if let Some(watcher) = self.watcher.clone() {
            let (groups, check) = (settings.groups.clone(), plugin_check(store.clone()));
            spawn_blocking(move || watcher.use_settings(groups, check)).await??;
        }
        Ok(relay)
    }
}

fn is_same(one: &Reading, other: &Reading) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one.differences(other).is_empty(),
        _ => one.as_ref().err() == other.as_ref().err(),
    }
}
