//! The ids that a group has lately claimed in this host. Most duplicates follow their original
//! closely, so the guard need not be asked about any other id before it is claimed.
//!
//! This is only a guess, which saves time. A duplicate that it misses runs into the guard's unique
//! index, and the batch is tried again without guessing.

use std::{mem, sync::Mutex, time::Duration};

use foldhash::HashSet;

use super::Item;
use crate::patience::Caution;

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
    /// Remembers the ids, and gives those that it may have met before.
    pub fn sift<'a>(&self, ids: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let [newer, older] = &mut *self.generations.lock().unwrap();
        let is_known = |id: &&str| {
            if newer.len() == GENERATION {
                mem::swap(newer, older);
                newer.clear();
            }
            let hash = Item::hash(id.as_bytes()) as u32;
            !newer.insert(hash) || older.contains(&hash)
        };
        ids.filter(is_known).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_is_remembered_for_one_generation_and_forgotten_after_two() {
        let recent = Recent::default();
        let pass = |from: usize, count: usize| {
            let ids: Vec<String> = (from..from + count).map(|n| n.to_string()).collect();
            recent.sift(ids.iter().map(String::as_str));
        };
        assert_eq!(recent.sift(["a", "b", "a"].into_iter()), ["a"]);
        pass(0, GENERATION);
        assert_eq!(recent.sift(["a", "c"].into_iter()), ["a"]);
        pass(GENERATION, GENERATION + 100);
        assert_eq!(recent.sift(["b"].into_iter()), [""; 0]);
    }
}
