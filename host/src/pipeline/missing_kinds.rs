//! Warns of a topic whose events have no kind and make no writes. Most likely the handler picks a
//! function by the kind, and the producer keeps the kind in a place that no setting names.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    settings::{Settings, TopicSettings},
    store::Item,
};

/// The header in which Spring Kafka puts an event's class.
const SPRING_HEADER: &str = "__TypeId__";
/// How long to wait for an event with a kind or a write, as a handler may rightly ignore a few.
const GRACE: Duration = Duration::from_secs(3);

/// Tracks which of a group's topics may need the warning.
#[derive(Default)]
pub struct MissingKinds {
    /// Each topic that has had an event. None once it has had a kind, a write or its warning.
    topics: HashMap<Arc<str>, Option<WithoutKind>>,
}

/// A topic whose events have all had no kind and made no write so far.
struct WithoutKind {
    since: Instant,
    has_spring_header: bool,
    /// The name or pattern of the topic's section in `[topics]`.
    section: String,
}

impl MissingKinds {
    pub fn observe(&mut self, items: &[Item], settings: &Settings) {
        let same_topic = |a: &Item, b: &Item| a.record.position.topic == b.record.position.topic;
        for items in items.chunk_by(same_topic) {
            let topic = &items[0].record.position.topic;
            if matches!(self.topics.get(topic), Some(None)) {
                continue;
            }
            for item @ Item { record, .. } in items.iter().filter(|item| item.writes.is_ok()) {
                let first = || {
                    Some(WithoutKind {
                        since: Instant::now(),
                        has_spring_header: false,
                        section: TopicSettings::of(topic, &settings.topics).section(topic).into(),
                    })
                };
                let state = self.topics.entry(topic.clone()).or_insert_with(first);
                state.take_if(|_| !item.is_without_writes() || item.has_kind);
                let Some(without_kind) = state else { break };
                without_kind.has_spring_header |=
                    record.headers.iter().any(|header| header.name == SPRING_HEADER);
            }
        }
        self.warn();
    }

    /// Logs the warnings that are due, at most once for each topic.
    pub fn warn(&mut self) {
        for (topic, state) in &mut self.topics {
            let is_due = |it: &mut WithoutKind| it.has_spring_header || it.since.elapsed() >= GRACE;
            let Some(without_kind) = state.take_if(is_due) else { continue };
            let setting = match without_kind.has_spring_header {
                true => {
                    format!("They have Spring's header, so set `kind = \"header:{SPRING_HEADER}\"`")
                }
                false => {
                    "Say where it is with `kind = \"header:NAME\"` or `\"body:/json/pointer\"`"
                        .into()
                }
            };
            let section = without_kind.section;
            tracing::warn!(
                "the events of `{topic}` have no kind, and the handler has written nothing for any of them. \
                 {setting} in [topics.{section:?}]. They count as applied, so run them again with `semel replay --force`"
            );
        }
    }
}
