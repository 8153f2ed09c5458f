//! What every batch's transaction does first. It takes one round trip, as each is a part of every
//! event's delay.

use super::{
    Item, Target, catalogue::Fingerprint, db::Session, failed, positions, transaction::Abort,
};

pub struct Opening {
    /// Of the tables that the plugin may write.
    pub fingerprint: Fingerprint,
    pub some_wait: bool,
}

impl Opening {
    /// Moves positions past the live items. If one lies before its items, the database has lost
    /// events that it once committed.
    pub async fn run(
        session: &mut Session<'_>,
        target: &Target<'_>,
        items: &[Item],
    ) -> Result<Self, Abort> {
        let (advance, partitions) = positions::advance(target.group, items);
        let fingerprint = Fingerprint::query(session.dialect(), target.tables);
        let [moved, fingerprint, waiting] =
            session.run_together([advance, fingerprint, failed::any_waiting(target.group)]).await?;
        if moved.len() < partitions {
            return Err(Abort::Rewound);
        }
        Ok(Self { fingerprint: Fingerprint::of(&fingerprint)?, some_wait: !waiting.is_empty() })
    }
}
