//! `semel dead list` and `semel dead show`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::output::{say, say_json, table},
    model::text::{one_line, shell_word},
    operate::dead::{self, Decoded},
    settings::Settings,
    store::{FailedEvent, Filter, Store},
};

const REASON_WIDTH: usize = 120;
const FOR_ALL: &str =
    "With --all in place of a number, `retry` and `discard` take all that their flags select.";

pub async fn list(store: &Store, filter: &Filter, limit: usize, json: bool) -> Result<()> {
    let events = dead::list(store, filter, limit).await?;
    if json {
        return say_json(&Value::from_iter(events.iter().map(summary)));
    }
    let total: usize = dead::count(store, filter).await?.iter().map(|(_, _, count)| count).sum();
    let (shown, header) = (events.len(), ["number", "group", "event", "first failed", "reason"]);
    if shown > 0 {
        say(table(&header, events.iter().map(row)))?;
    }
    let more = if shown < total { " Raise --limit to see more." } else { "" };
    say(format!("{shown} of {total} {} events.{more}", filter.status.unwrap_or_default()))?;
    let Some(first) = events.first() else { return Ok(()) };
    let mut next = vec![format!("To see one in full, run `{}`.", command("show", first))];
    next.extend(dead::paused_groups(store, &events).await?.into_iter().map(how_to_resume));
    next.extend(how_to_resolve(first));
    next.push(FOR_ALL.into());
    say(format!("\n{}", next.join("\n")))
}

pub async fn show(store: &Store, settings: &Settings, filter: &Filter, json: bool) -> Result<()> {
    let events = dead::show(store, filter).await?;
    let events = events.iter().zip(dead::decoded(&events, settings));
    if json {
        return say_json(&Value::from_iter(events.map(|(event, decoded)| details(event, decoded))));
    }
    for (event, decoded) in events {
        let FailedEvent { stored, record, status, plugin_version: version, .. } = event;
        let status =
            format!("{status} at attempt {}, by plugin version {version}", stored.attempts);
        let mut fields = vec![
            ("number", format!("#{}", stored.id)),
            ("group", event.group.clone()),
            ("event", event.event_id.clone().unwrap_or_else(|| "(no id)".into())),
            ("status", status),
            ("first failed", format!("{:.0}", stored.failed_at)),
            ("position", record.position.to_string()),
        ];
        fields.extend(event.reason.lines().map(|line| ("reason", line.to_owned())));
        fields.push(("key", as_text(record.key.as_deref())));
        let headers = record.headers.iter().map(|it| format!("{}: {}", it.name, as_text(it.value)));
        fields.extend(headers.map(|header| ("header", header)));
        fields.push(("value", as_text(record.value.as_deref())));
        fields.extend(decoded.key.map(|key| ("decoded key", key)));
        fields.extend(decoded.value.map(|value| ("decoded value", value)));
        fields.extend(decoded.error.map(|error| ("not decoded", error)));
        let paused = dead::paused_groups(store, std::slice::from_ref(event)).await?;
        let next = paused.into_iter().map(how_to_resume);
        fields.extend(next.chain(how_to_resolve(event)).map(|line| ("next", line)));
        let lines = fields.iter().map(|(name, value)| format!("{name:14}{}\n", one_line(value)));
        say(lines.collect::<String>())?;
    }
    Ok(())
}

fn how_to_resolve(event: &FailedEvent) -> [String; 2] {
    let retry = match &*event.status {
        "waiting" => "A running host tries it again by itself. To try it at once",
        _ => "Once the cause is fixed",
    };
    [
        format!("{retry}, run `{}`.", command("retry", event)),
        format!("To drop it for good, run `{}`.", command("discard", event)),
    ]
}

fn how_to_resume(group: &str) -> String {
    let name = shell_word(group);
    format!("The group {group} is paused. Deploy a fixed plugin, or run `semel resume {name}`.")
}

fn command(verb: &str, event: &FailedEvent) -> String {
    let flag = if event.status == "waiting" { " --waiting" } else { "" };
    format!("semel dead {verb} '#{}'{flag}", event.stored.id)
}

fn row(event: &FailedEvent) -> Vec<String> {
    let reason = event.reason.lines().next().unwrap_or_default();
    vec![
        format!("#{}", event.stored.id),
        event.group.clone(),
        event.event_id.clone().unwrap_or_else(|| "(no id)".into()),
        format!("{:.0}", event.stored.failed_at),
        reason[..reason.floor_char_boundary(REASON_WIDTH)].to_owned(),
    ]
}

fn summary(event: &FailedEvent) -> Value {
    let position = &event.record.position;
    json!({
        "number": event.stored.id,
        "group": event.group,
        "event_id": event.event_id,
        "aggregate_id": event.aggregate_id,
        "status": event.status,
        "cause": event.cause,
        "reason": event.reason,
        "attempts": event.stored.attempts,
        "failed_at": event.stored.failed_at,
        "plugin_version": event.plugin_version,
        "topic": position.topic,
        "partition": position.partition,
        "offset": position.cursor,
    })
}

fn details(event: &FailedEvent, Decoded { key, value, error }: Decoded) -> Value {
    let record = &event.record;
    let headers =
        record.headers.iter().map(|it| json!({ "name": it.name, "value": as_json(it.value) }));
    let mut details = summary(event);
    details["key"] = as_json(record.key.as_deref());
    details["headers"] = headers.collect();
    details["value"] = as_json(record.value.as_deref());
    for (name, text) in [("decoded_key", key), ("decoded_value", value), ("decode_error", error)] {
        if let Some(text) = text {
            details[name] = text.into();
        }
    }
    details
}

/// Returns a string, `{"hex": …}` for bytes that are not UTF-8, or null.
fn as_json(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| {
        str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex::encode(bytes) }), Value::from)
    })
}

fn as_text(bytes: Option<&[u8]>) -> String {
    match as_json(bytes) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
