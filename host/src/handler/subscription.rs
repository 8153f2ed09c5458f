//! Checks what compiled code asks for against the operator's settings, and makes it a [`Plugin`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    HandleError, Plugin, Runtime,
    wasm::{Code, Priority, Runner, WasmHandler, compile, version_of},
};
use crate::{
    model::{Subscription, excerpt, topic},
    settings::{Broker, GroupSettings},
};

/// In the reason for refusing a file, these words come before anything that its handler said.
pub const FAILS_TO_SUBSCRIBE: &str = "fails in `subscribe`";

/// The settings of each `[groups.NAME]`, by name.
pub type Groups = BTreeMap<String, GroupSettings>;

/// The longest name of a topic, which is Kafka's limit. Groups and tables have the same.
const NAME_BYTES: usize = 249;
/// The most topics, and the most tables, of one group.
const MAX_NAMES: usize = topic::MAX_TOPICS;

impl Runtime {
    /// Loads one file as every group that it would run as, beginning with the one that it asks for.
    pub fn load_all(
        &self,
        file: &str,
        bytes: &[u8],
        groups: &Groups,
    ) -> Result<Vec<Result<Plugin>>> {
        let code = compile(self, file, bytes, Priority::Foreground)?;
        let (own, mut plugins) = (default_group(&code, file)?, subscribe_all(&code, file, groups));
        plugins.sort_by_key(|it| {
            !it.as_ref().is_ok_and(|it| Some(&it.subscription.group) == own.as_ref())
        });
        Ok(plugins)
    }

    /// Loads one file as one group. `group`, if given, replaces the one that the file asks for.
    pub fn load(
        &self,
        file: &str,
        bytes: &[u8],
        group: Option<&str>,
        groups: &Groups,
    ) -> Result<Plugin> {
        let code = compile(self, file, bytes, Priority::Foreground)?;
        let requested = if group.is_none() { default_group(&code, file)? } else { None };
        let group = group.or(requested.as_deref()).or_else(|| groups_naming(file, groups).next());
        subscribe(&code, file, group.ok_or_else(|| no_group(file))?, groups)
    }
}

impl Plugin {
    /// The same code as the same group, under other settings. None if they do not give it the group.
    pub(super) fn with_settings(&self, groups: &Groups) -> Result<Option<Self>> {
        let (group, file) = (&self.subscription.group, &self.file);
        let settings = groups.get(group).cloned().unwrap_or_default();
        let Some(WasmHandler { code, .. }) = &self.handler else {
            return settings.mirror.is_some().then(|| Self::mirror(group, &settings)).transpose();
        };
        let is_given = match &settings.plugin {
            Some(named) => named == file,
            None => default_group(code, file)?.as_ref() == Some(group),
        };
        is_given.then(|| subscribe(code, file, group, groups)).transpose()
    }

    /// The mirror, as a group whose settings have `mirror`.
    pub fn mirror(group: &str, settings: &GroupSettings) -> Result<Self> {
        let file = "mirror";
        let topics = distinct(settings.topics.clone().unwrap_or_default());
        // With a template or `evolve`, only the records say which tables there must be.
        let table = settings.mirror.clone().filter(|name| !name.contains('{') && !settings.evolve);
        let tables = Vec::from_iter(table);
        check_group(file, group)?;
        check_topics(file, group, &topics, settings.source)?;
        check_tables(file, group, &tables, settings.tables.as_deref())?;
        let GroupSettings { mirror, key_from, version, rename, exclude, evolve, .. } = settings;
        let mapping = format!("{:?}", (mirror, key_from, version, rename, exclude, evolve));
        Ok(Self {
            file: file.into(),
            version: version_of(mapping.as_bytes()),
            handler: None,
            subscription: Subscription { group: group.to_owned(), topics, tables },
            settings: settings.clone(),
        })
    }
}

/// Loads a file as every group that it runs as. One group's refusal does not affect the others.
pub fn subscribe_all(code: &Code, file: &str, groups: &Groups) -> Vec<Result<Plugin>> {
    let named = groups_naming(file, groups);
    let mut plugins: Vec<_> = named.map(|group| subscribe(code, file, group, groups)).collect();
    match default_group(code, file) {
        Err(error) => plugins.push(Err(error)),
        Ok(None) if plugins.is_empty() => plugins.push(Err(no_group(file))),
        Ok(None) => {}
        Ok(Some(group)) => match groups.get(&group).and_then(|group| group.plugin.as_deref()) {
            None => plugins.push(subscribe(code, file, &group, groups)),
            Some(owner) if owner == file => {}
            Some(owner) => plugins.push(Err(anyhow!(
                "{file} asks for the group `{group}`, which [groups.{group}] gives to {owner}. \
                 Remove {file}, or change `plugin` there"
            ))),
        },
    }
    plugins
}

