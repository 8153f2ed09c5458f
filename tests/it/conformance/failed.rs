//! Waiting events and dead letters: their queues, their retries, and the reports on them.

use std::time::Duration;

use semel::store::{Due, Queue};

use super::*;

/// The stored event as a retry brings it, now with this write.
fn retry(failed: &FailedEvent, write: Write) -> Item {
    let item = event(failed.event_id.as_ref().unwrap(), write);
    Item { origin: Origin::Stored(failed.stored), record: failed.record.clone(), ..item }
}

fn ids(due: &[Due]) -> Vec<i64> {
    due.iter().map(|due| due.id).collect()
}

#[test]
fn waiting_events_queue_up_and_are_woken_by_their_row() {
    on_each_database(async |mut db| {
        // So they are due at once.
        db.group.wait_limit = Duration::ZERO;
        let store = &db.store;
        assert!(!store.has_waiting(GROUP).await?);
        let items = [event("a", update(1, 2)), event("b", update(1, 3))];
        assert_eq!(db.commit(&items).await, ["waiting"; 2]);
        assert!(store.has_waiting(GROUP).await? && !store.has_waiting("other").await?);

        let waiting = store.waiting_events(&[1, 2, 3]).await?;
        assert_eq!((waiting.len(), &waiting[1].record), (2, &items[1].record));
        let queues = Vec::from_iter(Queue::woken_by(&items[1]));
        let queued = store.queued_ids(GROUP, &queues, 0, 10).await?;
        assert_eq!([&queued[&queues[0]][..], &queued[&queues[1]]], [&[2][..], &[1, 2]]);
        assert_eq!(store.queued_ids(GROUP, &queues, 1, 10).await?[&queues[1]], [2]);
        assert_eq!(store.overdue(GROUP, 10).await?.len(), 2);
        assert_eq!(store.walk_keys(GROUP, false, i64::MIN, 10).await?.0.len(), 2);

        assert!(store.woken(GROUP, 10).await?.is_empty());
        db.commit(&[event("c", put(1, 1))]).await;
        assert_eq!(ids(&store.woken(GROUP, 10).await?), [1]);
        let again = [retry(&waiting[0], update(1, 2))];
        assert_eq!(db.commit(&again).await, ["applied"]);
        assert_eq!(db.commit(&again).await, ["duplicate"]);
        assert_eq!(ids(&store.woken(GROUP, 10).await?), [2]);
        assert_eq!(db.outcomes(&["a", "b"]).await, ["applied", "waiting"]);
        assert_eq!(db.items().await, json!([[1, 2]]));
        Ok(())
    });
}

#[test]
fn dead_letter_holds_its_key_until_it_is_discarded() {
    on_each_database(async |mut db| {
        db.group.hold_key = true;
        let (store, dead) = (&db.store, event("a", put(1, -1)));
        let held = Item { record: dead.record.clone(), ..event("b", put(1, 1)) };
        assert_eq!(db.commit(&[dead.clone(), held]).await, ["dead", "waiting"]);
        assert!(store.walk_keys(GROUP, true, i64::MIN, 10).await?.0.is_empty());

        let as_first_read = db.failed().await;
        assert_eq!(db.commit(&[retry(&as_first_read[0], put(1, -2))]).await, ["dead"]);
        assert_eq!(store.discard(GROUP, &as_first_read[..1]).await?, 0);
        let failed = db.failed().await;
        assert_eq!((failed[0].stored.id, failed[0].stored.attempts), (1, 2));
        assert_eq!(store.discard(GROUP, &failed[..1]).await?, 1);
        assert_eq!(ids(&store.walk_keys(GROUP, true, i64::MIN, 10).await?.0), [2]);
        assert_eq!(db.commit(&[dead]).await, ["duplicate"]);

        // A retry that finds another id in the record frees the one that it had.
        let renamed = Item { event_id: Some("c".into()), ..retry(&failed[1], put(1, 1)) };
        assert_eq!(db.commit(&[renamed]).await, ["applied"]);
        assert_eq!(db.outcomes(&["a", "b", "c"]).await, ["discarded", "-", "applied"]);
        Ok(())
    });
}

#[test]
fn failed_events_are_filtered_counted_and_traced() {
    on_each_database(async |db| {
        let store = &db.store;
        let items = [put(1, -1), update(2, 1), put(3, -1), put(4, 1)];
        let items = Vec::from_iter(
            ["a", "b", "c", "d"].into_iter().zip(items).map(|(id, it)| event(id, it)),
        );
        assert_eq!(db.commit(&items).await, ["dead", "waiting", "dead", "applied"]);

        let failed_at = db.failed().await[0].stored.failed_at;
        let dead = || Filter { status: Some("dead"), ..Filter::default() };
        for (filter, expected) in [
            (dead(), &[1, 3][..]),
            (Filter { reason: Some("Check Constraint".into()), ..Filter::default() }, &[1, 3]),
            (Filter { event_id: Some("c".into()), ..dead() }, &[3]),
            (Filter { id: Some(2), ..dead() }, &[]),
            (Filter { group: Some("other".into()), ..dead() }, &[]),
            (Filter { since: Some(failed_at), up_to: Some(2), ..dead() }, &[1]),
            (Filter { until: Some(failed_at), ..dead() }, &[]),
        ] {
            let found = store.failed_events(&filter, 0, 10).await?;
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.stored.id)), expected, "{filter:?}");
        }
        assert_eq!(store.count_failed(&dead()).await?, [(GROUP.into(), "dead".into(), 2)]);
        assert_eq!(store.newest_failed().await?, 3);
        assert_eq!(store.dead_letters(GROUP, 1).await?[0].claim_id, "c");
        let counts = json!([[GROUP, { "waiting": 1, "dead": 2, "capped": false }]]);
        assert_eq!(json!(store.failed_now().await?), counts);
        let totals = &store.group_totals(&[GROUP]).await?[0];
        assert_eq!((totals.waiting, totals.dead), (1, 2));

        let ranges = [("b".into(), "b".into()), ("d".into(), "z".into())];
        assert_eq!(store.groups_to_trace(&ranges).await?, [GROUP]);
        let traced = store.trace_claims(GROUP, &ranges, 10).await?;
        let traced =
            traced.iter().map(|it| (&*it.outcome, it.failure.as_ref().map(|it| it.number)));
        assert_eq!(Vec::from_iter(traced), [("waiting", Some(2)), ("applied", None)]);
        Ok(())
    });
}
