//! The last minutes of every group's rate and lag, so that the plots are full when the page opens.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use tokio::{
    sync::watch::{self, Receiver},
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use crate::{
    model::report::HostReport,
    operate::status::{self, GroupStatus, SILENT_AFTER},
    store::Store,
};

const EVERY: Duration = Duration::from_secs(2);
/// How many samples are kept, which makes ten minutes.
const KEPT: usize = 300;

/// What each group did since the sample before.
#[derive(Clone, Serialize)]
pub struct Sample {
    /// When the sample was taken, in milliseconds since 1970.
    pub at: i64,
    /// The time since the sample before.
    seconds: f64,
    groups: BTreeMap<String, Activity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Activity {
    events: u64,
    duplicates: u64,
    lag: Option<u64>,
}

/// Starts a task that takes samples for as long as the host reports.
pub fn record(store: Store, own: Receiver<HostReport>) -> Receiver<VecDeque<Sample>> {
    let (history, samples) = watch::channel(VecDeque::new());
    tokio::spawn(async move {
        let mut ticks = interval(EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut reading, mut stored, mut before) = (None, Vec::new(), Vec::new());
        let mut sampled_at = ticks.tick().await;
        while own.has_changed().is_ok() {
            ticks.tick().await;
            if own.borrow().is_starting() {
                sampled_at = Instant::now();
                continue;
            }
            // A read that hangs is left to finish, and the samples go on without it.
            let read = reading.get_or_insert_with(|| {
                let store = store.clone();
                tokio::spawn(async move { status::reports(&store, SILENT_AFTER).await })
            });
            if let Ok(result) = timeout(EVERY / 2, read).await {
                reading = None;
                stored = if let Ok(Ok(reports)) = result { reports } else { stored };
            }

            let (own, now) = (own.borrow().clone(), Timestamp::now());
            let others =
                stored.iter().filter(|(it, at)| it.id != own.id && *at >= now - SILENT_AFTER);
            let mut hosts: Vec<_> = others.map(|(report, _)| report.clone()).collect();
            if before.is_empty() {
                before.push(HostReport { id: own.id.clone(), ..HostReport::default() });
            }
            hosts.push(own);
            let seconds =
                std::mem::replace(&mut sampled_at, Instant::now()).elapsed().as_secs_f64();
            let sample =
                Sample { at: now.as_millisecond(), seconds, groups: activity(&before, &hosts) };
            history.send_modify(|history| {
                history.drain(..history.len().saturating_sub(KEPT - 1));
                history.push_back(sample);
            });
            before = hosts;
        }
    });
    samples
}

/// Returns what each group did between two sets of reports. Counts are compared host by host, so
/// that a host which joins or leaves makes no spike.
fn activity(before: &[HostReport], now: &[HostReport]) -> BTreeMap<String, Activity> {
    let lags = GroupStatus::of_hosts(now).into_iter();
    let mut groups: BTreeMap<_, _> =
        lags.map(|(name, it)| (name, Activity { lag: it.lag, ..Activity::default() })).collect();
    for host in now {
        let Some(earlier) = before.iter().find(|earlier| earlier.id == host.id) else { continue };
        for group in &host.groups {
            // A group that was removed and added again counts from zero.
            let earlier = earlier.groups.iter().find(|it| it.group == group.group);
            let earlier = earlier.filter(|it| it.deliveries() <= group.deliveries());
            let (events, duplicates) =
                earlier.map_or((0, 0), |it| (it.deliveries(), it.count("duplicate")));
            let activity = groups.entry(group.group.clone()).or_default();
            activity.events += group.deliveries() - events;
            activity.duplicates += group.count("duplicate").saturating_sub(duplicates);
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn host(id: &str, applied: u64, duplicate: u64) -> HostReport {
        let group = json!({
            "group": "g", "plugin": "g.wasm", "version": "v", "state": "running", "partitions": 1, "lag": 2,
            "outcomes": { "applied": applied, "duplicate": duplicate }, "duplicates": {}, "conflicts": 0,
        });
        let groups = vec![serde_json::from_str(&group.to_string()).unwrap()];
        HostReport { id: id.into(), groups, ..HostReport::default() }
    }

    #[test]
    fn hosts_that_join_leave_or_start_over_make_no_spike() {
        let before = [host("stays", 10, 1), host("leaves", 500, 50), host("starts over", 90, 9)];
        let now = [host("stays", 15, 3), host("joins", 700, 70), host("starts over", 4, 1)];
        assert_eq!(
            activity(&before, &now)["g"],
            Activity { events: 12, duplicates: 3, lag: Some(6) }
        );
    }
}
