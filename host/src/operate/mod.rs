//! What an operator can ask or do.

pub mod prune;
pub mod replay;
pub mod status;
pub mod trace;
