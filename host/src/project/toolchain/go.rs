//! Builds a Go project with the go command.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result};
use wasmparser::{KnownCustom, Name, Operator, Parser, Payload};

use super::tool::Tool;
use crate::project::contract;

const INSTALL: &str = "brew install go   # or Go 1.25 or later from https://go.dev/dl";

pub fn build(project: &Path, output: &Path) -> Result<()> {
    let go = || {
        let mut go = Tool::new("go", INSTALL, project);
        go.command.env("GOOS", "wasip1").env("GOARCH", "wasm");
        go
    };
    // With `-e` a broken package is listed too, and the build then says what is wrong with it.
    let list = || go().args(["list", "-e", "-buildvcs=false"]);
    let imports =
        r#"{{if not .Standard}}{{.DefaultGODEBUG}} {{.ImportPath}} {{join .Imports " "}}{{end}}"#;
    let packages = list().args(["-deps", "-f", imports]).read()?;
    // The flag replaces the tags in GOFLAGS, so it repeats them.
    let given = list().args(["-f", "{{range context.BuildTags}}{{.}},{{end}}", "unsafe"]).read()?;
    // Unlike an import of time/tzdata, the tag has the zones ready before any package starts.
    let mut tags = format!("-tags={}timetzdata", given.trim());
    // The first setting asks math/rand for a fixed sequence, which the SDK would replace.
    if packages.contains("randautoseed=0") || packages.lines().any(may_seed_unseen) {
        tags += ",semel_seed_at_start";
    }
    let build = go().args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", &tags]);
    // The bindings and the SDK reach into the runtime by its link names.
    build.args(["-ldflags=-w -checklinkname=0", "-o"]).args([output]).run()?;

    let mut module = fs::read(output).context("go wrote no module")?;
    // A package other than `main` gives an archive, which the caller refuses.
    if Parser::is_core_wasm(&module) {
        load_zones_without_wall_clock(&mut module)?;
    }
    contract::embed(&mut module)?;
    Ok(fs::write(output, module)?)
}

/// Makes Go read the monotonic clock, in place of the wall clock, when it loads a time zone.
///
/// The reading only chooses which of the zone's periods is cached, so any number will do. But
/// start-up code that reads the wall clock has to run again for each event. Both clocks take no
/// argument, and leave their first result in the same place. A module in which the call cannot be
/// replaced stays as it is, which is slower and still right.
fn load_zones_without_wall_clock(module: &mut [u8]) -> Result<()> {
    let (mut imported, mut bodies, mut indices) = (0, Vec::new(), HashMap::new());
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            // Go imports nothing but functions, and names each in an entry of its own.
            Payload::ImportSection(imports) => imported = imports.count(),
            Payload::CodeSectionEntry(body) => bodies.push(body),
            Payload::CustomSection(section) => {
                let KnownCustom::Name(parts) = section.as_known() else { continue };
                for part in parts {
                    let Name::Function(names) = part? else { continue };
                    indices.extend(names.into_iter().flatten().map(|it| (it.name, it.index)));
                }
            }
            _ => {}
        }
    }
    let names = ["time.LoadLocationFromTZData", "time.runtimeNow", "time.runtimeNano"];
    let [Some(&loader), Some(&wall), Some(&monotonic)] = names.map(|name| indices.get(name)) else {
        return Ok(());
    };
    let mut code = bodies[(loader - imported) as usize].get_operators_reader()?;
    while !code.eof() {
        let start = code.original_position();
        if code.read()? == (Operator::Call { function_index: wall }) {
            let operand = start as usize + 1..code.original_position() as usize;
            overwrite_leb128(&mut module[operand], monotonic);
            break;
        }
    }
    Ok(())
}

/// Replaces a number in LEB128 with another, if that fits in the same bytes.
fn overwrite_leb128(bytes: &mut [u8], number: u32) {
    let mut rest = number;
    if u64::from(number) >> (7 * bytes.len()) == 0 {
        for byte in bytes {
            *byte = (*byte & 0x80) | (rest & 0x7f) as u8;
            rest >>= 7;
        }
    }
}

/// Whether a Go package, given as its path and imports, could draw a random seed as it starts,
/// without the SDK noticing. The SDK watches math/rand, but only from its own start, which precedes
/// its importers'.
fn may_seed_unseen(imports: &str) -> bool {
    let has = |path| imports.split(' ').any(|import| import == path);
    let is_watched = has("semel") || has("semel/internal/seed");
    has("hash/maphash") || (has("math/rand") || has("math/rand/v2")) && !is_watched
}
