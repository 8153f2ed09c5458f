//! Checks the reference pages on settings and commands against what the binary accepts.

use std::{collections::BTreeMap, fs};

use semel::settings::Settings;

use crate::support::{Ran, load_settings, repository, semel};

/// What stands before a setting's name, and where its table is.
const SECTIONS: [(&str, &str, &str); 9] = [
    ("", "settings.md", "## The host"),
    ("oauth.", "settings.md", "## `[oauth]`"),
    ("msk.", "settings.md", "## `[msk]`"),
    ("groups.g.", "settings.md", "## `[groups.NAME]`"),
    ("registry.", "settings.md", "## `[registry]`"),
    ("retention.", "settings.md", "## `[retention]`"),
    ("tables.t.", "settings.md", "## `[tables.NAME]`"),
    ("outbox.", "settings.md", "## `[outbox]`"),
    ("topics.t.", "events.md", "| Setting |"),
];

/// Their defaults are no single value.
const IN_WORDS: [&str; 4] = ["id", "cache", "columns", "listen"];

fn page(name: &str) -> String {
    fs::read_to_string(repository("docs/reference").join(name)).unwrap()
}

/// The names and defaults in the first table after `start`.
fn documented(name: &str, start: &str) -> BTreeMap<String, String> {
    let text = page(name);
    let lines = text[text.find(start).expect(start)..].lines();
    let is_row = |line: &&str| line.starts_with('|');
    let entry = |row: &str| {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        (cells[1].trim_matches('`').to_owned(), cells[2].to_owned())
    };
    lines.skip_while(|line| !is_row(line)).take_while(is_row).skip(2).map(entry).collect()
}

fn load(variables: &[(String, String)], flags: &[String]) -> anyhow::Result<Settings> {
    load_settings("[groups.g]\n[tables.t]\n[topics.t]", variables.iter().cloned(), flags)
}

fn shown(settings: anyhow::Result<Settings>) -> String {
    match settings {
        Ok(settings) => format!("{settings:?} {}", settings.database.expose()),
        Err(error) => error.to_string().split(" in ").next().unwrap().into(),
    }
}

/// The names that the refusal of an unknown one lists.
fn accepted(prefix: &str) -> Vec<String> {
    let refusal = load(&[], &[format!("{prefix}qqq=1")]).unwrap_err().to_string();
    let list = refusal.split_once("expected").unwrap().1.split(" for key").next().unwrap();
    let mut names: Vec<String> = list.split('`').skip(1).step_by(2).map(Into::into).collect();
    names.sort();
    names
}

/// `` `30s` `` or `2,000`, but no description in words.
fn literal(default: &str) -> Option<String> {
    let digits = default.replace(',', "");
    let code = default.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    let code = code.filter(|code| !code.contains('`')).map(|code| code.trim_matches('"').into());
    code.or(digits.parse::<u64>().is_ok().then_some(digits))
}

#[test]
fn every_setting_is_documented_and_every_documented_one_exists() {
    let manual = page("settings.md");
    let has_heading = |name: &String| {
        [format!("## `[{name}]`"), format!("## `[{name}.NAME]`")]
            .iter()
            .any(|it| manual.contains(it))
    };
    for (prefix, page, start) in SECTIONS {
        let mut names = accepted(prefix);
        names.retain(|name| !prefix.is_empty() || !has_heading(name));
        assert_eq!(Vec::from_iter(documented(page, start).into_keys()), names, "{page}: {start}");
    }
}

#[test]
fn setting_a_documented_default_changes_nothing() {
    let untouched = shown(load(&[], &[]));
    for (prefix, page, start) in SECTIONS {
        for (name, default) in documented(page, start) {
            if let Some(value) = literal(&default) {
                let flag = format!("{prefix}{name}={value}");
                assert_eq!(shown(load(&[], std::slice::from_ref(&flag))), untouched, "{flag}");
            } else if !IN_WORDS.contains(&&*name) {
                let is_empty = |empty| untouched.contains(&format!(" {name}: {empty}"));
                assert!(
                    ["None", "{}", "[]", r#""""#].into_iter().any(is_empty),
                    "{name} has a default"
                );
            }
        }
    }
}

#[test]
fn every_setting_of_the_host_has_its_variable() {
    let untouched = shown(load(&[], &[]));
    for name in documented("settings.md", "## The host").into_keys() {
        let value = if name == "shortcuts" { "false" } else { "77" };
        let variable = (format!("SEMEL_{}", name.to_uppercase()), value.into());
        assert_ne!(shown(load(&[variable], &[])), untouched, "{name}");
    }
}

#[test]
fn every_command_and_flag_is_documented() {
    let manual = page("commands.md");
    let (mut pending, mut checked) = (vec![String::new()], 0);
    while let Some(command) = pending.pop() {
        let words = command.split_whitespace().chain(["--help"]);
        let help = Ran::of(semel(&repository("")).args(words)).ok();
        if let Some((_, list)) = help.split_once("Commands:\n") {
            let lines = list.lines().take_while(|line| !line.is_empty());
            let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
            let names = names.filter(|name| !["", "help"].contains(name));
            pending.extend(names.map(|name| format!("{command} {name}")));
            continue;
        }
        assert!(manual.contains(&format!("| `semel{command}")), "semel{command}");
        let flags = help.lines().filter_map(|line| line.strip_prefix("      --"));
        for flag in flags.filter_map(|line| line.split([' ', '[']).next()) {
            assert!(manual.contains(&format!("--{flag}")), "semel{command} --{flag}");
        }
        checked += 1;
    }
    assert!(checked > 20);
}
