//! Runs the real binary, as a command that ends or as a host that keeps running.

use std::{
    fs,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// The real binary, in `folder`, with none of the caller's settings.
pub fn semel(folder: &Path) -> Command {
    let binary = std::env::var_os("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_semel").into());
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("SEMEL_")) {
        command.env_remove(name);
    }
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The output of a command that must have worked.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit status, and that the error holds each of these parts.
    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in: {}", self.stderr);
        }
        self
    }
}

/// A running host. Dropping it is `kill -9`.
pub struct Host {
    child: Child,
    log: NamedTempFile,
}

impl Host {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Self { child: command.stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Both of its output streams so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        eventually(&format!("{part:?} in the log"), || self.log().contains(part));
    }

    #[track_caller]
    pub fn wait_until_group_waits_for(&self, reason: &str) {
        eventually(&format!("the group to wait for {reason:?}"), || {
            self.log().lines().any(|line| line.contains("the group waits") && line.contains(reason))
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the host to exit", || self.has_exited());
        self.child.wait().unwrap()
    }

    /// Sends SIGTERM, expects a clean exit, and gives the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
        self.log()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(6_000))..];
            eprintln!("the log of host {} ends:\n{tail}", self.pid());
        }
    }
}
