//! Runs the external programs that build handlers, and says how to install a missing one.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

/// A command to run in a project's folder, and the way to install its program.
pub struct Tool {
    pub command: Command,
    install: &'static str,
}

impl Tool {
    pub fn new(program: impl AsRef<OsStr>, install: &'static str, project: &Path) -> Self {
        let mut command = Command::new(program);
        // The program's output goes to stderr, as stdout is for semel's own report.
        command.current_dir(project).stdin(Stdio::null()).stdout(io::stderr());
        Self { command, install }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn run(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// Runs the program, and returns what it prints.
    pub fn read(mut self) -> Result<String> {
        self.command.stdout(Stdio::piped());
        Ok(String::from_utf8(self.finish()?)?)
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        let program = self.command.get_program().to_string_lossy().into_owned();
        let output = match self.command.stderr(Stdio::inherit()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(missing(&program, self.install))
            }
            output => output.with_context(|| format!("cannot run {program}"))?,
        };
        ensure!(output.status.success(), "{program} failed ({}): see above", output.status);
        Ok(output.stdout)
    }
}

pub fn missing(what: &str, install: &str) -> String {
    format!("this project needs {what}, which was not found. Install it with:\n\n    {install}\n")
}
