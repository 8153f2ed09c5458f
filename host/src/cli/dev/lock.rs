//! The file that a running `semel dev` keeps locked, in which other commands find its addresses.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    project::create_ignored,
    settings::{Secret, Settings},
};

const FOLDER: &str = ".semel";
const FILE: &str = "dev.json";
const DATABASE_FILES: [&str; 3] = ["dev.db", "dev.db-wal", "dev.db-shm"];
/// An empty file, which shows that the database beside it was made by `semel dev`.
const MARKER_FILE: &str = "dev.db.disposable";

/// What the locked file holds.
#[derive(Deserialize, Serialize)]
pub struct Addresses {
    pub brokers: String,
    /// The database's URL. None if it was given with --database, as that may hold a password.
    pub database: Option<String>,
}

/// The lock that allows one `semel dev` in a folder. It ends with the process, however that ends.
pub struct DevLock {
    folder: PathBuf,
    file: File,
}

/// Points the settings at the broker of a running `semel dev`, and returns whether there is one.
pub fn use_broker(settings: &mut Settings) -> bool {
    let Some(dev) = Addresses::find() else { return false };
    settings.use_plain_brokers(dev.brokers);
    true
}

/// Whether a `semel dev` runs here with a database of its own.
pub fn has_database() -> bool {
    Addresses::find().is_some_and(|dev| dev.database.is_some())
}

/// Points the settings at the database of a running `semel dev`, if there is one.
pub fn use_database(settings: &mut Settings) {
    let Some(url) = Addresses::find().and_then(|dev| dev.database) else { return };
    eprintln!("Using the database of the `semel dev` that runs here.");
    settings.database = Secret::new(url);
}

impl Addresses {
    /// Reads those of the `semel dev` that runs in this folder, or in the nearest one above it.
    fn find() -> Option<Self> {
        let running = |folder: &Path| {
            let file = File::open(folder.join(FOLDER).join(FILE)).ok()?;
            let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
            is_held.then(|| serde_json::from_reader(file).ok())?
        };
        env::current_dir().ok()?.ancestors().find_map(running)
    }
}

impl DevLock {
    pub fn acquire() -> Result<Self> {
        let folder = env::current_dir()?.join(FOLDER);
        let open = || {
            create_ignored(&folder)?;
            File::options().create(true).read(true).append(true).open(folder.join(FILE))
        };
        let file = open().with_context(|| format!("cannot write to {}", folder.display()))?;
        ensure!(
            file.try_lock().is_ok(),
            "`semel dev` is already running in this folder. Stop it, or use another folder"
        );
        let lock = Self { folder, file };
        if lock.file.metadata()?.len() > 0 {
            let last: Addresses =
                serde_json::from_reader(&lock.file).ok().with_context(|| lock.in_the_way(FILE))?;
            // Version 0.1.0 made the database without a marker file.
            if last.database.is_some() {
                lock.create_marker()?;
            }
        }
        lock.file.set_len(0)?;
        Ok(lock)
    }

    /// Deletes the last run's database, and returns the URL for a new one. The broker starts empty,
    /// so the old guard and checkpoints would not fit it.
    pub fn new_database(&self) -> Result<String> {
        let is_disposable = self.folder.join(MARKER_FILE).exists();
        for name in DATABASE_FILES {
            let old = self.folder.join(name);
            if old.exists() {
                ensure!(is_disposable, self.in_the_way(name));
                fs::remove_file(&old)
                    .with_context(|| format!("cannot remove {}", old.display()))?;
            }
        }
        self.create_marker()?;
        Ok(format!("sqlite:{}", self.folder.join(DATABASE_FILES[0]).display()))
    }

    fn create_marker(&self) -> Result<()> {
        let file = File::options().create(true).append(true).open(self.folder.join(MARKER_FILE));
        file.map(drop).with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    fn in_the_way(&self, name: &str) -> String {
        format!(
            "`semel dev` needs the name {}, and did not make the file that is there. Move it away",
            self.folder.join(name).display()
        )
    }

    pub fn announce(&self, addresses: &Addresses) -> Result<()> {
        Ok((&self.file).write_all(&serde_json::to_vec(addresses)?)?)
    }
}
