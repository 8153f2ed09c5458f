//! Tests what is particular to Go's SDK.

use std::{fs, path::Path, process::Command};

use semel::handler::FreshState;
use tempfile::TempDir;

use super::{columns, event, location, probe, reason, row, text, writes};
use crate::{
    projects::run,
    support::{Ran, repository},
};

fn mistake(name: &str) -> String {
    reason("go", &event("Mistake", &format!("{name:?}")))
}

fn line(marker: &str) -> String {
    location("go", marker)
}

#[test]
fn plain_error_names_the_function_that_returned_it() {
    let closure = format!("not today (returned by the function at {})", line("not today"));
    assert_eq!(reason("go", &event("Refuse", "{}")), closure);
    let named = format!("no such mistake (returned by mistake at {})", line("func mistake"));
    assert_eq!(mistake("other"), named);
    let method = format!("closed (returned by shop.refuse at {})", line("shop{}.refuse"));
    assert_eq!(reason("go", &event("Method", "{}")), method);
}

#[test]
fn error_from_errorf_names_its_line_when_wrapped() {
    let expected = format!("cannot bill: no price for tea ({})", line("no price"));
    assert_eq!(mistake("wrapped"), expected);
}

#[test]
fn error_inside_the_sdk_names_the_line_that_called_it() {
    for (reason, start, call) in [
        (mistake("value"), "panic: column a: the number is empty", r#"json.Number("")"#),
        (mistake("decode"), "cannot decode the payload", "event.JSON("),
        (reason("go", &event("Items", "[")), "cannot decode the payload", r#"On("Items""#),
    ] {
        assert!(reason.starts_with(start), "{reason}");
        assert!(reason.ends_with(&format!(" ({})", line(call))), "{reason}");
    }
}

#[test]
fn rule_outside_the_values_fails_the_event() {
    for place in ["key", "initial", "newer", "condition", "rule", "json"] {
        let reason = mistake(place);
        assert!(reason.contains("the rule least can only wrap a whole column"), "{reason}");
    }
}

#[test]
fn time_zone_that_start_up_loads_is_part_of_the_snapshot() {
    assert_eq!(row("go", &event("Oslo", "{}")), columns([("local", text("2026-03-02 10:00"))]));
    assert_eq!(probe("go").fresh_state(), FreshState::Restored);
}

#[test]
fn goroutine_may_write_only_while_the_handler_waits() {
    assert_eq!(writes("go", &event("Goroutines", "true"))[0].values[0], text("goroutine"));
    let reason = reason("go", &event("Goroutines", "false"));
    assert!(reason.starts_with("a goroutine wrote after the handler had returned"), "{reason}");
    assert!(reason.ends_with(&format!("({})", line("group.Go("))), "{reason}");
}

fn go(project: &Path, command: &str) -> Ran {
    Ran::of(Command::new("go").arg(command).current_dir(project))
}

fn new_project() -> TempDir {
    let folder = TempDir::new().unwrap();
    run(folder.path(), &["new", "shop", "--lang", "go"]).ok();
    folder
}

#[test]
fn unit_test_of_a_new_project_passes_until_the_handler_is_broken() {
    let folder = new_project();
    let project = folder.path().join("shop");
    go(&project, "vet").ok();
    assert!(go(&project, "test").ok().starts_with("PASS"));

    let handler = project.join("handler.go");
    let source = fs::read_to_string(&handler).unwrap();
    fs::write(handler, source.replace(r#"order["total"]"#, r#"order["sum"]"#)).unwrap();
    let failed = go(&project, "test").fails(1, &[]).stdout;
    assert!(failed.contains("--- FAIL: TestSavedOrder") && failed.contains("59.90"), "{failed}");
}

#[test]
fn unit_tests_of_the_probe_pass() {
    let folder = new_project();
    let project = folder.path().join("shop");
    fs::create_dir(project.join("testdata")).unwrap();
    for file in ["go.mod", "handler.go", "handler_test.go", "testdata/settings.json"] {
        fs::copy(repository("tests/fixtures/probe/go").join(file), project.join(file)).unwrap();
    }
    assert!(go(&project, "test").ok().starts_with("PASS"));
}
