//! Reads the plugins folder, and loads each file only when its content has changed.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender, TryRecvError},
    },
    thread,
    time::UNIX_EPOCH,
};

use anyhow::{Context, ensure};

use super::{
    HandleError, Plugin, Runtime, THREAD_STACK,
    subscription::{Groups, subscribe_all},
    wasm::{Code, Priority, compile, version_of},
};

const FILE_MIB: u64 = 256;
/// File times are coarse, so a second change within this many seconds may leave them unchanged.
const STABLE_AFTER_SECONDS: u64 = 2;

/// The plugins folder, and what each of its files held at the last scan.
pub struct Folder {
    runtime: Runtime,
    pub path: PathBuf,
    pub groups: Arc<Groups>,
    pub files: BTreeMap<String, LoadedFile>,
    /// If this is set, files are compiled in the background, and it is told when one is done.
    pub on_compiled: Option<SyncSender<()>>,
    /// The files that are being compiled, by their [`size_class`]. Each class has at most one.
    compiling: BTreeMap<u32, (String, Receiver<LoadedFile>)>,
}

/// The result of loading one file: a plugin for each group that it can run as, and any errors.
#[derive(Clone, Default)]
pub struct LoadedFile {
    pub plugins: Vec<Arc<Plugin>>,
    pub errors: Vec<String>,
    /// None if the next scan must load the file again.
    version: Option<String>,
    /// None if the next scan must hash the file again.
    stamp: Option<FileStamp>,
    /// The file's code, and the settings under which it has subscribed.
    compiled: Option<(Code, Arc<Groups>)>,
}

/// The metadata that changes whenever a file's content may have. It saves reading the file.
#[derive(Clone, PartialEq)]
struct FileStamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Folder {
    pub fn new(runtime: Runtime, path: PathBuf, groups: Groups) -> Self {
        let (files, compiling) = (BTreeMap::new(), BTreeMap::new());
        Self { runtime, path, groups: Arc::new(groups), files, on_compiled: None, compiling }
    }

    /// Has each file subscribe anew, under these settings.
    pub fn use_settings(&mut self, groups: Groups) {
        self.groups = Arc::new(groups);
        self.files.iter_mut().for_each(|(file, loaded)| loaded.resubscribe(file, &self.groups));
    }

    /// Whether the folder does not exist, and the host has mirrors to run without it.
    pub fn is_needless(&self) -> bool {
        let has_mirror = self.groups.values().any(|group| group.mirror.is_some());
        has_mirror && self.files.is_empty() && !self.path.exists()
    }

    /// Brings `files` up to date. If the folder cannot be read, they stay as they were. So
    /// does a file that is being compiled, or that waits for another of its size class.
    pub fn refresh(&mut self) -> anyhow::Result<()> {
        if self.is_needless() {
            return Ok(());
        }
        let paths = list(&self.path).with_context(|| {
            format!(
                "cannot read the plugins folder {}. Create it, or name another with --plugins",
                self.path.display()
            )
        })?;
        let compiled = self.take_compiled(&paths);
        for (file, path) in &paths {
            // A failure of the host's is not tried again at once.
            let has_failed = compiled.contains(file) && self.files[file].version.is_none();
            if !has_failed
                && !self.compiling.values().any(|(other, _)| other == file)
                && let Err(error) = self.load(file, path)
            {
                self.files.insert(file.clone(), LoadedFile::failed(file, &error));
            }
        }
        // A file that has gone may have been renamed, and its group must not stop in between.
        if paths.keys().all(|file| self.files.contains_key(file)) {
            self.files.retain(|file, _| paths.contains_key(file));
        }
        Ok(())
    }

