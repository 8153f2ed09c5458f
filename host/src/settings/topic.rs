//! The settings of a topic, which `decode/` follows.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock},
};

use anyhow::bail;
use jiff::{fmt::temporal::DateTimeParser, tz::TimeZone};
use serde::{Deserialize, Deserializer, de::Error};

use super::Encoding;
use crate::model::{excerpt, text::is_stream_key, topic};

/// `[topics.NAME]`: how a topic's records are read as events.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicSettings {
    #[serde(deserialize_with = "super::choice")]
    pub encoding: Encoding,
    #[serde(deserialize_with = "super::choice")]
    pub key_encoding: Encoding,
    #[serde(deserialize_with = "super::choice")]
    pub format: Format,
    #[serde(deserialize_with = "id_rule")]
    pub id: IdRule,
    #[serde(deserialize_with = "super::choice")]
    pub id_scope: IdScope,
    pub kind: Option<Place>,
    pub time: Option<TimePlace>,
    /// The zone of a time that has no offset.
    #[serde(deserialize_with = "time_zone")]
    pub time_zone: Option<TimeZone>,
    /// The unit of a time that is a number.
    #[serde(deserialize_with = "super::choice")]
    pub time_unit: Option<TimeUnit>,
    /// The fields of a stream's entries that are the body and the key.
    pub payload_field: Option<String>,
    pub key_field: Option<String>,
    /// Whether a mirror reads the topic, for which a body's fields are all ordinary columns.
    #[serde(skip)]
    pub is_mirrored: bool,
    /// The section's name, if that is a pattern.
    #[serde(skip)]
    pub pattern: Option<String>,
}

impl TopicSettings {
    pub fn needs_registry(&self) -> bool {
        self.encoding == Encoding::Registry || self.key_encoding == Encoding::Registry
    }

    /// The section with this topic's name, or else with the most specific pattern that matches it,
    /// or else the defaults.
    pub fn of<'a>(topic: &str, all: &'a BTreeMap<String, Self>) -> &'a Self {
        static DEFAULTS: LazyLock<TopicSettings> = LazyLock::new(TopicSettings::default);
        let by_pattern = || {
            let matching = all.iter().filter(|(name, _)| topic::matches(name, topic));
            matching.min_by_key(|(name, _)| Reverse(topic::specificity(name))).map(|(_, it)| it)
        };
        all.get(topic).or_else(by_pattern).unwrap_or(&DEFAULTS)
    }

    /// The name of the section in which to change how this topic is read. A new section for the
    /// topic alone would lose the settings of its pattern.
    pub fn section<'a>(&'a self, topic: &'a str) -> &'a str {
        self.pattern.as_deref().unwrap_or(topic)
    }

    /// Refuses a section whose name is a faulty pattern, and tells each other section its pattern.
    /// The key of a stream may hold characters that no Kafka topic has.
    pub(super) fn note_patterns(
        all: &mut BTreeMap<String, Self>,
        has_streams: bool,
    ) -> anyhow::Result<()> {
        for (name, settings) in all {
            settings.pattern = topic::is_pattern(name).then(|| name.clone());
            let check =
                if settings.pattern.is_some() { topic::advice } else { topic::regex_advice };
            let names_streams = has_streams && is_stream_key(&name.replace('*', "x"));
            if let Some(advice) = check(name).filter(|_| !names_streams) {
                bail!("[topics.{}] can apply to no topic. {advice}", excerpt(name));
            }
        }
        Ok(())
    }
}

/// [`TopicSettings::of`] for a series of records. They come in runs of one topic, so it remembers
/// the last, and tries the patterns once for each run.
pub struct TopicLookup<'a> {
    all: &'a BTreeMap<String, TopicSettings>,
    last: Option<(Arc<str>, &'a TopicSettings)>,
}

impl<'a> TopicLookup<'a> {
    pub fn new(all: &'a BTreeMap<String, TopicSettings>) -> Self {
        Self { all, last: None }
    }

    pub fn get(&mut self, topic: &Arc<str>) -> &'a TopicSettings {
        self.last.take_if(|(last, _)| **last != **topic);
        self.last.get_or_insert_with(|| (topic.clone(), TopicSettings::of(topic, self.all))).1
    }
}

/// The envelope that a topic's records have around their payload.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// A CloudEvent if the record is one, and otherwise plain.
    #[default]
    Auto,
    /// No envelope is removed.
    Plain,
    DebeziumOutbox,
    /// Debezium's change events.
    Debezium,
    /// A value with a schema of Kafka Connect.
    Connect,
}

/// What a topic's event ids are made of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum IdRule {
    /// What the format or the default places give.
    #[default]
    Default,
    /// The record's position in its source.
    Position,
    /// The values at these places together.
    Places(Vec<Place>),
}

/// Whether an event id is unique among all of a group's topics, or only within its own.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum IdScope {
    #[default]
    Group,
    Topic,
}

/// Where in a record a field is found, such as `header:NAME` or `body:/json/pointer`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum Place {
    Header(String),
    /// A JSON pointer into the payload.
    Body(String),
    Attribute(String),
    Key,
}

/// Where an event's time is found.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub enum TimePlace {
    /// The record's own timestamp, whatever the producer stated.
    Record,
    Stated(Place),
}

/// The unit of a time that is given as a number since 1970.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once(':').map(|(within, name)| (within, name.trim())) {
            None if text == "key" => Ok(Self::Key),
            Some(("header", name)) if !name.is_empty() => Ok(Self::Header(name.into())),
            Some(("attribute", name)) if !name.is_empty() => Ok(Self::Attribute(name.into())),
            Some(("body", pointer)) if pointer.starts_with('/') => Ok(Self::Body(pointer.into())),
            _ => Err(format!(
                "{text:?} is no place in a record. Write \"header:NAME\", \"body:/json/pointer\", \
                 \"attribute:NAME\" or \"key\""
            )),
        }
    }
}

impl TryFrom<String> for TimePlace {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "record" {
            return Ok(Self::Record);
        }
        text.try_into().map(Self::Stated).map_err(|why| why + ", or \"record\" for its timestamp")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Body(pointer) => write!(f, "body:{pointer}"),
            Self::Attribute(name) => write!(f, "attribute:{name}"),
            Self::Key => f.write_str("key"),
        }
    }
}

fn id_rule<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IdRule, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a place such as \"header:NAME\", or a list of them")]
    enum Parts {
        One(String),
        Several(Vec<String>),
    }
    let parts = match Parts::deserialize(deserializer)? {
        Parts::One(part) => vec![part],
        Parts::Several(parts) => parts,
    };
    if parts.is_empty() {
        return Err(Error::custom("the list is empty. Name a place, or leave out `id`"));
    }
    if parts.iter().any(|part| part == "position") {
        return match parts.len() {
            1 => Ok(IdRule::Position),
            _ => Err(Error::custom("a position is a whole id. Write `id = \"position\"` alone")),
        };
    }
    let places = parts.into_iter().map(|part| part.try_into().map_err(Error::custom));
    places.collect::<Result<_, _>>().map(IdRule::Places)
}

pub(super) fn time_zone<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<TimeZone>, D::Error> {
    let name = String::deserialize(deserializer)?;
    DateTimeParser::new().parse_time_zone(&name).map(Some).map_err(|_| {
        Error::custom(format!(
            "{name:?} is not in this system's time zone database. Write a name such as \
             \"Asia/Seoul\" or \"UTC\", or an offset such as \"+09:00\""
        ))
    })
}
