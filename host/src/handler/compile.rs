//! Turns a file's bytes into code that fits the contract, or says why they do not.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::{ComponentExportIndex, InstancePre};

use super::{Runtime, contract::HandlerPre, direct::Direct, guest::Guest};

const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
const COPY_AGAIN: &str = "Copy it again, best under another name and then renamed";

/// A compiled and linked component. Clones share the machine code.
#[derive(Clone)]
pub struct Code {
    pub runtime: Runtime,
    pub version: String,
    pub linked: InstancePre<Guest>,
    pub subscribe: ComponentExportIndex,
    pub handle: ComponentExportIndex,
    pub direct: Option<Arc<Direct>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Somebody is waiting, and no group runs yet.
    Foreground,
    /// Gives way to running groups.
    Background,
}

pub fn version_of(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..6])
}

pub fn compile(
    runtime: &Runtime,
    file: &str,
    bytes: &[u8],
    priority: Priority,
) -> anyhow::Result<Code> {
    ensure!(!MAGIC.starts_with(bytes), "{file} is empty or half-written. {COPY_AGAIN}");
    ensure!(
        bytes.starts_with(MAGIC),
        "{file} is not WebAssembly. Build the handler with `semel build`, and use the file that \
         it writes"
    );
    ensure!(
        !bytes.starts_with(CORE_MODULE),
        "{file} is a core WebAssembly module, not a component. Build it with `semel build`, or \
         for the target wasm32-wasip2"
    );
    let (cache, threads) = (runtime.cache(), compiler_threads(priority)?);
    let component = threads.install(|| cache.component(bytes)).map_err(|error| {
        anyhow!("{file} is half-written or invalid: {error:#}. {COPY_AGAIN}, or rebuild it")
    })?;

    let other_world = |detail: String| {
        anyhow!(
            "{file} was built for another world than semel:handler/handler@0.1.0: {detail}. Build \
             it against the handler.wit that `semel new` writes"
        )
    };
    let export = |name: &str| {
        let index = component.get_export_index(None, name);
        index.ok_or_else(|| other_world(format!("it does not export `{name}`")))
    };
    let (subscribe, handle) = (export("subscribe")?, export("handle")?);
    let linked = match runtime.linker().instantiate_pre(&component) {
        Ok(linked) => linked,
        Err(error) => bail!(
            "{file} needs an import that is not offered: {error:#}. A handler may import only \
             semel:handler@0.1 and WASI 0.2 without HTTP: remove the library or the build option \
             that adds it"
        ),
    };
    // The generated bindings check the exports' types.
    HandlerPre::new(linked.clone()).map_err(|error| other_world(format!("{error:#}")))?;
    let direct = threads.install(|| Direct::compile(cache, bytes));
    let direct = direct.inspect_err(|why| tracing::debug!("{file} has no shortcut: {why:#}"));
    let (runtime, direct) = (runtime.clone(), direct.ok().map(Arc::new));
    Ok(Code { runtime, version: version_of(bytes), linked, subscribe, handle, direct })
}

/// Threads for one compilation, which take their memory with them when they end.
fn compiler_threads(priority: Priority) -> anyhow::Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new()
        .thread_name(|_| "plugin-compile".into())
        .start_handler(move |_| {
            // Only Linux gives a thread its own priority. A refusal costs nothing but fairness.
            if cfg!(target_os = "linux") && priority == Priority::Background {
                let _ = rustix::process::nice(5);
            }
        })
        .build()
        .context("cannot start the threads that compile plugins")
}
