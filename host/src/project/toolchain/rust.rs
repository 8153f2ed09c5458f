//! Builds a Rust project with cargo.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::tool::{self, Tool};

const DEFAULT_TARGET: &str = "wasm32-wasip2";
const INSTALL: &str = "curl --proto '=https' -sSf https://sh.rustup.rs | sh";

/// The target that a Rust project is built for. Fails for a crate that is no handler.
pub fn target(project: &Path) -> Result<String> {
    let manifest: toml::Value = toml::from_str(&fs::read_to_string(project.join("Cargo.toml"))?)
        .context("cannot read Cargo.toml")?;
    let setting = |path: &[&str]| path.iter().try_fold(&manifest, |table, name| table.get(name));
    ensure!(
        setting(&["lib", "crate-type"]).is_some(),
        "{} is no handler project: its Cargo.toml has no `crate-type = [\"cdylib\"]` under [lib]. \
         Name the handler's folder.",
        project.display()
    );
    let target = setting(&["package", "metadata", "semel", "target"]).and_then(toml::Value::as_str);
    Ok(target.unwrap_or(DEFAULT_TARGET).into())
}

/// Returns the file that cargo built.
pub fn build(project: &Path) -> Result<PathBuf> {
    let target = &self::target(project)?;
    let rustc = Tool::new("rustc", INSTALL, project);
    let library = rustc.args(["--print", "target-libdir", "--target", target]).read()?;
    ensure!(
        Path::new(library.trim_end()).is_dir(),
        tool::missing(&format!("Rust's {target} target"), &format!("rustup target add {target}"))
    );

    let mut cargo = Tool::new("cargo", INSTALL, project)
        .args(["build", "--release", "--lib", "--target", target])
        .args(["--message-format", "json-render-diagnostics"]);
    // Panic messages would otherwise carry the builder's home folder into the component.
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    if let Some(home) = home.or_else(|| Some(env::home_dir()?.join(".cargo"))) {
        let flags = serde_json::json!([format!("--remap-path-prefix={}=cargo", home.display())]);
        cargo = cargo.args(["--config", &format!("build.rustflags={flags}")]);
    }

    #[derive(serde::Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let messages = cargo.read()?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    artifacts
        .flat_map(|artifact| artifact.filenames)
        .rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"))
        .context("cargo built no .wasm file. Set `crate-type = [\"cdylib\"]` under [lib].")
}
