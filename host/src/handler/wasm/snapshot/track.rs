//! Rewrites the instructions of one function, so that they record their changes in the shadow memory.
//!
//! Each store also sets the *dirty flag* of its block. `memory.size` and `memory.grow` leave out
//! the hidden pages. An instruction that changes a table or a segment says so, as that is not undone.

use wasm_encoder::{BlockType, Function, Instruction, InstructionSink, MemArg, ValType};

use super::shadow::{self, BLOCK, SPILL};

/// The types of the locals that each function gains, to hold a stored value. Two more follow, for
/// an address and a length.
const OPERANDS: [ValType; 5] =
    [ValType::I32, ValType::I64, ValType::F32, ValType::F64, ValType::V128];

/// A store's offset is rounded down to a multiple of this before it picks a flag. The stores to one
/// structure then compute the same flag, and can share that work. Leaving out their repeated flags
/// altogether would save under 3% of the machine code.
const OFFSET_STEP: u64 = 64;
const _: () = assert!(OFFSET_STEP as usize + size_of::<u128>() <= SPILL);

const SHIFT: i32 = BLOCK.ilog2() as i32;

/// The indexes, in the instrumented module, of its memory and of what it has gained.
#[derive(Clone, Copy)]
pub struct Added {
    pub memory: u32,
    pub shadow: u32,
    pub grow: u32,
    pub grow_type: u32,
}

impl Added {
    pub fn in_shadow(self, offset: usize) -> MemArg {
        MemArg { offset: offset as u64, align: 0, memory_index: self.shadow }
    }
}

/// A function that is being rewritten.
pub struct Tracked {
    function: Function,
    added: Added,
    first_added_local: u32,
}

impl Tracked {
    pub fn new(parameters: u32, mut locals: Vec<(u32, ValType)>, added: Added) -> Self {
        let first_added_local = parameters + locals.iter().map(|(count, _)| count).sum::<u32>();
        locals.extend(OPERANDS.map(|kind| (1, kind)));
        locals.push((2, ValType::I32));
        Self { function: Function::new(locals), added, first_added_local }
    }

    pub fn add(&mut self, instruction: &Instruction) {
        use Instruction::*;
        let added = self.added;
        let hidden_pages = added.in_shadow(shadow::HIDDEN_PAGES);
        match instruction {
            I32Store(at) | I32Store8(at) | I32Store16(at) => {
                self.store(instruction, ValType::I32, at);
            }
            I64Store(at) | I64Store8(at) | I64Store16(at) | I64Store32(at) => {
                self.store(instruction, ValType::I64, at);
            }
            F32Store(at) => self.store(instruction, ValType::F32, at),
            F64Store(at) => self.store(instruction, ValType::F64, at),
            V128Store(at)
            | V128Store8Lane { memarg: at, .. }
            | V128Store16Lane { memarg: at, .. }
            | V128Store32Lane { memarg: at, .. }
            | V128Store64Lane { memarg: at, .. } => self.store(instruction, ValType::V128, at),
            MemoryCopy { .. } | MemoryFill(_) | MemoryInit { .. } => self.store_many(instruction),
            MemorySize(_) => {
                self.keep(instruction).i32_const(0).i32_load(hidden_pages).i32_sub();
            }
            MemoryGrow(_) => {
                let mut code = self.function.instructions();
                code.i32_const(0).i32_load(hidden_pages);
                code.if_(BlockType::FunctionType(added.grow_type)).call(added.grow).else_();
                self.keep(instruction).end();
            }
            TableSet(_)
            | TableGrow(_)
            | TableFill(_)
            | TableCopy { .. }
            | TableInit { .. }
            | ElemDrop(_)
            | DataDrop(_) => {
                let changed = added.in_shadow(shadow::OTHER_CHANGES);
                self.keep(instruction).i32_const(0).i32_const(1).i32_store(changed);
            }
            _ => {
                self.keep(instruction);
            }
        }
    }

    pub fn finish(self) -> Function {
        self.function
    }

    fn keep(&mut self, instruction: &Instruction) -> InstructionSink<'_> {
        self.function.instruction(instruction).instructions()
    }

    fn operand(&self, kind: ValType) -> u32 {
        self.first_added_local + OPERANDS.iter().take_while(|other| **other != kind).count() as u32
    }

    fn address(&self) -> u32 {
        self.first_added_local + OPERANDS.len() as u32
    }

    /// For an instruction that takes an address and a value of at most 16 bytes.
    fn store(&mut self, instruction: &Instruction, kind: ValType, at: &MemArg) {
        let (address, value) = (self.address(), self.operand(kind));
        self.function.instructions().local_set(value).local_tee(address).local_get(value);
        self.keep(instruction);
        self.set_flag((at.offset - at.offset % OFFSET_STEP) as i32);
    }

    /// For an instruction that takes an address, a source and a length.
    fn store_many(&mut self, instruction: &Instruction) {
        let (address, source) = (self.address(), self.operand(ValType::I32));
        let (length, shadow) = (address + 1, self.added.shadow);
        self.function.instructions().local_set(length).local_set(source).local_set(address);
        self.read_last_byte(address, length);
        if let Instruction::MemoryCopy { .. } = instruction {
            self.read_last_byte(source, length);
        }
        self.function.instructions().local_get(address).local_get(source).local_get(length);
        self.keep(instruction);
        self.set_flag(0);
        let mut code = self.function.instructions();
        code.local_get(length).i32_const(SPILL as i32).i32_gt_u().if_(BlockType::Empty);
        code.local_get(address).i32_const(SHIFT).i32_shr_u();
        code.i32_const(shadow::FLAGS as i32).i32_add().i32_const(1);
        // From the block of the first byte to that of the last.
        code.local_get(address).local_get(length).i32_add().i32_const(1).i32_sub();
        code.i32_const(SHIFT).i32_shr_u().local_get(address).i32_const(SHIFT).i32_shr_u();
        code.i32_sub().i32_const(1).i32_add().memory_fill(shadow).end();
    }

    /// Traps if a range reaches into the hidden pages. Wasmtime copies and fills in the host's own
    /// code, where touching a hidden page would not trap, but end the process.
    fn read_last_byte(&mut self, start: u32, length: u32) {
        let byte = MemArg { offset: 0, align: 0, memory_index: self.added.memory };
        let mut code = self.function.instructions();
        code.local_get(start).local_get(length).i32_add();
        code.local_get(start).local_get(length).i32_or().i32_const(0).i32_ne();
        code.i32_sub().i32_load8_u(byte).drop();
    }

    /// Flags the last address plus `offset`. That sum cannot wrap, or the store would have trapped.
    fn set_flag(&mut self, offset: i32) {
        let (address, flags) = (self.address(), self.added.in_shadow(shadow::FLAGS));
        let mut code = self.function.instructions();
        code.local_get(address);
        if offset != 0 {
            code.i32_const(offset).i32_add();
        }
        code.i32_const(SHIFT).i32_shr_u().i32_const(1).i32_store8(flags);
    }
}
