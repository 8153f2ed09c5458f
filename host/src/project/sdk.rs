//! A project's `.semel` folder: the contract, the SDK and its bindings, as this binary has them.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{
    Language,
    contract::{self, Contract},
    files::{self, Files},
};

// `cargo package` leaves out any folder that holds a Cargo.toml, so this one is reached by links.
static RUST: Dir = include_dir!("$CARGO_MANIFEST_DIR/host/src/project/rust-sdk");
static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/python");
static JAVASCRIPT: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/javascript");
static GO: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/go");
static C: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/c");

/// Brings the folder up to date. If it is so already, it is not touched and compilers see no change.
pub fn provide(project: &Path, language: Language) -> Result<()> {
    let folder = project.join(".semel");
    let mut files = Files::from([
        (".gitignore".into(), b"# Written by `semel build`, which undoes any edit.\n*\n".into()),
        ("wit/handler.wit".into(), contract::WIT.into()),
    ]);
    let root = Path::new("sdk").join(language.to_string());
    files.extend(sources(language)?.into_iter().map(|(path, bytes)| (root.join(path), bytes)));

    if files.iter().all(|(path, bytes)| fs::read(folder.join(path)).is_ok_and(|old| old == *bytes))
    {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot renew {}", folder.display()))?;
    }
    files::write(&folder, &files)
}

fn sources(language: Language) -> Result<Files> {
    let (sdk, bindings) = match language {
        Language::Rust => (&RUST, Files::new()),
        Language::Python => (&PYTHON, Files::new()),
        Language::Javascript => (&JAVASCRIPT, Files::new()),
        Language::Go => {
            let options = wit_bindgen_go::Opts {
                pkg_name: Some("semel/internal".into()),
                format: wit_bindgen_go::Format::False,
                ..Default::default()
            };
            (&GO, Contract::parse()?.bindings(options.build(), "internal")?)
        }
        Language::C => {
            let options = wit_bindgen_c::Opts::default();
            (&C, Contract::parse()?.bindings(options.build(), "")?)
        }
    };
    Ok(files::embedded(sdk).into_iter().chain(bindings).collect())
}
