//! Finds the topics that names and patterns stand for.
//!
//! semel matches them itself, and gives librdkafka only names. Its regular expressions would match
//! Kafka's own topics too, and differently under each group protocol.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rdkafka::{ClientContext, client::Client};

use super::consumer::REQUEST_TIMEOUT;
use crate::model::topic::{is_pattern, matches};

/// What a list of names and patterns stands for at one moment.
#[derive(Default)]
pub struct Matching {
    /// The names in the order of the list, with each pattern's topics sorted. None comes twice.
    pub topics: Vec<String>,
    /// A sentence for each pattern that matches no topic.
    pub warnings: Vec<String>,
}

impl Matching {
    /// Asks the brokers for their topics, unless the entries are all names.
    pub fn find(client: &Client<impl ClientContext>, entries: &[String]) -> Result<Self> {
        let mut existing = BTreeSet::new();
        if entries.iter().any(|entry| is_pattern(entry)) {
            let metadata = client.fetch_metadata(None, REQUEST_TIMEOUT);
            let metadata =
                metadata.context("no broker lists the topics. Check that Kafka is running")?;
            existing.extend(metadata.topics().iter().map(|topic| topic.name().to_owned()));
        }
        let (mut found, mut seen) = (Self::default(), BTreeSet::new());
        for entry in entries {
            let topics = match is_pattern(entry) {
                true => existing.iter().filter(|topic| matches(entry, topic)).collect(),
                false => vec![entry],
            };
            if topics.is_empty() {
                found.warnings.push(format!("no topic that this user may see matches `{entry}`"));
            }
            found.topics.extend(topics.into_iter().filter(|topic| seen.insert(*topic)).cloned());
        }
        Ok(found)
    }
}
