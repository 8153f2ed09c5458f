//! Which columns and values each [`Rule`] takes, and `union` for a database that has no arrays.

use foldhash::HashSet;
use serde_json::Value as Json;

use super::{
    Kind, Operators, Rounding, array_literal, convert, identity, object_depth, other::flat_elements,
};
use crate::model::{Message, Rule, Value, message};

/// The deepest nesting of objects in a merge patch. A statement has a subquery for each level.
const MAX_PATCH_DEPTH: usize = 32;

/// Says why a column of this kind cannot take the rule, if it cannot.
pub fn refusal_of_kind(rule: Rule, kind: &Kind) -> Option<Message> {
    let has_order = match kind {
        Kind::Json | Kind::Array(_) => false,
        Kind::Other(other) => other.operators == Operators::Order,
        _ => true,
    };
    let needs = match rule {
        Rule::Greatest | Rule::Least if !has_order => {
            "a column with an order, and no JSON or array"
        }
        Rule::Merge if *kind != Kind::Json => "a json or jsonb column",
        Rule::Union if !matches!(kind, Kind::Array(_)) => "an array column, such as text[]",
        _ => return None,
    };
    let rule = Message::own(rule.name());
    Some(message!("the rule `{}` needs {needs}. Change the rule, or the column's type", rule))
}

/// Says why the rule cannot take this canonical text, if it cannot.
pub fn refusal_of_value(rule: Rule, text: &str) -> Option<Message> {
    match rule {
        Rule::Merge if object_depth(text) > MAX_PATCH_DEPTH => Some(message!(
            "the rule `merge` takes objects that are nested at most {MAX_PATCH_DEPTH} deep. Set \
             the whole document"
        )),
        Rule::Union if text.starts_with("{{") || !text.starts_with('{') => {
            Some(message!("the rule `union` takes an array of one dimension, such as [1, 2]"))
        }
        _ => None,
    }
}

/// Returns the stored array with the given elements that it lacks. Another program may have stored
/// it, as JSON or in any spelling of an array's text.
pub fn union(stored: Option<&str>, given: &str, kind: &Kind) -> Result<String, Message> {
    let Kind::Array(element) = kind else { unreachable!("the rule takes only arrays") };
    let mut elements = match stored {
        Some(json) if json.starts_with('[') => {
            let json = Value::Json(json.into());
            flat_elements(&convert(&json, kind, Rounding::Allowed)?.unwrap_or_default(), ',')?
        }
        stored => flat_elements(stored.unwrap_or("{}"), ',')?,
    };
    let meaning = |text: &Option<String>| text.as_deref().map(|text| meaning(text, element));
    let mut known: HashSet<_> = elements.iter().map(meaning).collect();
    elements.extend(flat_elements(given, ',')?.into_iter().filter(|it| known.insert(meaning(it))));
    Ok(array_literal(elements.iter().map(Option::as_deref)))
}

/// Returns a text that is the same for two spellings of one element.
fn meaning(text: &str, kind: &Kind) -> String {
    if let (Kind::Json, Ok(mut json)) = (kind, text.parse::<Json>()) {
        json.sort_all_objects();
        return json.to_string();
    }
    match convert(&Value::Text(text.into()), kind, Rounding::Refused) {
        Ok(Some(canonical)) => identity(&canonical, kind).into(),
        _ => text.into(),
    }
}
