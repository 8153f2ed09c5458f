//! Notices a topic whose events have no kind and make no writes. Its handler most likely picks a
//! function by the kind, which the producer keeps in a place that no setting names.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    decode::decode,
    settings::{Settings, TopicSettings},
    store::Item,
};

/// Where Spring Kafka puts an event's class.
const SPRING_HEADER: &str = "__TypeId__";
/// How long a topic has to show an event with a kind or a write. A handler may rightly ignore the first.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct MissingKinds {
    /// For each topic that has had an event. None once there is nothing more to say of it.
    topics: HashMap<Arc<str>, Option<Suspicion>>,
}

struct Suspicion {
    since: Instant,
    has_spring_header: bool,
}

impl MissingKinds {
    pub fn observe(&mut self, items: &[Item], settings: &Settings) {
        let alike = |a: &Item, b: &Item| a.record.position.topic == b.record.position.topic;
        for items in items.chunk_by(alike) {
            let topic = &items[0].record.position.topic;
            if matches!(self.topics.get(topic), Some(None)) {
                continue;
            }
            let settings = TopicSettings::of(topic, &settings.topics);
            for item @ Item { record, .. } in items.iter().filter(|item| item.writes.is_ok()) {
                let first = || Some(Suspicion { since: Instant::now(), has_spring_header: false });
                let state = self.topics.entry(topic.clone()).or_insert_with(first);
                let has_kind = || decode(record, settings).is_ok_and(|event| event.kind.is_some());
                state.take_if(|_| !item.is_without_writes() || has_kind());
                let Some(suspicion) = state else { break };
                suspicion.has_spring_header |=
                    record.headers.iter().any(|header| header.name == SPRING_HEADER);
            }
        }
        self.warn();
    }

    /// Warns of each topic at most once.
    pub fn warn(&mut self) {
        for (topic, state) in &mut self.topics {
            let is_sure = |it: &mut Suspicion| it.has_spring_header || it.since.elapsed() >= GRACE;
            let Some(suspicion) = state.take_if(is_sure) else { continue };
            let setting = match suspicion.has_spring_header {
                true => {
                    format!("They have Spring's header, so set `kind = \"header:{SPRING_HEADER}\"`")
                }
                false => {
                    "Say where it is with `kind = \"header:NAME\"` or `\"body:/json/pointer\"`"
                        .into()
                }
            };
            tracing::warn!(
                "the events of `{topic}` have no kind, and the handler has written nothing for any of them. \
                 {setting} in [topics.{topic:?}]. They count as applied, so run them again with `semel replay --force`"
            );
        }
    }
}
