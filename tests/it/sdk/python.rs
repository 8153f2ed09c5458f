//! Tests what is particular to Python's SDK.

use std::{fs, path::Path, process::Command};

use jiff::{
    Timestamp, ToSpan,
    tz::{TimeZone, TimeZoneDatabase},
};
use semel::model::Event;
use tempfile::TempDir;

use super::{columns, event, probe, reason, row, text};
use crate::{
    projects::{built, run},
    support::{Ran, repository, semel, writes::Value},
};

fn with_expression<T>(expression: &str, handle: impl Fn(&str, &Event) -> T) -> T {
    handle("python", &event("Evaluate", &serde_json::to_string(expression).unwrap()))
}

fn value(expression: &str) -> Value {
    with_expression(expression, row).remove("value").unwrap()
}

fn assert_fails(expression: &str, expected: &str) {
    let reason = with_expression(expression, reason);
    assert!(reason.contains(expected), "{expression}: {reason}");
}

/// A folder with the new project `shop`.
fn new_project() -> TempDir {
    let folder = TempDir::new().unwrap();
    run(folder.path(), &["new", "shop", "--lang", "python"]).ok();
    folder
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    for (path, contents) in files {
        fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        fs::write(folder.join(path), contents).unwrap();
    }
}

fn pytest(project: &Path) -> Ran {
    Ran::of(Command::new("pytest").current_dir(project).env("PYTHONDONTWRITEBYTECODE", "1"))
}

#[test]
fn standard_library_works_inside_a_function() {
    for (expression, expected) in [
        (r"b'\x80'.decode('cp1252')", "€"),
        (r"b'\xc7\xd1'.decode('euc-kr')", "한"),
        ("'bø.no'.encode('idna').decode()", "xn--b-5ga.no"),
        ("load('html').unescape('&euro;')", "€"),
        ("load('email').message_from_string('To: me')['To']", "me"),
        ("load('uuid').uuid5(UUID(int=0), 'a').hex[12]", "5"),
        ("event.time.astimezone(OSLO).strftime('%-d %b %H:%M %Z')", "2 Mar 10:00 CET"),
        ("str('Asia/Seoul' in load('zoneinfo').available_timezones())", "True"),
        ("event.time.astimezone().isoformat()", "2026-03-02T09:00:00.123456+00:00"),
    ] {
        assert_eq!(value(expression), text(expected), "{expression}");
    }
}

#[test]
fn import_inside_a_function_is_done_by_the_build_and_its_package_is_whole() {
    let mut runner = probe("python").runner();
    runner.handle(&event("Import", "")).unwrap();
    assert!(runner.takes_shortcut());
    let expected = columns([("loaded", Value::Boolean(true)), ("median", Value::Integer(20))]);
    assert_eq!(row("python", &event("Import", "")), expected);
    assert_eq!(value("load('prices.tax').RATE"), Value::Integer(25));
}

#[test]
fn what_cannot_work_fails_the_event() {
    for (expression, expected) in [
        ("locale.setlocale(locale.LC_ALL, 'de_DE.UTF-8')", "only the locale C"),
        ("event.time.strftime('%d 日 %l')", "strftime lacks a directive"),
        ("time.tzset()", "tzset"),
        ("load('ssl')", "No module named '_ssl'"),
        ("Path(__file__).with_name('notes.txt').exists()", "notes.txt is not in the plugin"),
        ("Path(__file__).write_text('')", "Read-only file system"),
    ] {
        assert_fails(expression, expected);
    }
}

#[test]
fn rule_outside_the_values_fails_the_event() {
    for call in [
        "upsert('probe', {'id': rule})",
        "upsert('probe', {'id': 1}, initial={'a': rule})",
        "update('probe', {'id': 1}, newer={'a': rule})",
        "Column('a').one_of([rule], IGNORE)",
        "upsert('probe', {'id': 1}, {'a': semel.least(rule)})",
        "upsert('probe', {'id': 1}, {'a': semel.merge({'b': [rule]})})",
    ] {
        assert_fails(&format!("(rule := semel.first(1)), semel.{call}"), "first() cannot be used");
    }
    assert_fails("semel.upsert('probe', {'id': 1}, if_stale=IGNORE)", "Pass `newer` too");
}

