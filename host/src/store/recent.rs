//! The ids that a group has lately claimed in this host. Most duplicates follow their original
//! closely, so the guard need not be asked about any other id before it is claimed.
//!
//! This is only a guess, which saves time. A duplicate that it misses runs into the guard's unique
//! index, and the batch is tried again without guessing.

use std::{mem, sync::Mutex, time::Duration};

use foldhash::{HashMap, HashSet};

use super::Item;
use crate::{model::Position, patience::Caution};

/// An id is remembered for at least this many more, at 6 bytes each.
const GENERATION: usize = 100_000;
/// How long nothing is guessed after a first miss.
const AFTER_MISS: Duration = Duration::from_mins(1);

/// Shared by the writers of one group in one host.
pub struct Recent {
    /// Hashes, the newer ones first.
    generations: Mutex<[HashSet<u32>; 2]>,
    pub missed: Caution,
}

impl Default for Recent {
    fn default() -> Self {
        Self { generations: Mutex::default(), missed: Caution::new(AFTER_MISS) }
    }
}

impl Recent {
    /// Remembers the ids, and gives those that it may have met before. That is all of them for a
    /// partition which it does not remember: one that was just taken over, or not read for long.
    pub fn sift<'a>(&self, ids: impl Iterator<Item = (&'a str, &'a Position)>) -> Vec<&'a str> {
        let [newer, older] = &mut *self.generations.lock().unwrap();
        let mut remember = |hash: i64| {
            if newer.len() == GENERATION {
                mem::swap(newer, older);
                newer.clear();
            }
            !newer.insert(hash as u32) || older.contains(&(hash as u32))
        };
        let mut partitions = HashMap::default();
        let mut may_be_known = |id: &str, Position { topic, partition, .. }: &Position| {
            let hash = Item::hash(topic.as_bytes()) ^ i64::from(*partition);
            let is_familiar = *partitions.entry(hash).or_insert_with(|| remember(hash));
            remember(Item::hash(id.as_bytes())) || !is_familiar
        };
        ids.filter(|(id, position)| may_be_known(id, position)).map(|(id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids that may be known, of these from one partition.
    fn sift(recent: &Recent, partition: i32, ids: &[&str]) -> Vec<String> {
        let position = Position { partition, ..Position::default() };
        recent.sift(ids.iter().map(|id| (*id, &position))).into_iter().map(Into::into).collect()
    }

    fn pass(recent: &Recent, numbers: std::ops::Range<usize>) {
        let ids: Vec<String> = numbers.map(|number| number.to_string()).collect();
        for batch in ids.chunks(10_000) {
            sift(recent, 0, &batch.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }

    #[test]
    fn id_is_remembered_for_one_generation_and_forgotten_after_two() {
        let recent = Recent::default();
        sift(&recent, 0, &["a"]);
        assert_eq!(sift(&recent, 0, &["a", "b"]), ["a"]);
        pass(&recent, 0..GENERATION);
        assert_eq!(sift(&recent, 0, &["a", "c"]), ["a"]);
        pass(&recent, GENERATION..2 * GENERATION + 100);
        assert_eq!(sift(&recent, 0, &["b"]), [""; 0]);
    }

    #[test]
    fn nothing_is_guessed_of_a_partition_that_is_new_or_forgotten() {
        let recent = Recent::default();
        assert_eq!(sift(&recent, 1, &["a", "b"]), ["a", "b"]);
        assert_eq!(sift(&recent, 1, &["b", "c"]), ["b"]);
        pass(&recent, 0..2 * GENERATION + 100);
        assert_eq!(sift(&recent, 1, &["c", "d"]), ["c", "d"]);
    }
}
