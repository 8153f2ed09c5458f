//! Runs each language's toolchain: a project's folder goes in, and a component comes out. Start
//! with [`component`]. Each language has a file here.

mod c;
mod go;
mod javascript;
mod python;
pub mod rust;
mod tool;

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{Language, contract::componentize, sdk};

/// Brings the project's SDK up to date, runs its toolchain, and returns the component's bytes.
pub fn component(project: &Path, language: Language) -> Result<Vec<u8>> {
    let sdk_changed = sdk::update(project, language)?;
    let scratch = tempfile::tempdir()?;
    let mut output = scratch.path().join("handler.wasm");
    match language {
        Language::Rust => output = rust::build(project)?,
        Language::Python => python::build(project, &output, sdk_changed)?,
        Language::Javascript => javascript::build(project, &output)?,
        Language::Go => go::build(project, &output)?,
        Language::C => c::build(project, &output)?,
    }
    let wasm = fs::read(&output).with_context(|| format!("cannot read {}", output.display()))?;
    componentize(wasm)
}
