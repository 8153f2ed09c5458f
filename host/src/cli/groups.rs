pub use crate::operate::groups::require_group;
