//! Tests that no command deletes or overwrites a file that semel did not make.

use std::{fs, path::Path};

use crate::{
    projects::run,
    support::{Host, Ran, repository, semel},
};

const MINE: &str = "the user's own";

fn plant(folder: &Path, names: &[&str]) {
    for name in names {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), MINE).unwrap();
    }
}

#[track_caller]
fn assert_intact(folder: &Path, names: &[&str]) {
    for name in names {
        assert_eq!(fs::read_to_string(folder.join(name)).ok().as_deref(), Some(MINE), "{name}");
    }
}

fn start_dev(folder: &Path) -> Host {
    let dev = Host::spawn(semel(folder).args(["dev", "--set", "cache=."]));
    dev.wait_for_log("The page is at");
    dev
}

#[test]
fn cache_shares_its_folder_with_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mine = ["semel.db", "plugins/notes", "modules/a/b/c.txt", "semel-1.compiled", ".cleanup"];
    plant(folder, &mine);
    fs::copy(repository("examples/orders/schema.sql"), folder.join("schema.sql")).unwrap();
    fs::copy(repository("plugins/orders.wasm"), folder.join("plugins/orders.wasm")).unwrap();

    start_dev(folder).stop();
    assert_intact(folder, &mine);
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let is_entry = |name: &str| name.ends_with(".compiled") && !mine.contains(&name);
    assert!(names.into_iter().any(|name| is_entry(name.to_str().unwrap())));
}

#[test]
fn build_and_dev_share_their_folder_with_each_other_and_with_other_files() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &["new", "shop", "--lang", "c"]).ok();
    let project = folder.path().join("shop");
    let mine = [".semel/.gitignore", ".semel/notes", ".semel/sdk/c/mine.c"];
    plant(&project, &mine);
    let dev = start_dev(&project);

    // As version 0.1.0 leaves a project, with an SDK that is out of date.
    fs::remove_file(project.join(".semel/written-by-semel.txt")).ok();
    fs::write(project.join(".semel/sdk/c/semel.h"), "#error old").unwrap();
    run(&project, &["build"]).ok();
    assert_intact(&project, &mine);
    assert!(run(&project, &["status"]).stderr.contains("the `semel dev` that runs here"));
    dev.stop();
}

#[test]
fn other_file_under_a_name_that_is_needed_is_refused_and_stays() {
    for (name, command) in [
        (".semel/dev.db", "dev"),
        (".semel/dev.json", "dev"),
        (".semel/wit/handler.wit", "build"),
        (".semel/sdk/c/semel.h", "build"),
        ("plugins/shop.wasm", "build"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path().join("shop");
        plant(&project, &["handler.c", name]);
        // The first refusal must not make the file look like semel's own.
        for _ in 0..2 {
            Ran::of(semel(&project).arg(command)).fails(1, &[name, "Move it away"]);
        }
        assert_intact(&project, &[name]);
    }
}
