//! Keeps a folder of generated files up to date, without harming the user's files in it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::files::{self, Files};

const LIST: &str = "written-by-semel.txt";

/// A folder with a list of the files that semel wrote. Only those are ever replaced or deleted.
pub struct Generated {
    folder: PathBuf,
    /// The relative paths of the files that semel wrote.
    written: BTreeSet<PathBuf>,
}

impl Generated {
    pub fn open(folder: PathBuf) -> Self {
        let list = fs::read_to_string(folder.join(LIST)).unwrap_or_default();
        let is_inside =
            |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
        Self { written: list.lines().map(PathBuf::from).filter(is_inside).collect(), folder }
    }

    /// Treats these files as semel's own if the folder has no list, as version 0.1.0 wrote none.
    pub fn adopt(&mut self, files: &Files) {
        if self.written.is_empty() {
            self.written.extend(files.keys().cloned());
        }
    }

    /// Makes `files` the generated files, and says whether any had to be written. A file that is
    /// already right is not touched, so compilers see no change.
    pub fn update(self, files: &Files) -> Result<bool> {
        let mut changed = files.clone();
        changed.retain(|path, new| !fs::read(self.folder.join(path)).is_ok_and(|old| old == *new));
        for path in changed.keys().filter(|&path| !self.written.contains(path)) {
            let path = self.folder.join(path);
            ensure!(
                path.symlink_metadata().is_err(),
                "semel needs the name {} for a generated file, and did not write the file that is \
                 there. Move it away",
                path.display()
            );
        }
        for path in self.written.iter().filter(|&path| !files.contains_key(path)) {
            let path = self.folder.join(path);
            if path.is_file() {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        // The list comes first, so that an interrupted build leaves no file that is not listed.
        let list: String = files.keys().map(|path| format!("{}\n", path.display())).collect();
        if !fs::read(self.folder.join(LIST)).is_ok_and(|old| old == list.as_bytes()) {
            files::write(&self.folder, &Files::from([(LIST.into(), list.into())]))?;
        }
        files::write(&self.folder, &changed)?;
        Ok(!changed.is_empty())
    }
}

/// Creates the folder, and keeps it out of git unless it has a `.gitignore` already.
pub fn create_ignored(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let ignore = folder.join(".gitignore");
    match ignore.symlink_metadata() {
        Ok(_) => Ok(()),
        Err(_) => fs::write(ignore, "*\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn obsolete_generated_file_is_deleted_and_other_files_stay() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("generated");
        let update = |names: &[&str]| {
            let files = names.iter().map(|name| (name.into(), b"generated".into())).collect();
            Generated::open(folder.clone()).update(&files).unwrap()
        };
        assert!(update(&["sdk/old.c", "sdk/kept.c"]));
        assert!(!update(&["sdk/old.c", "sdk/kept.c"]));
        fs::write(folder.join("sdk/mine.c"), "").unwrap();
        fs::write(root.path().join("outside"), "").unwrap();
        fs::write(folder.join(LIST), "sdk/old.c\nsdk/kept.c\n../outside\n").unwrap();

        update(&["sdk/kept.c"]);
        let exist = ["sdk/old.c", "sdk/kept.c", "sdk/mine.c", "../outside"]
            .map(|name| folder.join(name).exists());
        assert_eq!(exist, [false, true, true, true]);
    }
}
