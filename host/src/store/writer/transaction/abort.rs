//! The reasons for which a batch's transaction is rolled back.

use crate::{
    model::Micros,
    store::database::{DbError, DbErrorKind},
};

/// Why the transaction must be rolled back. `likely` holds the indexes of the items that are
/// probably the cause, and may be empty.
pub enum Abort {
    /// The database refused the data of an event's write.
    Refused { error: DbError, likely: Vec<usize> },
    /// A write failed for a cause other than its data, such as a lock or a missing privilege.
    Blocked { error: DbError, likely: Vec<usize> },
    /// The converted values would take too much memory, or too many items are suspects. The first
    /// `fit` items are within the limit.
    TooLarge { fit: usize },
    /// The transaction would make more dead letters than a bad deploy may before its group pauses.
    TooManyDead,
    /// The item at this index may be the failure that pauses the group, so it must end a transaction.
    MayPause { last: usize },
    /// The definition of a table is no longer the one in the catalogue.
    TableChanged,
    /// The writes affect each other in a way that the waves did not foresee.
    NeedsSerialOrder,
    /// An id that was guessed to be new is claimed already.
    MissedDuplicate,
    /// Some of the group's ids are in Redis, and the batch has made its claims without asking there.
    NeedsRedis,
    /// Redis does not know the newest committed batch, which began at this time.
    RedisLostIds { newest: Micros },
    /// A checkpoint is not where the items begin.
    Rewound,
    /// An operator's command has the group paused.
    Paused,
    /// The database takes no events for now.
    Unavailable(DbError),
}

impl Abort {
    /// Classifies the error of a write to the user's tables, made by the item at `index` if known.
    pub fn of_write(error: DbError, index: Option<usize>) -> Self {
        let likely = Vec::from_iter(index);
        match error.kind {
            DbErrorKind::Data | DbErrorKind::DataOrRace => Self::Refused { error, likely },
            DbErrorKind::Lock | DbErrorKind::Setup | DbErrorKind::Outage => {
                Self::Blocked { error, likely }
            }
            DbErrorKind::Deadlock => Self::Unavailable(error),
        }
    }
}

/// Classifies an error in the host's own tables, which never makes an event a dead letter.
impl From<DbError> for Abort {
    fn from(error: DbError) -> Self {
        match error.kind {
            // The lock may be on one partition's checkpoint, or on one event's claim.
            DbErrorKind::Lock => Self::Blocked { error, likely: Vec::new() },
            _ => Self::Unavailable(error),
        }
    }
}
