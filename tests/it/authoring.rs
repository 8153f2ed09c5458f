//! Tests `semel new` and `semel build`, in an empty folder away from the checkout.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use tempfile::TempDir;

use crate::{
    projects::{built, for_languages, run},
    support::{Ran, repository, semel},
};

for_languages!(new_project_is_short_and_runs_its_events: rust, python, javascript, go, c);

fn with_project(language: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    run(folder.path(), &["new", "shop", "--lang", language]).ok();
    folder
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn new_project_is_short_and_runs_its_events(language: &str) {
    let folder = with_project(language);
    let project = folder.path().join("shop");
    let sources = ["src/lib.rs", "handler.py", "handler.js", "handler.go", "handler.c"];
    let source = sources.iter().find_map(|file| fs::read_to_string(project.join(file)).ok());
    assert!(source.unwrap().lines().count() <= 15);

    let plugin = built(language, &project);
    let test =
        ["test", plugin.to_str().unwrap(), "shop/events.jsonl", "--schema", "shop/schema.sql"];
    let output = run(folder.path(), &test).ok();
    let rows: Vec<Vec<_>> = output.lines().map(|line| line.split_whitespace().collect()).collect();
    for expected in [["order-1", "64.80", "2"], ["order-2", "18.35", "2"]] {
        assert!(rows.contains(&expected.into()), "{output}");
    }
}

#[test]
fn commands_that_new_prints_work_as_they_stand() {
    let folder = TempDir::new().unwrap();
    let advice = run(folder.path(), &["new", "teams/Shop-2", "--lang", "C"]).ok();
    let commands = advice.lines().filter_map(|line| line.trim().strip_prefix("semel "));
    let run_line = |line: &str| run(folder.path(), &line.split(' ').collect::<Vec<_>>()).ok();
    let [build, test] = commands.map(run_line).collect::<Vec<_>>().try_into().unwrap();
    assert!(build.contains("plugins/Shop-2.wasm"), "{build}");
    assert!(test.contains("order-2"), "{test}");
}

#[test]
fn handler_on_the_first_page_of_the_docs_is_the_template() {
    let folder = with_project("python");
    let handler = fs::read_to_string(folder.path().join("shop/handler.py")).unwrap();
    for page in ["README.md", "docs/guides/writing-handlers.md"] {
        assert!(fs::read_to_string(repository(page)).unwrap().contains(&handler), "{page}");
    }
}

#[test]
fn rebuild_replaces_the_file_whole_and_a_failed_one_leaves_it() {
    let folder = with_project("c");
    let (folder, plugin) = (folder.path(), folder.path().join("plugins/shop.wasm"));
    run(folder, &["build", "shop"]).ok();
    // A second name for the old file shows whether anything writes into it.
    fs::hard_link(&plugin, folder.join("old")).unwrap();
    let old = fs::read(&plugin).unwrap();
    let source = fs::read_to_string(folder.join("shop/handler.c")).unwrap();

    fs::write(folder.join("shop/handler.c"), source.replace("semel_set", "semel_sett")).unwrap();
    run(folder, &["build", "shop"]).fails(1, &["handler.c:10", "semel_sett", "clang failed"]);
    assert_eq!(fs::read(&plugin).unwrap(), old);

    fs::write(folder.join("shop/handler.c"), source.replace("OrderSaved", "OrderKept")).unwrap();
    run(folder, &["build", "shop"]).ok();
    assert_ne!(fs::read(&plugin).unwrap(), old);
    assert_eq!(fs::read(folder.join("old")).unwrap(), old);
    assert_eq!(names(&folder.join("plugins")), ["shop.wasm"]);
    let mode = |file: &Path| fs::metadata(file).unwrap().mode();
    assert_eq!(mode(&plugin), mode(&folder.join("shop/handler.c")));
}

#[test]
fn build_restores_an_edited_sdk_and_works_from_a_path_with_spaces() {
    let folder = with_project("c");
    let project = folder.path().join("my orders/c");
    fs::create_dir(folder.path().join("my orders")).unwrap();
    fs::rename(folder.path().join("shop"), &project).unwrap();
    fs::write(project.join(".semel/sdk/c/semel.h"), "#error old").unwrap();
    fs::write(project.join(".semel/sdk/c/removed.c"), "#error old").unwrap();

    run(&project, &["build"]).ok();
    assert_eq!(names(&project.join("plugins")), ["my orders.wasm"]);
}

#[test]
fn missing_toolchain_gets_the_command_that_installs_it() {
    for (language, command) in [
        ("rust", "sh.rustup.rs"),
        ("python", "pip install 'componentize-py"),
        ("javascript", "npm install --global @bytecodealliance/jco"),
        ("go", "go.dev/dl"),
        ("c", "apt-get install clang lld wasi-libc"),
    ] {
        let folder = with_project(language);
        let mut build = semel(folder.path());
        build.args(["build", "shop"]).env("PATH", folder.path()).env_remove("WASI_SDK_PATH");
        Ran::of(&mut build).fails(1, &["was not found", command]);
        assert_eq!(names(folder.path()), ["shop"]);
    }
}

#[test]
fn missing_rust_target_gets_the_rustup_command() {
    let folder = with_project("rust");
    let manifest = folder.path().join("shop/Cargo.toml");
    let target = "[package.metadata.semel]\ntarget = \"wasm32-wasip1-threads\"\n";
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + target).unwrap();
    run(folder.path(), &["build", "shop"]).fails(1, &["rustup target add wasm32-wasip1-threads"]);
}

