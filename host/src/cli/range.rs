//! The flags that pick a range of a group's topics.

use anyhow::{Result, anyhow};

use super::time::parse_time;
use crate::{
    handler::Plugin,
    model::Cursor,
    settings::{BadSettings, Broker},
    source::{Bound, Selection},
};

#[derive(clap::Args)]
pub struct RangeArgs {
    /// Only this topic of the group's, or those that match a pattern. With a file, the topic of the events that have no "$topic"
    #[arg(long)]
    pub topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// The first offset or entry id, or a time: 2026-03-02T09:00Z, a date, or 2h for two hours ago [default: all that is retained]
    #[arg(long, value_name = "OFFSET|TIME")]
    from: Option<String>,
    /// The last offset or entry id, or the time before which to stop [default: the end, as it is at the start]
    #[arg(long, value_name = "OFFSET|TIME")]
    to: Option<String>,
}

impl RangeArgs {
    /// Returns the flags as they were typed.
    pub fn describe(&self) -> String {
        let partition = self.partition.map(|number| number.to_string());
        let flags = [
            ("topic", &self.topic),
            ("partition", &partition),
            ("from", &self.from),
            ("to", &self.to),
        ];
        let typed = flags.map(|(name, value)| value.as_ref().map(|it| format!(" --{name} {it}")));
        typed.into_iter().flatten().collect()
    }

    /// Checks the flags, and turns them into a selection of the group's records.
    pub fn parse(&self, plugin: &Plugin) -> Result<Selection> {
        let source = plugin.settings.source;
        let start = parse_bound("from", self.from.as_deref(), source)?;
        let end = parse_bound("to", self.to.as_deref(), source)?.map(Bound::after_cursor);
        let (group, topics) = (&plugin.subscription.group, &plugin.subscription.topics);
        if let Some(topic) = self.topic.as_ref().filter(|topic| !plugin.subscription.reads(topic)) {
            let topics = topics.join(", ");
            let problem = anyhow!("`{group}` does not read `{topic}`. Its topics are: {topics}");
            return Err(BadSettings(problem).into());
        }
        let is_backwards = match (start, end) {
            (Some(Bound::Cursor(from)), Some(Bound::Cursor(end))) => from >= end,
            (Some(Bound::Time(from)), Some(Bound::Time(end))) => from >= end,
            _ => false,
        };
        if is_backwards {
            return Err(BadSettings(anyhow!("--to lies before --from. Swap them")).into());
        }
        let topics = self.topic.clone().map_or_else(|| topics.clone(), |topic| vec![topic]);
        Ok(Selection { topics, partition: self.partition, start, end })
    }
}

fn parse_bound(
    flag: &str,
    text: Option<&str>,
    source: Broker,
) -> Result<Option<Bound>, BadSettings> {
    let is_stream = source == Broker::Redis;
    let what = if is_stream { "entry id, such as 1767225600000-0," } else { "offset" };
    // As an entry's id, `2026-12` would lie before all others.
    let is_month = |text: &str| text.len() == 7 && text.find('-') == Some(4);
    let fits = |cursor: Cursor| cursor >= Cursor::MIN && cursor.entry_id().is_some() == is_stream;
    let parse = |text: &str| match text.parse::<Cursor>() {
        Ok(cursor) if fits(cursor) && !is_month(text) => Ok(Bound::Cursor(cursor)),
        _ => parse_time(text)
            .map(Bound::Time)
            .map_err(|fix| BadSettings(anyhow!("--{flag} {text} is no {what} and no time: {fix}"))),
    };
    text.map(parse).transpose()
}
