//! Tests that in every language, an event sees exactly what it would in a new instance.
//!
//! Each probe's `State` handler keeps what it allocates, prints, and writes its count of calls, its
//! random numbers, its clocks and an address. The same events run in one instance that is restored,
//! and in new instances of the unchanged component.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use semel::{
    handler::{FreshState, Plugin},
    model::{Event, Value},
};

use crate::{
    projects::{built, for_languages},
    sandbox::{shortcut::BothPaths, unruly::event},
    support::repository,
};

for_languages!(nothing_that_an_event_does_reaches_the_next: rust, python, javascript, go, c);

/// How many bytes the handler keeps, and how it ends. Each size also follows a larger one.
const SCRIPTS: [&str; 12] = [
    r#"[10, ""]"#,
    r#"[10, ""]"#,
    r#"[6000000, ""]"#,
    r#"[10, ""]"#,
    r#"[3000000, "error"]"#,
    r#"[700000, ""]"#,
    r#"[9000000, ""]"#,
    r#"[3000000, "exit"]"#,
    r#"[10, ""]"#,
    r#"[30000000, ""]"#,
    r#"[300000000, ""]"#,
    r#"[10, ""]"#,
];

fn probe(language: &str, settings: &str) -> BothPaths {
    let component = built(language, &repository("tests/fixtures/probe").join(language));
    BothPaths::load(&fs::read(component).unwrap(), settings)
}

fn events() -> impl Iterator<Item = Event<'static>> {
    let event = |(number, script): (i64, _)| Event {
        occurred_at: 1_772_442_000_000_000 + number * 1_000_000,
        ..event(&format!("event-{number}"), "State", script)
    };
    (0..).zip(SCRIPTS).map(event)
}

/// What the events that succeed write, by column.
fn columns(plugin: &Plugin) -> BTreeMap<String, Vec<Value>> {
    let (mut runner, mut columns) = (plugin.runner(), BTreeMap::<_, Vec<_>>::new());
    for write in events().flat_map(|event| runner.handle(&event)).flatten() {
        for (part, value) in write.form.parts.iter().zip(write.values) {
            columns.entry(part.column.to_string()).or_default().push(value);
        }
    }
    columns
}

fn distinct(values: &[Value]) -> usize {
    BTreeSet::from_iter(values.iter().map(|value| format!("{value:?}"))).len()
}

fn nothing_that_an_event_does_reaches_the_next(language: &str) {
    let both = probe(language, "");
    assert_eq!(both.0[0].fresh_state(), FreshState::Restored);
    assert!(both.assert_alike(events()).takes_shortcut());

    // This is a later batch, which takes over the instance.
    let columns = columns(&both.0[0]);
    assert_eq!(columns["calls"], vec![Value::Integer(1); 9]);
    let varying =
        columns.iter().filter(|(name, _)| name.starts_with("random") || *name == "clocks");
    assert!(varying.clone().count() >= 2);
    for (name, values) in varying {
        assert_eq!(distinct(values), 9, "{name}: {values:?}");
    }
}

#[test]
fn start_up_that_draws_a_random_number_runs_again_for_each_event() {
    let both = probe("go", "settings.draw_at_start = 'yes'");
    let why = "its start-up code draws random numbers".into();
    assert_eq!(both.0[0].fresh_state(), FreshState::Restarted(why));
    assert!(both.assert_alike(events()).takes_shortcut());
    assert_eq!(distinct(&columns(&both.0[0])["at start"]), 9);
}

#[test]
fn batch_isolation_shares_state_within_a_batch_and_no_further() {
    let both = probe("c", "isolation = 'batch'");
    let calls = |plugin: &Plugin| {
        let mut runner = plugin.runner();
        let mut call = |event| runner.handle(&event).unwrap()[0].values[1].clone();
        events().take(3).map(&mut call).collect::<Vec<_>>()
    };
    for plugin in both.0.iter().chain(&both.0) {
        assert_eq!(calls(plugin), [1, 2, 3].map(Value::Integer));
    }
}
