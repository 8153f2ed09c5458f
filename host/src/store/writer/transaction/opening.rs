//! The statements that follow the locks of a batch's transaction, and the checks on their answers.

use super::{
    Abort,
    claims::{self, MIN_CLAIMS_TO_GUESS},
};
use crate::store::{
    GroupContext, Item,
    catalogue::Catalogue,
    database::{Claim, OperatorAction, Session},
};

/// What the first round trip found.
pub struct Opening {
    /// Whether the group has waiting events.
    pub has_waiting_events: bool,
    /// Whether Redis may hold ids of the group that the guard's table does not.
    pub has_reservations: bool,
    /// Whether each claim was granted. None if no claim was tried.
    pub granted: Option<Vec<bool>>,
}

impl Opening {
    /// Moves the checkpoints past the live items, and checks that the group is not paused, that the
    /// database was not restored and that no table has changed. A small batch of live items also
    /// makes its claims here, unless it `asks_redis` first.
    pub async fn run(
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        catalogue: &Catalogue,
        items: &[Item],
        asks_redis: bool,
        obeys_pause: bool,
    ) -> Result<Self, Abort> {
        let claims_now =
            !asks_redis && items.len() < MIN_CLAIMS_TO_GUESS && items.iter().all(Item::is_live);
        let indexes = if claims_now { 0..items.len() } else { 0..0 };
        let (firsts, _) = claims::split_off_repeats(indexes.map(|index| Claim::of(items, index)));
        let opened = session.open_batch(context, catalogue, items, &firsts).await?;
        if opened.paused_by.iter().any(|command| OperatorAction::stops_writer(command, obeys_pause))
        {
            return Err(Abort::Paused);
        }
        if opened.is_rewound {
            return Err(Abort::Rewound);
        }
        if opened.fingerprint != catalogue.fingerprint {
            return Err(Abort::TableChanged);
        }
        Ok(Self {
            has_waiting_events: opened.has_waiting_events,
            has_reservations: opened.has_reservations,
            granted: claims_now.then_some(opened.granted),
        })
    }
}
