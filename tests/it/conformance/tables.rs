//! Writes to the user's tables: each action, comparison and fallback.

use semel::store::Replay;

use super::*;
use crate::support::writes::{Comparison, Condition};

fn upsert(id: i64, n: i64, on_conflict: OnConflict) -> Write {
    write(id, n, Action::Upsert { initial: Vec::new(), on_conflict })
}

fn events(prefix: &str, writes: impl IntoIterator<Item = Write>) -> Vec<Item> {
    (0..).zip(writes).map(|(number, write)| event(&format!("{prefix}{number}"), write)).collect()
}

#[test]
fn each_comparison_decides_an_update_and_an_upsert() {
    on_each_database(async |db| {
        let (five, list) = (|| Value::Integer(5), || vec![Value::Integer(4), Value::Integer(5)]);
        // Whether it holds for a row whose `n` is 4, 5 and 6.
        for (comparison, holds) in [
            (Comparison::Equals(five()), [false, true, false]),
            (Comparison::NotEquals(five()), [true, false, true]),
            (Comparison::LessThan(five()), [true, false, false]),
            (Comparison::AtMost(five()), [true, true, false]),
            (Comparison::GreaterThan(five()), [false, false, true]),
            (Comparison::AtLeast(five()), [false, true, true]),
            (Comparison::OneOf(list()), [true, true, false]),
            (Comparison::NoneOf(list()), [false, false, true]),
        ] {
            let name = format!("{comparison:?}");
            let conditions =
                vec![Condition { column: "n".into(), comparison, otherwise: Fallback::SkipEvent }];
            for action in [
                Action::UpdateIf {
                    conditions: conditions.clone(),
                    on_absent: Fallback::RejectEvent,
                },
                Action::Upsert {
                    initial: Vec::new(),
                    on_conflict: OnConflict::OverwriteIf(conditions),
                },
            ] {
                let name = format!("{name} {}", matches!(action, Action::Upsert { .. }));
                db.store
                    .run_script(
                        "DELETE FROM items; INSERT INTO items VALUES (4, 4), (5, 5), (6, 6)",
                    )
                    .await?;
                let outcomes = db
                    .commit(&events(&name, [4, 5, 6].map(|id| write(id, 0, action.clone()))))
                    .await;
                assert_eq!(
                    outcomes,
                    holds.map(|it| if it { "applied" } else { "skipped" }),
                    "{name}"
                );
                let rows = (4..).zip(holds).map(|(id, holds)| [id, if holds { 0 } else { id }]);
                assert_eq!(db.items().await, json!(Vec::from_iter(rows)), "{name}");
            }
        }
        Ok(())
    });
}

#[test]
fn each_fallback_gives_its_outcome_and_a_refused_write_fails_only_its_event() {
    on_each_database(async |db| {
        use Fallback::{Ignore, RejectEvent, RetryEvent, SkipEvent};
        let fallbacks = [Ignore, SkipEvent, RetryEvent, RejectEvent];
        let expected = ["applied", "skipped", "waiting", "dead"];
        let puts = [
            put(1, 1),
            put(1, 2),
            put(2, -1),
            upsert(3, 3, OnConflict::Keep(RejectEvent)),
            update(3, 4),
        ];
        assert_eq!(
            db.commit(&events("a", puts)).await,
            ["applied", "applied", "dead", "applied", "applied"]
        );
        let kept = fallbacks.map(|fallback| upsert(1, 9, OnConflict::Keep(fallback)));
        assert_eq!(db.commit(&events("b", kept)).await, expected);
        let absent = fallbacks
            .map(|on_absent| write(7, 9, Action::UpdateIf { conditions: Vec::new(), on_absent }));
        assert_eq!(db.commit(&events("c", absent)).await, expected);
        assert_eq!(db.outcomes(&["c0", "c1", "c2", "c3"]).await, expected);
        assert_eq!(db.items().await, json!([[1, 2], [3, 4]]));
        Ok(())
    });
}

#[test]
fn writer_follows_a_changed_table_and_a_dry_replay_shows_the_change() {
    on_each_database(async |db| {
        let missing = db.store.check_tables(&["item".into()]).await.unwrap_err();
        assert!(missing.to_string().contains("Did you mean `items`?"), "{missing}");

        let mut writer = Writer::new(db.store.clone());
        db.commit_with(&mut writer, &[event("a", put(1, 1))]).await;
        db.store.run_script("ALTER TABLE items ADD COLUMN label text").await?;
        let mut labelled = put(1, 2);
        labelled.values.push(Field::new("label", Value::Text("it's".into())));
        assert_eq!(db.commit_with(&mut writer, &[event("b", labelled)]).await, [Outcome::Applied]);
        assert_eq!(db.items().await, json!([[1, 2, "it's"]]));

        let mut dry = Writer::new(Store::dry_run(&db.settings).await?);
        dry.replay = Some(Replay::new(false, true));
        let changes = dry.commit(&db.context(), &[event("c", put(1, 3))]).await?.changes;
        assert_eq!(
            json!(changes[0].columns),
            json!([{ "column": "n", "before": "2", "after": "3" }])
        );
        Ok(())
    });
}
