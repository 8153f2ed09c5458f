//! Checkpoints, and the pruning of claims behind them.

use std::time::Duration;

use jiff::Timestamp;
use semel::{model::PruneBoundary, store::CommitError};

use super::*;

async fn checkpoint(db: &Db) -> Checkpoint {
    db.store.checkpoints(GROUP).await.unwrap().remove(&partition()).unwrap()
}

#[test]
fn checkpoint_moves_with_its_events_and_never_over_a_gap() {
    on_each_database(async |db| {
        db.start().await;
        let (store, start) = (&db.store, checkpoint(&db).await);
        let items = [live(0, event("a", put(1, 1))), live(1, event("b", put(2, 1)))];
        db.commit(&items).await;
        db.commit(&items[..1]).await;
        db.start().await;
        let moved = checkpoint(&db).await;
        assert_eq!((moved.next.to_raw(), moved.log.last), (2, Some(items[1].record.digest())));

        let ahead = [live(5, event("c", put(3, 1)))];
        let refused = Writer::new(store.clone()).commit(&db.context(), &ahead).await;
        assert!(matches!(refused, Err(CommitError::Rewound)));
        assert_eq!(db.outcomes(&["c"]).await, ["-"]);
        assert!(!store.advance_checkpoint(GROUP, &range(3, 5), None).await?);
        assert!(store.advance_checkpoint(GROUP, &range(2, 5), None).await?);
        assert_eq!(db.commit(&ahead).await, ["applied"]);

        let stopped = Checkpoint { stop_reason: Some("why".into()), ..moved };
        assert!(!store.replace_checkpoint(GROUP, &partition(), Some(&start), &stopped).await?);
        let current = checkpoint(&db).await;
        assert!(store.replace_checkpoint(GROUP, &partition(), Some(&current), &stopped).await?);
        assert_eq!(checkpoint(&db).await, stopped);
        assert_eq!(store.known_groups().await?, [GROUP]);
        Ok(())
    });
}

#[test]
fn pruning_deletes_only_processed_claims_behind_the_checkpoint() {
    on_each_database(async |db| {
        let (store, hour) = (&db.store, Duration::from_hours(1));
        db.start().await;
        let items = [live(0, event("a", put(1, 1))), live(1, event("dead", put(2, -1)))];
        db.commit(&items).await;
        assert!(store.try_start_pruning(GROUP, hour).await?);
        assert!(!store.try_start_pruning(GROUP, hour).await?);

        let (first_page, later) = (Default::default(), Timestamp::now() + hour);
        assert!(store.old_guard_rows(Timestamp::now() - hour, &first_page).await?.0.is_empty());
        let (old, next_page) = store.old_guard_rows(later, &first_page).await?;
        let ([old], None) = (&old[..], next_page) else { panic!("{} rows are old", old.len()) };
        assert_eq!(old.position.as_ref(), Some(&items[0].record.position));

        let prune = async |cursor| {
            let boundary = PruneBoundary { cursor: Cursor::from_raw(cursor), log_id: None };
            store.prune_guard_rows(GROUP, later, &[old], &[(partition(), boundary)].into()).await
        };
        assert_eq!(prune(3).await?, None);
        assert!(store.pruned_groups().await?.is_empty());
        assert_eq!(prune(1).await?, Some(1));
        let left = store.guard_rows(GROUP, &["a".into(), "dead".into()]).await?;
        assert_eq!(Vec::from_iter(left.keys()), ["dead"]);
        assert_eq!(store.pruned_groups().await?, [GROUP]);

        // The pruned event cannot apply again, whether it is redelivered or replayed.
        let redelivered = Writer::new(store.clone()).commit(&db.context(), &items[..1]).await;
        assert!(matches!(redelivered, Err(CommitError::Rewound)));
        let replayed = [Item { origin: Origin::Replay, ..items[0].clone() }];
        assert!(store.session().await?.is_pruned(GROUP, &replayed).await?);
        Ok(())
    });
}
