//! The *shadow memory*, in which instrumented code records what it changes.
//!
//! It is a second memory that all modules of an instance share, and that their own code cannot
//! address. Its first page holds a few words for the host, and the dirty flags follow.

use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, MemorySection, MemoryType,
    TypeSection, ValType,
};

use super::split::Split;

pub const PAGE: usize = 64 << 10;

/// The module name under which instrumented code imports [`MEMORY`] and [`GROW`].
pub const IMPORTS: &str = "semel:snapshot";
pub const MEMORY: &str = "shadow";
/// The guest's own memory, where it has been split from its code.
pub const GUEST_MEMORY: &str = "memory";
/// What stands in for `memory.grow` while there are hidden pages.
pub const GROW: &str = "grow";

/// The address of the number of *hidden pages*: those that an earlier event added to the memory.
pub const HIDDEN_PAGES: usize = 0;
/// The address of a word that is set once a table or a segment has changed.
pub const OTHER_CHANGES: usize = 4;
/// The address of a word that, if set, keeps a module's start function from running by itself.
pub const DEFER_START: usize = 8;
/// Where the host lists the allocations for an event.
pub const ALLOCATIONS: usize = 16;
/// Where the flags start. There is one byte for each [`BLOCK`] of the guest's memory.
pub const FLAGS: usize = PAGE;

pub const BLOCK: usize = 256;
/// A flag says that its block, and this many bytes after it, may have changed.
pub const SPILL: usize = 128;

/// The size, with flags for the largest memory and a page to spare. Unused pages cost nothing.
pub const BYTES: usize = FLAGS + (1 << 32) / BLOCK + PAGE;

pub const TYPE: MemoryType = MemoryType {
    minimum: (BYTES / PAGE) as u64,
    maximum: Some((BYTES / PAGE) as u64),
    memory64: false,
    shared: false,
    page_size_log2: None,
};

/// A module that provides the imports. Its [`GROW`] is for instances that never hide a page.
pub fn module(split: Option<&Split>) -> Vec<u8> {
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32], [ValType::I32]);
    let (mut memories, mut exports) = (MemorySection::new(), ExportSection::new());
    if let Some(split) = split {
        memories.memory(split.memory);
        exports.export(GUEST_MEMORY, ExportKind::Memory, 0);
    }
    exports.export(MEMORY, ExportKind::Memory, memories.len()).export(GROW, ExportKind::Func, 0);
    let mut grow = Function::new([]);
    grow.instructions().unreachable().end();
    let mut module = wasm_encoder::Module::new();
    module
        .section(&types)
        .section(FunctionSection::new().function(0))
        .section(memories.memory(TYPE))
        .section(&exports)
        .section(CodeSection::new().function(&grow));
    if let Some(split) = split {
        module.section(&split.data);
    }
    module.finish()
}

pub fn word(shadow: &[u8], address: usize) -> u32 {
    u32::from_le_bytes(*shadow[address..].first_chunk().expect("it is on the first page"))
}

pub fn set_word(shadow: &mut [u8], address: usize, value: u32) {
    shadow[address..][..4].copy_from_slice(&value.to_le_bytes());
}
