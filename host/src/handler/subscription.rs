//! Settles what a plugin asks for against what the operator allows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{anyhow, bail, ensure};

use super::{
    HandleError, Plugin, Runner, Runtime,
    compile::{Code, Priority, compile},
    guest::GuestConfig,
};
use crate::{
    model::{Subscription, excerpt},
    settings::GroupSettings,
};

/// In a reason for refusing a file, this comes before whatever its handler said.
pub const FAILS_TO_SUBSCRIBE: &str = "fails in `subscribe`";

/// The operator's `[groups.*]`.
pub type Groups = BTreeMap<String, GroupSettings>;

/// Kafka's limit for a topic, applied to groups and tables as well.
const NAME_BYTES: usize = 249;
/// The most topics, and the most tables, of one group.
const NAMES: usize = 1_000;

impl Runtime {
    /// Compiles, type-checks and subscribes. `group` replaces the group that the file asks for.
    pub fn load(
        &self,
        file: &str,
        bytes: &[u8],
        group: Option<&str>,
        groups: &Groups,
    ) -> anyhow::Result<Plugin> {
        let code = compile(self, file, bytes, Priority::Foreground)?;
        let own = if group.is_none() { own_group(&code, file)? } else { None };
        let group = group.or(own.as_deref()).or_else(|| groups_naming(file, groups).next());
        subscribe(&code, file, group.ok_or_else(|| no_group(file))?, groups)
    }
}

/// The file as each group that it runs as. One group's refusal does not affect the others.
pub fn subscribe_all(code: &Code, file: &str, groups: &Groups) -> Vec<anyhow::Result<Plugin>> {
    let named = groups_naming(file, groups);
    let mut plugins: Vec<_> = named.map(|group| subscribe(code, file, group, groups)).collect();
    match own_group(code, file) {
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

/// The group that the file asks for when it has no settings.
fn own_group(code: &Code, file: &str) -> anyhow::Result<Option<String>> {
    let group = ask(code, file, "", &GroupSettings::default())?.group;
    Ok(Some(group).filter(|group| !group.is_empty()))
}

fn ask(
    code: &Code,
    file: &str,
    group: &str,
    settings: &GroupSettings,
) -> anyhow::Result<Subscription> {
    let terms =
        GuestConfig { group: group.to_owned(), tables: Vec::new(), settings: settings.clone() };
    Runner::new(code, &Arc::new(terms)).subscribe().map_err(|error| {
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

fn subscribe(code: &Code, file: &str, group: &str, groups: &Groups) -> anyhow::Result<Plugin> {
    ensure!(
        is_name(group, |character| !character.is_control() && !character.is_whitespace()),
        "{file} cannot run as the group {}. Use a name of 1 to {NAME_BYTES} bytes, without spaces \
         or control characters",
        excerpt(group)
    );
    let settings = groups.get(group).cloned().unwrap_or_default();
    let asked = ask(code, file, group, &settings)?;
    let topics = distinct(settings.topics.clone().unwrap_or(asked.topics));
    let tables = distinct(asked.tables);
    ensure!(
        topics.len().max(tables.len()) <= NAMES,
        "{file} asks for more than {NAMES} topics or tables. Split it into several plugins"
    );
    check_topics(file, group, &topics)?;
    check_tables(file, group, &tables, settings.tables.as_deref())?;

    let group = group.to_owned();
    let terms =
        GuestConfig { group: group.clone(), tables: tables.clone(), settings: settings.clone() };
    Ok(Plugin {
        file: file.to_owned(),
        version: code.version.clone(),
        subscription: Subscription { group, topics, tables },
        settings,
        code: code.clone(),
        terms: Arc::new(terms),
    })
}

fn check_topics(file: &str, group: &str, topics: &[String]) -> anyhow::Result<()> {
    ensure!(
        !topics.is_empty(),
        "{file} has no topic. Return one from `subscribe`, or set `topics` in [groups.{group}]"
    );
    let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    for topic in topics {
        ensure!(
            is_name(topic, is_legal) && topic != "." && topic != "..",
            "{file} cannot read the topic {} as the group `{group}`. Use a name of 1 to \
             {NAME_BYTES} letters, digits, dots, hyphens and underscores",
            excerpt(topic)
        );
    }
    Ok(())
}

fn check_tables(
    file: &str,
    group: &str,
    tables: &[String],
    granted: Option<&[String]>,
) -> anyhow::Result<()> {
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
