//! Rewrites a core module so that everything it changes can be found and undone.
//!
//! The module gains two imports (see `shadow.rs`), a second copy of its mutable globals, and the
//! exports that are named here. `track.rs` rewrites its instructions. It behaves as before.

use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, EntityType,
    ExportKind, ExportSection, Function, FunctionSection, GlobalSection, ImportSection,
    MemorySection, NameSection, StartSection, TableSection, TypeSection, ValType,
    reencode::{Error, Reencode},
};
use wasmparser::{
    FunctionBody, KnownCustom, Parser, Payload, TypeRef, Validator, WasmFeatures, types::Types,
};
use wasmtime::{Result, ensure};

use super::{
    shadow,
    track::{Added, Tracked},
};

/// Copies the module's mutable globals. A module that has none lacks this and [`RESTORE`].
pub const SAVE: &str = "semel:snapshot/save";
/// Sets the mutable globals to their copies.
pub const RESTORE: &str = "semel:snapshot/restore";
/// The module's start function, if it has one.
pub const START: &str = "semel:snapshot/start";

/// The code that decides what an instrumented module looks like. It is part of the cache's key, as
/// a module that was instrumented by another version of it could leave changes behind.
pub const VERSION: &str =
    concat!(include_str!("instrument.rs"), include_str!("track.rs"), include_str!("shadow.rs"));

/// The allowed features. `track.rs` knows all their instructions that change anything.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::RELAXED_SIMD);

pub fn instrument(module: &[u8]) -> Result<Vec<u8>> {
    let types = Validator::new_with_features(FEATURES).validate_all(module)?;
    let mut rewritten = Rewritten::default();
    let mut renumber = Renumber::default();
    for payload in Parser::new(0).parse_all(module) {
        rewritten.read(payload?, &mut renumber, &types)?;
    }
    rewritten.finish(&mut renumber, &types)
}

/// Moves the module's own functions and memory up by one, as the added imports come before them.
#[derive(Default)]
struct Renumber {
    imported_functions: u32,
    imported_memories: u32,
    imported_globals: u32,
}

impl Reencode for Renumber {
    type Error = std::convert::Infallible;

    fn function_index(&mut self, index: u32) -> Result<u32, Error> {
        Ok(index + u32::from(index >= self.imported_functions))
    }

    fn memory_index(&mut self, index: u32) -> Result<u32, Error> {
        Ok(index + u32::from(index >= self.imported_memories))
    }
}

impl Renumber {
    fn added(&self, types: &Types) -> Added {
        Added {
            memory: 1 - self.imported_memories,
            shadow: self.imported_memories,
            grow: self.imported_functions,
            grow_type: types.as_ref().core_type_count_in_module(),
        }
    }
}

/// The sections of the new module.
#[derive(Default)]
struct Rewritten {
    types: TypeSection,
    imports: ImportSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    globals: GlobalSection,
    exports: ExportSection,
    start: Option<u32>,
    elements: ElementSection,
    code: CodeSection,
    data: DataSection,
    names: NameSection,
}

