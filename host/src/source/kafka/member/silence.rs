//! Notices a partition that the client has stopped fetching without a word, as it can after a leader
//! has failed. The partition's leader then answers that there are records, and none comes.

/// After this many such answers, which come a second apart, the partition is sought again. The steps
/// grow, as a seek throws away a fetch that is only slow.
const SEEK_AFTER: [u32; 2] = [10, 30];
/// After this many, the client is replaced. By then it has given up on any slow request itself.
const REPLACE_AFTER: u32 = 100;

/// Counts the leader's answers since a partition's last sign of life.
#[derive(Default)]
pub struct Silence(u32);

/// What to do about a silent partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Seek,
    NewClient,
}

impl Silence {
    /// Starts the count again. Call it for each record, and whenever the partition has a reason to
    /// give none.
    pub fn reset(&mut self) {
        self.0 = 0;
    }

    /// Notes an answer by which the partition has more. Only a partition that `has_record` to give
    /// after a seek proves the client at fault, as the rest may be transaction markers.
    pub fn note_behind(&mut self, has_record: bool) -> Option<Remedy> {
        self.0 += 1;
        match self.0 {
            REPLACE_AFTER.. if has_record => Some(Remedy::NewClient),
            count => SEEK_AFTER.contains(&count).then_some(Remedy::Seek),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn client_is_replaced_only_after_seeks_that_must_have_given_a_record() {
        let remedies = |silence: &mut Silence, has_record| {
            Vec::from_iter((0..REPLACE_AFTER).filter_map(|_| silence.note_behind(has_record)))
        };
        let mut silence = Silence::default();
        assert_eq!(remedies(&mut silence, false), [Remedy::Seek; 2]);
        silence.reset();
        assert_eq!(remedies(&mut silence, true), [Remedy::Seek, Remedy::Seek, Remedy::NewClient]);
    }
}