fn groups_naming<'a>(file: &'a str, groups: &'a Groups) -> impl Iterator<Item = &'a str> {
    let naming = groups.iter().filter(move |(_, group)| group.plugin.as_deref() == Some(file));
    naming.map(|(name, _)| name.as_str())
}

fn no_group(file: &str) -> anyhow::Error {
    anyhow!(
        "{file} names no group. Return one from `subscribe`, or add a [groups.NAME] with \
         plugin = \"{file}\" to the settings"
    )
}

/// The group that the file asks for when it is given no settings, if it asks for one.
fn default_group(code: &Code, file: &str) -> Result<Option<String>> {
    let group = call_subscribe(code, file, "", &GroupSettings::default())?.group;
    Ok(Some(group).filter(|group| !group.is_empty()))
}

fn call_subscribe(
    code: &Code,
    file: &str,
    group: &str,
    settings: &GroupSettings,
) -> Result<Subscription> {
    Runner::new(&WasmHandler::new(code, group, &[], settings)).subscribe().map_err(|error| {
        let call = match group {
            "" => format!("{file} {FAILS_TO_SUBSCRIBE}, which is first called with no settings"),
            _ => format!("{file} {FAILS_TO_SUBSCRIBE} as the group `{group}`"),
        };
        match error {
            HandleError::Event(reason) => anyhow!("{call}: {}", reason.full()),
            HandleError::Host(_) => anyhow::Error::new(error).context(call),
        }
    })
}

fn subscribe(code: &Code, file: &str, group: &str, groups: &Groups) -> Result<Plugin> {
    check_group(file, group)?;
    let settings = groups.get(group).cloned().unwrap_or_default();
    ensure!(
        settings.mirror.is_none(),
        "{file} asks for the group `{group}`, which is a mirror. Give one of the two another name"
    );
    let asked = call_subscribe(code, file, group, &settings)?;
    let topics = distinct(settings.topics.clone().unwrap_or(asked.topics));
    let tables = distinct(asked.tables);
    ensure!(
        topics.len().max(tables.len()) <= MAX_NAMES,
        "{file} asks for more than {MAX_NAMES} topics or tables. Split it into several plugins"
    );
    check_topics(file, group, &topics, settings.source)?;
    check_tables(file, group, &tables, settings.tables.as_deref())?;

    Ok(Plugin {
        file: file.to_owned(),
        version: code.version.clone(),
        handler: Some(WasmHandler::new(code, group, &tables, &settings)),
        subscription: Subscription { group: group.to_owned(), topics, tables },
        settings,
    })
}

fn check_group(file: &str, group: &str) -> Result<()> {
    ensure!(
        is_name(group, |character| !character.is_control() && !character.is_whitespace()),
        "{file} cannot run as the group {}. Use a name of 1 to {NAME_BYTES} bytes, without spaces \
         or control characters",
        excerpt(group)
    );
    Ok(())
}

fn check_topics(file: &str, group: &str, topics: &[String], source: Broker) -> Result<()> {
    ensure!(
        !topics.is_empty(),
        "{file} has no topic. Return one from `subscribe`, or set `topics` in [groups.{group}]"
    );
    let advice = if source == Broker::Redis { topic::stream_advice } else { topic::advice };
    for entry in topics {
        if let Some(advice) = advice(entry) {
            let entry = excerpt(entry);
            bail!("{file} cannot read the topic {entry} as the group `{group}`. {advice}");
        }
    }
    Ok(())
}

fn check_tables(
    file: &str,
    group: &str,
    tables: &[String],
    granted: Option<&[String]>,
) -> Result<()> {
    for table in tables {
        ensure!(
            is_name(table, |character| !character.is_control()),
            "{file} cannot write the table {}. Use a name of 1 to {NAME_BYTES} bytes, without \
             control characters",
            excerpt(table)
        );
        if granted.is_some_and(|granted| !granted.contains(table)) {
            bail!(
                "{file} writes `{table}`, which is not granted. Add it to `tables` in \
                 [groups.{group}]"
            );
        }
    }
    Ok(())
}

fn is_name(name: &str, is_legal: impl Fn(char) -> bool) -> bool {
    (1..=NAME_BYTES).contains(&name.len()) && name.chars().all(is_legal)
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}
