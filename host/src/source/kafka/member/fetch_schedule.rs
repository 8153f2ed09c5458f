//! Lets the partitions of a group that is behind take turns.
//!
//! Whenever librdkafka's queue has been full, it asks for its partitions in the same order, and the
//! broker fills the answer from the first. Left alone, the last would wait for as long as the first
//! have a backlog. So a partition that has had a turn rests until the others have had theirs.

use std::time::{Duration, Instant};

/// Each change of turn throws away what was fetched ahead.
const TURN: Duration = Duration::from_secs(2);
/// How long nobody rests for a partition that gave nothing when it had the chance. It may be
/// behind an open transaction, or have no leader.
const EXCUSED_FOR: Duration = Duration::from_mins(1);

pub struct Rota {
    turn_ends: Instant,
    /// The inbox was full during this turn.
    was_full: bool,
}

/// How far a partition has been read, and where it is known to end.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub read: i64,
    pub end: i64,
}

/// A partition's standing in the rota.
#[derive(Default)]
pub struct Share {
    pub rests: bool,
    /// When the turn began.
    before: Progress,
    excused_until: Option<Instant>,
}

impl Share {
    fn has_moved(&self, progress: Progress) -> bool {
        progress.read > self.before.read
    }

    fn is_behind(&self, progress: Progress) -> bool {
        !self.rests && progress.read < self.before.end
    }

    fn is_starved(&self, progress: Progress, now: Instant) -> bool {
        let is_excused = self.excused_until.is_some_and(|until| now < until);
        self.is_behind(progress) && !self.has_moved(progress) && !is_excused
    }

    fn had_turn(&self, progress: Progress) -> bool {
        self.is_behind(progress) && self.has_moved(progress)
    }

    /// The last offset may be a transaction's marker, for which nobody should wait.
    fn has_more(&self, progress: Progress) -> bool {
        !self.rests && progress.end - progress.read > 1
    }
}

impl Rota {
    pub fn new(now: Instant) -> Self {
        Self { turn_ends: now, was_full: false }
    }

    pub fn note_full_inbox(&mut self) {
        self.was_full = true;
    }

    /// Decides which partitions rest.
    pub fn advance(&mut self, partitions: &mut [(&mut Share, Progress)], now: Instant) {
        let any = |holds: &dyn Fn(&Share, Progress) -> bool| {
            partitions.iter().any(|(share, progress)| holds(share, *progress))
        };
        let some_starve = any(&|share, progress| share.is_starved(progress, now));
        if now < self.turn_ends {
            if !some_starve && !any(&Share::has_more) {
                partitions.iter_mut().for_each(|(share, _)| share.rests = false);
            }
            return;
        }
        let was_full = std::mem::take(&mut self.was_full);
        let was_crowded = any(&Share::had_turn) || (was_full && !any(&Share::has_moved));
        let rested_in_vain = !was_crowded && !was_full && any(&|share, _| share.rests);
        for (share, progress) in partitions {
            if share.has_moved(*progress) {
                share.excused_until = None;
            } else if rested_in_vain && share.is_starved(*progress, now) {
                share.excused_until = Some(now + EXCUSED_FOR);
            }
            share.rests = some_starve && was_crowded && (share.rests || share.had_turn(*progress));
            share.before = *progress;
        }
        self.turn_ends = now + TURN;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKS_IN_TURN: u32 = 10;

    fn never(_partition: usize, _turn: u32) -> bool {
        false
    }

    /// A broker that serves the first partition which it can, one record in `every` ticks.
    /// Gives how far each was read.
    fn read(ends: &[i64], is_stuck: fn(usize, u32) -> bool, every: u32, turns: u32) -> Vec<i64> {
        let start = Instant::now();
        let mut rota = Rota::new(start);
        let mut partitions: Vec<_> =
            ends.iter().map(|&end| (Share::default(), Progress { read: 0, end })).collect();
        for tick in 0..turns * TICKS_IN_TURN {
            let mut view: Vec<_> = partitions.iter_mut().map(|(share, at)| (share, *at)).collect();
            rota.advance(&mut view, start + TURN / TICKS_IN_TURN * tick);
            let first = partitions.iter_mut().enumerate().find(|(number, (share, at))| {
                !is_stuck(*number, tick / TICKS_IN_TURN) && !share.rests && at.read < at.end
            });
            match first {
                _ if tick % every != 0 => rota.note_full_inbox(),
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
    fn they_do_so_too_if_a_record_takes_several_turns() {
        assert_eq!(read(&[1_000; 3], never, 35, 42), [4; 3]);
    }

    #[test]
    fn short_partition_is_read_in_the_second_turn_and_nobody_waits_for_it_after() {
        assert_eq!(read(&[1_000, 1], never, 1, 2), [19, 1]);
    }

    #[test]
    fn stuck_partition_costs_the_others_one_turn_in_thirty() {
        assert_eq!(read(&[1_000, 1_000], |partition, _| partition == 1, 1, 60), [580, 0]);
    }

    #[test]
    fn partitions_that_were_all_stuck_get_equal_shares_from_then_on() {
        assert_eq!(read(&[1_000; 2], |_, turn| turn < 3, 1, 7), [20; 2]);
    }
}
