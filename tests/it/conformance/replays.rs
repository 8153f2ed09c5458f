//! A replay's checkpoint and counts, and the second run that a forced one gives an event.

use semel::store::{CommitError, Queue, Replay};

use super::*;

fn replayed(cursor: i64, item: Item) -> Item {
    Item { origin: Origin::Replay, ..live(cursor, item) }
}

fn writer(db: &Db, replay: &Replay) -> Writer {
    let mut writer = Writer::new(db.store.clone());
    writer.replay = Some(replay.clone());
    writer
}

#[test]
fn replay_goes_on_from_its_checkpoint_and_only_in_one_process() {
    on_each_database(async |db| {
        let (store, mut replay) = (&db.store, Replay::new(false, false));
        store.start_replay(&replay.id, GROUP, "request", &[range(0, 9)]).await?;
        let items = [replayed(0, event("a", put(1, 1))), replayed(4, event("b", update(2, 1)))];
        db.commit_with(&mut writer(&db, &replay), &items).await;
        let behind = writer(&db, &replay).commit(&db.context(), &items).await;
        assert!(matches!(behind, Err(CommitError::Rewound)));

        let (id, tally, left) = store.unfinished_replay(GROUP, "request").await?.unwrap();
        assert_eq!((&id, tally.outcomes, left), (&replay.id, [1, 0, 0, 1, 0], vec![range(5, 9)]));
        assert_eq!(store.replayed_to(GROUP).await?, [(range(5, 9).partition, range(5, 9).start)]);
        assert_eq!(store.waiting_from_replay((GROUP, &id), 0, 10).await?.len(), 1);
        assert!(store.waiting_from_replay((GROUP, "other"), 0, 10).await?.is_empty());

        replay.tally = tally;
        store.finish_replay(&replay).await?;
        assert!(store.unfinished_replay(GROUP, "request").await?.is_none());
        assert_eq!(store.group_totals(&[GROUP]).await?[0].replayed, [1, 0, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn forced_replay_runs_a_processed_event_once_more_and_postpones_an_early_one() {
    on_each_database(async |db| {
        let (store, replay) = (&db.store, Replay::new(true, false));
        db.commit(&[event("a", put(1, 1)), event("b", put(1, 1))]).await;
        store.start_replay(&replay.id, GROUP, "request", &[range(0, 9)]).await?;
        let (mut writer, early) = (writer(&db, &replay), replayed(0, event("a", update(2, 5))));
        let items =
            [early.clone(), replayed(1, event("b", put(2, 2))), replayed(2, event("b", put(2, 3)))];
        let outcomes = db.commit_with(&mut writer, &items).await;
        assert_eq!(
            Vec::from_iter(outcomes.iter().map(Outcome::name)),
            ["waiting", "applied", "duplicate"]
        );
        assert!(db.failed().await.is_empty());

        let woken = Queue::woken_by(&items[1]).collect();
        assert_eq!(store.postponed_in(&replay.id, &woken, 10).await?, [1]);
        assert_eq!(store.postponed_ids(&replay.id, 0, 10).await?, [1]);
        assert_eq!(store.postponed_records(&replay.id, &[1]).await?, [(1, early.record.clone())]);
        let again = [Item { origin: Origin::Postponed(1), ..early }];
        assert_eq!(db.commit_with(&mut writer, &again).await, [Outcome::Applied]);
        assert!(store.postponed_ids(&replay.id, 0, 10).await?.is_empty());
        assert_eq!(db.items().await, json!([[1, 1], [2, 5]]));

        let traced = store.trace_claims(GROUP, &[("a".into(), "a".into())], 1).await?;
        assert_eq!(traced[0].replay.as_ref().map(|run| &run.id), Some(&replay.id));
        assert_eq!(store.group_totals(&[GROUP]).await?[0].applied_again, 2);
        Ok(())
    });
}
