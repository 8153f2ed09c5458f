//! Builds a Python project with componentize-py.

use std::path::Path;

use anyhow::Result;

use super::tool::Tool;
use crate::project::{files, generated::Generated};

const INSTALL: &str = "pip install 'componentize-py==0.25.*'";

pub fn build(project: &Path, output: &Path, sdk_changed: bool) -> Result<()> {
    let componentize_py = || {
        Tool::new("componentize-py", INSTALL, project).args([
            "--quiet",
            "--wit-path",
            ".semel/wit",
            "--world",
            "handler",
        ])
    };
    // The build makes its own bindings. These are for editors and type checkers.
    let folder = project.join(".semel/bindings");
    if sdk_changed || !folder.exists() {
        let scratch = output.with_file_name("bindings");
        componentize_py().args(["bindings"]).args([&scratch]).run()?;
        let (bindings, mut generated) = (files::read(&scratch)?, Generated::open(folder));
        generated.adopt(&bindings);
        generated.update(&bindings)?;
    }
    componentize_py()
        .args(["componentize", "semel_main", "-p", ".semel/sdk/python", "-p", ".", "--output"])
        .args([output])
        .run()
}
