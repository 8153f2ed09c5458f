//! The relay's lease, and the life of an outbox's rows.

use std::time::Duration;

use jiff::Timestamp;
use semel::store::{LeaseHolder, Outbox, SendResults};

use super::*;

/// The id and the event id of a row.
fn row(id: i64) -> (i64, String) {
    (id, format!("00000000-0000-0000-0000-{id:012}"))
}

/// Creates the outbox, with a row for each of these aggregates.
async fn outbox(db: &Db, aggregates: &[(&str, &str)]) -> anyhow::Result<Outbox> {
    assert!(db.store.outbox_status(&db.settings.outbox).await?.is_none());
    assert!(db.store.create_outbox(&db.settings.outbox).await?);
    for (id, (kind, key)) in (1..).zip(aggregates) {
        let columns = "event_id, aggregate_type, aggregate_id, event_type, payload";
        let values = format!("'{}', '{kind}', '{key}', 'made', '[{id}]'", row(id).1);
        db.store
            .run_script(&format!("INSERT INTO outbox_event ({columns}) VALUES ({values})"))
            .await?;
    }
    db.store.outbox(&db.settings.outbox).await
}

#[test]
fn only_the_holder_of_the_lease_records_anything() {
    on_each_database(async |mut db| {
        db.settings.outbox.lease = Duration::from_hours(1);
        let outbox = outbox(&db, &[("order", "a")]).await?;
        let (first, second) = (LeaseHolder::fresh(), LeaseHolder::fresh());
        assert!(outbox.acquire_lease(&first).await? && !outbox.acquire_lease(&second).await?);
        assert!(outbox.renew_lease(&first, 2).await? && outbox.set_in_flight(&first, &[1]).await?);
        outbox.release_lease(&first, 1).await?;
        assert!(outbox.acquire_lease(&second).await?);

        let sent = SendResults { published: vec![row(1)], ..SendResults::default() };
        assert!(!outbox.renew_lease(&first, 9).await? && !outbox.set_in_flight(&first, &[]).await?);
        assert!(!outbox.record_results(&first, &sent).await?);
        let left = outbox.left_in_flight().await?;
        assert!(outbox.record_results(&second, &left).await?);
        assert!(outbox.left_in_flight().await?.unconfirmed.is_empty());
        assert!(outbox.pending_rows(10, &[], &[]).await?[0].unconfirmed);
        let status = db.store.outbox_status(&db.settings.outbox).await?.unwrap();
        assert_eq!((status.leased, status.backlog, status.counts.producer_retries), (true, 1, 3));
        assert!(status.backlog_age_seconds.is_some());

        assert_eq!(outbox.missing_indexes().await?, None);
        db.store
            .run_script("DROP INDEX outbox_event_unpublished; DROP INDEX outbox_event_failed")
            .await?;
        assert!(outbox.missing_indexes().await?.unwrap().contains("outbox_event_failed"));
        Ok(())
    });
}

#[test]
fn rows_are_published_in_order_and_wait_behind_a_failed_one() {
    on_each_database(async |db| {
        let (store, settings, holder) = (&db.store, &db.settings.outbox, LeaseHolder::fresh());
        let outbox =
            outbox(&db, &[("order", "a"), ("order", "b"), ("order", "b"), ("user", "b")]).await?;
        let pending = async |limit, except: &[&str], left_out: &[(i64, String)]| {
            let rows = outbox.pending_rows(limit, except, &[left_out]).await.unwrap();
            Vec::from_iter(rows.iter().map(|row| row.id))
        };
        assert_eq!(pending(2, &[], &[row(1)]).await, [2, 3]);
        assert_eq!(pending(9, &["order"], &[]).await, [4]);
        assert_eq!(outbox.pending_rows(1, &[], &[]).await?[0].payload, Some("[1]".into()));

        // The row 4 is not the one that was sent under that id.
        let (published, failed) = (vec![row(1), (4, row(9).1)], vec![(2, "too large".into())]);
        let results = SendResults { published, failed, ..SendResults::default() };
        assert!(outbox.acquire_lease(&holder).await?);
        assert!(outbox.record_results(&holder, &results).await?);
        assert!(outbox.record_results(&holder, &results).await?);
        assert_eq!(pending(9, &[], &[]).await, [4]);
        let status = store.outbox_status(settings).await?.unwrap();
        assert_eq!((status.counts.published, status.counts.failed, status.failed_now), (1, 1, 1));
        assert_eq!(outbox.failed_rows(9).await?[0].reason.as_deref(), Some("too large"));
        let entries = store.outbox_entries(settings, &[row(1).1, "other".into()]).await?.unwrap();
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| (it.id, it.published_at.is_some()))),
            [(1, true)]
        );

        assert_eq!(outbox.retry_rows(Some(&[2, 3])).await?, [2]);
        assert_eq!(pending(9, &[], &[]).await, [2, 3, 4]);
        outbox.record_results(&holder, &results).await?;
        assert_eq!(outbox.discard_rows(None).await?, [2]);
        let hour = Duration::from_hours(1);
        assert_eq!(store.prune_outbox(settings, Timestamp::now() - hour, 9).await?, 0);
        assert_eq!(store.prune_outbox(settings, Timestamp::now() + hour, 9).await?, 1);
        assert_eq!(pending(9, &[], &[]).await, [3, 4]);
        Ok(())
    });
}
