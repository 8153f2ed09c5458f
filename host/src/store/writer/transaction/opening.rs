//! The first round trip of a batch's transaction, and the checks on its answer.

use super::{
    Abort,
    claims::{self, MIN_CLAIMS_TO_GUESS},
};
use crate::store::{
    GroupContext, Item,
    catalogue::Catalogue,
    database::{Claim, Session},
};

/// What the first round trip found.
pub struct Opening {
    /// Whether the group has waiting events.
    pub has_waiting_events: bool,
    /// Whether each claim was granted. None if no claim was tried.
    pub granted: Option<Vec<bool>>,
}

impl Opening {
    /// Moves the checkpoints past the live items, and checks that the database was not restored and
    /// that no table has changed. A small batch of live items also makes its claims here.
    pub async fn run(
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        catalogue: &Catalogue,
        items: &[Item],
    ) -> Result<Self, Abort> {
        let claims_now = items.len() < MIN_CLAIMS_TO_GUESS && items.iter().all(Item::is_live);
        let indexes = if claims_now { 0..items.len() } else { 0..0 };
        let (firsts, _) = claims::firsts_and_late(indexes.map(|index| Claim::of(items, index)));
        let opened = session.open_batch(context, catalogue, items, &firsts).await?;
        if opened.is_rewound {
            return Err(Abort::Rewound);
        }
        if opened.fingerprint != catalogue.fingerprint {
            return Err(Abort::TableChanged);
        }
        Ok(Self {
            has_waiting_events: opened.has_waiting_events,
            granted: claims_now.then_some(opened.granted),
        })
    }
}