/// Released versions of dateutil read only the part of a zone's file that has 32-bit times.
#[test]
fn first_version_of_a_zone_file_has_the_zones_rules() {
    for name in ["Europe/Oslo", "Africa/Casablanca", "Australia/Lord_Howe", "Asia/Seoul", "UTC"] {
        let file = value(&format!("Path('/usr/share/zoneinfo/{name}').read_bytes()"));
        let Value::Bytes(file) = file else { panic!("{file:?}") };
        let mut file = file.to_vec();
        file[4] = 0;
        let old = TimeZone::tzif(name, &file).unwrap();
        let zone = TimeZoneDatabase::bundled().get(name).unwrap();
        let start = Timestamp::from_second(i32::MIN.into()).unwrap();
        for time in start.series(241.hours()).take_while(|it| it.as_second() <= i32::MAX.into()) {
            assert_eq!(old.to_offset_info(time), zone.to_offset_info(time), "{name} at {time}");
        }
    }
}

#[test]
fn native_library_is_refused_unless_the_code_can_do_without_it() {
    let folder = new_project();
    let folder = folder.path();
    let optional = "try:\n    from ._speed import rate\nexcept ImportError:\n    \
                    def rate(): return __import__('tables').RATE\n";
    write(
        &folder.join("venv/lib/python3.11/site-packages"),
        &[
            ("native/__init__.py", "from ._core import rate"),
            ("native/_core.cpython-311-x86_64-linux-gnu.so", "machine code"),
            ("native/_core/__init__.pyi", "def rate() -> int: ..."),
            ("either/__init__.py", optional),
            ("either/_speed.abi3.so", "machine code"),
            ("either-1.dist-info/RECORD", "either/__init__.py,,"),
            ("either-1.dist-info/METADATA", "Requires-Dist: Rate.Tables>=1"),
            ("tables.py", "RATE = 77"),
            ("rate_tables-1.dist-info/RECORD", "tables.py,,"),
        ],
    );
    let template = fs::read_to_string(folder.join("shop/handler.py")).unwrap();
    let build = |import: &str| {
        let handler = template.replace(r#"order["total"]"#, "total()");
        let handler = format!("{handler}def total():\n{import}\n    return rate()\n");
        write(folder, &[("shop/handler.py", &handler)]);
        Ran::of(semel(folder).args(["build", "shop"]).env("VIRTUAL_ENV", folder.join("venv")))
    };
    build("    from native import rate")
        .fails(1, &["handler.py:12", "native._core", "native code"]);
    assert!(!folder.join("plugins/shop.wasm").exists());

    build("    try: from native import rate\n    except ImportError: from either import rate").ok();
    let test = ["test", "plugins/shop.wasm", "shop/events.jsonl", "--schema", "shop/schema.sql"];
    let rows = run(folder, &test).ok();
    assert!(rows.contains("77"), "{rows}");
}

#[test]
fn test_of_a_new_project_passes_until_the_handler_is_broken() {
    let folder = new_project();
    let project = folder.path().join("shop");
    assert!(pytest(&project).ok().contains("1 passed"));

    let handler = fs::read_to_string(project.join("handler.py")).unwrap();
    write(&project, &[("handler.py", &handler.replace(r#"order["total"]"#, "0"))]);
    pytest(&project).fails(1, &[]);
}

#[test]
fn kit_runs_the_probe_and_stays_out_of_its_plugin() {
    let (folder, source) = (new_project(), repository("tests/fixtures/probe/python"));
    let project = folder.path().join("shop");
    fs::remove_file(project.join("test_handler.py")).unwrap();
    for file in ["handler.py", "test_kit.py"] {
        fs::copy(source.join(file), project.join(file)).unwrap();
    }
    pytest(&project).ok();

    let plugin = fs::read(built("python", &source)).unwrap();
    assert_eq!(memchr::memmem::find(&plugin, b"make_event"), None);
    assert_fails("load('semel.testing')", "No module named 'semel.testing'");
}
