//! A function that is added to a module, and calls its allocator for each of a list of requests.
//!
//! The list is at the start of the ledger: an alignment and a size for each request. The function
//! puts the address in the place of the alignment.

use wasm_encoder::{BlockType, Function, MemArg, ValType};
use wasmtime::{Result, ensure};

use super::marking::{LEDGER_INDEX, MARKS_START};

pub const EXPORT: &str = "semel:allocate";
const ENTRY: usize = 8;

pub struct Request {
    /// A power of two.
    pub align: u32,
    pub size: usize,
}

/// Its parameter is where the list ends.
pub fn function(realloc: u32) -> Function {
    let (end, at) = (0, 1);
    let field = |offset| MemArg { offset, align: 2, memory_index: LEDGER_INDEX };
    let mut function = Function::new([(1, ValType::I32)]);
    let mut code = function.instructions();
    code.loop_(BlockType::Empty).local_get(at).local_get(end).i32_lt_u().if_(BlockType::Empty);
    code.local_get(at).i32_const(0).i32_const(0);
    code.local_get(at).i32_load(field(0)).local_get(at).i32_load(field(4));
    code.call(realloc).i32_store(field(0));
    code.local_get(at).i32_const(ENTRY as i32).i32_add().local_set(at).br(1);
    code.end().end().end();
    function
}

/// Writes the list, and gives its end.
pub fn ask(ledger: &mut [u8], requests: &[Request]) -> Result<u32> {
    let entries = ledger[..MARKS_START].as_chunks_mut::<ENTRY>().0;
    ensure!(requests.len() <= entries.len(), "too many headers or attributes");
    for (entry, &Request { align, size }) in entries.iter_mut().zip(requests) {
        *entry = (u64::from(align) | u64::from(u32::try_from(size)?) << 32).to_le_bytes();
    }
    Ok((requests.len() * ENTRY) as u32)
}

pub fn answers(ledger: &[u8], end: u32) -> impl Iterator<Item = u32> {
    let entries = ledger[..end as usize].as_chunks::<ENTRY>().0;
    entries.iter().map(|entry| u64::from_le_bytes(*entry) as u32)
}
