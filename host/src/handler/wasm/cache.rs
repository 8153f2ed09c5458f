//! The folder that keeps compiled code between runs.
//!
//! Wasmtime has a cache of its own, but its cleaner deletes every file that it does not know. This
//! one can share a folder with anything, as it touches only files named `semel-DIGEST.compiled`.

use std::{
    cmp::Reverse,
    fs::{self, File},
    hash::Hash,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};
use wasmtime::{Engine, Module, Result, component::Component};
use xxhash_rust::xxh3::Xxh3;

const PREFIX: &str = "semel-";
const SUFFIX: &str = ".compiled";

/// Past this size, the entries that were used longest ago are deleted.
const MAX_BYTES: u64 = 2 << 30;

/// What compiled code is made from: something that names the method, and then WebAssembly.
type Input<'a> = [&'a [u8]; 2];

/// Compiles WebAssembly, or takes the result of an earlier compilation from a folder.
pub struct Cache {
    engine: Engine,
    folder: Option<PathBuf>,
}

impl Cache {
    pub fn new(engine: Engine, folder: Option<&Path>) -> Self {
        Self { engine, folder: folder.map(Path::to_owned) }
    }

    pub fn component(&self, wasm: &[u8]) -> Result<Component> {
        let compile = || Component::from_binary(&self.engine, wasm);
        self.load([b"component", wasm], compile, Component::serialize, |engine, code| {
            // SAFETY: `load` passes only what `Component::serialize` returned for this input.
            unsafe { Component::deserialize(engine, code) }
        })
    }

    /// The module that `generate` makes. `input` must hold all that its result depends on.
    pub fn module(&self, input: Input, generate: impl Fn() -> Result<Vec<u8>>) -> Result<Module> {
        let compile = || Module::from_binary(&self.engine, &generate()?);
        self.load(input, compile, Module::serialize, |engine, code| {
            // SAFETY: `load` passes only what `Module::serialize` returned for this input.
            unsafe { Module::deserialize(engine, code) }
        })
    }

    /// Restores compiled code from the folder, or else compiles it and stores it there.
    ///
    /// `restore` gets only bytes that `serialize` returned for this input, as the checksum shows.
    /// Whoever can write to the folder could forge that, and so is trusted like the host itself.
    fn load<T>(
        &self,
        input: Input,
        compile: impl Fn() -> Result<T>,
        serialize: fn(&T) -> Result<Vec<u8>>,
        restore: fn(&Engine, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let Some(folder) = &self.folder else { return compile() };
        let entry = CacheEntry { folder, key: self.key(input) };
        if let Some(compiled) = entry.read().and_then(|code| restore(&self.engine, &code).ok()) {
            return Ok(compiled);
        }
        let compiled = compile()?;
        if let Err(error) =
            entry.write(&serialize(&compiled)?).and_then(|()| trim(folder, MAX_BYTES))
        {
            tracing::warn!(
                "cannot write to the compile cache {}, so new plugins are compiled at every \
                 start: {error}",
                folder.display()
            );
        }
        Ok(compiled)
    }

    /// An entry's key: a digest of the input, Wasmtime's version and settings, and CPU features.
    fn key(&self, [method, wasm]: Input) -> [u8; 32] {
        let mut compiler = Xxh3::new();
        method.hash(&mut compiler);
        self.engine.precompile_compatibility_hash().hash(&mut compiler);
        digest(&compiler.digest128().to_le_bytes(), wasm)
    }
}

/// One file of the cache: compiled code, and then a checksum of the key and the code.
struct CacheEntry<'a> {
    folder: &'a Path,
    key: [u8; 32],
}

impl CacheEntry<'_> {
    fn path(&self) -> PathBuf {
        self.folder.join(file_name(self.key))
    }

    /// Returns the code and records its use, unless the file is missing or damaged.
    fn read(&self) -> Option<Vec<u8>> {
        let mut code = fs::read(self.path()).ok()?;
        let checksum = code.split_off(code.len().checked_sub(self.key.len())?);
        // This fails in a read-only cache, such as one in an image, which is still worth reading.
        File::open(self.path()).and_then(|file| file.set_modified(SystemTime::now())).ok();
        (checksum == digest(&self.key, &code)).then_some(code)
    }

    fn write(&self, code: &[u8]) -> io::Result<()> {
        fs::create_dir_all(self.folder)?;
        // The temporary file is named like an entry, so that `trim` removes one that a kill leaves.
        let name = file_name(digest(&self.key, uuid::Uuid::new_v4().as_bytes()));
        let mut file = tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(0)
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(self.folder)?;
        file.write_all(code)?;
        file.write_all(&digest(&self.key, code))?;
        file.persist(self.path())?;
        Ok(())
    }
}

fn digest(first: &[u8], second: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(first).chain_update(second).finalize().into()
}

fn file_name(key: [u8; 32]) -> String {
    format!("{PREFIX}{}{SUFFIX}", hex::encode(key))
}

fn is_entry_name(name: &str) -> bool {
    let key = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
    key.is_some_and(|key| hex::decode_to_slice(key, &mut [0; 32]).is_ok())
}

/// Deletes the entries that were used longest ago, until the others fit in `max_bytes`.
fn trim(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let describe = |file: fs::DirEntry| {
        let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let used = metadata.modified().ok()?;
        is_entry_name(file.file_name().to_str()?).then(|| (used, metadata.len(), file.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    entries.sort_by_key(|&(used, ..)| Reverse(used));
    let mut total = 0;
    for (_, size, path) in entries {
        total += size;
        if total > max_bytes {
            // Another host may have removed it already.
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_cache_loses_its_least_recently_used_entries_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let entries = [1, 2, 3].map(|key| CacheEntry { folder, key: [key; 32] });
        let others = ["semel.db".into(), "semel-1.compiled".into(), file_name([4; 32]) + ".copy"];
        for name in &others {
            fs::write(folder.join(name), [0; 1000]).unwrap();
        }
        for (entry, seconds) in entries.iter().zip(1..) {
            entry.write(&[0; 68]).unwrap();
            let written = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            File::open(entry.path()).unwrap().set_modified(written).unwrap();
        }
        entries[0].read().unwrap();

        trim(folder, 200).unwrap();
        assert_eq!(entries.each_ref().map(|entry| entry.path().exists()), [true, false, true]);
        trim(folder, 0).unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), others.len());
        assert!(others.iter().all(|name| folder.join(name).exists()));
    }

    #[test]
    fn entry_with_a_changed_byte_or_under_another_key_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let [entry, other] = [1, 2].map(|key| CacheEntry { folder: folder.path(), key: [key; 32] });
        entry.write(b"code").unwrap();
        assert_eq!(entry.read().unwrap(), b"code");
        fs::copy(entry.path(), other.path()).unwrap();
        assert_eq!(other.read(), None);

        let mut bytes = fs::read(entry.path()).unwrap();
        bytes[1] ^= 1;
        fs::write(entry.path(), bytes).unwrap();
        assert_eq!(entry.read(), None);
    }
}
