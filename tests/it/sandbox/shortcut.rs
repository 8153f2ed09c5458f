//! Tests that an instance that is restored to its snapshot gives the same results as a new one.

use std::{borrow::Cow, fs, path::Path};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use semel::{
    handler::{FreshState, Plugin, Runner},
    model::{Event, Headers},
};
use serde_json::{Value as Json, json};

use super::unruly::{RUNTIME, RUST, WITHOUT_SHORTCUTS, event, load_in, run};
use crate::support::{guest, repository};

/// One guest loaded twice: as usual, and unchanged for a host that takes no shortcuts.
pub struct BothPaths(pub [Plugin; 2]);

impl BothPaths {
    pub fn load(bytes: &[u8], settings: &str) -> Self {
        Self([&RUNTIME, &WITHOUT_SHORTCUTS].map(|it| load_in(it, bytes, "twin", settings).unwrap()))
    }

    /// Runs the events as one batch in each. Gives the runner that had the shortcut.
    #[track_caller]
    pub fn assert_alike<'a>(&self, events: impl IntoIterator<Item = Event<'a>>) -> Runner<'_> {
        let [mut short, mut long] = self.0.each_ref().map(Plugin::runner);
        assert!(short.takes_shortcut() && !long.takes_shortcut());
        for event in events {
            let [by_shortcut, by_component] =
                [&mut short, &mut long].map(|runner| format!("{:?}", runner.handle(&event)));
            assert_eq!(by_shortcut, by_component, "{event:?}");
        }
        short
    }
}

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config = ProptestConfig { cases: 100, rng_seed, failure_persistence, ..Default::default() };
    let passes = |value| {
        test(value);
        Ok(())
    };
    proptest::test_runner::TestRunner::new(config).run(&strategy, passes).unwrap();
}

fn bytes() -> impl Strategy<Value = Option<Vec<u8>>> {
    option::of(prop_oneof![Just(Vec::new()), vec(any::<u8>(), 1..1_500)])
}

/// The guest reports its event, or a checksum of its whole memory, which also shows any trace of an
/// earlier event and any allocation made in another order.
#[test]
fn guest_finds_the_same_event_in_the_same_memory() {
    let text = || "(?s).{0,12}";
    let kind = select(vec![
        "echo",
        "checksum",
        "checksum",
        "calls",
        "derive-id",
        "setting",
        "random",
        "say",
    ]);
    let headers = vec((text(), bytes()), 0..3).prop_map(Headers::from_iter);
    let parts = (text(), kind, bytes(), bytes(), headers, vec((text(), text()), 0..3));
    for isolation in ["event", "batch"] {
        let both = BothPaths::load(&RUST, &format!("isolation = '{isolation}'"));
        check(vec((&parts, any::<i64>()), 1..5), |batch| {
            let events =
                batch.iter().map(|((id, kind, key, payload, headers, attributes), at)| Event {
                    id: id.clone(),
                    kind: Some((*kind).into()),
                    topic: "orders",
                    key: key.as_deref().map(Cow::from),
                    payload: payload.as_deref().map(Cow::from),
                    headers,
                    attributes: attributes.clone(),
                    occurred_at: *at,
                    ..Event::default()
                });
            assert!(both.assert_alike(events).takes_shortcut());
        });
    }
}

/// A write in the puppet's language.
fn write() -> impl Strategy<Value = Json> {
    let value = || {
        prop_oneof![
            Just(Json::Null),
            any::<bool>().prop_map(Json::from),
            any::<i64>().prop_map(Json::from),
            any::<f64>().prop_map(Json::from),
            "(?s).{0,30}".prop_map(Json::from),
            ".{0,30}".prop_map(|text| json!({"json": text})),
            any::<i64>().prop_map(|micros| json!({"time": micros})),
            vec(any::<u8>(), 0..9).prop_map(|bytes| json!({"bytes": bytes})),
        ]
    };
    let fields = || vec((".{0,6}", value()), 0..3).prop_map(Json::from_iter);
    let fallback = || select(vec!["ignore", "skip-event", "retry-event", "reject-event"]);
    let with_one = ["equals", "not-equals", "less-than", "at-most", "greater-than", "at-least"];
    let comparison = prop_oneof![
        3 => (select(with_one.to_vec()), value()),
        1 => (select(vec!["one-of", "none-of"]), vec(value(), 0..3).prop_map(Json::from)),
    ];
    let condition = (".{0,6}", comparison, fallback())
        .prop_map(|(column, (name, operand), otherwise)| json!([column, name, operand, otherwise]));
    let parts = (fields(), fields(), fields(), vec(condition, 0..3), fallback(), 0..4);
    parts.prop_map(|(key, values, initial, conditions, fallback, action)| {
        let mut write = json!({"upsert": "t", "key": key, "values": values, "initial": initial});
        match action {
            0 => {}
            1 => write["keep"] = fallback.into(),
            2 => write["if"] = conditions.into(),
            _ => {
                write["update"] = "t".into();
                write["if"] = conditions.into();
                write["absent"] = fallback.into();
            }
        }
        write
    })
}

