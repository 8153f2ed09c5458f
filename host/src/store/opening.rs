//! What every batch's transaction does first. It takes one round trip, as each is a part of every
//! event's delay.

use super::{
    Item, Origin, Target,
    catalogue::Fingerprint,
    claims::{self, Claim},
    db::Session,
    failed, positions,
    transaction::Abort,
};

pub struct Opening {
    /// Of the tables that the plugin may write.
    pub fingerprint: Fingerprint,
    /// The group has waiting events.
    pub some_wait: bool,
    /// The only item's id was free, and is now claimed.
    pub has_claimed: bool,
}

impl Opening {
    /// Moves positions past the live items. If one lies before its items, the database has lost
    /// events that it once committed.
    ///
    /// A live item that comes alone, as most do under a light load, also tries its claim here if it
    /// `may_claim`.
    pub async fn run(
        session: &mut Session<'_>,
        target: &Target<'_>,
        items: &[Item],
        may_claim: bool,
    ) -> Result<Self, Abort> {
        let is_alone = matches!(items, [Item { origin: Origin::Live { .. }, .. }]);
        let claim = (may_claim && is_alone).then(|| Claim::of(items, 0));
        let (advance, partitions) = positions::advance(target.group, items);
        let [moved, fingerprint, waiting, granted] = session
            .run_together([
                advance,
                Fingerprint::query(session.dialect(), target.tables),
                failed::any_waiting(target.group),
                claims::insert_unless_taken(target, None, items, claim.as_slice()),
            ])
            .await?;
        if moved.len() < partitions {
            return Err(Abort::Rewound);
        }
        Ok(Self {
            fingerprint: Fingerprint::of(&fingerprint)?,
            some_wait: !waiting.is_empty(),
            has_claimed: !granted.is_empty(),
        })
    }
}
