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
    subscription::{Groups, subscribe_all},
    wasm::{Priority, compile, version_of},
};

const FILE_MIB: u64 = 256;
/// File times are coarse, so a second change within this many seconds may leave them unchanged.
const STABLE_AFTER_SECONDS: u64 = 2;

/// The plugins folder, and what each of its files held at the last scan.
pub struct Folder {
    runtime: Runtime,
    pub path: PathBuf,
    pub groups: Groups,
    pub priority: Priority,
    pub files: BTreeMap<String, LoadedFile>,
}

/// The result of loading one file: a plugin for each group that it can run as, and any errors.
#[derive(Default)]
pub struct LoadedFile {
    pub plugins: Vec<Arc<Plugin>>,
    pub errors: Vec<String>,
    /// None if the next scan must load the file again.
    version: Option<String>,
    /// None if the next scan must hash the file again.
    stamp: Option<FileStamp>,
}

/// The metadata that changes whenever a file's content may have. It saves reading the file.
#[derive(PartialEq)]
struct FileStamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Folder {
    pub fn new(runtime: Runtime, path: PathBuf, groups: Groups) -> Self {
        Self { runtime, path, groups, priority: Priority::Foreground, files: BTreeMap::new() }
    }

    /// Brings `files` up to date. If the folder cannot be read, they stay as they were.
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
            let loaded = self.load(&file, &path, known).unwrap_or_else(|error| LoadedFile {
                errors: vec![format!("cannot read {file}: {error:#}")],
                ..LoadedFile::default()
            });
            self.files.insert(file, loaded);
        }
        Ok(())
    }

    fn load(&self, file: &str, path: &Path, known: LoadedFile) -> anyhow::Result<LoadedFile> {
        let metadata = fs::metadata(path)?;
        let stamp = FileStamp::if_stable(&metadata);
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
            return Ok(LoadedFile { stamp, ..known });
        }
        let results = match compile(&self.runtime, file, &bytes, self.priority) {
            Ok(code) => subscribe_all(&code, file, &self.groups),
            Err(error) => vec![Err(error)],
        };
        let mut loaded = LoadedFile { version, stamp, ..LoadedFile::default() };
        for result in results {
            match result {
                Ok(plugin) => loaded.plugins.push(Arc::new(plugin)),
                Err(error) => {
                    if let Some(HandleError::Host(_)) = error.downcast_ref() {
                        (loaded.version, loaded.stamp) = (None, None);
                    }
                    loaded.errors.push(format!("{error:#}"));
                }
            }
        }
        Ok(loaded)
    }
}

/// The folder's `.wasm` files by name, without the hidden ones that editors and copy tools leave.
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

impl FileStamp {
    fn if_stable(metadata: &Metadata) -> Option<Self> {
        let now = UNIX_EPOCH.elapsed().ok()?.as_secs();
        (now.abs_diff(metadata.ctime().try_into().ok()?) > STABLE_AFTER_SECONDS).then(|| Self {
            inode: (metadata.dev(), metadata.ino()),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
