//! Splits a large module into its code and its memory, so that each is compiled and cached alone.
//!
//! A JavaScript handler is one module: the engine's code, which is the same in every build, and a
//! memory that holds the handler. A new version then does not compile the engine again.

use wasm_encoder::{
    ImportSection, MemoryType, RawSection,
    reencode::{Reencode, RoundtripReencoder},
};
use wasmparser::{DataKind, Parser, Payload};
use wasmtime::Result;

use super::{shadow, wiring::bytes_at};

/// The least code of a module that is split. One with less holds no engine, and its code changes
/// with each version.
const MIN_CODE_BYTES: u64 = 4 << 20;

/// A module that has been split.
pub struct Split<'a> {
    /// The module without its memory, which it imports as [`shadow::GUEST_MEMORY`].
    pub code: Vec<u8>,
    pub memory: MemoryType,
    /// The section with the memory's first contents.
    pub data: RawSection<'a>,
}

/// Splits a module if it is large, has imports, and only fills its one memory at the start.
pub fn split(module: &[u8]) -> Result<Option<Split<'_>>> {
    let payloads = Parser::new(0)
        .parse_all(module)
        .filter(|it| !matches!(it, Ok(Payload::CodeSectionEntry(_))));
    let payloads = payloads.collect::<Result<Vec<_>, _>>()?;
    let (mut memory, mut is_large, mut has_imports, mut is_filled) = (None, false, false, false);
    for payload in &payloads {
        match payload {
            Payload::ImportSection(_) => has_imports = true,
            Payload::MemorySection(it) if it.count() == 1 => {
                memory = it.clone().into_iter().next().transpose()?;
            }
            Payload::CodeSectionStart { range, .. } => {
                is_large = range.end - range.start >= MIN_CODE_BYTES;
            }
            Payload::DataSection(it) => {
                let mut kinds = it.clone().into_iter().map(|segment| segment.map(|it| it.kind));
                is_filled = kinds.all(|kind| matches!(kind, Ok(DataKind::Active { .. })));
            }
            _ => {}
        }
    }
    let Some(memory) = memory.filter(|_| is_large && has_imports && is_filled) else {
        return Ok(None);
    };

    let memory = RoundtripReencoder.memory_type(memory)?;
    let (mut code, mut data) = (wasm_encoder::Module::new(), None);
    for payload in payloads {
        let Some((id, range)) = payload.as_section() else { continue };
        let section = RawSection { id, data: bytes_at(module, range)? };
        match payload {
            Payload::ImportSection(it) => {
                let mut imports = ImportSection::new();
                RoundtripReencoder.parse_import_section(&mut imports, it)?;
                // The size is left out, as it differs between builds.
                let any_size = MemoryType { minimum: 1, ..memory };
                code.section(imports.import(shadow::IMPORTS, shadow::GUEST_MEMORY, any_size));
            }
            Payload::DataSection(_) => data = Some(section),
            Payload::MemorySection(_) | Payload::DataCountSection { .. } => {}
            _ => {
                code.section(&section);
            }
        }
    }
    Ok(data.map(|data| Split { code: code.finish(), memory, data }))
}