    /// Moves the results of finished compilations to `files`, and returns those files' names.
    fn take_compiled(&mut self, paths: &BTreeMap<String, PathBuf>) -> Vec<String> {
        let mut names = Vec::new();
        self.compiling.retain(|_, (file, result)| {
            let mut loaded = match result.try_recv() {
                Ok(loaded) => loaded,
                Err(TryRecvError::Empty) => return true,
                Err(error) => LoadedFile::failed(file, &error.into()),
            };
            // A file that was deleted meanwhile must never run.
            if paths.contains_key(file) {
                loaded.resubscribe(file, &self.groups);
                self.files.insert(file.clone(), loaded);
                names.push(file.clone());
            }
            false
        });
        names
    }

    fn load(&mut self, file: &str, path: &Path) -> anyhow::Result<()> {
        let metadata = fs::metadata(path)?;
        let (stamp, class) = (FileStamp::if_stable(&metadata), size_class(metadata.len()));
        let known = self.files.get_mut(file);
        let is_unchanged = stamp.is_some() && known.as_ref().is_some_and(|it| it.stamp == stamp);
        if is_unchanged || self.compiling.contains_key(&class) {
            return Ok(());
        }
        // Opening a pipe would block for ever.
        ensure!(metadata.is_file(), "it is not a regular file. Remove it from the folder");
        ensure!(metadata.len() <= FILE_MIB << 20, "a plugin may have at most {FILE_MIB} MiB");
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        File::open(path)?.take(FILE_MIB << 20).read_to_end(&mut bytes)?;

        let version = Some(version_of(&bytes));
        if let Some(known) = known.filter(|known| known.version == version) {
            known.stamp = stamp;
            return Ok(());
        }
        let (runtime, groups, name) = (self.runtime.clone(), self.groups.clone(), file.to_owned());
        let load = move |priority| {
            let loaded = LoadedFile { version, stamp, ..LoadedFile::default() };
            match compile(&runtime, &name, &bytes, priority) {
                Ok(code) => loaded.subscribed(code, &name, groups),
                Err(error) => loaded.with_results(vec![Err(error)]),
            }
        };
        let Some(on_compiled) = self.on_compiled.clone() else {
            self.files.insert(file.to_owned(), load(Priority::Foreground));
            return Ok(());
        };
        let (sender, result) = mpsc::channel();
        thread::Builder::new().name("plugin-load".into()).stack_size(THREAD_STACK).spawn(
            move || {
                // Nobody listens once the host stops, and a full channel means that a scan is due.
                let _ = sender.send(load(Priority::Background));
                let _ = on_compiled.try_send(());
            },
        )?;
        self.compiling.insert(class, (file.to_owned(), result));
        Ok(())
    }
}

impl LoadedFile {
    fn failed(file: &str, error: &anyhow::Error) -> Self {
        Self { errors: vec![format!("cannot read {file}: {error:#}")], ..Self::default() }
    }

    fn subscribed(self, code: Code, file: &str, groups: Arc<Groups>) -> Self {
        let results = subscribe_all(&code, file, &groups);
        Self { plugins: Vec::new(), errors: Vec::new(), compiled: Some((code, groups)), ..self }
            .with_results(results)
    }

    /// Subscribes again, unless it has done so under these settings.
    fn resubscribe(&mut self, file: &str, groups: &Arc<Groups>) {
        if let Some((code, _)) = self.compiled.take_if(|(_, used)| !Arc::ptr_eq(used, groups)) {
            *self = std::mem::take(self).subscribed(code, file, groups.clone());
        }
    }

    fn with_results(mut self, results: Vec<anyhow::Result<Plugin>>) -> Self {
        for result in results {
            match result {
                Ok(plugin) => self.plugins.push(Arc::new(plugin)),
                Err(error) => {
                    if let Some(HandleError::Host(_)) = error.downcast_ref() {
                        (self.version, self.stamp) = (None, None);
                    }
                    self.errors.push(format!("{error:#}"));
                }
            }
        }
        self
    }
}

/// The class of a file of this size, within which sizes differ by less than four times. Classes are
/// compiled side by side, so no file waits for a much larger one, and yet the compiler's memory is
/// bounded.
fn size_class(bytes: u64) -> u32 {
    bytes.max(1).ilog2() / 2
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
