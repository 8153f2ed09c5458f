//! What every batch's transaction does first. It takes one round trip, as each is a part of every
//! event's delay.

use super::{
    GroupContext, Item, Origin,
    catalogue::{Catalogue, Fingerprint},
    claims::{self, Claim, FEWEST_TO_COPY},
    db::{Row, Session},
    failed, positions,
    transaction::Abort,
};

pub struct Opening {
    /// The group has waiting events.
    pub some_wait: bool,
    /// The ids that were free and are now claimed. None if no claim was tried.
    pub inserted: Option<Vec<Row>>,
}

impl Opening {
    /// Moves positions past the live items. If one lies before its items, the database has lost
    /// events that it once committed.
    ///
    /// Checks that the catalogue still describes the tables. A few live items, as a light load
    /// brings, also try their claims here.
    pub async fn run(
        session: &mut Session<'_>,
        target: &GroupContext<'_>,
        catalogue: &Catalogue,
        items: &[Item],
    ) -> Result<Self, Abort> {
        let is_live = |item: &Item| matches!(item.origin, Origin::Live { .. });
        let claims_now = items.len() < FEWEST_TO_COPY && items.iter().all(is_live);
        let places = if claims_now { 0..items.len() } else { 0..0 };
        let (firsts, _) = claims::firsts_and_late(places.map(|place| Claim::of(items, place)));
        let (advance, partitions) = positions::advance(target.group, items);
        let [moved, fingerprint, waiting, inserted] = session
            .run_together([
                advance,
                catalogue.fingerprint_query(target.tables),
                failed::any_waiting(target.group),
                claims::insert_unless_taken(target, None, items, &firsts),
            ])
            .await?;
        if moved.len() < partitions {
            return Err(Abort::Rewound);
        }
        if Fingerprint::of(&fingerprint)? != catalogue.fingerprint {
            return Err(Abort::TableChanged);
        }
        Ok(Self { some_wait: !waiting.is_empty(), inserted: claims_now.then_some(inserted) })
    }
}
