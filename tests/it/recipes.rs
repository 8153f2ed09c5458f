//! Runs the recipes of the manual: their code, on their tables and events, must give their results.

use std::{fs, process::Command};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    projects::{built, cache, run},
    support::{Message, Ran, World, eventually_eq, repository},
};

/// The page's code blocks in this language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn code(page: &str, language: &str) -> String {
    blocks(page, language).collect()
}

#[test]
fn every_recipe_gives_the_result_that_the_page_shows() {
    let page = fs::read_to_string(repository("docs/guides/recipes.md")).unwrap();
    let project = TempDir::new().unwrap();
    fs::write(project.path().join("handler.py"), code(&page, "python")).unwrap();

    let world = World::new(&code(&page, "sql"), 1);
    world.db.execute(&format!("ALTER DATABASE {} SET timezone = UTC", world.db.name));
    world.install(&built("python", project.path()), "recipes.wasm");
    let topics = ["", "-b", "-c"].map(|suffix| format!("{}{suffix}", world.name));
    topics[1..].iter().for_each(|topic| world.kafka.create_topic(topic, 1));
    world.set("plugin = 'recipes.wasm'").set(&format!("topics = {topics:?}"));
    world.configure("groups.recipes.topics = ['unused']").configure(&code(&page, "toml"));
    let _host = world.start();

    let recipes: Vec<_> = page.split("\n## ").skip(1).collect();
    assert!(recipes.len() >= 10);
    for recipe in &recipes {
        let title = recipe.lines().next().unwrap();
        for (topic, events) in topics.iter().zip(blocks(recipe, "json")) {
            world.kafka.send(topic, events.lines().map(|line| Message::body(line).key(title)));
        }
        world.drain();

        let query = recipe.lines().find(|line| line.starts_with("`SELECT")).unwrap();
        let table = recipe.lines().filter(|line| line.starts_with('|')).skip(2);
        let rows: Vec<_> =
            table.map(|row| row.trim_matches(['|', ' ']).replace(" | ", "|")).collect();
        assert!(!rows.is_empty(), "{title} shows no result");
        eventually_eq(title, || world.db.rows(query.trim_matches('`')), rows);
        if query.contains("semel.failed_event") {
            world.db.execute("DELETE FROM semel.failed_event");
        }
        let failed = || world.db.rows("SELECT event_id, reason FROM semel.failed_event");
        eventually_eq(title, failed, [""; 0]);
    }

    let any_order = recipes.iter().find(|recipe| recipe.contains("--shuffle")).unwrap();
    fs::write(world.path("schema.sql"), code(&page, "sql")).unwrap();
    fs::write(world.path("events.jsonl"), code(any_order, "json")).unwrap();
    let test = ["test", "plugins/recipes.wasm", "events.jsonl", "--schema", "schema.sql"];
    let more = ["--shuffle", "--database", &world.db.url, "--group", &world.name];
    world.run(&[test, more].concat()).ok();
}

#[test]
fn handler_that_is_written_from_the_wit_file_alone_runs() {
    let page = fs::read_to_string(repository("docs/guides/without-an-sdk.md")).unwrap();
    let project = TempDir::new().unwrap();
    let wit = fs::read_to_string(repository("wit/handler.wit")).unwrap();
    for (file, text) in [
        ("wit/handler.wit", wit),
        ("Cargo.toml", code(&page, "toml")),
        ("src/lib.rs", code(&page, "rust")),
        ("schema.sql", code(&page, "sql")),
    ] {
        let path = project.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let (commands, target) = (code(&page, "sh"), cache().join("guests"));
    let build = commands.lines().next().unwrap().split(' ').skip(1);
    let mut cargo = Command::new("cargo");
    Ran::of(cargo.args(build).current_dir(&project).env("CARGO_TARGET_DIR", &target)).ok();

    let plugin = target.join("wasm32-wasip2/release/kinds.wasm");
    let events = repository("examples/orders/events.jsonl");
    let [plugin, events] = [&plugin, &events].map(|path| path.to_str().unwrap());
    let result = run(project.path(), &["test", plugin, events, "--schema", "schema.sql", "--json"]);
    let placed = json!({ "name": "OrderPlaced", "last_seen": "2026-03-02T09:40:00Z" });
    assert_eq!(result.json()["tables"]["kinds"][2], placed);
}
