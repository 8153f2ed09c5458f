//! Compiles a plugin file and checks it against the contract, or says what is wrong with it.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::{ComponentExportIndex, InstancePre};

use super::{Runtime, contract::HandlerPre, direct::DirectModule, guest::Guest, runtime::Shared};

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
    /// The component's core module, if it can be called directly.
    pub direct: Option<Arc<DirectModule>>,
}

/// The processor priority of a compilation.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Normal priority, for when somebody is waiting and no group is running yet.
    Foreground,
    /// Low priority, which gives way to running groups.
    Background,
}

/// A plugin's version: the first 12 hex digits of its file's SHA-256.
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
    let Shared { cache, linker, .. } = &*runtime.0;
    let threads = compiler_threads(priority)?;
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
    let linked = linker.instantiate_pre(&component).map_err(|error| {
        anyhow!(
            "{file} needs an import that is not offered: {error:#}. A handler may import only \
             semel:handler@0.1 and WASI 0.2 without HTTP: remove the library or the build option \
             that adds it"
        )
    })?;
    // The generated bindings check the exports' types.
    HandlerPre::new(linked.clone()).map_err(|error| other_world(format!("{error:#}")))?;
    let direct = threads.install(|| DirectModule::compile(cache, bytes));
    let direct = direct.inspect_err(|why| tracing::debug!("{file} has no shortcut: {why:#}"));
    let (runtime, direct) = (runtime.clone(), direct.ok().map(Arc::new));
    Ok(Code { runtime, version: version_of(bytes), linked, subscribe, handle, direct })
}

/// A thread pool for one compilation. Its threads end with it, which frees their memory.
fn compiler_threads(priority: Priority) -> anyhow::Result<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new()
        .thread_name(|_| "plugin-compile".into())
        .start_handler(move |_| {
            // Only Linux gives a thread its own priority. If that fails, only fairness suffers.
            if cfg!(target_os = "linux") && priority == Priority::Background {
                let _ = rustix::process::nice(5);
            }
        })
        .build()
        .context("cannot start the threads that compile plugins")
}
