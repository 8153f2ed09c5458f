//! Tests what is particular to Rust's SDK.

use std::{fs, process::Command};

use tempfile::TempDir;
use uuid::{Uuid, uuid};

use super::{event, location, reason};
use crate::{
    projects::{cache, run},
    support::{Ran, repository},
};

#[test]
fn rust_panic_gives_its_message_and_line() {
    let reason = reason("rust", &event("Panic", "{}"));
    assert!(
        reason.contains("out of order") && reason.contains(&location("rust", "panic!")),
        "{reason}"
    );
}

#[test]
fn cargo_test_passes_in_a_new_project_until_its_handler_is_broken() {
    let folder = TempDir::new().unwrap();
    // A name of its own, as the Rust guests share a target folder.
    run(folder.path(), &["new", "tested", "--lang", "rust"]).ok();
    let project = folder.path().join("tested");
    fs::copy(repository("tests/fixtures/probe/rust/kit.rs"), project.join("tests/kit.rs")).unwrap();
    let of_event = Uuid::new_v5(&uuid!("6f0c2b1e-5d3a-4c87-9b41-73656d656c00"), b"event-1");
    let ids = (0..200).map(|length| format!("{}\n", Uuid::new_v5(&of_event, &vec![b'x'; length])));
    fs::write(project.join("tests/ids.txt"), String::from_iter(ids)).unwrap();

    let mut cargo = Command::new("cargo");
    cargo.arg("test").current_dir(&project).env("CARGO_TARGET_DIR", cache().join("guests"));
    let passed = Ran::of(&mut cargo).ok();
    for test in ["saved_order_is_written_if_it_is_newer", "derived_ids_are_the_hosts"] {
        assert!(passed.contains(&format!("test {test} ... ok")), "{passed}");
    }

    let handler = project.join("src/lib.rs");
    fs::write(&handler, fs::read_to_string(&handler).unwrap().replace(".set(", ".first(")).unwrap();
    let failed = String::from_utf8(cargo.output().unwrap().stdout).unwrap();
    assert!(failed.contains("saved_order_is_written_if_it_is_newer ... FAILED"), "{failed}");
}
