//! The settings as they were given, by which a host tells what has changed, and hosts are compared.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::load::Leaf;
use crate::model::{
    Subscription,
    text::unqualified,
    topic::{any_matches, is_pattern, matches},
};

/// The values of the file, the variables and the flags, without defaults. It holds secrets.
#[derive(Clone, Default)]
pub struct Given {
    pub(super) leaves: Vec<Leaf>,
    /// Whether the file exists and is not empty.
    pub has_text: bool,
}

impl Given {
    /// The values that count, as a later one overrides an earlier one.
    fn by_path(&self) -> BTreeMap<&[String], &Leaf> {
        self.leaves.iter().map(|leaf| (&leaf.path[..], leaf)).collect()
    }

    /// Returns the path of each setting that the two do not give the same value.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a [String]> {
        let (ours, theirs) = (self.by_path(), other.by_path());
        let text = |leaf: Option<&&Leaf>| leaf.map(|leaf| leaf.value.to_string());
        let paths = BTreeSet::from_iter(ours.keys().chain(theirs.keys()).copied());
        paths.into_iter().filter(|path| text(ours.get(path)) != text(theirs.get(path))).collect()
    }

    /// Gives a setting of the top level the value that it has in `old`.
    pub fn revert(&mut self, name: &str, old: &Self) {
        self.leaves.retain(|leaf| leaf.path[0] != name);
        self.leaves.extend(old.leaves.iter().filter(|leaf| leaf.path[0] == name).cloned());
    }

    /// Returns a short hash of each setting that decides what the group makes of its events. A
    /// secret that is named by `file` or `env` is not hashed, as a hash would help to guess it.
    pub fn digests(&self, group: &Subscription) -> BTreeMap<String, String> {
        let digest = |leaf: &Leaf| match leaf.secret_ref {
            Some(_) => "secret".into(),
            None => format!("{:08x}", xxh3_64(leaf.value.to_string().as_bytes()) as u32),
        };
        let own = self.by_path().into_iter().filter(|(path, _)| Self::concerns(path, group));
        own.map(|(path, leaf)| (path.join("."), digest(leaf))).collect()
    }

    /// Whether the setting at this path is the group's own, or that of a topic or table of it.
    pub fn concerns(
        path: &[String],
        Subscription { group, topics, tables }: &Subscription,
    ) -> bool {
        let [section, name, _, ..] = path else { return false };
        match &**section {
            "groups" => name == group,
            "topics" => {
                let may_match =
                    |topic: &String| matches(name, topic) || is_pattern(name) && is_pattern(topic);
                any_matches(topics, name) || topics.iter().any(may_match)
            }
            // A mirror may name no table beforehand, and only the database knows if `a.b` is `b`.
            "tables" => {
                let is_named = |table: &String| unqualified(table) == unqualified(name);
                tables.is_empty() || tables.iter().any(is_named)
            }
            _ => false,
        }
    }
}
