//! Builds a JavaScript or TypeScript project with jco.

use std::path::Path;

use anyhow::Result;

use super::tool::Tool;

const INSTALL: &str = "npm install --global @bytecodealliance/jco@1.42";

pub fn build(project: &Path, output: &Path) -> Result<()> {
    Tool::new("jco", INSTALL, project)
        .args(["componentize", ".semel/sdk/javascript/main.js"])
        .args(["--bundle", "--bundle-config", ".semel/sdk/javascript/bundle.mjs"])
        .args(["--wit", ".semel/wit", "--world-name", "handler"])
        .args(["--disable", "http", "--disable", "fetch-event", "--out"])
        .args([output])
        // Its stdout is dropped, as it only names the temporary output file.
        .read()
        .map(drop)
}
