//! Rewrites a component to import its core modules, instead of holding them.
//!
//! Each module is then compiled once, for both ways of running it and for every version of a plugin
//! that has it. So a new version of a Python handler does not compile the interpreter again.

use std::collections::HashMap;

use wasm_encoder::{
    Component, ComponentAliasSection, ComponentImportSection, ComponentTypeRef, CoreTypeSection,
    EntityType, GlobalType, InstanceSection, MemoryType, ModuleArg, ModuleType, RawSection,
    RefType, TableType, ValType,
    reencode::{Reencode, ReencodeComponent},
};
use wasmparser::{Instance, Payload};
use wasmtime::{ExternType, Module, Result, bail};

use super::{shadow, wiring::bytes_at};

/// The name under which the module at this index of `modules` is imported.
pub fn import_name(index: usize) -> String {
    format!("semel-module{index}")
}

/// Writes the component's `sections` as a new one that imports `modules`. Those are the shadow's
/// module, and then the component's own, instrumented.
pub fn unbundle(component: &[u8], sections: &[Payload], modules: &[Module]) -> Result<Vec<u8>> {
    let (mut types, mut imports) = (CoreTypeSection::new(), ComponentImportSection::new());
    for (index, module) in modules.iter().enumerate() {
        types.ty().module(&module_type(module)?);
        imports.import(import_name(index), ComponentTypeRef::Module(index as u32));
    }
    let mut output = Component::new();
    output.section(&types).section(&imports);
    output.section(InstanceSection::new().instantiate(0, [] as [(&str, ModuleArg); 0]));

    for payload in sections {
        match payload {
            Payload::CustomSection(_) => {}
            Payload::InstanceSection(section) => {
                let mut instances = InstanceSection::new();
                for instance in section.clone() {
                    add_instance(&mut instances, instance?)?;
                }
                output.section(&instances);
            }
            Payload::ComponentAliasSection(section) => {
                let mut aliases = ComponentAliasSection::new();
                AfterShadow.parse_component_alias_section(&mut aliases, section.clone())?;
                output.section(&aliases);
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    output.section(&RawSection { id, data: bytes_at(component, range)? });
                }
            }
        }
    }
    Ok(output.finish())
}

/// Moves core modules and instances up by one, as the shadow's come first.
struct AfterShadow;

impl Reencode for AfterShadow {
    type Error = std::convert::Infallible;
}

impl ReencodeComponent for AfterShadow {
    fn instance_index(&mut self, index: u32) -> u32 {
        index.saturating_add(1)
    }
}

fn add_instance(instances: &mut InstanceSection, instance: Instance) -> Result<()> {
    let Instance::Instantiate { module_index, args } = instance else {
        return Ok(AfterShadow.parse_instance(instances, instance)?);
    };
    let own = args.iter().map(|it| (it.name, AfterShadow.instance_index(it.index)));
    let all: Vec<_> = own.chain([(shadow::IMPORTS, 0)]).collect();
    let arguments = all.into_iter().map(|(name, index)| (name, ModuleArg::Instance(index)));
    instances.instantiate(module_index + 1, arguments);
    Ok(())
}

fn module_type(module: &Module) -> Result<ModuleType> {
    let mut described = Described::default();
    for import in module.imports() {
        let entity = described.entity(import.ty())?;
        described.module.import(import.module(), import.name(), entity);
    }
    for export in module.exports() {
        let entity = described.entity(export.ty())?;
        described.module.export(export.name(), entity);
    }
    Ok(described.module)
}

/// A module's type, as far as it has been written.
#[derive(Default)]
struct Described {
    module: ModuleType,
    signatures: HashMap<[Vec<ValType>; 2], u32>,
}

impl Described {
    fn entity(&mut self, kind: ExternType) -> Result<EntityType> {
        let shared = false;
        Ok(match kind {
            ExternType::Func(function) => {
                let parameters = function.params().map(|it| value_type(&it));
                let results = function.results().map(|it| value_type(&it));
                let signature = self.signatures.entry([parameters.collect(), results.collect()]);
                EntityType::Function(*signature.or_insert_with_key(|[parameters, results]| {
                    self.module.ty().function(parameters.clone(), results.clone());
                    self.module.type_count() - 1
                }))
            }
            ExternType::Global(global) => {
                let mutable = global.mutability().is_var();
                GlobalType { val_type: value_type(global.content()), mutable, shared }.into()
            }
            ExternType::Table(table) => {
                let (minimum, maximum) = (table.minimum(), table.maximum());
                TableType {
                    element_type: RefType::FUNCREF,
                    minimum,
                    maximum,
                    table64: false,
                    shared,
                }
                .into()
            }
            ExternType::Memory(memory) => {
                MemoryType { minimum: memory.minimum(), maximum: memory.maximum(), ..shadow::TYPE }
                    .into()
            }
            ExternType::Tag(_) => bail!("it uses exceptions"),
        })
    }
}

/// The runtime is built without garbage collection, so the only references are to functions.
fn value_type(kind: &wasmtime::ValType) -> ValType {
    match kind {
        wasmtime::ValType::I32 => ValType::I32,
        wasmtime::ValType::I64 => ValType::I64,
        wasmtime::ValType::F32 => ValType::F32,
        wasmtime::ValType::F64 => ValType::F64,
        wasmtime::ValType::V128 => ValType::V128,
        wasmtime::ValType::Ref(_) => ValType::FUNCREF,
    }
}
