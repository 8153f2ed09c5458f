//! Pauses, skip requests, incidents and hosts' reports.

use std::time::Duration;

use semel::model::Message;

use super::*;

#[test]
fn what_hosts_and_operators_tell_each_other_is_kept_until_it_is_withdrawn() {
    on_each_database(async |Db { store, .. }| {
        let reason = Message::value("from a record");
        store.pause(GROUP, "v1", &reason).await?;
        store.pause(GROUP, "v1", &"a later reason".into()).await?;
        assert_eq!(store.pause_reason(GROUP, "v1").await?, Some(reason));
        assert_eq!(store.pause_reason(GROUP, "v2").await?, None);
        assert!(store.resume(GROUP).await? && !store.resume(GROUP).await?);

        for request in ["", " --from 1"] {
            store.pause_for_replay(GROUP, request, &Message::own(request)).await?;
        }
        store.resume_after_replay(GROUP, "").await?;
        assert_eq!(store.pause_reason(GROUP, "v2").await?, Some(" --from 1".into()));
        store.resume_after_replay(GROUP, " --from 1").await?;
        assert_eq!(store.pause_reason(GROUP, "v2").await?, None);

        for id in ["a", "b", "b"] {
            store.request_skip(GROUP, id).await?;
        }
        store.withdraw_skip(GROUP, "a").await?;
        assert_eq!(store.skip_requests(GROUP).await?, ["b"]);

        store.record_incident(GROUP, "first").await?;
        store.record_incident(GROUP, "second").await?;
        let [latest] = &store.incidents(1).await?[..] else { panic!("the limit is 1") };
        assert_eq!(latest.message, "second");
        let totals = &store.group_totals(&[GROUP]).await?[0];
        assert_eq!((totals.incidents, totals.last_incident), (2, Some(latest.noticed_at)));

        for (host, report) in [("one", "old"), ("two", "gone"), ("one", "new")] {
            store.publish_report(host, report).await?;
        }
        store.withdraw_report("two").await?;
        let reports = store.reports(Duration::from_hours(1)).await?;
        assert_eq!(Vec::from_iter(reports.iter().map(|it| (&*it.0, &*it.1))), [("one", "new")]);
        assert!(store.reports(Duration::ZERO).await?.is_empty());
        Ok(())
    });
}
