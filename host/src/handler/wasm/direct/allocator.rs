//! A function that is added to the module, and makes a whole list of allocations in one call.
//!
//! The host writes an alignment and a size for each at the start of the shadow memory. The function
//! calls the module's allocator, and overwrites each alignment with the address.

use wasm_encoder::{BlockType, Function, MemArg, ValType};
use wasmtime::{Result, ensure};

use super::instrument::{FLAGS_START, SHADOW_INDEX};

pub const EXPORT: &str = "semel:allocate";
const ENTRY_BYTES: usize = 8;

pub struct Allocation {
    /// A power of two.
    pub align: u32,
    pub size: usize,
}

/// Generates the function. Its one parameter is the address at which the list ends.
pub fn function(realloc: u32) -> Function {
    let (end, at) = (0, 1);
    let field = |offset| MemArg { offset, align: 2, memory_index: SHADOW_INDEX };
    let mut function = Function::new([(1, ValType::I32)]);
    let mut code = function.instructions();
    code.loop_(BlockType::Empty).local_get(at).local_get(end).i32_lt_u().if_(BlockType::Empty);
    code.local_get(at).i32_const(0).i32_const(0);
    code.local_get(at).i32_load(field(0)).local_get(at).i32_load(field(4));
    code.call(realloc).i32_store(field(0));
    code.local_get(at).i32_const(ENTRY_BYTES as i32).i32_add().local_set(at).br(1);
    code.end().end().end();
    function
}

/// Writes the list, and returns the address at which it ends.
pub fn write_requests(shadow: &mut [u8], requests: &[Allocation]) -> Result<u32> {
    let entries = shadow[..FLAGS_START].as_chunks_mut::<ENTRY_BYTES>().0;
    ensure!(requests.len() <= entries.len(), "too many headers or attributes");
    for (entry, &Allocation { align, size }) in entries.iter_mut().zip(requests) {
        *entry = (u64::from(align) | u64::from(u32::try_from(size)?) << 32).to_le_bytes();
    }
    Ok((requests.len() * ENTRY_BYTES) as u32)
}

pub fn read_addresses(shadow: &[u8], end: u32) -> impl Iterator<Item = u32> {
    let entries = shadow[..end as usize].as_chunks::<ENTRY_BYTES>().0;
    entries.iter().map(|entry| u64::from_le_bytes(*entry) as u32)
}
