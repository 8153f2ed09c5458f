//! How each language's toolchain turns a project into a component.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    Language,
    contract::{Contract, componentize},
    files,
    generated::Generated,
    sdk,
    tool::{self, Tool},
};

const DEFAULT_RUST_TARGET: &str = "wasm32-wasip2";

/// Brings the project's SDK up to date, runs its toolchain, and returns the component's bytes.
pub fn component(project: &Path, language: Language) -> Result<Vec<u8>> {
    let sdk_changed = sdk::provide(project, language)?;
    let scratch = tempfile::tempdir()?;
    let mut output = scratch.path().join("handler.wasm");
    match language {
        Language::Rust => output = rust(project)?,
        Language::Python => python(project, &output, sdk_changed)?,
        Language::Javascript => javascript(project, &output)?,
        Language::Go => go(project, &output)?,
        Language::C => c(project, &output)?,
    }
    let mut wasm =
        fs::read(&output).with_context(|| format!("cannot read {}", output.display()))?;
    if language == Language::Go {
        Contract::parse()?.embed(&mut wasm)?;
    }
    componentize(wasm)
}

/// The target that a Rust project is built for. Fails for a crate that is no handler.
pub fn rust_target(project: &Path) -> Result<String> {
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
    Ok(target.unwrap_or(DEFAULT_RUST_TARGET).into())
}

/// Returns the file that cargo built.
fn rust(project: &Path) -> Result<PathBuf> {
    let target = &rust_target(project)?;
    let rustc = Tool::new("rustc", tool::INSTALL_RUST, project);
    let library = rustc.args(["--print", "target-libdir", "--target", target]).read()?;
    ensure!(
        Path::new(library.trim_end()).is_dir(),
        tool::missing(&format!("Rust's {target} target"), &format!("rustup target add {target}"))
    );

    let mut cargo = Tool::new("cargo", tool::INSTALL_RUST, project)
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

fn python(project: &Path, output: &Path, sdk_changed: bool) -> Result<()> {
    let componentize_py = || {
        Tool::new("componentize-py", tool::INSTALL_COMPONENTIZE_PY, project).args([
            "--quiet",
            "--wit-path",
            ".semel/wit",
            "--world",
            "handler",
        ])
    };
    // The build makes its own bindings. These are for editors and type checkers.
    let folder = project.join(".semel/bindings");
    if sdk_changed || !folder.exists() {
        let scratch = output.with_file_name("bindings");
        componentize_py().args(["bindings"]).args([&scratch]).run()?;
        let (bindings, mut generated) = (files::read(&scratch)?, Generated::open(folder));
        generated.adopt(&bindings);
        generated.update(&bindings)?;
    }
    componentize_py()
        .args(["componentize", "semel_main", "-p", ".semel/sdk/python", "-p", ".", "--output"])
        .args([output])
        .run()
}

fn javascript(project: &Path, output: &Path) -> Result<()> {
    Tool::new("jco", tool::INSTALL_JCO, project)
        .args(["componentize", ".semel/sdk/javascript/main.js"])
        .args(["--bundle", "--bundle-config", ".semel/sdk/javascript/bundle.mjs"])
        .args(["--wit", ".semel/wit", "--world-name", "handler"])
        .args(["--disable", "http", "--disable", "fetch-event", "--out"])
        .args([output])
        // Its stdout is dropped, as it only names the temporary output file.
        .read()
        .map(drop)
}

fn go(project: &Path, output: &Path) -> Result<()> {
    let go = || {
        let mut go = Tool::new("go", tool::INSTALL_GO, project);
        go.command.env("GOOS", "wasip1").env("GOARCH", "wasm");
        go
    };
    // With `-e` a broken package is listed too, and the build then says what is wrong with it.
    let imports =
        r#"{{if not .Standard}}{{.DefaultGODEBUG}} {{.ImportPath}} {{join .Imports " "}}{{end}}"#;
    let packages = go().args(["list", "-e", "-deps", "-buildvcs=false", "-f", imports]).read()?;
    let mut build = go().args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false"]);
    // The first setting asks math/rand for a fixed sequence, which the SDK would replace.
    if packages.contains("randautoseed=0") || packages.lines().any(may_seed_unseen) {
        build = build.args(["-tags=semel_seed_at_start"]);
    }
    // The bindings and the SDK reach into the runtime by its link names.
    build.args(["-ldflags=-s -w -checklinkname=0", "-o"]).args([output]).run()
}

/// Whether a Go package, given as its path and imports, could draw a random seed as it starts, without the SDK
/// noticing. The SDK watches math/rand, but only from its own start, which precedes its importers'.
fn may_seed_unseen(imports: &str) -> bool {
    let has = |path| imports.split(' ').any(|import| import == path);
    let is_watched = has("semel") || has("semel/internal/seed");
    has("hash/maphash") || (has("math/rand") || has("math/rand/v2")) && !is_watched
}

fn c(project: &Path, output: &Path) -> Result<()> {
    const SDK: &str = ".semel/sdk/c";
    let (program, target) = match env::var_os("WASI_SDK_PATH") {
        Some(wasi_sdk) => (Path::new(&wasi_sdk).join("bin/clang"), "--target=wasm32-wasip1"),
        None => ("clang".into(), "--target=wasm32-wasi"),
    };
    let clang = || {
        Tool::new(&program, tool::INSTALL_CLANG, project)
            .args([target, "-mexec-model=reactor", "-o"])
            .args([output])
    };
    // A clang without its WebAssembly parts fails with a linker error that names none of them.
    clang().args(["-w", "-xc", "/dev/null"]).run().map_err(|_| {
        anyhow::anyhow!(tool::missing("clang with WASI's C library", tool::INSTALL_CLANG))
    })?;

    let mut sources: Vec<_> =
        sdk::sources(Language::C)?.keys().map(|file| Path::new(SDK).join(file)).collect();
    for file in fs::read_dir(project)? {
        sources.push(Path::new(".").join(file?.file_name()));
    }
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.push(Path::new(SDK).join("handler_component_type.o"));
    sources.sort();
    // With the stack first, an overflow traps instead of running into the handler's data.
    let link = "-Wl,--strip-debug,--stack-first,-z,stack-size=1048576";
    clang().args(["-O2", "-Wall", "-I", SDK, link]).args(sources).run()
}