#[test]
fn host_gets_the_same_writes() {
    let both = BothPaths::load(&fs::read(guest("puppet")).unwrap(), "settings.tables = 't'");
    check(vec(vec(write(), 1..4), 1..4), |batch| {
        let scripts = batch.iter().map(|writes| json!({"writes": writes}).to_string());
        let scripts: Vec<_> = scripts.collect();
        let mut runner = both.assert_alike(scripts.iter().map(|script| event("a", "", script)));
        assert_eq!(runner.handle(&event("a", "", &scripts[0])).unwrap().len(), batch[0].len());
        assert!(runner.takes_shortcut());
    });
}

#[test]
fn failed_event_or_grown_memory_leaves_no_trace_and_keeps_the_shortcut() {
    let both = BothPaths::load(&RUST, "");
    let upsets = [("error", "no"), ("trap", ""), ("panic", ""), ("table", "other"), ("grow", "3")];
    let events = upsets.map(|(kind, text)| [event("a", kind, text), event("b", "checksum", "")]);
    assert!(both.assert_alike(events.into_iter().flatten()).takes_shortcut());
}

#[test]
fn memory_that_an_earlier_event_added_is_gone() {
    let both = BothPaths::load(&RUST, "");
    // The last is more than an instance is kept with.
    for leaked in ["3000000", "100000", "5000000", "34000000"] {
        for (kind, argument) in [("checksum", ""), ("grow", "1"), ("grow", "200"), ("grow", "9000")]
        {
            let events = [event("a", "leak", leaked), event("b", kind, argument)];
            assert!(both.assert_alike(events).takes_shortcut());
        }
        for kind in ["peek", "copy", "fill"] {
            let mut runner = both.assert_alike([event("a", "leak", leaked)]);
            let reason = run(&mut runner, &event("b", kind, "")).unwrap_err();
            assert!(reason.contains("out of bounds memory access"), "{kind}: {reason}");
        }
    }
}

#[test]
fn more_groups_than_the_pool_keeps_instances_for_all_take_the_shortcut() {
    let runtime = semel::handler::Runtime::new(Some(super::unruly::cache()), true).unwrap();
    let plugins = (0..70).map(|_| load_in(&runtime, &RUST, "many", "").unwrap());
    for plugin in plugins.collect::<Vec<_>>().iter().cycle().take(140) {
        let mut runner = plugin.runner();
        assert_eq!(run(&mut runner, &event("a", "calls", "")).unwrap(), "1");
        assert!(runner.takes_shortcut());
    }
}

#[test]
fn sound_event_that_is_beyond_the_shortcut_succeeds_and_ends_it_for_the_batch() {
    let both = BothPaths::load(&RUST, "");
    for (kind, argument) in [("sleep", "1"), ("environment", ""), ("huge-write", "1100000")] {
        let mut runner = both.assert_alike([event("a", "ok", ""), event("b", kind, argument)]);
        assert!(!runner.takes_shortcut(), "{kind}");
        assert_eq!(run(&mut runner, &event("c", "calls", "")).unwrap(), "1");
    }
}

#[test]
fn event_with_thousands_of_headers_arrives_whole_either_way() {
    let both = BothPaths::load(&RUST, "");
    for (count, takes_shortcut) in [(4_000, true), (4_100, false)] {
        let headers = Headers::from_iter((0..count).map(|n| (n.to_string(), Some([n as u8]))));
        let runner = both.assert_alike([Event { headers: &headers, ..event("a", "checksum", "") }]);
        assert_eq!(runner.takes_shortcut(), takes_shortcut, "{count}");
    }
}

/// For a build of the order example.
pub fn assert_order_example_takes_the_shortcut(component: &Path) {
    let lines = fs::read_to_string(repository("examples/orders/events.jsonl")).unwrap();
    let events = lines.lines().map(|line| {
        let body: Json = serde_json::from_str(line).unwrap();
        event(body["event_id"].as_str().unwrap(), body["event_type"].as_str().unwrap(), line)
    });
    let both = BothPaths::load(&fs::read(component).unwrap(), "");
    assert_eq!(both.0[0].fresh_state(), FreshState::Restored);
    let mut runner = both.assert_alike(events.clone());
    assert!(!runner.handle(&events.clone().next().unwrap()).unwrap().is_empty());
    assert!(runner.takes_shortcut());
}

#[test]
fn committed_plugin_takes_the_shortcut() {
    assert_order_example_takes_the_shortcut(&repository("plugins/orders.wasm"));
}
