//! How other commands find a running `semel dev`: by a file that it keeps locked.

use std::{
    env,
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::settings::{Secret, Settings};

const FOLDER: &str = ".semel";
const FILE: &str = "dev.json";

#[derive(Deserialize, Serialize)]
pub struct Presence {
    pub brokers: String,
    /// None where it was given with --database, as that may hold a password.
    pub database: Option<String>,
}

/// The right to be this folder's `semel dev`. It ends with the process, however that ends.
pub struct Claim {
    folder: PathBuf,
    file: File,
}

/// Points the settings at the broker of a running `semel dev`, and says whether there is one.
pub fn use_broker(settings: &mut Settings) -> bool {
    let Some(dev) = Presence::find() else { return false };
    settings.brokers = dev.brokers;
    settings.kafka.clear();
    true
}

/// The same for its database.
pub fn use_database(settings: &mut Settings) -> bool {
    let Some(url) = Presence::find().and_then(|dev| dev.database) else { return false };
    eprintln!("Using the database of the `semel dev` that runs here.");
    settings.database = Secret::new(url);
    true
}

impl Presence {
    /// The one that runs in this folder, or in the nearest above it.
    fn find() -> Option<Self> {
        let running = |folder: &Path| {
            let file = File::open(folder.join(FOLDER).join(FILE)).ok()?;
            let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
            is_held.then(|| serde_json::from_reader(file).ok())?
        };
        env::current_dir().ok()?.ancestors().find_map(running)
    }
}

impl Claim {
    pub fn take() -> Result<Self> {
        let folder = env::current_dir()?.join(FOLDER);
        let open = || {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(".gitignore"), "*\n")?;
            File::options().create(true).append(true).open(folder.join(FILE))
        };
        let file = open().with_context(|| format!("cannot write to {}", folder.display()))?;
        ensure!(
            file.try_lock().is_ok(),
            "`semel dev` is already running in this folder. Stop it, or use another folder"
        );
        file.set_len(0)?;
        Ok(Self { folder, file })
    }

    /// The URL of an empty database. The broker starts empty, so the last run's guard would not fit.
    pub fn new_database(&self) -> Result<String> {
        for old in ["dev.db", "dev.db-wal", "dev.db-shm"].map(|name| self.folder.join(name)) {
            if old.exists() {
                fs::remove_file(&old)
                    .with_context(|| format!("cannot remove {}", old.display()))?;
            }
        }
        Ok(format!("sqlite:{}", self.folder.join("dev.db").display()))
    }

    pub fn announce(&self, presence: &Presence) -> Result<()> {
        Ok((&self.file).write_all(&serde_json::to_vec(presence)?)?)
    }
}
