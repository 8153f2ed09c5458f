//! Every setting, with its default. `docs/settings.md` is the reference for users.

mod group;
mod topic;

pub use group::{GroupSettings, IdConflict, Isolation, Start};
pub use topic::{Format, IdScope, Place, TimePlace, TimeUnit, TopicSettings};