impl Rewritten {
    fn read(&mut self, payload: Payload, to: &mut Renumber, types: &Types) -> Result<()> {
        match payload {
            Payload::TypeSection(it) => to.parse_type_section(&mut self.types, it)?,
            Payload::ImportSection(it) => {
                for import in it.clone().into_imports() {
                    match import?.ty {
                        TypeRef::Func(_) => to.imported_functions += 1,
                        TypeRef::Memory(_) => to.imported_memories += 1,
                        TypeRef::Global(_) => to.imported_globals += 1,
                        _ => {}
                    }
                }
                to.parse_import_section(&mut self.imports, it)?;
            }
            Payload::FunctionSection(it) => to.parse_function_section(&mut self.functions, it)?,
            Payload::TableSection(it) => to.parse_table_section(&mut self.tables, it)?,
            Payload::MemorySection(it) => to.parse_memory_section(&mut self.memories, it)?,
            Payload::GlobalSection(it) => to.parse_global_section(&mut self.globals, it)?,
            Payload::ExportSection(it) => {
                for export in it.clone() {
                    ensure!(!export?.name.starts_with(shadow::IMPORTS), "it uses a reserved name");
                }
                to.parse_export_section(&mut self.exports, it)?;
            }
            Payload::StartSection { func, .. } => self.start = Some(to.function_index(func)?),
            Payload::ElementSection(it) => to.parse_element_section(&mut self.elements, it)?,
            Payload::CodeSectionEntry(body) => self.read_function(body, to, types)?,
            Payload::DataSection(it) => to.parse_data_section(&mut self.data, it)?,
            // Names appear in backtraces. Other custom sections may refer to offsets in the code.
            Payload::CustomSection(it) => {
                if let KnownCustom::Name(names) = it.as_known() {
                    self.names = to.custom_name_section(names)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_function(
        &mut self,
        body: FunctionBody,
        to: &mut Renumber,
        types: &Types,
    ) -> Result<()> {
        let signature = types.as_ref().core_function_at(to.imported_functions + self.code.len());
        let parameters = types[signature].unwrap_func().params().len() as u32;
        let mut locals = Vec::new();
        for declared in body.get_locals_reader()? {
            let (count, kind) = declared?;
            locals.push((count, to.val_type(kind)?));
        }
        let mut function = Tracked::new(parameters, locals, to.added(types));
        let mut operators = body.get_operators_reader()?;
        while !operators.eof() {
            function.add(&to.parse_instruction(&mut operators)?);
        }
        self.code.function(&function.finish());
        Ok(())
    }

    fn finish(mut self, to: &mut Renumber, types: &Types) -> Result<Vec<u8>> {
        let added = to.added(types);
        self.types.ty().function([ValType::I32], [ValType::I32]);
        self.types.ty().function([], []);
        self.imports.import(shadow::IMPORTS, shadow::MEMORY, shadow::TYPE);
        self.imports.import(shadow::IMPORTS, shadow::GROW, EntityType::Function(added.grow_type));
        self.copy_globals(to, types)?;
        let start = self.start.map(|start| {
            self.exports.export(START, ExportKind::Func, start);
            let mut gate = Function::new([]);
            let mut code = gate.instructions();
            code.i32_const(0).i32_load(added.in_shadow(shadow::DEFER_START)).i32_eqz();
            code.if_(BlockType::Empty).call(start).end().end();
            self.add_function(&gate, added)
        });

        let mut module = wasm_encoder::Module::new();
        module.section(&self.types).section(&self.imports).section(&self.functions);
        module.section(&self.tables).section(&self.memories).section(&self.globals);
        module.section(&self.exports);
        if let Some(function_index) = start {
            module.section(&StartSection { function_index });
        }
        module.section(&self.elements).section(&DataCountSection { count: self.data.len() });
        module.section(&self.code).section(&self.data).section(&self.names);
        Ok(module.finish())
    }

    /// Adds a copy of each mutable global that the module defines, and the functions that use them.
    fn copy_globals(&mut self, to: &mut Renumber, types: &Types) -> Result<()> {
        let (mut save, mut restore) = (Function::new([]), Function::new([]));
        let count = types.as_ref().global_count();
        for global in to.imported_globals..count {
            let kind = to.global_type(types.as_ref().global_at(global))?;
            if kind.mutable {
                let copy = to.imported_globals + self.globals.len();
                self.globals.global(kind, &zero(kind.val_type));
                save.instructions().global_get(global).global_set(copy);
                restore.instructions().global_get(copy).global_set(global);
            }
        }
        if to.imported_globals + self.globals.len() > count {
            for (name, mut function) in [(SAVE, save), (RESTORE, restore)] {
                function.instructions().end();
                let index = self.add_function(&function, to.added(types));
                self.exports.export(name, ExportKind::Func, index);
            }
        }
        Ok(())
    }

    /// Adds a function without parameters or results, and returns its index.
    fn add_function(&mut self, function: &Function, added: Added) -> u32 {
        self.functions.function(added.grow_type + 1);
        self.code.function(function);
        added.grow + self.code.len()
    }
}

fn zero(kind: ValType) -> ConstExpr {
    match kind {
        ValType::I32 => ConstExpr::i32_const(0),
        ValType::I64 => ConstExpr::i64_const(0),
        ValType::F32 => ConstExpr::f32_const(0.0.into()),
        ValType::F64 => ConstExpr::f64_const(0.0.into()),
        ValType::V128 => ConstExpr::v128_const(0),
        ValType::Ref(reference) => ConstExpr::ref_null(reference.heap_type),
    }
}
