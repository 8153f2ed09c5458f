//! Keeps the consumer subscribed to the topics that the group's names and patterns stand for.
//!
//! Each host looks for itself, so two may disagree for a moment. That is harmless, as Kafka gives a
//! partition only to a host that has its topic, and the checkpoint decides where it is read from.

use std::{
    collections::BTreeSet,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{Member, starter::Starter};
use crate::{
    model::topic::{MAX_TOPICS, any_matches, is_pattern},
    source::{block_on, kafka::matching::Matching},
};

/// How soon a search that has failed is tried again.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The topics of one member.
pub struct Topics {
    member: Arc<Member>,
    /// The names and patterns that the group asks for.
    entries: Vec<String>,
    /// The names that the consumer is subscribed to, sorted.
    subscribed: Vec<String>,
    search: Option<Search>,
    next_search: Instant,
    /// The last search's warnings, which are not logged again.
    warnings: Vec<String>,
    /// Why the group does not read all that it should.
    pub problem: Option<String>,
}

/// A search for the topics that match. It blocks, and so has a thread of its own.
struct Search {
    thread: JoinHandle<Result<Found>>,
    /// Whether a reload has changed the entries since it began.
    is_stale: bool,
}

struct Found {
    matching: Matching,
    problem: Option<String>,
}

impl Topics {
    pub fn new(member: Arc<Member>) -> Self {
        Self {
            member,
            entries: Vec::new(),
            subscribed: Vec::new(),
            search: None,
            next_search: Instant::now(),
            warnings: Vec::new(),
            problem: None,
        }
    }

    /// Whether the group is to read this topic.
    pub fn includes(&self, topic: &str) -> bool {
        self.subscribed.binary_search_by(|name| name.as_str().cmp(topic)).is_ok()
            && any_matches(&self.entries, topic)
    }

    /// Follows a reload, acts on the search that has finished, and begins the next if it is due.
    pub fn follow(&mut self) -> Result<()> {
        let entries = self.member.subscriber.topics();
        let has_pattern = entries.iter().any(|entry| is_pattern(entry));
        if self.entries != entries {
            if !has_pattern {
                self.subscribe(entries.clone())?;
            }
            self.search.iter_mut().for_each(|search| search.is_stale = true);
            (self.entries, self.next_search, self.problem) = (entries, Instant::now(), None);
        }
        if let Some(search) = self.search.take_if(|search| search.thread.is_finished()) {
            let found =
                search.thread.join().map_err(|_| anyhow!("the search for topics failed"))?;
            if !search.is_stale {
                self.apply(found)?;
            }
        }
        if has_pattern && self.search.is_none() && Instant::now() >= self.next_search {
            let (member, entries) = (self.member.clone(), self.entries.clone());
            let thread = thread::Builder::new().name("topics".into()).spawn(move || {
                let _context = member.runtime.enter();
                search(&member, &entries)
            })?;
            self.search = Some(Search { thread, is_stale: false });
        }
        Ok(())
    }

    fn apply(&mut self, found: Result<Found>) -> Result<()> {
        let Found { matching: Matching { topics, warnings }, problem } = match found {
            Ok(found) => found,
            Err(error) => {
                self.problem = Some(format!("{error:#}"));
                self.next_search = Instant::now() + SEARCH_AGAIN_AFTER;
                return Ok(());
            }
        };
        let is_new = |warning: &&String| problem.is_none() && !self.warnings.contains(warning);
        warnings.iter().filter(is_new).for_each(|warning| tracing::warn!("{warning}"));
        (self.warnings, self.problem) = (warnings, problem);
        self.next_search = Instant::now() + self.member.cluster.search_interval();
        if self.subscribe(topics)? {
            tracing::info!(topics = self.subscribed.len(), "the topics that match have changed");
        }
        Ok(())
    }

    /// Returns whether the subscription has changed.
    fn subscribe(&mut self, mut topics: Vec<String>) -> Result<bool> {
        topics.sort();
        let differs = self.subscribed != topics;
        if differs {
            self.member.consumer.subscribe(&topics)?;
            self.subscribed = topics;
        }
        Ok(differs)
    }
}

/// Finds the topics to read. By the time that it returns them, it is settled where each starts.
fn search(member: &Member, entries: &[String]) -> Result<Found> {
    let mut matching = member.consumer.matching(entries)?;
    let count = matching.topics.len();
    let problem = if count > MAX_TOPICS {
        // Every host chooses the same ones, also after a restart.
        let checkpoints = block_on(member.store.checkpoints())?;
        let known = BTreeSet::from_iter(checkpoints.keys().map(|partition| &*partition.topic));
        matching.topics.retain(|topic| known.contains(topic.as_str()) || entries.contains(topic));
        Some(format!(
            "{count} topics match, and the limit is {MAX_TOPICS}, so it takes on no new one. Narrow \
             the patterns, or split the group"
        ))
    } else {
        Starter::new(member).start_patterns_at_latest(entries, &matching.topics)?;
        let fix = "Create one, or correct the pattern";
        (count == 0).then(|| format!("{}. {fix}", matching.warnings.join(", and ")))
    };
    Ok(Found { matching, problem })
}
