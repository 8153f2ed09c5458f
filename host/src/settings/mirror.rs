//! The settings of a group that mirrors its topics.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{GroupSettings, GuardKind, Settings, TopicSettings, within};
use crate::model::{
    excerpt,
    text::{same_name, snake_case},
};

/// What may stand in a template, each with the attribute of a change event that gives its value.
pub const PLACEHOLDERS: [(&str, Option<&str>); 4] = [
    ("{topic}", None),
    ("{database}", Some("source.db")),
    ("{schema}", Some("source.schema")),
    ("{table}", Some("source.table")),
];

/// Where a mirror takes a row's key from.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFrom {
    /// The record's key. The fields give what it lacks.
    Record,
    Fields,
}

impl GroupSettings {
    /// The name under which a mirror looks for a field's column. None if the field is left out.
    ///
    /// A setting may spell the field in another case style, unless the record `has` a field that is
    /// spelt exactly so.
    pub fn renamed<'a>(&'a self, field: &'a str, has: impl Fn(&str) -> bool) -> Option<&'a str> {
        let means_field = |name: &String| {
            name == field
                || same_name(name, field) && !has(name) && snake_case(name) == snake_case(field)
        };
        if self.exclude.iter().any(means_field) {
            return None;
        }
        let in_other_style = || self.rename.iter().find(|(name, _)| means_field(name));
        let renamed = self.rename.get_key_value(field).or_else(in_other_style);
        Some(renamed.map_or(field, |(_, column)| column))
    }

    /// The first of the mirror's own settings that does not have its default.
    fn mirror_setting(&self) -> Option<&'static str> {
        let default = Self::default();
        let settings = [
            ("key_from", self.key_from != default.key_from),
            ("version", self.version.is_some()),
            ("rename", !self.rename.is_empty()),
            ("exclude", !self.exclude.is_empty()),
            ("evolve", self.evolve),
            ("max_columns", self.max_columns != default.max_columns),
            ("max_tables", self.max_tables != default.max_tables),
            ("allow_truncate", self.allow_truncate),
        ];
        settings.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }
}

impl Settings {
    pub fn is_mirror(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.mirror.is_some())
    }

    /// The sections of `[topics]` as a mirror reads them, or as a handler does.
    pub fn topics_for(&self, is_mirror: bool) -> BTreeMap<String, TopicSettings> {
        let mut topics = self.topics.clone();
        if is_mirror {
            topics.entry("*".into()).or_default();
            topics.values_mut().for_each(|topic| topic.is_mirrored = true);
        }
        topics
    }
}

/// Checks a group's settings for the mirror, and gives a mirror its own default for `hold_key`.
pub(super) fn complete(name: &str, group: &mut GroupSettings, has_hold_key: bool) -> Result<()> {
    let section = format!("[groups.{name}]");
    let Some(template) = &group.mirror else {
        if let Some(key) = group.mirror_setting() {
            bail!("`{key}` in {section} is a setting of a mirror. Remove it, or set `mirror` too");
        }
        return Ok(());
    };
    group.hold_key |= !has_hold_key;
    ensure!(group.plugin.is_none(), "{section} has both `mirror` and `plugin`. Remove one of them");
    ensure!(
        group.guard == GuardKind::Database,
        "{section} has `mirror`, whose replays need the position of each id, and the guard in Redis \
         keeps none. Remove `guard`"
    );
    ensure!(
        group.topics.as_ref().is_some_and(|topics| !topics.is_empty()),
        "{section} has `mirror`, but no topic. List what it is to copy in `topics`"
    );
    let filled = PLACEHOLDERS.iter().fold(template.clone(), |it, (name, _)| it.replace(name, "x"));
    ensure!(
        !filled.contains(['{', '}']) && filled.split('.').all(|part| !part.trim().is_empty()),
        "`mirror` in {section} is {}. Write a table's name, in which {} may stand",
        excerpt(template),
        PLACEHOLDERS.map(|(name, _)| name).join(", ")
    );
    ensure!(
        group.rename.values().all(|column| !column.is_empty()),
        "`rename` in {section} gives a field no name. To leave a field out, list it in `exclude`"
    );
    ensure!(
        group.version.as_ref().is_none_or(|field| group.renamed(field, |_| false).is_some()),
        "`version` in {section} needs its column. Take the field out of `exclude`"
    );
    within(&format!("groups.{name}.max_columns"), group.max_columns, 1, 1_000)?;
    within(&format!("groups.{name}.max_tables"), group.max_tables, 1, 10_000)
}
