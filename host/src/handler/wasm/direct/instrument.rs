//! Rewrites a module so that everything it changes can be found and undone.
//!
//! Each store instruction also sets a *dirty flag* for its block of memory. The flags are in an
//! added *shadow memory*, which the module's own code cannot address. Mutable globals are exported,
//! so that the host can reset them. A module that can change anything else is refused.

use wasm_encoder::{
    BlockType, CodeSection, ExportKind, ExportSection, Function, FunctionSection, MemArg,
    MemorySection, MemoryType, TypeSection, ValType,
    reencode::{Error, Reencode, utils},
};
use wasmparser::{
    CodeSectionReader, CustomSectionReader, ExportSectionReader, ExternalKind, FunctionBody,
    FunctionSectionReader, MemorySectionReader, Operator, Parser, TypeSectionReader, Validator,
    WasmFeatures, types::Types,
};
use wasmtime::{Result, ensure};

use super::allocator;

pub const SHADOW: &str = "semel:shadow";
pub const SHADOW_INDEX: u32 = 1;
/// Where the flags start: on the shadow memory's second page. The first is the [`allocator`]'s.
pub const FLAGS_START: usize = PAGE as usize;
/// The size of a block of memory. Flag N says that blocks N and N + 1 may have changed.
pub const BLOCK: usize = 512;
/// How much memory one page of flags covers. A store beyond it traps.
const TRACKED_BYTES: u64 = BLOCK as u64 * PAGE;
const PAGE: u64 = 64 << 10;

/// The allowed features. [`effect`] knows all their instructions that change memory or tables.
const FEATURES: WasmFeatures =
    WasmFeatures::WASM2.union(WasmFeatures::TAIL_CALL).union(WasmFeatures::EXTENDED_CONST);
/// Exports that wit-component would call in place of `cabi_realloc`.
const OTHER_ALLOCATORS: [&str; 3] =
    ["canonical_abi_realloc", "cabi_import_realloc", "cabi_export_realloc"];
/// The types of the locals that each function gains, to hold a stored value. Two more follow, for
/// an address and a length.
const OPERANDS: [ValType; 5] =
    [ValType::I32, ValType::I64, ValType::F32, ValType::F64, ValType::V128];

pub struct Instrumented {
    pub module: Vec<u8>,
    /// The names under which the mutable globals are exported.
    pub globals: Vec<String>,
}

pub fn instrument(module: &[u8]) -> Result<Instrumented> {
    let types = Validator::new_with_features(FEATURES).validate_all(module)?;
    let pages = types.as_ref().memory_at(0).initial;
    ensure!(pages * PAGE < TRACKED_BYTES, "it starts with too much memory");
    let mut instrumenter =
        Instrumenter { types, next_function: 0, realloc: None, globals: Vec::new() };
    let mut output = wasm_encoder::Module::new();
    instrumenter
        .parse_core_module(&mut output, Parser::new(0), module)
        .map_err(|error| wasmtime::format_err!("{error}"))?;
    Ok(Instrumented { module: output.finish(), globals: instrumenter.globals })
}

struct Instrumenter {
    types: Types,
    next_function: u32,
    realloc: Option<u32>,
    globals: Vec<String>,
}

type Reencoded<T = ()> = Result<T, Error<&'static str>>;

impl Reencode for Instrumenter {
    type Error = &'static str;

    fn parse_type_section(
        &mut self,
        types: &mut TypeSection,
        section: TypeSectionReader<'_>,
    ) -> Reencoded {
        utils::parse_type_section(self, types, section)?;
        types.ty().function([ValType::I32], []);
        Ok(())
    }

    fn parse_function_section(
        &mut self,
        functions: &mut FunctionSection,
        section: FunctionSectionReader<'_>,
    ) -> Reencoded {
        utils::parse_function_section(self, functions, section)?;
        functions.function(self.types.as_ref().core_type_count_in_module());
        Ok(())
    }

    fn parse_memory_section(
        &mut self,
        memories: &mut MemorySection,
        section: MemorySectionReader<'_>,
    ) -> Reencoded {
        utils::parse_memory_section(self, memories, section)?;
        let (minimum, maximum) = (2, Some(2));
        let (memory64, shared, page_size_log2) = (false, false, None);
        memories.memory(MemoryType { minimum, maximum, memory64, shared, page_size_log2 });
        Ok(())
    }

    fn parse_export_section(
        &mut self,
        exports: &mut ExportSection,
        section: ExportSectionReader<'_>,
    ) -> Reencoded {
        for export in section.clone().into_iter().flatten() {
            if OTHER_ALLOCATORS.contains(&export.name) {
                return Err(Error::UserError("it has more than one allocator"));
            }
            if (export.name, export.kind) == ("cabi_realloc", ExternalKind::Func) {
                self.realloc = Some(export.index);
            }
        }
        utils::parse_export_section(self, exports, section)?;
        exports.export(SHADOW, ExportKind::Memory, SHADOW_INDEX);
        let types = self.types.as_ref();
        exports.export(allocator::EXPORT, ExportKind::Func, types.function_count());
        for index in (0..types.global_count()).filter(|&index| types.global_at(index).mutable) {
            let name = format!("semel:global{index}");
            exports.export(&name, ExportKind::Global, index);
            self.globals.push(name);
        }
        Ok(())
    }

    fn start_section(&mut self, _: u32) -> Reencoded<u32> {
        Err(Error::UserError("it has a start function"))
    }

