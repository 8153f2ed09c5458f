//! Reads how a component connects its core modules to each other and to the host.
//!
//! A component is a list of definitions, each of which refers to earlier ones by their index. This
//! follows those indexes. It checks no types, which Wasmtime does for the same component.

use std::{collections::HashMap, ops::Range};

use wasmparser::{
    CanonicalFunction, CanonicalOption, ComponentAlias, ComponentExternalKind as Kind,
    ComponentTypeRef, ExternalKind, Instance, Parser, Payload,
};
use wasmtime::{Result, bail, ensure, error::Context as _};

use super::shadow;

/// What a module imports, or what the host calls.
#[derive(Clone)]
pub enum CoreItem<'a> {
    /// An export of the instance that an earlier [`Instantiation`] made.
    Export { instantiation: usize, name: &'a str },
    /// A function of the host, under the name by which a core module imports it, and the guest's
    /// function that allocates for its result.
    Host { interface: &'a str, name: String, realloc: Option<Box<CoreItem<'a>>> },
    /// Any other function.
    Unknown,
}

/// One instance of a core module.
pub struct Instantiation<'a> {
    pub module: usize,
    /// The core instance that provides the imports from each module name.
    arguments: HashMap<&'a str, u32>,
}

/// A function that the component exports.
#[derive(Clone)]
pub struct Lifted<'a> {
    pub function: CoreItem<'a>,
    pub memory: Option<CoreItem<'a>>,
    pub realloc: Option<CoreItem<'a>>,
    pub post_return: Option<CoreItem<'a>>,
}

/// A component's core modules, and what each of their instances imports.
#[derive(Default)]
pub struct Wiring<'a> {
    pub modules: Vec<&'a [u8]>,
    /// The component's other sections, in their order. Those nested within them are not listed.
    pub sections: Vec<Payload<'a>>,
    pub instantiations: Vec<Instantiation<'a>>,
    pub handle: Option<Lifted<'a>>,
    core_instances: Vec<CoreInstance<'a>>,
    /// The core functions, tables, memories, globals and tags.
    core_items: [Vec<CoreItem<'a>>; 5],
    instances: Vec<Definition<'a>>,
    functions: Vec<Definition<'a>>,
    types: Vec<Definition<'a>>,
}

enum CoreInstance<'a> {
    Instantiated(usize),
    Bundle(HashMap<&'a str, CoreItem<'a>>),
}

