//! What every batch's transaction does first. It takes one round trip, as each is a part of every
//! event's delay.

use super::{
    GroupContext, Item, Origin,
    catalogue::Catalogue,
    claims::{self, FEWEST_TO_COPY},
    database::{Claim, Session},
    transaction::Abort,
};

pub struct Opening {
    /// The group has waiting events.
    pub some_wait: bool,
    /// Whether each claim was granted. None if no claim was tried.
    pub granted: Option<Vec<bool>>,
}

impl Opening {
    /// Moves positions past the live items. If one lies before its items, the database has lost
    /// events that it once committed.
    ///
    /// Checks that the catalogue still describes the tables. A few live items, as a light load
    /// brings, also try their claims here.
    pub async fn run(
        session: &mut dyn Session,
        target: &GroupContext<'_>,
        catalogue: &Catalogue,
        items: &[Item],
    ) -> Result<Self, Abort> {
        let is_live = |item: &Item| matches!(item.origin, Origin::Live { .. });
        let claims_now = items.len() < FEWEST_TO_COPY && items.iter().all(is_live);
        let places = if claims_now { 0..items.len() } else { 0..0 };
        let (firsts, _) = claims::firsts_and_late(places.map(|place| Claim::of(items, place)));
        let opened = session.open_batch(target, catalogue, items, &firsts).await?;
        if opened.is_rewound {
            return Err(Abort::Rewound);
        }
        if opened.fingerprint != catalogue.fingerprint {
            return Err(Abort::TableChanged);
        }
        Ok(Self { some_wait: opened.some_wait, granted: claims_now.then_some(opened.granted) })
    }
}
