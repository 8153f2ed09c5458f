use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::advice;
use crate::{
    cli::output::{say, say_json, table},
    model::text::one_line,
    store::{FailedEvent, Filter, Store},
};

const PAGE: usize = 1_000;
/// One id can be dead in several groups, but not in more than this.
const MOST_SHOWN: usize = 100;
const REASON_WIDTH: usize = 120;

pub async fn list(store: &Store, filter: &Filter, limit: usize, json: bool) -> Result<()> {
    let (mut summaries, mut rows, mut after) = (Vec::new(), Vec::new(), 0);
    let (mut first, mut plugins) = (None, BTreeSet::new());
    while rows.len() < limit {
        let page = store.failed_events(filter, after, PAGE.min(limit - rows.len())).await?;
        let Some(last) = page.last() else { break };
        after = last.stored.id;
        summaries.extend(page.iter().map(summary));
        rows.extend(page.iter().map(row));
        plugins.extend(page.iter().map(advice::plugin_of));
        first = first.or(page.into_iter().next());
    }
    if json {
        return say_json(&summaries);
    }
    let total: usize = store.count_failed(filter).await?.iter().map(|(_, _, count)| count).sum();
    let shown = rows.len();
    if shown > 0 {
        say(table(&["number", "group", "event", "first failed", "reason"], rows))?;
    }
    let more = if shown < total { " Raise --limit to see more." } else { "" };
    say(format!("{shown} of {total} {} events.{more}", filter.status.unwrap_or_default()))?;
    let Some(first) = first else { return Ok(()) };
    let mut next = vec![advice::to_show(&first)];
    next.extend(advice::to_resume(store, plugins).await?);
    next.extend(advice::to_settle(&first));
    next.push(advice::FOR_ALL.into());
    say(format!("\n{}", next.join("\n")))
}

pub async fn show(store: &Store, filter: &Filter, json: bool) -> Result<()> {
    let events = store.failed_events(filter, 0, MOST_SHOWN).await?;
    if json {
        return say_json(&events.iter().map(details).collect::<Vec<_>>());
    }
    for event in &events {
        let FailedEvent { stored, record, .. } = event;
        let mut fields = vec![
            ("number", format!("#{}", stored.id)),
            ("group", event.group.clone()),
            ("event", event.event_id.clone().unwrap_or_else(|| "(no id)".into())),
            (
                "status",
                format!(
                    "{} at attempt {}, by plugin version {}",
                    event.status, stored.attempts, event.plugin_version
                ),
            ),
            ("first failed", format!("{:.0}", stored.failed_at)),
            ("position", record.position.to_string()),
        ];
        fields.extend(event.reason.lines().map(|line| ("reason", line.to_owned())));
        fields.push(("key", as_text(record.key.as_deref())));
        fields.extend(
            record
                .headers
                .iter()
                .map(|it| ("header", format!("{}: {}", it.name, as_text(it.value)))),
        );
        fields.push(("value", as_text(record.value.as_deref())));
        let resume = advice::to_resume(store, [advice::plugin_of(event)].into()).await?;
        let next = resume.into_iter().chain(advice::to_settle(event));
        fields.extend(next.map(|line| ("next", line)));
        say(fields
            .iter()
            .map(|(name, value)| format!("{name:14}{}\n", one_line(value)))
            .collect::<String>())?;
    }
    Ok(())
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
        "offset": position.offset,
    })
}

fn details(event: &FailedEvent) -> Value {
    let record = &event.record;
    let headers =
        record.headers.iter().map(|it| json!({ "name": it.name, "value": as_json(it.value) }));
    let mut details = summary(event);
    details["key"] = as_json(record.key.as_deref());
    details["headers"] = headers.collect();
    details["value"] = as_json(record.value.as_deref());
    details
}

/// A string, `{"hex": …}` for bytes that are not UTF-8, or null.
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
