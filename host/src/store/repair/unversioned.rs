//! Estimates a column whose writes have no order that can be proven. The estimate is never written.

use serde_json::{Map, Value as Json};

use super::{Applied, order::sort_keys};
use crate::{
    model::Rule,
    store::{
        values::{Kind, union},
        writes::row_write::WriteKind,
    },
};

/// Returns what the column would hold if all writes had been made in this order, without their
/// conditions. None if none of them would have given it a value.
pub fn estimate(history: &[Applied], column: usize, kind: &Kind) -> Option<Option<String>> {
    let inserter = history.iter().position(|it| it.write.kind != WriteKind::Update);
    let mut stored = None;
    for (index, Applied { write, .. }) in history.iter().enumerate() {
        let given =
            write.column(column).filter(|_| write.updates(column) || inserter == Some(index));
        if let Some(given) = given {
            let rule = given.rule.unwrap_or(Rule::Set);
            stored = Some(combine(stored.flatten(), given.text.as_deref(), rule, kind));
        }
    }
    stored
}

fn combine(old: Option<String>, given: Option<&str>, rule: Rule, kind: &Kind) -> Option<String> {
    let Some(given) = given else { return old.filter(|_| rule != Rule::Set) };
    let combined = match (rule, old.as_deref()) {
        (Rule::Union, old) => union(old, given, kind).ok(),
        (Rule::Merge, old) => {
            let target = old.and_then(|old| old.parse().ok()).unwrap_or_default();
            given.parse().ok().map(|patch| merge(target, patch).to_string())
        }
        (Rule::Set, _) | (_, None) => None,
        (Rule::First, Some(old)) => Some(old.into()),
        (Rule::Greatest | Rule::Least, Some(old)) => sort_keys(&[old, given], kind)
            .filter(|keys| (keys[0] > keys[1]) == (rule == Rule::Greatest))
            .map(|_| old.into()),
    };
    Some(combined.unwrap_or_else(|| given.into()))
}

/// Applies a merge patch, as RFC 7396 defines it.
fn merge(target: Json, patch: Json) -> Json {
    let Json::Object(patch) = patch else { return patch };
    let mut merged = if let Json::Object(target) = target { target } else { Map::new() };
    for (name, value) in patch {
        if value.is_null() {
            merged.shift_remove(&name);
        } else {
            let member = merged.entry(name).or_insert(Json::Null);
            *member = merge(member.take(), value);
        }
    }
    merged.into()
}
