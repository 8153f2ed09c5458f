//! Runs docs/guides/recipes.md: its code, on its tables and events, must give its results.

use std::fs;

use tempfile::TempDir;

use crate::{
    projects::built,
    support::{Message, World, eventually_eq, repository},
};

/// The page's code blocks in this language, joined.
fn code(page: &str, language: &str) -> String {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn every_recipe_gives_the_result_that_the_page_shows() {
    let page = fs::read_to_string(repository("docs/guides/recipes.md")).unwrap();
    let project = TempDir::new().unwrap();
    fs::write(project.path().join("handler.py"), code(&page, "python")).unwrap();

    let world = World::new(&code(&page, "sql"), 1);
    world.install(&built("python", project.path()), "recipes.wasm");
    world.add_group(&world.name, "recipes.wasm");
    world.configure("groups.recipes.topics = ['unused']");
    let _host = world.start();

    let recipes: Vec<_> = page.split("\n## ").skip(1).collect();
    assert!(recipes.len() >= 6);
    for recipe in recipes {
        let title = recipe.lines().next().unwrap();
        world.send(code(recipe, "json").lines().map(|line| Message::body(line).key(title)));
        world.drain();
        let failed = || world.db.rows("SELECT event_id, reason FROM semel.failed_event");
        eventually_eq(title, failed, [""; 0]);

        let query = recipe.lines().find(|line| line.starts_with("`SELECT")).unwrap();
        let table = recipe.lines().filter(|line| line.starts_with('|')).skip(2);
        let rows: Vec<_> =
            table.map(|row| row.trim_matches(['|', ' ']).replace(" | ", "|")).collect();
        assert!(!rows.is_empty(), "{title} shows no result");
        assert_eq!(world.db.rows(query.trim_matches('`')), rows, "{title}");
    }
}
