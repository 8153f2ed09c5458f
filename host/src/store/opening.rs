//! What every batch's transaction does first. It takes one round trip, as each is a part of every
//! event's delay.

use super::{
    Item, Origin, Target,
    catalogue::Fingerprint,
    claims::{self, Claim, FEWEST_TO_COPY},
    db::{Row, Session},
    failed, positions,
    transaction::Abort,
};

pub struct Opening {
    /// Of the tables that the plugin may write.
    pub fingerprint: Fingerprint,
    /// The group has waiting events.
    pub some_wait: bool,
    /// The ids that were free and are now claimed. None if no claim was tried.
    pub inserted: Option<Vec<Row>>,
}

impl Opening {
    /// Moves positions past the live items. If one lies before its items, the database has lost
    /// events that it once committed.
    ///
    /// A few live items, as a light load brings, also try their claims here if they `may_claim`.
    pub async fn run(
        session: &mut Session<'_>,
        target: &Target<'_>,
        items: &[Item],
        may_claim: bool,
    ) -> Result<Self, Abort> {
        let is_live = |item: &Item| matches!(item.origin, Origin::Live { .. });
        let claims_now = may_claim && items.len() < FEWEST_TO_COPY && items.iter().all(is_live);
        let places = if claims_now { 0..items.len() } else { 0..0 };
        let (firsts, _) = claims::firsts_and_late(places.map(|place| Claim::of(items, place)));
        let (advance, partitions) = positions::advance(target.group, items);
        let [moved, fingerprint, waiting, inserted] = session
            .run_together([
                advance,
                Fingerprint::query(session.dialect(), target.tables),
                failed::any_waiting(target.group),
                claims::insert_unless_taken(target, None, items, &firsts),
            ])
            .await?;
        if moved.len() < partitions {
            return Err(Abort::Rewound);
        }
        Ok(Self {
            fingerprint: Fingerprint::of(&fingerprint)?,
            some_wait: !waiting.is_empty(),
            inserted: claims_now.then_some(inserted),
        })
    }
}
