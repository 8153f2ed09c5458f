//! Shares the fetching fairly among the partitions of a group that is behind.
//!
//! Whenever librdkafka's queue has been full, it asks for its partitions in the same order, and the
//! broker fills the answer from the first. Left alone, the last would starve for as long as the first
//! have a backlog. So a partition that was served in one time slice is paused until the others have
//! been served too.

use std::time::{Duration, Instant};

/// The length of a time slice. Pausing a partition throws away what was fetched ahead for it.
const SLICE: Duration = Duration::from_secs(2);
/// How long no other partition is paused for one that gave nothing when it had the chance. It may be
/// behind an open transaction, or have no leader.
const IGNORED_FOR: Duration = Duration::from_mins(1);

/// The current time slice.
pub struct FetchSchedule {
    slice_ends: Instant,
    /// Whether the inbox was full during this slice.
    was_full: bool,
}

/// The offset to which a partition has been read, and the one at which it is known to end.
#[derive(Clone, Copy, Default)]
pub struct ReadProgress {
    pub read: i64,
    pub end: i64,
}

/// One partition's part of the schedule.
#[derive(Default)]
pub struct ScheduleEntry {
    pub is_paused: bool,
    /// Its progress when the slice began.
    before: ReadProgress,
    ignored_until: Option<Instant>,
}

impl ScheduleEntry {
    fn has_moved(&self, progress: ReadProgress) -> bool {
        progress.read > self.before.read
    }

    fn is_behind(&self, progress: ReadProgress) -> bool {
        !self.is_paused && progress.read < self.before.end
    }

    fn is_starved(&self, progress: ReadProgress, now: Instant) -> bool {
        let is_ignored = self.ignored_until.is_some_and(|until| now < until);
        self.is_behind(progress) && !self.has_moved(progress) && !is_ignored
    }

    fn was_served(&self, progress: ReadProgress) -> bool {
        self.is_behind(progress) && self.has_moved(progress)
    }

    /// Whether it has records left. One offset does not count, as it may be a transaction's marker.
    fn has_more(&self, progress: ReadProgress) -> bool {
        !self.is_paused && progress.end - progress.read > 1
    }
}

impl FetchSchedule {
    pub fn new(now: Instant) -> Self {
        Self { slice_ends: now, was_full: false }
    }

    pub fn note_full_inbox(&mut self) {
        self.was_full = true;
    }

    /// Whether records have lately come faster than the group took them.
    pub fn was_inbox_full(&self) -> bool {
        self.was_full
    }

    /// Decides which partitions are paused. Call it at each tick.
    pub fn advance(&mut self, partitions: &mut [(&mut ScheduleEntry, ReadProgress)], now: Instant) {
        let any = |holds: &dyn Fn(&ScheduleEntry, ReadProgress) -> bool| {
            partitions.iter().any(|(entry, progress)| holds(entry, *progress))
        };
        let some_starve = any(&|entry, progress| entry.is_starved(progress, now));
        if now < self.slice_ends {
            if !some_starve && !any(&ScheduleEntry::has_more) {
                partitions.iter_mut().for_each(|(entry, _)| entry.is_paused = false);
            }
            return;
        }
        let was_full = std::mem::take(&mut self.was_full);
        let was_crowded =
            any(&ScheduleEntry::was_served) || (was_full && !any(&ScheduleEntry::has_moved));
        let paused_in_vain = !was_crowded && !was_full && any(&|entry, _| entry.is_paused);
        for (entry, progress) in partitions {
            if entry.has_moved(*progress) {
                entry.ignored_until = None;
            } else if paused_in_vain && entry.is_starved(*progress, now) {
                entry.ignored_until = Some(now + IGNORED_FOR);
            }
            entry.is_paused =
                some_starve && was_crowded && (entry.is_paused || entry.was_served(*progress));
            entry.before = *progress;
        }
        self.slice_ends = now + SLICE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKS_IN_SLICE: u32 = 10;

    fn never(_partition: usize, _slice: u32) -> bool {
        false
    }

    /// A broker that serves the first partition which it can, one record in `every` ticks.
    /// Returns how far each was read.
    fn read(ends: &[i64], is_stuck: fn(usize, u32) -> bool, every: u32, slices: u32) -> Vec<i64> {
        let start = Instant::now();
        let mut schedule = FetchSchedule::new(start);
        let mut partitions: Vec<_> = ends
            .iter()
            .map(|&end| (ScheduleEntry::default(), ReadProgress { read: 0, end }))
            .collect();
        for tick in 0..slices * TICKS_IN_SLICE {
            let mut view: Vec<_> = partitions.iter_mut().map(|(entry, at)| (entry, *at)).collect();
            schedule.advance(&mut view, start + SLICE / TICKS_IN_SLICE * tick);
            let first = partitions.iter_mut().enumerate().find(|(number, (entry, at))| {
                !is_stuck(*number, tick / TICKS_IN_SLICE) && !entry.is_paused && at.read < at.end
            });
            match first {
                _ if tick % every != 0 => schedule.note_full_inbox(),
                Some((_, (_, progress))) => progress.read += 1,
                None => {}
            }
        }
        partitions.iter().map(|(_, progress)| progress.read).collect()
    }

    #[test]
    fn partitions_with_a_backlog_get_equal_shares() {
        assert_eq!(read(&[1_000; 5], never, 1, 15), [30; 5]);
    }

    #[test]
    fn they_do_so_too_if_a_record_takes_several_slices() {
        assert_eq!(read(&[1_000; 3], never, 35, 42), [4; 3]);
    }

    #[test]
    fn short_partition_is_read_in_the_second_slice_and_nobody_waits_for_it_after() {
        assert_eq!(read(&[1_000, 1], never, 1, 2), [19, 1]);
    }

    #[test]
    fn stuck_partition_costs_the_others_one_slice_in_thirty() {
        assert_eq!(read(&[1_000, 1_000], |partition, _| partition == 1, 1, 60), [580, 0]);
    }

    #[test]
    fn partitions_that_were_all_stuck_get_equal_shares_from_then_on() {
        assert_eq!(read(&[1_000; 2], |_, slice| slice < 3, 1, 7), [20; 2]);
    }
}
