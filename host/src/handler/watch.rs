//! Follows the plugins folder while the host runs.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use notify::{RecommendedWatcher, RecursiveMode};
use notify_debouncer_full::{DebounceEventResult, Debouncer, RecommendedCache, new_debouncer};
use tokio::sync::watch::{Receiver, channel};

use super::{
    Deployment, Runtime, THREAD_STACK, deployment::PluginCheck, folder::Folder,
    subscription::Groups,
};

const DEBOUNCE: Duration = Duration::from_millis(100);
/// How often the folder is scanned anyway, as notifications miss network mounts and symlinks.
const RESCAN: Duration = Duration::from_secs(3);

/// A way to give the thread that follows the folder other settings.
#[derive(Clone)]
pub struct Watcher {
    requests: mpsc::Sender<NewSettings>,
    wake: SyncSender<()>,
}

struct NewSettings {
    groups: Groups,
    check: Box<PluginCheck>,
    answer: mpsc::Sender<anyhow::Result<()>>,
}

impl Watcher {
    /// Deploys the plugins under these settings, as the next revision. On an error nothing changes.
    pub fn use_settings(&self, groups: Groups, check: Box<PluginCheck>) -> anyhow::Result<()> {
        let (answer, answered) = mpsc::channel();
        // If the thread has ended, there is no answer. If its channel is full, it is awake.
        let _ = self.requests.send(NewSettings { groups, check, answer });
        let _ = self.wake.try_send(());
        answered.recv().context("the host is stopping")?
    }
}

/// Scans the folder, then follows it on a thread of its own until the receivers are dropped.
///
/// An unchanged plugin keeps its `Arc`. One that fails `check` is refused, and checked again at
/// each scan.
pub fn watch(
    runtime: Runtime,
    folder: PathBuf,
    groups: Groups,
    mut check: Box<PluginCheck>,
) -> anyhow::Result<(Receiver<Deployment>, Watcher)> {
    let (wake, woken) = mpsc::sync_channel(1);
    // Watching starts before the first scan, so that no change is missed in between.
    let notifier = notify_changes(&folder, wake.clone());
    let mut folder = Folder::new(runtime, folder, groups);
    folder.refresh()?;
    if let (Err(error), false) = (&notifier, folder.is_needless()) {
        tracing::warn!(
            "cannot watch the plugins folder, so changes take up to {RESCAN:?}: {error}"
        );
    }
    let mut current = Deployment::default().updated(&folder, &check);
    log_changes(&Deployment::default(), &current);
    let (sender, receiver) = channel(current.clone());

    let (requests, requested) = mpsc::channel();
    let watcher = Watcher { requests, wake: wake.clone() };
    // This also keeps the wait below from ending at once where there is no notifier.
    folder.on_compiled = Some(wake);
    let follow = move || {
        let _notifier = notifier;
        let mut was_readable = true;
        loop {
            let _ = woken.recv_timeout(RESCAN);
            if sender.is_closed() {
                return;
            }
            let refreshed = folder.refresh();
            if let (Err(error), true) = (&refreshed, was_readable) {
                tracing::warn!("running plugins are kept: {error:#}");
            }
            was_readable = refreshed.is_ok();
            let mut next = current.updated(&folder, &check);
            if let Ok(new) = requested.try_recv() {
                let before = (folder.groups.clone(), folder.files.clone());
                folder.use_settings(new.groups);
                let result = next.reconfigured(&folder, &new.check);
                if result.is_err() {
                    (folder.groups, folder.files) = before;
                }
                let _ = new.answer.send(result.map(|it| (next, check) = (it, new.check)));
            }
            if log_changes(&current, &next) {
                sender.send_replace(next.clone());
            }
            current = next;
        }
    };
    let thread = thread::Builder::new().name("plugin-watch".into()).stack_size(THREAD_STACK);
    thread.spawn(follow).context("cannot start the thread that follows the plugins folder")?;
    Ok((receiver, watcher))
}

fn notify_changes(
    folder: &Path,
    wake: SyncSender<()>,
) -> notify::Result<Debouncer<RecommendedWatcher, RecommendedCache>> {
    let mut debouncer = new_debouncer(DEBOUNCE, None, move |events: DebounceEventResult| {
        // A scan opens the folder and its files, which must not set off the next scan.
        if !events.is_ok_and(|events| events.iter().all(|event| event.kind.is_access())) {
            // If the channel is full, a scan is already due.
            let _ = wake.try_send(());
        }
    })?;
    debouncer.watch(folder, RecursiveMode::NonRecursive)?;
    Ok(debouncer)
}

/// Logs the differences between two deployments, and returns whether there are any.
fn log_changes(old: &Deployment, new: &Deployment) -> bool {
    let mut changed = old.refused != new.refused || old.revision != new.revision;
    for (group, plugin) in &new.plugins {
        let (file, version) = (&plugin.file, &plugin.version);
        match old.plugins.get(group) {
            Some(old) if Arc::ptr_eq(old, plugin) => continue,
            Some(old) if (&old.file, &old.version) == (file, version) => {}
            Some(old) => tracing::info!(group, file, version, was = old.version, "plugin reloaded"),
            None => tracing::info!(group, file, version, "plugin loaded"),
        }
        changed = true;
    }
    for (group, plugin) in &old.plugins {
        if !new.plugins.contains_key(group) {
            tracing::info!(group, file = plugin.file, "plugin removed");
            changed = true;
        }
    }
    for (file, reason) in &new.refused {
        if old.refused.get(file) != Some(reason) {
            tracing::error!(file, reason, "plugin refused");
        }
    }
    changed
}
