//! Builds a C project with clang.

use std::{env, fs, path::Path};

use anyhow::Result;

use super::tool::{self, Tool};
use crate::project::{Language, sdk};

const INSTALL: &str = "sudo apt-get install clang lld wasi-libc libclang-rt-dev-wasm32   \
                       # or set WASI_SDK_PATH to a wasi-sdk";
/// The linker flag that puts the SDK's `guards.c` in front of these functions of the C library.
const GUARDS: &str =
    "-Wl,--wrap=__secs_to_zone,--wrap=setlocale,--wrap=newlocale,--wrap=strcoll,--wrap=iconv";

pub fn build(project: &Path, output: &Path) -> Result<()> {
    const SDK: &str = ".semel/sdk/c";
    let (program, target) = match env::var_os("WASI_SDK_PATH") {
        Some(wasi_sdk) => (Path::new(&wasi_sdk).join("bin/clang"), "--target=wasm32-wasip1"),
        None => ("clang".into(), "--target=wasm32-wasi"),
    };
    let clang = || {
        Tool::new(&program, INSTALL, project)
            .args([target, "-mexec-model=reactor", "-o"])
            .args([output])
    };
    // A clang without its WebAssembly parts fails with a linker error that names none of them.
    clang()
        .args(["-w", "-xc", "/dev/null"])
        .run()
        .map_err(|_| anyhow::anyhow!(tool::missing("clang with WASI's C library", INSTALL)))?;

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
    clang().args(["-O2", "-Wall", "-I", SDK, link, GUARDS]).args(sources).run()
}
