//! Compiles a plugin file and checks it against the contract, or says what is wrong with it.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::{ComponentExportIndex, InstancePre};

use super::{
    Runtime,
    contract::HandlerPre,
    guest::Guest,
    runtime::Shared,
    snapshot::{self, LinkPlan},
};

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
    /// How to make an instance that can be restored to a snapshot, or why there can be none.
    pub plan: Result<Arc<LinkPlan>, String>,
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
    let Shared { cache, linker, shortcuts, .. } = &*runtime.0;
    let (threads, mut linker) = (compiler_threads(priority)?, linker.clone());
    let with_plan = match shortcuts {
        true => threads.install(|| snapshot::compile(cache, &mut linker, bytes)),
        false => Err(wasmtime::format_err!("the setting `shortcuts` is false")),
    };
    let (component, plan) = match with_plan {
        Ok((component, plan)) => (component, Ok(Arc::new(plan))),
        Err(why) => {
            let component = threads.install(|| cache.component(bytes)).map_err(|error| {
                anyhow!("{file} is half-written or invalid: {error:#}. {COPY_AGAIN}, or rebuild it")
            })?;
            (component, Err(why.root_cause().to_string()))
        }
    };

    let other_world = |detail: String| {
        anyhow!(
            "{file} was built for another world than semel:handler/handler: {detail}. Build \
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
             semel:handler@0.1 or 0.2, and WASI 0.2 without HTTP: remove the library or the build \
             option that adds it"
        )
    })?;
    // The generated bindings check the exports' types.
    HandlerPre::new(linked.clone()).map_err(|error| other_world(format!("{error:#}")))?;
    let (runtime, version) = (runtime.clone(), version_of(bytes));
    Ok(Code { runtime, version, linked, subscribe, handle, plan })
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
