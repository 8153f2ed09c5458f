//! Tests `watch` by itself, on changes that are awkward to stage under a whole host.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use semel::handler::{Deployment, Plugin, watch};
use tempfile::TempDir;
use tokio::sync::watch::Receiver;

use crate::{
    sandbox::unruly::{RUNTIME, assert_says, labelled},
    support::block_on,
};

struct WatchedFolder {
    root: TempDir,
    deployments: Receiver<Deployment>,
    check_passes: Arc<AtomicBool>,
}

impl WatchedFolder {
    /// Starts with `a.wasm` as the group `one` and `b.wasm` as the group `two`.
    fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("plugins");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("a.wasm"), version("one", 1)).unwrap();
        fs::write(folder.join("b.wasm"), version("two", 1)).unwrap();
        let check_passes = Arc::new(AtomicBool::new(true));
        let passes = Arc::clone(&check_passes);
        let check = Box::new(move |_: &Plugin| {
            anyhow::ensure!(passes.load(SeqCst), "the table is missing");
            Ok(())
        });
        let (deployments, _) = watch(RUNTIME.clone(), folder, BTreeMap::new(), check).unwrap();
        Self { root, deployments, check_passes }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn put(&self, file: &str, bytes: &[u8]) {
        fs::write(self.path("staged"), bytes).unwrap();
        fs::rename(self.path("staged"), self.path("plugins").join(file)).unwrap();
    }

    fn now(&self) -> Deployment {
        self.deployments.borrow().clone()
    }

    fn until(&mut self, condition: impl FnMut(&Deployment) -> bool) -> Deployment {
        block_on(async {
            let met = self.deployments.wait_for(condition);
            tokio::time::timeout(Duration::from_secs(120), met).await.unwrap().unwrap().clone()
        })
    }
}

fn version(group: &str, version: u32) -> Vec<u8> {
    labelled(&format!("version={version};group={group};topic=orders"))
}

fn is_kept(group: &str, before: &Deployment, after: &Deployment) -> bool {
    after.plugins.get(group).is_some_and(|plugin| Arc::ptr_eq(plugin, &before.plugins[group]))
}

#[test]
fn version_that_fails_the_check_waits_behind_the_old_one_until_it_passes() {
    let mut folder = WatchedFolder::start();
    let before = folder.now();
    folder.check_passes.store(false, SeqCst);
    folder.put("a.wasm", &version("one", 2));
    let refused = folder.until(|now| now.refused.contains_key("a.wasm"));
    assert_says(&refused.refused["a.wasm"], &["a.wasm", "the table is missing"]);
    assert!(is_kept("one", &before, &refused));

    folder.check_passes.store(true, SeqCst);
    let after = folder.until(|now| now.refused.is_empty());
    assert_ne!(after.plugins["one"].version, before.plugins["one"].version);
    assert!(is_kept("two", &before, &after));
}

#[test]
fn restoring_the_running_content_is_no_reload() {
    let mut folder = WatchedFolder::start();
    let before = folder.now();
    folder.put("a.wasm", b"junk");
    folder.until(|now| !now.refused.is_empty());
    folder.put("a.wasm", &version("one", 1));
    assert!(is_kept("one", &before, &folder.until(|now| now.refused.is_empty())));
}

#[test]
fn file_that_asks_for_a_taken_group_keeps_its_own_until_that_one_is_free() {
    let mut folder = WatchedFolder::start();
    let before = folder.now();
    folder.put("a.wasm", &version("two", 2));
    let refused = folder.until(|now| !now.refused.is_empty());
    assert!(is_kept("one", &before, &refused) && is_kept("two", &before, &refused));

    folder.put("b.wasm", &version("three", 1));
    let after = folder.until(|now| now.plugins.contains_key("three"));
    let files: Vec<_> = after.plugins.iter().map(|(group, p)| (&**group, &*p.file)).collect();
    assert_eq!(files, [("three", "b.wasm"), ("two", "a.wasm")]);
    assert_eq!(after.refused, BTreeMap::new());
}

#[test]
fn renamed_file_keeps_its_group_running() {
    let mut folder = WatchedFolder::start();
    fs::rename(folder.path("plugins/a.wasm"), folder.path("plugins/c.wasm")).unwrap();
    folder.until(|now| now.plugins["one"].file == "c.wasm");
}

#[test]
fn folder_that_is_gone_for_a_while_stops_no_group() {
    let mut folder = WatchedFolder::start();
    folder.check_passes.store(false, SeqCst);
    folder.put("c.wasm", &version("three", 1));
    let before = folder.until(|now| now.refused.contains_key("c.wasm"));

    fs::rename(folder.path("plugins"), folder.path("away")).unwrap();
    // The repeated check shows that a scan has run while the folder is away.
    folder.check_passes.store(true, SeqCst);
    assert!(is_kept("one", &before, &folder.until(|now| now.refused.is_empty())));

    fs::rename(folder.path("away"), folder.path("plugins")).unwrap();
    fs::remove_file(folder.path("plugins/b.wasm")).unwrap();
    assert!(is_kept("one", &before, &folder.until(|now| !now.plugins.contains_key("two"))));
}

#[test]
fn small_plugin_does_not_wait_for_a_large_one() {
    let mut folder = WatchedFolder::start();
    // A custom section of 2 MiB makes it large, and its `subscribe` runs up to the time limit.
    let mut large = labelled("group=three;topic=orders;subscribe=loop");
    large.extend([0, 0x80, 0x80, 0x80, 0x01]);
    large.resize(large.len() + (2 << 20), 0);
    let small = version("two", 2);
    RUNTIME.load("b.wasm", &small, None, &BTreeMap::new()).unwrap();

    let before = folder.now();
    folder.put("a-large.wasm", &large);
    folder.put("b.wasm", &small);
    assert!(folder.until(|now| !is_kept("two", &before, now)).refused.is_empty());
    let refused = folder.until(|now| !now.refused.is_empty()).refused;
    assert_says(&refused["a-large.wasm"], &["ran for more than"]);
}

#[test]
fn renamed_file_keeps_its_group_running_throughout() {
    let mut folder = WatchedFolder::start();
    fs::rename(folder.path("plugins/a.wasm"), folder.path("plugins/c.wasm")).unwrap();
    folder.until(|now| now.plugins["one"].file == "c.wasm");
}
