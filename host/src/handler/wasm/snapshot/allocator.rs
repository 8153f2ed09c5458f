//! A small module that makes a whole list of allocations in one call.
//!
//! The host writes an alignment and a size for each into the shadow memory. The module calls the
//! guest's allocator, and overwrites each alignment with the address.

use wasm_encoder::{
    BlockType, CodeSection, EntityType, ExportKind, ExportSection, Function, FunctionSection,
    ImportSection, MemArg, TypeSection, ValType,
};
use wasmtime::{Result, ensure};

use super::shadow::{self, ALLOCATIONS, FLAGS};

/// The module's function. Its one parameter is the length of the list in bytes.
pub const EXPORT: &str = "allocate";
const ENTRY_BYTES: usize = 8;

pub struct Allocation {
    /// A power of two.
    pub align: u32,
    pub size: usize,
}

/// Generates the module. It imports the guest's allocator, and then the shadow memory.
pub fn module() -> Vec<u8> {
    let (end, at) = (0, 1);
    let field = |offset| MemArg { offset: ALLOCATIONS as u64 + offset, align: 2, memory_index: 0 };
    let mut function = Function::new([(1, ValType::I32)]);
    let mut code = function.instructions();
    code.loop_(BlockType::Empty).local_get(at).local_get(end).i32_lt_u().if_(BlockType::Empty);
    code.local_get(at).i32_const(0).i32_const(0);
    code.local_get(at).i32_load(field(0)).local_get(at).i32_load(field(4));
    code.call(0).i32_store(field(0));
    code.local_get(at).i32_const(ENTRY_BYTES as i32).i32_add().local_set(at).br(1);
    code.end().end().end();

    let (mut types, mut imports) = (TypeSection::new(), ImportSection::new());
    types.ty().function([ValType::I32; 4], [ValType::I32]);
    types.ty().function([ValType::I32], []);
    imports.import("", "realloc", EntityType::Function(0)).import("", "shadow", shadow::TYPE);
    let mut module = wasm_encoder::Module::new();
    module
        .section(&types)
        .section(&imports)
        .section(FunctionSection::new().function(1))
        .section(ExportSection::new().export(EXPORT, ExportKind::Func, 1))
        .section(CodeSection::new().function(&function));
    module.finish()
}

/// Writes the list, and returns its length in bytes.
pub fn write_requests(shadow: &mut [u8], requests: &[Allocation]) -> Result<u32> {
    let entries = shadow[ALLOCATIONS..FLAGS].as_chunks_mut::<ENTRY_BYTES>().0;
    ensure!(requests.len() <= entries.len(), "too many headers or attributes");
    for (entry, &Allocation { align, size }) in entries.iter_mut().zip(requests) {
        *entry = (u64::from(align) | u64::from(u32::try_from(size)?) << 32).to_le_bytes();
    }
    Ok((requests.len() * ENTRY_BYTES) as u32)
}

pub fn read_addresses(shadow: &[u8], length: u32) -> impl Iterator<Item = u32> {
    let entries = shadow[ALLOCATIONS..][..length as usize].as_chunks::<ENTRY_BYTES>().0;
    entries.iter().map(|entry| u64::from_le_bytes(*entry) as u32)
}
