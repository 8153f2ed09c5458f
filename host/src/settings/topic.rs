use serde::Deserialize;

/// `[topics.NAME]`: how a topic's records are read as events.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicSettings {}
