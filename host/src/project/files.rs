//! Sets of files in memory: read from the binary or from disk, and written into a project.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry};

/// The contents of files, by their relative paths.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// The embedded files under `root`. A name loses the `.tmpl` that hid it from cargo, git or go.
pub fn embedded(root: &Dir) -> Files {
    let mut files = Files::new();
    let mut entries: Vec<_> = root.entries().iter().collect();
    while let Some(entry) = entries.pop() {
        match entry {
            DirEntry::Dir(folder) if folder.path().ends_with("__pycache__") => {}
            DirEntry::Dir(folder) => entries.extend(folder.entries()),
            DirEntry::File(file) => {
                let path = file.path().strip_prefix(root.path()).expect("it is under the root");
                let path = path.to_string_lossy();
                files.insert(path.trim_end_matches(".tmpl").into(), file.contents().into());
            }
        }
    }
    files
}

/// The files under a folder on disk.
pub fn read(root: &Path) -> io::Result<Files> {
    let (mut files, mut folders) = (Files::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                folders.push(path);
            } else {
                files.insert(path, fs::read(entry.path())?);
            }
        }
    }
    Ok(files)
}

pub fn write(folder: &Path, files: &Files) -> Result<()> {
    for (path, contents) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
