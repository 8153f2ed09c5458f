//! What is generated from `handler.wit`: a language's bindings, and a component from a core module.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::{
    WorldGenerator,
    wit_parser::{Resolve, WorldId, WorldKey},
};
use wit_component::{ComponentEncoder, DecodedWasm, StringEncoding};

use super::files::Files;

pub const WIT: &str = include_str!("../../../wit/handler.wit");

/// The four bytes after `\0asm` in a core module. A component has others.
const CORE_VERSION: [u8; 4] = [1, 0, 0, 0];

const NO_HANDLER: &str = "the code compiles, but is no handler. Name one with `semel::handler!` in \
                          Rust, or `semel.Subscribe` in Go";

fn parse() -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::default();
    let package = resolve.push_str("handler.wit", WIT)?;
    let world = resolve.select_world(&[package], Some("handler"))?;
    Ok((resolve, world))
}

/// Generates a language's bindings, as files under `folder`.
pub fn bindings(mut generator: Box<dyn WorldGenerator>, folder: &str) -> Result<Files> {
    let (mut resolve, world) = parse()?;
    let mut files = wit_bindgen_core::Files::default();
    generator.generate(&mut resolve, world, &mut files)?;
    Ok(files.iter().map(|(name, bytes)| (Path::new(folder).join(name), bytes.into())).collect())
}

/// Records the contract's world in a core module, for toolchains whose bindings do not.
pub fn embed(module: &mut Vec<u8>) -> Result<()> {
    let (resolve, world) = parse()?;
    wit_component::embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)
}

/// Wraps a core module, with the WASI adapter if it needs one. A component stays as it is.
/// Whatever has no `handle` is refused, so that it cannot replace a working plugin.
pub fn componentize(mut wasm: Vec<u8>) -> Result<Vec<u8>> {
    if wasm.get(4..8) == Some(&CORE_VERSION) {
        wasm = ComponentEncoder::default()
            .validate(true)
            .module(&wasm)?
            .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
            .encode()
            .context(NO_HANDLER)?;
    }
    let DecodedWasm::Component(resolve, world) = wit_component::decode(&wasm)? else {
        bail!(NO_HANDLER);
    };
    let handle = WorldKey::Name("handle".into());
    ensure!(resolve.worlds[world].exports.contains_key(&handle), NO_HANDLER);
    Ok(wasm)
}
