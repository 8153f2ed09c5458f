//! The ids that a group has lately claimed in this host. Most duplicates follow their original
//! closely, so the guard need not be asked about any other id before it is claimed.
//!
//! This is only a guess, which saves time. A duplicate that it misses runs into the guard's unique
//! index, and the batch is tried again without guessing.

use std::{mem, sync::Mutex, time::Duration};

use foldhash::{HashMap, HashSet};

use crate::{backoff::Cooldown, model::Position, store::Item};

/// How many ids a generation holds, at 6 bytes each. An id is remembered for at least that long.
const GENERATION: usize = 100_000;
/// How many of a partition's latest ids must be remembered before anything is guessed of it.
const MIN_IDS_OF_PARTITION: usize = 2_000;
/// How long nothing is guessed after a first miss.
const AFTER_MISS: Duration = Duration::from_mins(1);

/// The hashes of recent ids. The writers of one group in one host share them.
pub struct RecentIds {
    /// The newer generation, and the one before it.
    generations: Mutex<[Generation; 2]>,
    /// The period after a wrong guess, in which nothing is guessed.
    pub missed: Cooldown,
    /// The period in which ids are claimed in the slower way that cannot fail. It starts when
    /// another transaction takes an id between its lookup and its claim.
    pub raced: Cooldown,
}

#[derive(Default)]
struct Generation {
    hashes: HashSet<u32>,
    /// How many ids each partition has brought.
    counts: HashMap<i64, usize>,
}

impl Default for RecentIds {
    fn default() -> Self {
        let (missed, raced) = (Cooldown::new(AFTER_MISS), Cooldown::new(AFTER_MISS));
        Self { generations: Mutex::default(), missed, raced }
    }
}

impl RecentIds {
    /// Remembers the ids, and gives those that it may have met before. That is all of them for a
    /// partition of which it remembers few: one that was just taken over, or not read for long.
    pub fn remember<'a>(&self, ids: impl Iterator<Item = (&'a str, &'a Position)>) -> Vec<&'a str> {
        let [newer, older] = &mut *self.generations.lock().unwrap();
        if newer.hashes.len() >= GENERATION {
            mem::swap(newer, older);
            newer.hashes.clear();
            newer.counts.clear();
        }
        // Whether each partition was well known before this batch, and how many ids it adds.
        let mut partitions = HashMap::<i64, (bool, usize)>::default();
        let mut may_be_known = |id: &str, Position { topic, partition, .. }: &Position| {
            let partition = Item::hash(topic.as_bytes()) ^ i64::from(*partition);
            let (is_well_known, added) = partitions.entry(partition).or_insert_with(|| {
                let counts = [&newer.counts, &older.counts].map(|counts| counts.get(&partition));
                (counts.into_iter().flatten().sum::<usize>() >= MIN_IDS_OF_PARTITION, 0)
            });
            let hash = Item::hash(id.as_bytes()) as u32;
            let is_new = newer.hashes.insert(hash);
            *added += usize::from(is_new);
            !is_new || older.hashes.contains(&hash) || !*is_well_known
        };
        let known = ids.filter(|(id, position)| may_be_known(id, position));
        let known = known.map(|(id, _)| id).collect();
        for (partition, (_, added)) in partitions {
            *newer.counts.entry(partition).or_default() += added;
        }
        known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids that may be known, of these from one partition.
    fn remember(recent: &RecentIds, partition: i32, ids: &[&str]) -> Vec<String> {
        let position = Position { partition, ..Position::default() };
        recent.remember(ids.iter().map(|id| (*id, &position))).into_iter().map(Into::into).collect()
    }

    fn pass(recent: &RecentIds, partition: i32, numbers: std::ops::Range<usize>) {
        let ids: Vec<String> = numbers.map(|number| number.to_string()).collect();
        for batch in ids.chunks(10_000) {
            remember(recent, partition, &batch.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }

    #[test]
    fn id_is_remembered_for_one_generation_and_forgotten_after_two() {
        let recent = RecentIds::default();
        remember(&recent, 0, &["a", "b"]);
        pass(&recent, 0, 0..GENERATION);
        assert_eq!(remember(&recent, 0, &["a", "c"]), ["a"]);
        pass(&recent, 0, GENERATION..2 * GENERATION);
        assert_eq!(remember(&recent, 0, &["b"]), [""; 0]);
    }

    #[test]
    fn nothing_is_guessed_of_a_partition_that_is_new_or_mostly_forgotten() {
        let recent = RecentIds::default();
        assert_eq!(remember(&recent, 1, &["a"]), ["a"]);
        assert_eq!(remember(&recent, 1, &["b"]), ["b"]);
        pass(&recent, 1, 0..MIN_IDS_OF_PARTITION);
        assert_eq!(remember(&recent, 1, &["b", "c"]), ["b"]);
        pass(&recent, 0, GENERATION..2 * GENERATION);
        assert_eq!(remember(&recent, 1, &["d"]), [""; 0]);
        // Now only `d` is left of it.
        pass(&recent, 0, 2 * GENERATION..3 * GENERATION + 100);
        assert_eq!(remember(&recent, 1, &["c", "e"]), ["c", "e"]);
    }
}
