//! Builds handler projects with the real `semel build`, away from the checkout.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::support::{Ran, repository, semel};

/// Whatever decides a build's result, besides the project and its SDK.
const BUILD_INPUTS: [&str; 4] =
    ["wit", "host/src/project/contract.rs", "host/src/project/sdk.rs", "tests/toolchains"];

/// Declares one test per language, in a module named for the function that each of them calls.
macro_rules! for_languages {
    ($test:ident: $($language:ident),+) => {
        mod $test {
            $(#[test]
            fn $language() {
                super::$test(stringify!($language));
            })+
        }
    };
}
pub(crate) use for_languages;

pub fn cache() -> PathBuf {
    dirs::cache_dir().unwrap().join("semel")
}

/// Runs the binary, with one target folder for all Rust guests.
pub fn run(folder: &Path, arguments: &[&str]) -> Ran {
    Ran::of(semel(folder).args(arguments).env("CARGO_TARGET_DIR", cache().join("guests")))
}

/// The project's component. It is built again only when a source that goes into it has changed,
/// as JavaScript takes most of a minute.
pub fn built(language: &str, project: &Path) -> PathBuf {
    let mut hash = Sha256::new();
    let sdk = repository("sdk").join(language);
    let toolchain = repository(&format!("host/src/project/toolchain/{language}.rs"));
    for root in BUILD_INPUTS.map(repository).iter().chain(&[sdk, toolchain, project.into()]) {
        for file in sources(root) {
            hash.update(file.strip_prefix(root).unwrap().as_os_str().as_encoded_bytes());
            hash.update(fs::read(file).unwrap());
        }
    }
    let folder = cache().join("built").join(&hex::encode(hash.finalize())[..16]);
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();

    let component = folder.join("handler.wasm");
    if !component.exists() {
        let scratch = tempfile::tempdir().unwrap();
        for file in sources(project) {
            let copy = scratch.path().join("handler").join(file.strip_prefix(project).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(file).unwrap()).unwrap();
        }
        run(scratch.path(), &["build", "handler", "--plugins", folder.to_str().unwrap()]).ok();
    }
    component
}

/// The files under `path` that git would keep.
fn sources(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let is_generated =
        |path: &PathBuf| [".semel", "target"].iter().any(|name| path.ends_with(name));
    let mut files: Vec<_> =
        entries.filter(|path| !is_generated(path)).flat_map(|path| sources(&path)).collect();
    files.sort();
    files
}
