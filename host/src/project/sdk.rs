//! A project's `.semel` folder: the contract, the SDK and its bindings, as this binary has them.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{
    Language, contract,
    files::{self, Files},
    generated::{Generated, create_ignored},
};

const CONTRACT: &str = "wit/handler.wit";

// `cargo package` leaves out any folder that holds a Cargo.toml, so this one consists of links.
static RUST: Dir = include_dir!("$CARGO_MANIFEST_DIR/host/src/project/rust-sdk");
static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/python");
static JAVASCRIPT: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/javascript");
static GO: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/go");
static C: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdk/c");

/// Brings the generated files up to date, and says whether any had to be written.
pub fn update(project: &Path, language: Language) -> Result<bool> {
    let folder = project.join(".semel");
    let root = Path::new("sdk").join(language.name());
    let mut files: Files =
        sources(language)?.into_iter().map(|(path, bytes)| (root.join(path), bytes)).collect();
    files.insert(CONTRACT.into(), contract::WIT.into());

    create_ignored(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    let mut generated = Generated::open(folder.clone());
    let old_contract = fs::read_to_string(folder.join(CONTRACT));
    if old_contract.is_ok_and(|text| text.contains("package semel:handler@")) {
        generated.adopt(&files);
    }
    generated.update(&files)
}

/// The files of a language's SDK, by their paths within it.
pub fn sources(language: Language) -> Result<Files> {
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
            (&GO, with_cheap_pins(contract::bindings(options.build(), "internal")?)?)
        }
        Language::C => {
            let options = wit_bindgen_c::Opts::default();
            (&C, contract::bindings(options.build(), "")?)
        }
    };
    Ok(files::embedded(sdk).into_iter().chain(bindings).collect())
}

/// Makes Go's bindings of the writes import the SDK's `memory` package, in place of the two that it
/// stands in for.
fn with_cheap_pins(mut bindings: Files) -> Result<Files> {
    const MEMORY: &str = r#""semel/internal/memory""#;
    let path = Path::new("internal/semel_handler_db/wit_bindings.go");
    let code = str::from_utf8(bindings.get(path).context("Go's bindings have moved")?)?
        .replace(r#""go.bytecodealliance.org/pkg/wit/runtime""#, MEMORY)
        .replace(r#""runtime""#, &format!("runtime {MEMORY}"));
    bindings.insert(path.into(), code.into());
    Ok(bindings)
}
