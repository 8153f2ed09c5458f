//! Finds the one core module that holds all of a component's code and state.

use wasmparser::{CanonicalFunction, CanonicalOption, KnownCustom, Parser, Payload};
use wasmtime::{Result, bail, ensure, error::Context as _};

/// A larger module holds a language runtime, which needs WASI, so compiling it again is wasted.
const MAX_BYTES: usize = 2 << 20;

/// Returns the module's bytes, or an error that says why the component is not of this simple kind.
pub fn main_module(component: &[u8]) -> Result<&[u8]> {
    let (mut current_module, mut with_memory, mut is_from_wit_component) =
        (None, Vec::new(), false);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::ModuleSection { unchecked_range: range, .. } => {
                current_module = component.get(range.start as usize..range.end as usize);
            }
            Payload::End(_) => current_module = None,
            Payload::MemorySection(_) => with_memory.extend(current_module),
            Payload::ComponentSection { .. } => bail!("it is made of other components"),
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    ensure!(uses_utf8(&function?), "its strings are not UTF-8");
                }
            }
            Payload::CustomSection(section) if current_module.is_none() => {
                if let KnownCustom::Producers(fields) = section.as_known() {
                    let mut tools = fields.into_iter().flatten().flat_map(|field| field.values);
                    is_from_wit_component |=
                        tools.any(|it| it.is_ok_and(|it| it.name == "wit-component"));
                }
            }
            _ => {}
        }
    }
    ensure!(is_from_wit_component, "it does not say that wit-component made it");
    let [module] = with_memory.try_into().ok().context("not just one module has a memory")?;
    ensure!(module.len() <= MAX_BYTES, "its module is larger than {} MiB", MAX_BYTES >> 20);
    Ok(module)
}

fn uses_utf8(function: &CanonicalFunction) -> bool {
    let (CanonicalFunction::Lift { options, .. } | CanonicalFunction::Lower { options, .. }) =
        function
    else {
        return true;
    };
    !options.iter().any(|it| matches!(it, CanonicalOption::UTF16 | CanonicalOption::CompactUTF16))
}