    /// Drops custom sections, as some refer to offsets in the code, which change.
    fn parse_custom_section(
        &mut self,
        _: &mut wasm_encoder::Module,
        _: CustomSectionReader<'_>,
    ) -> Reencoded {
        Ok(())
    }

    fn parse_code_section(
        &mut self,
        code: &mut CodeSection,
        section: CodeSectionReader<'_>,
    ) -> Reencoded {
        // Imported functions are numbered first.
        self.next_function = self.types.as_ref().function_count() - section.count();
        utils::parse_code_section(self, code, section)?;
        let realloc = self.realloc.ok_or(Error::UserError("it has no allocator"))?;
        code.function(&allocator::function(realloc));
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: FunctionBody<'_>) -> Reencoded {
        let signature = &self.types[self.types.as_ref().core_function_at(self.next_function)];
        let mut count = signature.unwrap_func().params().len() as u32;
        self.next_function += 1;
        let mut locals = Vec::new();
        for declared in body.get_locals_reader()? {
            let (several, kind) = declared?;
            count += several;
            locals.push((several, self.val_type(kind)?));
        }
        locals.extend(OPERANDS.map(|kind| (1, kind)));
        locals.push((2, ValType::I32));
        let mut function = InstrumentedFunction { code: Function::new(locals), first_added: count };

        let mut operators = body.get_operators_reader()?;
        while !operators.eof() {
            let start = operators.original_position();
            let operator = operators.read()?;
            let span = (start - body.range().start) as usize
                ..(operators.original_position() - body.range().start) as usize;
            let original = &body.as_bytes()[span];
            match effect(&operator) {
                Effect::None => function.keep(original),
                Effect::Store(kind, offset) => function.store(original, kind, offset as u32),
                Effect::StoreMany => function.store_many(original),
                Effect::Other => return Err(Error::UserError("it changes a table or a segment")),
            }
        }
        code.function(&function.code);
        Ok(())
    }
}

/// What an instruction changes, apart from locals and globals.
enum Effect {
    None,
    /// Takes an address and a value of this type, and stores at most 16 bytes at this offset.
    Store(ValType, u64),
    /// Takes an address, a source and a length.
    StoreMany,
    Other,
}

fn effect(operator: &Operator) -> Effect {
    use Operator::*;
    match operator {
        I32Store { memarg } | I32Store8 { memarg } | I32Store16 { memarg } => {
            Effect::Store(ValType::I32, memarg.offset)
        }
        I64Store { memarg }
        | I64Store8 { memarg }
        | I64Store16 { memarg }
        | I64Store32 { memarg } => Effect::Store(ValType::I64, memarg.offset),
        F32Store { memarg } => Effect::Store(ValType::F32, memarg.offset),
        F64Store { memarg } => Effect::Store(ValType::F64, memarg.offset),
        V128Store { memarg }
        | V128Store8Lane { memarg, .. }
        | V128Store16Lane { memarg, .. }
        | V128Store32Lane { memarg, .. }
        | V128Store64Lane { memarg, .. } => Effect::Store(ValType::V128, memarg.offset),
        MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } => Effect::StoreMany,
        TableSet { .. }
        | TableGrow { .. }
        | TableFill { .. }
        | TableCopy { .. }
        | TableInit { .. }
        | ElemDrop { .. }
        | DataDrop { .. } => Effect::Other,
        _ => Effect::None,
    }
}

struct InstrumentedFunction {
    code: Function,
    first_added: u32,
}

impl InstrumentedFunction {
    const SHIFT: i32 = BLOCK.ilog2() as i32;

    fn operand(&self, kind: ValType) -> u32 {
        self.first_added + OPERANDS.iter().take_while(|other| **other != kind).count() as u32
    }

    fn address(&self) -> u32 {
        self.first_added + OPERANDS.len() as u32
    }

    fn keep(&mut self, original: &[u8]) {
        self.code.raw(original.iter().copied());
    }

    fn store(&mut self, original: &[u8], kind: ValType, offset: u32) {
        let (address, value) = (self.address(), self.operand(kind));
        self.code.instructions().local_set(value).local_tee(address).local_get(value);
        self.keep(original);
        // A flag covers two blocks, so the offset can be rounded down. The stores to one structure
        // then compute the same flag, and can share that work.
        self.set_flag(offset - offset % (BLOCK as u32 / 2));
    }

    fn store_many(&mut self, original: &[u8]) {
        let (address, source) = (self.address(), self.operand(ValType::I32));
        let length = address + 1;
        let mut code = self.code.instructions();
        code.local_set(length).local_set(source);
        code.local_tee(address).local_get(source).local_get(length);
        self.keep(original);
        self.set_flag(0);
        let mut code = self.code.instructions();
        code.local_get(length).i32_const(BLOCK as i32).i32_gt_u().if_(BlockType::Empty);
        code.local_get(address).i32_const(Self::SHIFT).i32_shr_u();
        code.i32_const(FLAGS_START as i32).i32_add().i32_const(1);
        code.local_get(length).i32_const(Self::SHIFT).i32_shr_u().i32_const(1).i32_add();
        code.memory_fill(SHADOW_INDEX).end();
    }

    /// Flags the last address plus `offset`. That sum cannot wrap, or the store would have trapped.
    fn set_flag(&mut self, offset: u32) {
        let address = self.address();
        let mut code = self.code.instructions();
        code.local_get(address).i32_const(offset as i32).i32_add();
        code.i32_const(Self::SHIFT).i32_shr_u().i32_const(1);
        code.i32_store8(MemArg {
            offset: FLAGS_START as u64,
            align: 0,
            memory_index: SHADOW_INDEX,
        });
    }
}
