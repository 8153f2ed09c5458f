//! Reads the plugins folder, and loads each file only when its content has changed.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::UNIX_EPOCH,
};

use anyhow::{Context, ensure};

use super::{
    HandleError, Plugin, Runtime,
    compile::{Priority, compile, version_of},
    subscription::{Groups, subscribe_all},
};

const FILE_MIB: u64 = 256;
/// File times are coarse: within this many seconds, a second change may leave them as they are.
const SETTLE_SECONDS: u64 = 2;

pub struct Folder {
    runtime: Runtime,
    pub path: PathBuf,
    pub groups: Groups,
    pub priority: Priority,
    pub files: BTreeMap<String, Loaded>,
}

/// What a file's present content offers.
#[derive(Default)]
pub struct Loaded {
    pub plugins: Vec<Arc<Plugin>>,
    pub faults: Vec<String>,
    /// None where the next scan must load the file again.
    version: Option<String>,
    /// None where the next scan must hash the file again.
    stamp: Option<Stamp>,
}

/// Differs whenever the content may.
#[derive(PartialEq)]
struct Stamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Folder {
    pub fn new(runtime: Runtime, path: PathBuf, groups: Groups) -> Self {
        Self { runtime, path, groups, priority: Priority::Foreground, files: BTreeMap::new() }
    }

    /// Brings `files` up to date. On an error they stay as they were.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        let paths = list(&self.path).with_context(|| {
            format!(
                "cannot read the plugins folder {}. Create it, or name another with --plugins",
                self.path.display()
            )
        })?;
        self.files.retain(|file, _| paths.contains_key(file));
        for (file, path) in paths {
            let known = self.files.remove(&file).unwrap_or_default();
            let loaded = self.load(&file, &path, known).unwrap_or_else(|error| Loaded {
                faults: vec![format!("cannot read {file}: {error:#}")],
                ..Loaded::default()
            });
            self.files.insert(file, loaded);
        }
        Ok(())
    }

    fn load(&self, file: &str, path: &Path, known: Loaded) -> anyhow::Result<Loaded> {
        let metadata = fs::metadata(path)?;
        let stamp = Stamp::if_settled(&metadata);
        if stamp.is_some() && stamp == known.stamp {
            return Ok(known);
        }
        // Opening a pipe would block for ever.
        ensure!(metadata.is_file(), "it is not a regular file. Remove it from the folder");
        ensure!(metadata.len() <= FILE_MIB << 20, "a plugin may have at most {FILE_MIB} MiB");
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(path)?.take(FILE_MIB << 20).read_to_end(&mut bytes)?;

        let version = Some(version_of(&bytes));
        if version == known.version {
            return Ok(Loaded { stamp, ..known });
        }
        let results = match compile(&self.runtime, file, &bytes, self.priority) {
            Ok(code) => subscribe_all(&code, file, &self.groups),
            Err(error) => vec![Err(error)],
        };
        let mut loaded = Loaded { version, stamp, ..Loaded::default() };
        for result in results {
            match result {
                Ok(plugin) => loaded.plugins.push(Arc::new(plugin)),
                Err(error) => {
                    if let Some(HandleError::Host(_)) = error.downcast_ref() {
                        (loaded.version, loaded.stamp) = (None, None);
                    }
                    loaded.faults.push(format!("{error:#}"));
                }
            }
        }
        Ok(loaded)
    }
}

/// The `.wasm` files by name. Hidden ones are editors' and copy tools' work in progress.
fn list(folder: &Path) -> std::io::Result<BTreeMap<String, PathBuf>> {
    let mut paths = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if file.to_ascii_lowercase().ends_with(".wasm") && !file.starts_with('.') {
            paths.insert(file, entry.path());
        }
    }
    Ok(paths)
}

impl Stamp {
    fn if_settled(metadata: &Metadata) -> Option<Self> {
        let now = UNIX_EPOCH.elapsed().ok()?.as_secs();
        (now.abs_diff(metadata.ctime().try_into().ok()?) > SETTLE_SECONDS).then(|| Self {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