#[test]
fn code_without_a_handler_never_reaches_the_plugins_folder() {
    let folder = TempDir::new().unwrap();
    // A name of its own, as the Rust guests share a target folder.
    run(folder.path(), &["new", "hollow", "--lang", "rust"]).ok();
    fs::write(folder.path().join("hollow/src/lib.rs"), "").unwrap();
    run(folder.path(), &["build", "hollow"]).fails(1, &["is no handler", "semel::handler!"]);
    assert_eq!(names(folder.path()), ["hollow"]);
}

#[test]
fn javascript_package_that_is_not_installed_is_named() {
    let folder = with_project("javascript");
    fs::write(folder.path().join("shop/handler.js"), "export { default } from 'money';").unwrap();
    run(folder.path(), &["build", "shop"])
        .fails(1, &["handler.js imports \"money\"", "npm install"]);
}

#[test]
fn new_refuses_a_bad_name_and_never_overwrites() {
    let folder = with_project("go");
    for name in ["2fast", "a\"b", ".", &"n".repeat(65)] {
        run(folder.path(), &["new", name, "--lang", "go"]).fails(2, &["cannot name a project"]);
    }
    run(folder.path(), &["new", "shop", "--lang", "c"]).fails(2, &["shop already exists"]);
    run(folder.path(), &["new", "other", "--lang", "java"]).fails(2, &["rust, python, javascript"]);
    assert_eq!(names(folder.path()), ["shop"]);
    assert!(!folder.path().join("shop/handler.c").exists());
}

#[test]
fn build_says_why_a_folder_is_no_project_and_leaves_it_alone() {
    let folder = with_project("go");
    let folder = folder.path();
    run(folder, &["build"]).fails(2, &["no handler project", "handler.py", "semel new"]);
    run(folder, &["build", "shpo"]).fails(2, &["cannot open shpo"]);

    fs::write(folder.join("Cargo.toml"), "[package]\nname = \"server\"\n").unwrap();
    run(folder, &["build"]).fails(2, &["no handler project", "cdylib"]);
    assert!(!folder.join(".semel").exists());

    fs::write(folder.join("shop/handler.py"), "").unwrap();
    run(folder, &["build", "shop"]).fails(2, &["both handler.py and go.mod"]);
}
