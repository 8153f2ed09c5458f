//! Finds the core module that is all there is to a component.
//!
//! wit-component, which every toolchain uses, connects a module's imports and exports by their
//! names. The other modules that it adds have no memory of their own, and serve only WASI.

use wasmparser::{CanonicalFunction, CanonicalOption, KnownCustom, Parser, Payload};
use wasmtime::{Result, bail, ensure, error::Context as _};

/// A larger one holds a language's runtime, which needs WASI, and would be compiled twice in vain.
const MAX_BYTES: usize = 2 << 20;

pub fn main_module(component: &[u8]) -> Result<&[u8]> {
    let (mut within, mut with_memory, mut is_conventional) = (None, Vec::new(), false);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::ModuleSection { unchecked_range: range, .. } => {
                within = component.get(range.start as usize..range.end as usize);
            }
            Payload::End(_) => within = None,
            Payload::MemorySection(_) => with_memory.extend(within),
            Payload::ComponentSection { .. } => bail!("it is made of other components"),
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    ensure!(speaks_utf8(&function?), "its strings are not UTF-8");
                }
            }
            Payload::CustomSection(section) if within.is_none() => {
                if let KnownCustom::Producers(fields) = section.as_known() {
                    let mut tools = fields.into_iter().flatten().flat_map(|field| field.values);
                    is_conventional |=
                        tools.any(|it| it.is_ok_and(|it| it.name == "wit-component"));
                }
            }
            _ => {}
        }
    }
    ensure!(is_conventional, "it does not say that wit-component made it");
    let [module] = with_memory.try_into().ok().context("not just one module has a memory")?;
    ensure!(module.len() <= MAX_BYTES, "its module is larger than {} MiB", MAX_BYTES >> 20);
    Ok(module)
}

fn speaks_utf8(function: &CanonicalFunction) -> bool {
    let (CanonicalFunction::Lift { options, .. } | CanonicalFunction::Lower { options, .. }) =
        function
    else {
        return true;
    };
    !options.iter().any(|it| matches!(it, CanonicalOption::UTF16 | CanonicalOption::CompactUTF16))
}
