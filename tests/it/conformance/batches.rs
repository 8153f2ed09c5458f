//! The database's half of the guard in Redis.

use semel::{settings::GuardKind, store::CommitError};

use super::*;
use crate::support::Redis;

#[test]
fn reservation_counts_only_with_its_batch_and_passed_records_never_apply() {
    on_each_database(async |mut db| {
        let redis = Redis::new();
        db.settings.redis = Secret::new(redis.url());
        (db.store, db.group.guard) = (Store::open(&db.settings).await?, GuardKind::Redis);
        db.start().await;
        let events = [("a", 1), ("a", 1), ("b", -1), ("c", 3)].into_iter().zip(0..);
        let items = Vec::from_iter(events.map(|((id, n), at)| live(at, event(id, put(1, n)))));
        assert_eq!(db.commit(&items).await, ["applied", "duplicate", "dead", "applied"]);
        assert_eq!(db.outcomes(&["a", "b"]).await, ["-", "dead"]);
        assert!(
            db.store.has_reservations(GROUP).await? && !db.store.has_reservations("other").await?
        );
        let passed = Writer::new(db.store.clone()).commit(&db.context(), &items[3..]).await;
        assert!(matches!(passed, Err(CommitError::Rewound)));

        // A dead letter that gets another id frees its first.
        let stored = Origin::Stored(db.failed().await[0].stored);
        assert_eq!(
            db.commit(&[Item { origin: stored, ..event("d", put(1, 4)) }]).await,
            ["applied"]
        );
        assert_eq!(db.commit(&[live(4, event("b", put(1, 5)))]).await, ["applied"]);

        assert_eq!(db.commit(&[live(5, event("c", put(1, 3)))]).await, ["duplicate"]);
        let prefix = db.store.session().await?.host_prefix().to_owned();
        db.store.run_script(&format!("DELETE FROM {prefix}batch")).await?;
        assert_eq!(db.commit(&[live(6, event("c", put(1, 3)))]).await, ["applied"]);
        assert_eq!(db.store.delete_old_batches(GROUP).await?, 0);
        Ok(())
    });
}
