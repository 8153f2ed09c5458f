//! How other commands find a running `semel dev`: by a file that it keeps locked.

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
const DATABASE_MARK: &str = "dev.db.disposable";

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
            create_ignored(&folder)?;
            File::options().create(true).read(true).append(true).open(folder.join(FILE))
        };
        let file = open().with_context(|| format!("cannot write to {}", folder.display()))?;
        ensure!(
            file.try_lock().is_ok(),
            "`semel dev` is already running in this folder. Stop it, or use another folder"
        );
        let claim = Self { folder, file };
        if claim.file.metadata()?.len() > 0 {
            let last: Presence = serde_json::from_reader(&claim.file)
                .ok()
                .with_context(|| claim.in_the_way(FILE))?;
            // Version 0.1.0 made the database without a mark.
            if last.database.is_some() {
                claim.mark_database()?;
            }
        }
        claim.file.set_len(0)?;
        Ok(claim)
    }

    /// The URL of an empty database. The broker starts empty, so the last run's guard would not fit.
    pub fn new_database(&self) -> Result<String> {
        let is_disposable = self.folder.join(DATABASE_MARK).exists();
        for name in DATABASE_FILES {
            let old = self.folder.join(name);
            if old.exists() {
                ensure!(is_disposable, self.in_the_way(name));
                fs::remove_file(&old)
                    .with_context(|| format!("cannot remove {}", old.display()))?;
            }
        }
        self.mark_database()?;
        Ok(format!("sqlite:{}", self.folder.join(DATABASE_FILES[0]).display()))
    }

    fn mark_database(&self) -> Result<()> {
        let mark = File::options().create(true).append(true).open(self.folder.join(DATABASE_MARK));
        mark.map(drop).with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    fn in_the_way(&self, name: &str) -> String {
        format!(
            "`semel dev` needs the name {}, and did not make the file that is there. Move it away",
            self.folder.join(name).display()
        )
    }

    pub fn announce(&self, presence: &Presence) -> Result<()> {
        Ok((&self.file).write_all(&serde_json::to_vec(presence)?)?)
    }
}
