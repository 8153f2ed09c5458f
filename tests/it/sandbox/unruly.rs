//! Helpers that load the misbehaving guests of `tests/guests`, and make events for them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use semel::{
    handler::{HandleError, Plugin, Runner, Runtime},
    model::{Event, Value},
    settings::GroupSettings,
};

use crate::support::{self, Host, Message, World};

/// The table that both guests write.
pub const EFFECT: &str = "CREATE TABLE effect (id text PRIMARY KEY, note text, version text);";

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(Some(cache()), true).unwrap());
pub static WITHOUT_SHORTCUTS: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(Some(cache()), false).unwrap());
pub static RUST: LazyLock<Vec<u8>> = LazyLock::new(|| read("unruly"));
pub static PYTHON: LazyLock<Vec<u8>> = LazyLock::new(|| read("unruly-py"));

/// The default compile cache, so that all tests compile each language's runtime only once.
pub fn cache() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| crate::projects::cache().join("compiled"));
    &FOLDER
}

fn read(guest: &str) -> Vec<u8> {
    fs::read(support::guest(guest)).unwrap()
}

/// The Rust guest with other defaults, such as `version=2;group=shop;topic=orders`.
pub fn labelled(label: &str) -> Vec<u8> {
    let room = |text: &str| format!("{text:_<96}");
    replace(&RUST, &room("version=-;table=effect;"), &room(&format!("{label};table=effect;")))
}

/// `bytes` with every `old` overwritten by `new`, which is as long.
pub fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    for (at, window) in bytes.windows(old.len()).enumerate() {
        if window == old.as_bytes() {
            changed[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    assert!(changed != bytes, "the guest does not hold {old:?}");
    changed
}

/// Loads a guest as `group`, with the body of its `[groups.*]` table.
pub fn load_as(bytes: &[u8], group: &str, settings: &str) -> anyhow::Result<Plugin> {
    load_in(&RUNTIME, bytes, group, settings)
}

pub fn load_in(
    runtime: &Runtime,
    bytes: &[u8],
    group: &str,
    settings: &str,
) -> anyhow::Result<Plugin> {
    let mut settings: GroupSettings = toml::from_str(settings).unwrap();
    settings.topics.get_or_insert_with(|| vec!["events".into()]);
    runtime.load("unruly.wasm", bytes, Some(group), &BTreeMap::from([(group.into(), settings)]))
}

pub fn rust(settings: &str) -> Plugin {
    load_as(&RUST, "unruly", settings).unwrap()
}

pub fn event<'a>(id: &str, kind: &str, argument: &'a str) -> Event<'a> {
    let payload = Some(argument.as_bytes().into());
    Event { id: id.into(), kind: Some(kind.into()), payload, ..Event::default() }
}

/// What the guest noted for the event, or the reason for its dead letter.
pub fn run(runner: &mut Runner, event: &Event) -> Result<String, String> {
    match runner.handle(event) {
        Ok(writes) => {
            let write = writes.last().unwrap();
            let index = write.form.parts.iter().position(|part| part.column == "note");
            match &write.values[index.unwrap()] {
                Value::Text(note) => Ok(note.to_string()),
                other => panic!("the note is {other:?}"),
            }
        }
        Err(HandleError::Event(reason)) => Err(reason.full().into()),
        Err(HandleError::Host(error)) => panic!("the host failed: {error:#}"),
    }
}

pub fn call(plugin: &Plugin, kind: &str, argument: &str) -> Result<String, String> {
    run(&mut plugin.runner(), &event("event-1", kind, argument))
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// A record for a host, as [`event`] is for a runner.
pub fn message(id: impl ToString, kind: &str, argument: &str) -> Message {
    Message::body(argument).header("event_id", id.to_string()).header("event_type", kind)
}

/// A world whose host shares the tests' compile cache.
pub fn new_world(schema: &str, partitions: i32) -> World {
    let world = World::new(schema, partitions);
    world.configure(&format!("cache = {:?}", cache()));
    world
}

/// A number in `/proc/PID/status`. Sizes are in KiB.
pub fn process_status(host: &Host, name: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim().trim_end_matches(" kB").parse().unwrap()
}
