//! Follows docs/tutorial.md: its commands must print what the page shows.
//!
//! The language of a code block says what the reader does with it:
//!
//! - `console`: runs the command after the `$`. It must print exactly the lines below it, apart
//!   from a `...` for standard error. For `semel run`, those lines must appear in the log.
//! - `text`: finds these lines in the host's log.
//! - `sh`: installs tools and starts servers, which the test has already.
//! - Any other: looks at the file that the paragraph before it names last, or saves it if told to.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::{
    projects::cache,
    support::{
        Database, Host, Ran, eventually, eventually_eq, repository, semel, services::Server,
    },
};

/// Commands with these words change nothing, so they are repeated until the host has caught up.
const QUERIES: [&str; 4] = ["SELECT", "semel status", "semel trace", "semel dead list"];

#[test]
fn commands_print_what_the_page_shows() {
    // The page fixes the names of the topic and the group, so it gets a broker of its own.
    let (broker, db, folder) = (Server::kafka(), Database::new(), TempDir::new().unwrap());
    let (kafka, folder) = (broker.cluster(), folder.path());
    kafka.create_topic("orders", 1);
    let page = fs::read_to_string(repository("docs/tutorial.md"))
        .unwrap()
        .replace("localhost:9092", &kafka.brokers)
        .replace("postgres://postgres@localhost/shop", &db.url)
        // Another test builds a crate named `shop` in the same target folder.
        .replace("shop", "tutorial");

    let mut host = None;
    for part in page.split("```").collect::<Vec<_>>().chunks_exact(2) {
        let paragraph = part[0].trim_end().rsplit("\n\n").next().unwrap();
        match part[1].split_once('\n').unwrap() {
            ("sh", _) => {}
            ("console", block) => {
                let (command, shown) = block.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
                if command == "semel run" {
                    let started = host.insert(Host::spawn(semel(folder).arg("run")));
                    wait_for_log(started, shown);
                } else {
                    run(folder, command, shown);
                }
            }
            ("text", shown) => wait_for_log(host.as_ref().unwrap(), shown),
            (_, content) => {
                let file = folder.join(paragraph.rsplit('`').nth(1).unwrap());
                if paragraph.split_whitespace().any(|word| word == "Save") {
                    fs::write(file, content).unwrap();
                } else {
                    assert_eq!(fs::read_to_string(file).unwrap(), content);
                }
            }
        }
    }
    host.unwrap().stop();
    assert_eq!(db.count("semel.processed_event"), 6, "the page was not followed to its end");
}

/// Runs a command line as a shell would, and compares its standard output with what is `shown`.
fn run(folder: &Path, line: &str, shown: &str) {
    let binary = semel(folder);
    let mut shell = Command::new("bash");
    let script = format!("semel() {{ \"$0\" \"$@\"; }}; {line}");
    shell.args(["-c", &script]).arg(binary.get_program()).current_dir(folder);
    for (name, _) in binary.get_envs() {
        shell.env_remove(name);
    }
    shell.env("CARGO_TARGET_DIR", cache().join("guests")).env("PSQLRC", "/dev/null");

    let mut printed = || comparable(&Ran::of(&mut shell).ok());
    if QUERIES.iter().any(|query| line.contains(query)) {
        eventually_eq(line, printed, comparable(shown));
    } else {
        assert_eq!(printed(), comparable(shown), "{line}");
    }
}

fn wait_for_log(host: &Host, shown: &str) {
    for line in comparable(shown) {
        eventually(&format!("{line:?} in the log"), || comparable(&host.log()).contains(&line));
    }
}

/// The lines of some output, without their padding and without what differs from run to run.
fn comparable(output: &str) -> Vec<String> {
    let varies = |word: &str| {
        let is_version = word.len() == 12 && word.chars().all(|c| c.is_ascii_hexdigit());
        is_version || word.parse::<jiff::Timestamp>().is_ok()
    };
    let line = |line: &str| {
        // The machine's name and the process id, and the size of a plugin.
        let kept = match line.split(' ').next() {
            Some("Host") => 1,
            Some("Built") => 2,
            _ => usize::MAX,
        };
        let words = line.split([' ', '"']).filter(|word| !word.is_empty()).take(kept);
        words.map(|word| if varies(word) { "*" } else { word }).collect::<Vec<_>>().join(" ")
    };
    output.lines().map(line).filter(|line| !line.is_empty() && line != "...").collect()
}
