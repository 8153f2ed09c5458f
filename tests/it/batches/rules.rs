//! Tests `merge`, `union`, shared rows and deletes against the model, on tables with more columns.

use std::time::Duration;

use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
};
use semel::settings::{GroupSettings, TableSettings};
use serde_json::{Value as Json, json};

use super::{
    check_salted,
    generate::{Event, event_of, rule, write},
    model::{Model, OnDelete},
    rig::Rig,
};
use crate::support::writes::{Action, Field, OnConflict, Rule, Value, Write};

const COLUMNS: [&str; 3] = ["doc", "tags", "gone"];

fn rigs(on_delete: OnDelete, remove_after: Duration) -> [Rig; 2] {
    let on_delete = match on_delete {
        OnDelete::Cascade => "CASCADE",
        OnDelete::SetNull => "SET NULL",
        OnDelete::NoAction => "NO ACTION",
    };
    let rest = "v int CHECK (v <> 13), doc jsonb, tags bigint[], gone boolean";
    let schema = format!(
        "CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE, {rest});
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE {on_delete}, {rest})"
    );
    let (deleted, remove_after) = (Some("gone".into()), Some(remove_after));
    let settings = TableSettings { deleted, remove_after, ..TableSettings::default() };
    [Rig::postgres_with(&schema, &settings), Rig::sqlite_with(&schema, &settings)]
}

fn document() -> impl Strategy<Value = Json> {
    let leaves = select(vec![json!(null), json!(1), json!("x"), json!([null, { "a": null }])]);
    leaves.prop_recursive(3, 8, 3, |inner| {
        btree_map(select(&["a", "b", "\"é"][..]), inner, 0..3).prop_map(|members| json!(members))
    })
}

/// Each of [`COLUMNS`] may have a field.
fn fields() -> impl Strategy<Value = Vec<Field>> {
    let field = |column, value, rule| Field { rule, ..Field::new(column, value) };
    let encoded = |json: Json| {
        if json.is_null() { Value::Null } else { Value::Json(json.to_string().into()) }
    };
    let mostly = |rule| prop_oneof![4 => Just(rule), 1 => Just(Rule::Set)];
    let doc = (document(), mostly(Rule::Merge))
        .prop_map(move |(it, rule)| field("doc", encoded(it), rule));
    let tags = option::weighted(0.9, vec(option::weighted(0.8, 0..4), 0..4));
    let tags = (tags, mostly(Rule::Union))
        .prop_map(move |(it, rule)| field("tags", encoded(json!(it)), rule));
    let gone = select(vec![Value::Boolean(true), Value::Boolean(false), Value::Null]);
    let gone = (gone, rule()).prop_map(move |(it, rule)| field("gone", it, rule));
    (option::of(doc), option::of(tags), option::of(gone))
        .prop_map(|(doc, tags, gone)| [doc, tags, gone].into_iter().flatten().collect())
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let links = || select(&[0.001, 0.5][..]);
    (2..5_i64, links(), links()).prop_flat_map(|(rows, codes, parents)| {
        let narrow = prop_oneof![
            write("parent", "code", rows, codes),
            write("child", "parent", rows, parents)
        ];
        // The further fields join the write, or go into one of their own for the same row.
        let wide = (narrow, fields(), 0..6).prop_map(|(mut write, fields, place)| {
            let mut other = Write { values: Vec::new(), ..write.clone() };
            match (&mut other.action, &mut write.action, place) {
                (Action::Upsert { initial, on_conflict }, _, 0 | 1) => {
                    (*initial, *on_conflict) = (Vec::new(), OnConflict::Overwrite);
                }
                (Action::UpdateIf { conditions, .. }, _, 0 | 1) => conditions.clear(),
                (_, Action::Upsert { initial, .. }, 2) => {
                    initial.extend(fields.iter().map(|it| Field::new(&it.column, it.value.clone())))
                }
                _ => write.values.extend(fields.iter().cloned()),
            }
            other.values = fields;
            [write].into_iter().chain((place < 2).then_some(other)).collect::<Vec<_>>()
        });
        let writes = vec(wide, 1..3).prop_map(|writes| writes.concat());
        vec((0..100_u32, writes, Just(false)).prop_map(event_of), 2..16)
    })
}

/// `repeats` also applies each event twice, which a cascade is not promised to survive.
fn stores_match_the_model(salt: u64, on_delete: OnDelete, remove_after: Duration, repeats: bool) {
    let [postgres, sqlite] = rigs(on_delete, remove_after);
    let removes = remove_after.is_zero().then_some(on_delete);
    check_salted(salt, 40, events(), |events| {
        let expected = Model::new(&COLUMNS, removes).run_with(&events, &GroupSettings::default());
        let marked = expected.tables.iter().flatten().filter(|row| row[5] == true).count();
        for (name, rig, size) in [
            ("batched", &postgres, usize::MAX),
            ("singly", &postgres, 1),
            ("on SQLite", &sqlite, 1),
        ] {
            prop_assert_eq!(&rig.run(&events, size), &expected, "{}", name);
            prop_assert_eq!(rig.marked(), marked, "the marks that were recorded {}", name);
        }
        if repeats {
            [&postgres, &sqlite][events.len() % 2].assert_repeats_change_nothing(&events);
        }
        Ok(())
    });
    let (transactions, events) = postgres.batched();
    assert!(events > 2 * transactions, "{events} events in {transactions} transactions");
}

#[test]
fn marks_that_wait_for_their_delay_match_the_model_and_repeat_without_effect() {
    stores_match_the_model(0, OnDelete::Cascade, Duration::from_hours(1), true);
}

#[test]
fn removals_at_once_match_the_model_and_repeat_without_effect() {
    stores_match_the_model(1, OnDelete::NoAction, Duration::ZERO, true);
}

#[test]
fn removals_that_reach_other_rows_match_the_model() {
    stores_match_the_model(2, OnDelete::Cascade, Duration::ZERO, false);
    stores_match_the_model(3, OnDelete::SetNull, Duration::ZERO, false);
}
