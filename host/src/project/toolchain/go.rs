//! Builds a Go project with the go command.

use std::path::Path;

use anyhow::Result;

use super::tool::Tool;

const INSTALL: &str = "brew install go   # or Go 1.25 or later from https://go.dev/dl";

pub fn build(project: &Path, output: &Path) -> Result<()> {
    let go = || {
        let mut go = Tool::new("go", INSTALL, project);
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
