//! Claims, duplicates, transactions and migrations.

use semel::{
    model::{Duplicate, DuplicateCause},
    store::database::{Claim, Holder},
};

use super::*;

#[test]
fn id_is_granted_once_and_a_rollback_frees_it() {
    on_each_database(async |db| {
        let items = [live(3, event("a", put(1, 1))), event("b", put(2, 1))];
        let (context, claims) = (db.context(), [0, 1].map(|index| Claim::of(&items, index)));
        let mut session = db.store.session().await?;
        session.begin().await?;
        assert_eq!(session.insert_claims(&context, None, &items, &claims).await?, [true, true]);
        session.rollback().await;

        session.begin().await?;
        assert!(session.insert_new_claims(&context, None, &items, &claims[..1]).await?);
        session.discard_plans().await?;
        session.commit().await?;
        session.begin().await?;
        assert!(!session.insert_new_claims(&context, None, &items, &claims).await?);
        session.rollback().await;

        assert_eq!(session.insert_claims(&context, None, &items, &claims).await?, [false, true]);
        let other = GroupContext { group: "other", ..db.context() };
        assert_eq!(session.insert_claims(&other, None, &items, &claims).await?, [true, true]);
        let found = session.find_claims(GROUP, vec!["a", "c"]).await?;
        let holder =
            Holder { payload_hash: Some(7), source_type: Some("kafka"), position: Some("t/0/3") };
        assert_eq!(Vec::from_iter(found.by_id()?), [("a", holder)]);
        Ok(())
    });
}

#[test]
fn duplicate_changes_nothing_and_says_why_it_came() {
    on_each_database(async |db| {
        db.start().await;
        let again = |cursor| live(cursor, event("a", put(1, 2)));
        assert_eq!(db.commit(&[live(0, event("a", put(1, 1)))]).await, ["applied"]);
        let items = [again(0), again(1), Item { payload_hash: 8, ..again(2) }];
        let duplicate = |cause, conflicts| Outcome::Duplicate(Duplicate { cause, conflicts });
        assert_eq!(
            db.commit_with(&mut Writer::new(db.store.clone()), &items).await,
            [
                duplicate(DuplicateCause::Redelivery, false),
                duplicate(DuplicateCause::Resend, false),
                duplicate(DuplicateCause::Resend, true)
            ]
        );
        assert_eq!(db.items().await, json!([[1, 1]]));
        Ok(())
    });
}

#[test]
fn dry_run_and_abandoned_transaction_leave_nothing() {
    on_each_database(async |db| {
        let mut session = db.store.session().await?;
        session.begin().await?;
        session.script("INSERT INTO items VALUES (9, 9)").await?;
        drop(session);

        let items = [event("a", put(1, 1)), event("b", put(2, -1)), event("a", put(1, 2))];
        let dry = Db { store: Store::dry_run(&db.settings).await?, ..db };
        assert_eq!(dry.commit(&items).await, ["applied", "dead", "duplicate"]);
        assert_eq!(dry.items().await, json!([[1, 1]]));
        drop(dry.store);

        // This migrates again, which must find nothing to do.
        let db = Db { store: Store::open_used(&dry.settings).await?, ..dry };
        assert_eq!(db.outcomes(&["a", "b"]).await, ["-", "-"]);
        assert_eq!(db.items().await, json!([]));
        Ok(())
    });
}