/// An instance, a function or a type of the component.
#[derive(Clone)]
enum Definition<'a> {
    Imported(&'a str),
    InImport { interface: &'a str, name: &'a str },
    Lifted(Box<Lifted<'a>>),
    Other,
}

impl<'a> Wiring<'a> {
    /// Reads a component. An error says what the component does that is not understood here.
    pub fn read(component: &'a [u8]) -> Result<Self> {
        let (mut wiring, mut depth) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(component) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::InstanceSection(_) if depth > 1 => bail!("it is made of other components"),
                _ if depth > 1 => {}
                Payload::ModuleSection { unchecked_range: range, .. } => {
                    wiring.modules.push(bytes_at(component, range)?);
                }
                Payload::CoreTypeSection(_) | Payload::ComponentStartSection { .. } => {
                    bail!("it has a section that the usual toolchains do not write")
                }
                section => {
                    wiring.read_section(&section)?;
                    wiring.sections.push(section);
                }
            }
        }
        Ok(wiring)
    }

    /// What an instantiation gives its module for one import.
    pub fn import(&self, of: &Instantiation, module: &str, name: &'a str) -> Result<CoreItem<'a>> {
        self.core_export(*of.arguments.get(module).context("an import is missing")?, name)
    }

    fn read_section(&mut self, section: &Payload<'a>) -> Result<()> {
        match section {
            Payload::InstanceSection(instances) => {
                instances.clone().into_iter().try_for_each(|it| self.add_core_instance(it?))?;
            }
            Payload::ComponentAliasSection(aliases) => {
                aliases.clone().into_iter().try_for_each(|it| self.add_alias(it?))?;
            }
            Payload::ComponentCanonicalSection(functions) => {
                functions.clone().into_iter().try_for_each(|it| self.add_function(it?))?;
            }
            Payload::ComponentTypeSection(types) => {
                for declared in types.clone() {
                    declared?;
                    self.types.push(Definition::Other);
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances.clone() {
                    instance?;
                    self.instances.push(Definition::Other);
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports.clone() {
                    let import = import?;
                    let definition = match (import.ty, import.name.implements) {
                        (ComponentTypeRef::Instance(_), None) => {
                            Definition::Imported(import.name.name)
                        }
                        _ => Definition::Other,
                    };
                    self.definitions(import.ty.kind())?.push(definition);
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports.clone() {
                    let export = export?;
                    let definitions = self.definitions(export.kind)?;
                    let definition = at(definitions, export.index)?.clone();
                    definitions.push(definition.clone());
                    if let (Definition::Lifted(lifted), "handle") = (definition, export.name.name) {
                        self.handle = Some(*lifted);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_core_instance(&mut self, instance: Instance<'a>) -> Result<()> {
        let instance = match instance {
            Instance::Instantiate { module_index, args } => {
                at(&self.modules, module_index)?;
                let arguments = args.iter().map(|it| (it.name, it.index)).collect();
                self.instantiations
                    .push(Instantiation { module: module_index as usize, arguments });
                CoreInstance::Instantiated(self.instantiations.len() - 1)
            }
            Instance::FromExports(exports) => {
                let items = exports.iter().map(|it| Ok((it.name, self.core(it.kind, it.index)?)));
                CoreInstance::Bundle(items.collect::<Result<_>>()?)
            }
        };
        self.core_instances.push(instance);
        Ok(())
    }

    fn add_alias(&mut self, alias: ComponentAlias<'a>) -> Result<()> {
        match alias {
            ComponentAlias::CoreInstanceExport { kind, instance_index, name } => {
                let item = self.core_export(instance_index, name)?;
                self.core_items[core_list(kind)].push(item);
            }
            ComponentAlias::InstanceExport { kind, instance_index, name } => {
                let definition = match *at(&self.instances, instance_index)? {
                    Definition::Imported(interface) => Definition::InImport { interface, name },
                    _ => Definition::Other,
                };
                self.definitions(kind)?.push(definition);
            }
            ComponentAlias::Outer { .. } => bail!("it has an outer alias"),
        }
        Ok(())
    }

    fn add_function(&mut self, function: CanonicalFunction) -> Result<()> {
        let item = match function {
            CanonicalFunction::Lift { core_func_index, options, .. } => {
                let lifted =
                    self.with_options(self.core(ExternalKind::Func, core_func_index)?, &options)?;
                self.functions.push(Definition::Lifted(Box::new(lifted)));
                return Ok(());
            }
            CanonicalFunction::Lower { func_index, options } => {
                let realloc = self.with_options(CoreItem::Unknown, &options)?.realloc.map(Box::new);
                match *at(&self.functions, func_index)? {
                    Definition::InImport { interface, name } => {
                        CoreItem::Host { interface, name: name.into(), realloc }
                    }
                    _ => CoreItem::Unknown,
                }
            }
            CanonicalFunction::ResourceDrop { resource } => match *at(&self.types, resource)? {
                Definition::InImport { interface, name } => CoreItem::Host {
                    interface,
                    name: format!("[resource-drop]{name}"),
                    realloc: None,
                },
                _ => CoreItem::Unknown,
            },
            _ => CoreItem::Unknown,
        };
        self.core_items[core_list(ExternalKind::Func)].push(item);
        Ok(())
    }

    fn with_options(
        &self,
        function: CoreItem<'a>,
        options: &[CanonicalOption],
    ) -> Result<Lifted<'a>> {
        use {CanonicalOption::*, ExternalKind::Func};
        let mut lifted = Lifted { function, memory: None, realloc: None, post_return: None };
        for option in options {
            match *option {
                Memory(index) => lifted.memory = Some(self.core(ExternalKind::Memory, index)?),
                Realloc(index) => lifted.realloc = Some(self.core(Func, index)?),
                PostReturn(index) => lifted.post_return = Some(self.core(Func, index)?),
                UTF16 | CompactUTF16 => bail!("its strings are not UTF-8"),
                other => ensure!(other == UTF8, "it has asynchronous functions"),
            }
        }
        Ok(lifted)
    }

    fn core(&self, kind: ExternalKind, index: u32) -> Result<CoreItem<'a>> {
        at(&self.core_items[core_list(kind)], index).cloned()
    }

    fn core_export(&self, instance: u32, name: &'a str) -> Result<CoreItem<'a>> {
        // Only the instrumented module has such an export, and it is not the guest's to call.
        ensure!(!name.starts_with(shadow::IMPORTS), "it uses a reserved name");
        match at(&self.core_instances, instance)? {
            &CoreInstance::Instantiated(instantiation) => {
                Ok(CoreItem::Export { instantiation, name })
            }
            CoreInstance::Bundle(items) => items.get(name).cloned().context("an import is missing"),
        }
    }

    fn definitions(&mut self, kind: Kind) -> Result<&mut Vec<Definition<'a>>> {
        match kind {
            Kind::Instance => Ok(&mut self.instances),
            Kind::Func => Ok(&mut self.functions),
            Kind::Type => Ok(&mut self.types),
            _ => bail!("it imports or exports a module, a component or a value"),
        }
    }
}

/// The part of a module or a component that one of its sections covers.
pub fn bytes_at(wasm: &[u8], range: Range<u64>) -> Result<&[u8]> {
    wasm.get(range.start as usize..range.end as usize).context("it is cut short")
}

fn core_list(kind: ExternalKind) -> usize {
    match kind {
        ExternalKind::Func | ExternalKind::FuncExact => 0,
        ExternalKind::Table => 1,
        ExternalKind::Memory => 2,
        ExternalKind::Global => 3,
        ExternalKind::Tag => 4,
    }
}

fn at<T>(list: &[T], index: u32) -> Result<&T> {
    list.get(index as usize).context("an index is out of range")
}
