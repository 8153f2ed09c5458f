//! Instantiates a component's core modules and connects them, as its [`Wiring`] says.

use wasmtime::{
    Caller, Extern, Func, FuncType, Instance, Module, ModuleExport, Result, Store, TypedFunc, bail,
    ensure, error::Context as _,
};

use super::{
    allocator,
    call::{Realloc, State},
    contract, instrument,
    memory::TrackedMemory,
    shadow, wasi,
    wiring::{CoreItem, Wiring},
};
use crate::{
    handler::wasm::runtime::{CORE_INSTANCES_PER_SLOT, TABLES_PER_SLOT},
    model::Contract,
};

/// The most tables and core instances. A slot of the pool has room for two such instances.
pub const MAX_TABLES: u32 = TABLES_PER_SLOT / 4;
pub const MAX_CORE_INSTANCES: u32 = CORE_INSTANCES_PER_SLOT / 4;

/// The compiled modules of a component, and where each of their imports comes from.
pub struct LinkPlan {
    shadow: Module,
    allocator: Module,
    steps: Vec<(Module, Vec<Import>)>,
    memory: Export,
    realloc: Export,
    handle: Export,
    post_return: Option<Export>,
}

/// An export of the instance that one of the steps makes.
#[derive(Clone, Copy)]
struct Export {
    step: usize,
    index: ModuleExport,
}

enum Import {
    Export(Export),
    /// A memory of the shadow's module.
    Memory(ModuleExport),
    Grow,
    /// A function of the host. Its interface and name are empty if they are unknown.
    Host {
        interface: String,
        name: String,
        realloc: Option<Export>,
        signature: FuncType,
    },
}

/// The instances of all modules, and their functions that the host calls.
pub struct Linked {
    pub memory: TrackedMemory,
    pub allocate: TypedFunc<u32, ()>,
    pub handle: TypedFunc<u32, u32>,
    pub post_return: Option<TypedFunc<u32, ()>>,
    /// The start function of the last module, which runs the guest's start-up code. It has not run.
    pub start: Option<TypedFunc<(), ()>>,
    pub save_globals: Vec<TypedFunc<(), ()>>,
    pub restore_globals: Vec<TypedFunc<(), ()>>,
}

impl LinkPlan {
    /// Finds each import's origin. `modules` are the shadow's module, and then the component's own,
    /// instrumented.
    pub fn new(wiring: &Wiring, modules: &[Module], allocator: Module) -> Result<Self> {
        let module_of = |step: usize| &modules[1 + wiring.instantiations[step].module];
        let export = |item: &CoreItem| match *item {
            CoreItem::Export { instantiation: step, name } => {
                let index = module_of(step).get_export_index(name).context("no such export")?;
                Ok(Export { step, index })
            }
            _ => bail!("it exports one of its imports"),
        };
        let mut steps = Vec::new();
        for (step, instantiation) in wiring.instantiations.iter().enumerate() {
            let imports = module_of(step).imports().map(|import| {
                let item = match (import.module(), import.name()) {
                    (shadow::IMPORTS, shadow::GROW) => return Ok(Import::Grow),
                    (shadow::IMPORTS, name) => {
                        let memory = modules[0].get_export_index(name);
                        return memory.map(Import::Memory).context("it uses a reserved name");
                    }
                    (module, name) => wiring.import(instantiation, module, name)?,
                };
                let (interface, name, realloc) = match item {
                    CoreItem::Export { .. } => return export(&item).map(Import::Export),
                    CoreItem::Host { interface, name, realloc } => (interface, name, realloc),
                    CoreItem::Unknown => ("", String::new(), None),
                };
                Ok(Import::Host {
                    interface: interface.into(),
                    name,
                    realloc: realloc.as_deref().map(export).transpose()?,
                    signature: import.ty().func().context("not a function")?.clone(),
                })
            });
            steps.push((module_of(step).clone(), imports.collect::<Result<_>>()?));
        }
        check_size(&modules[0], steps.iter().map(|(module, _)| module))?;

        let handle = wiring.handle.as_ref().context("its `handle` is not one of its own")?;
        let required =
            |item: &Option<CoreItem>| export(item.as_ref().context("an option is missing")?);
        Ok(Self {
            shadow: modules[0].clone(),
            allocator,
            steps,
            memory: required(&handle.memory)?,
            realloc: required(&handle.realloc)?,
            handle: export(&handle.function)?,
            post_return: handle.post_return.as_ref().map(export).transpose()?,
        })
    }

    pub fn engine(&self) -> &wasmtime::Engine {
        self.shadow.engine()
    }

