//! A handler that does what each event's payload says, so that tests can drive the whole contract.
//!
//! ```json
//! {"writes": [
//!   {"upsert": "t", "key": {"id": 1}, "values": {}, "initial": {}, "if": [["v", "less-than", 2, "skip-event"]]},
//!   {"upsert": "t", "key": {"id": 2}, "keep": "ignore"},
//!   {"update": "t", "key": {"id": 3}, "values": {}, "if": [], "absent": "retry-event"}
//! ]}
//! ```
//!
//! A value is a JSON scalar, `{"json": "…"}`, `{"time": micros}` or `{"bytes": [1, 2]}`.
//! Among `values`, one may have a rule, as in `{"rule": "greatest", "value": 1}`.
//! With `"fail": "text"` the event fails, unless the setting `mended` is present; with the setting
//! `broken` every event fails. The setting `zeroes` names a column that gets 0 in place of its
//! value, as from a bad deploy. The settings `topics` and `tables` are lists with commas.

use semel::handler::{
    db::{self, Assignment, Comparison, Condition, Fallback, Field, OnConflict, Rule, Value},
    host,
};
use serde_json::Value as Json;

wit_bindgen::generate!({ path: "../../../wit", world: "handler" });

struct Puppet;
export!(Puppet);

impl Guest for Puppet {
    fn subscribe() -> Subscription {
        let list = |name| {
            host::setting(name).iter().flat_map(|list| list.split(',')).map(Into::into).collect()
        };
        Subscription { group: String::new(), topics: list("topics"), tables: list("tables") }
    }

    fn handle(event: Event) -> Result<(), String> {
        if host::setting("broken").is_some() {
            return Err("this deploy is broken".into());
        }
        let script: Json = serde_json::from_slice(&event.payload.unwrap_or_default())
            .map_err(|error| error.to_string())?;
        items(&script["writes"]).for_each(write);
        match script["fail"].as_str() {
            Some(reason) if host::setting("mended").is_none() => Err(reason.into()),
            _ => Ok(()),
        }
    }
}

fn write(write: &Json) {
    let (key, values) = (fields(&write["key"]), assignments(&write["values"]));
    let conditions: Vec<_> = items(&write["if"]).map(condition).collect();
    if let Some(table) = write["update"].as_str() {
        return db::update_if(table, &key, &conditions, &values, fallback(&write["absent"]));
    }
    let on_conflict = match (&write["keep"], &write["if"]) {
        (Json::Null, Json::Null) => OnConflict::Overwrite,
        (Json::Null, _) => OnConflict::OverwriteIf(conditions),
        (keep, _) => OnConflict::Keep(fallback(keep)),
    };
    db::upsert(
        write["upsert"].as_str().unwrap(),
        &key,
        &values,
        &fields(&write["initial"]),
        &on_conflict,
    );
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Json) -> Vec<Field> {
    let field =
        |(column, json): (&String, &Json)| Field { column: column.clone(), value: value(json) };
    object.as_object().into_iter().flatten().map(field).collect()
}

fn assignments(object: &Json) -> Vec<Assignment> {
    let zeroes = host::setting("zeroes");
    let assignment = |(column, json): (&String, &Json)| {
        let rule = match json["rule"].as_str() {
            None => Rule::Set,
            Some("greatest") => Rule::Greatest,
            Some("least") => Rule::Least,
            Some("first") => Rule::First,
            Some("merge") => Rule::Merge,
            Some("union") => Rule::Union,
            Some(other) => panic!("no rule {other}"),
        };
        let is_zeroed = zeroes.as_ref() == Some(column);
        let given = json.get("value").unwrap_or(json);
        let value = if is_zeroed { Value::Integer(0) } else { value(given) };
        Assignment { column: column.clone(), value, rule }
    };
    object.as_object().into_iter().flatten().map(assignment).collect()
}

fn value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Boolean(*flag),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| Value::Float(number.as_f64().unwrap()), Value::Integer)
        }
        Json::String(text) => Value::Text(text.clone()),
        _ if json["json"].is_string() => Value::Json(json["json"].as_str().unwrap().into()),
        _ if json["time"].is_i64() => Value::Time(json["time"].as_i64().unwrap()),
        _ => Value::Bytes(serde_json::from_value(json["bytes"].clone()).unwrap()),
    }
}

fn condition(json: &Json) -> Condition {
    let (one, list) = (|| value(&json[2]), || items(&json[2]).map(value).collect());
    let comparison = match json[1].as_str().unwrap() {
        "equals" => Comparison::Equals(one()),
        "not-equals" => Comparison::NotEquals(one()),
        "less-than" => Comparison::LessThan(one()),
        "at-most" => Comparison::AtMost(one()),
        "greater-than" => Comparison::GreaterThan(one()),
        "at-least" => Comparison::AtLeast(one()),
        "one-of" => Comparison::OneOf(list()),
        "none-of" => Comparison::NoneOf(list()),
        other => panic!("no comparison {other}"),
    };
    Condition {
        column: json[0].as_str().unwrap().into(),
        comparison,
        otherwise: fallback(&json[3]),
    }
}

fn fallback(json: &Json) -> Fallback {
    match json.as_str().unwrap() {
        "ignore" => Fallback::Ignore,
        "skip-event" => Fallback::SkipEvent,
        "retry-event" => Fallback::RetryEvent,
        "reject-event" => Fallback::RejectEvent,
        other => panic!("no fallback {other}"),
    }
}
