//! Every match on librdkafka's wording. They are gathered here because it gives no code, and no
//! callback, for these cases, and a new version may word them differently.
//!
//! A match on an error only chooses the advice in a failure to start, and whether that failure
//! comes at once or after `startup_timeout`. Lines of the debug log only prompt a check (see
//! `changes.rs`), and the check itself compares records and ids.

use crate::model::Partition;

/// The parts of librdkafka's debug log that [`DebugLine`] needs. Neither has a line for each fetch.
pub const DEBUG_CONTEXTS: &str = "broker,metadata";

/// Whether a client could not be made as `sasl.mechanism` was left at its default, GSSAPI.
pub fn lacks_sasl_mechanism(error: &str) -> bool {
    error.contains("SASL mechanism GSSAPI")
}

/// Whether a client could not be made as an `ssl.*.location` names no usable file.
pub fn is_unreadable_pem(error: &str) -> bool {
    error.contains(".location failed")
}

/// Whether a TLS error is about the broker's certificate. Other TLS errors have the same code.
pub fn is_bad_certificate(error: &str) -> bool {
    error.contains("certificate verify failed")
}

/// A line of the debug log that may mean that the client now fetches from another log.
pub enum DebugLine<'a> {
    Connected,
    TopicId { topic: &'a str, base64: &'a str },
    LeaderEpoch(Partition, i32),
}

impl<'a> DebugLine<'a> {
    pub fn parse(facility: &str, message: &'a str) -> Option<Self> {
        let about_topic = match facility {
            "CONNECTED" => return Some(Self::Connected),
            "METADATA" => message.split_once("Topic ")?.1,
            _ => return None,
        };
        match about_topic.split(' ').collect::<Vec<_>>()[..] {
            [topic, "changed", "id", "from", _, "to", base64] => {
                Some(Self::TopicId { topic, base64 })
            }
            [topic, number, "Leader", _, "Epoch", epoch] => {
                let number = number.trim_matches(['[', ']']).parse().ok()?;
                let epoch = epoch.parse::<i32>().ok().filter(|epoch| *epoch >= 0)?;
                Some(Self::LeaderEpoch(Partition { topic: topic.into(), number }, epoch))
            }
            _ => None,
        }
    }
}