    pub fn instantiate(&self, store: &mut Store<State>) -> Result<Linked> {
        let memories = Instance::new(&mut *store, &self.shadow, &[])?;
        let shadow = memories.get_memory(&mut *store, shadow::MEMORY).context("no shadow")?;
        let grow = Func::wrap(&mut *store, |mut caller: Caller<State>, pages: u32| {
            caller.data().memory.context("no memory")?.grow(&mut caller, pages)
        });
        let mut made = Instances(Vec::new());
        for (step, (module, imports)) in self.steps.iter().enumerate() {
            let imports = imports.iter().map(|import| match import {
                Import::Export(export) => made.get(store, *export),
                Import::Memory(index) => {
                    memories.get_module_export(&mut *store, index).context("no memory")
                }
                Import::Grow => Ok(grow.into()),
                Import::Host { interface, name, realloc, signature } => {
                    let realloc = realloc.map(|it| made.function(store, it)).transpose()?;
                    Ok(host_function(store, interface, name, realloc, signature).into())
                }
            });
            let imports = imports.collect::<Result<Vec<_>>>()?;
            let is_last = step + 1 == self.steps.len();
            shadow::set_word(shadow.data_mut(&mut *store), shadow::DEFER_START, is_last.into());
            made.0.push(Instance::new(&mut *store, module, &imports)?);
            if step == self.memory.step {
                let memory = made.get(store, self.memory)?.into_memory().context("no memory")?;
                store.data_mut().memory = Some(TrackedMemory::new(memory, shadow));
            }
        }

        let imports = [made.get(store, self.realloc)?, shadow.into()];
        let allocator = Instance::new(&mut *store, &self.allocator, &imports)?;
        let mut named = |instances: &[Instance], name| -> Vec<_> {
            instances.iter().flat_map(|it| it.get_typed_func(&mut *store, name)).collect()
        };
        Ok(Linked {
            start: named(&made.0[made.0.len() - 1..], instrument::START).pop(),
            save_globals: named(&made.0, instrument::SAVE),
            restore_globals: named(&made.0, instrument::RESTORE),
            memory: store.data().memory.context("no memory")?,
            allocate: allocator.get_typed_func(&mut *store, allocator::EXPORT)?,
            handle: made.function(store, self.handle)?,
            post_return: self.post_return.map(|it| made.function(store, it)).transpose()?,
        })
    }
}

/// Checks that all modules share one memory, and that their instances fit the pool.
fn check_size<'a>(
    shadow: &'a Module,
    modules: impl ExactSizeIterator<Item = &'a Module>,
) -> Result<()> {
    let instances = modules.len();
    let (mut memories, mut tables) = (0, 0);
    for resources in modules.chain([shadow]).map(Module::resources_required) {
        memories += resources.num_memories;
        tables += resources.num_tables;
        ensure!(resources.max_initial_memory_size != Some(0), "its memory starts empty");
    }
    ensure!(memories == 2, "it has more than one memory");
    ensure!(tables <= MAX_TABLES, "it has more than {MAX_TABLES} tables");
    // The shadow and the allocator have an instance too.
    ensure!(instances + 2 <= MAX_CORE_INSTANCES as usize, "it has too many core instances");
    Ok(())
}

/// The instances that the steps have made so far.
struct Instances(Vec<Instance>);

impl Instances {
    fn get(&self, store: &mut Store<State>, export: Export) -> Result<Extern> {
        let instance = self.0.get(export.step).context("an import comes too early")?;
        instance.get_module_export(store, &export.index).context("no such export")
    }

    fn function<Parameters: wasmtime::WasmParams, Results: wasmtime::WasmResults>(
        &self,
        store: &mut Store<State>,
        export: Export,
    ) -> Result<TypedFunc<Parameters, Results>> {
        self.get(store, export)?.into_func().context("not a function")?.typed(store)
    }
}

/// The host's function of this name, or else one that traps, so that a component instance takes over.
fn host_function(
    store: &mut Store<State>,
    interface: &str,
    name: &str,
    realloc: Realloc,
    signature: &FuncType,
) -> Func {
    let within = |package, version| {
        let (interface, rest) = interface.strip_prefix(package)?.split_once('@')?;
        rest.starts_with(version).then_some([interface, name])
    };
    let in_contract = [(Contract::V0_1, "0.1."), (Contract::V0_2, "0.2.")]
        .into_iter()
        .find_map(|(contract, version)| Some((contract, within("semel:handler/", version)?)));
    let served = match (in_contract, within("wasi:", "0.2.")) {
        (Some((contract, name)), _) => contract::function(store, contract, name, realloc),
        (_, Some(name)) => wasi::function(store, name, realloc),
        _ => None,
    };
    served.unwrap_or_else(|| {
        let called = format!("it calls `{name}` of {interface}");
        Func::new(store, signature.clone(), move |_, _, _| bail!("{called}"))
    })
}
