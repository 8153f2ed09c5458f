//! Tests TLS, passwords, tokens, a pooler and a role with few privileges, each on a real server.

mod broker;
mod database;
mod kafka;
mod msk;
mod oauth;
mod secrets;
mod token_server;
mod tour;

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Host, Ran, repository};

/// It has characters that would end a URL's password.
const PASSWORD: &str = "right/horse@battery#7";
const WRONG_PASSWORD: &str = "wrong-horse-battery";

/// Some variables, and parts of the error with which semel then gives up.
type Refusal<'a> = (&'a [(&'a str, &'a str)], &'a [&'a str]);

/// A folder with what `tests/services/certificates` makes.
fn certificates() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Ran::of(Command::new(repository("tests/services/certificates")).arg(folder.path())).ok();
    folder
}

#[track_caller]
fn assert_no_password(output: &str) {
    assert!(!output.contains("horse"), "a password is in: {output}");
}

/// The command gives up with these words, although it is told to wait out an outage for a day.
#[track_caller]
fn assert_refused(command: &mut Command, parts: &[&str]) {
    let mut host = Host::spawn(command.args(["--set", "startup_timeout=1d", "--set", "log=debug"]));
    assert_eq!(host.wait().code(), Some(1));
    let log = host.log();
    let (_, error) = log.rsplit_once("error: cannot use").expect("a refusal");
    for part in parts {
        assert!(error.contains(part), "no {part:?} in: {error}");
    }
    assert_no_password(&log);
}
