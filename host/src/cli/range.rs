//! The flags that pick a stretch of a group's topics.

use anyhow::{Result, anyhow};

use super::time::parse_time;
use crate::{
    handler::Plugin,
    model::Range,
    settings::{BadSettings, Settings},
    source::kafka::{Bound, Cluster, Reader},
};

#[derive(clap::Args)]
pub struct Selection {
    /// Only this topic of the group's. With a file, the topic of the events that have no "$topic"
    #[arg(long)]
    pub topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// The first offset, or a time: 2026-03-02T09:00Z, a date, or 2h for two hours ago [default: all that is retained]
    #[arg(long, value_name = "OFFSET|TIME")]
    from: Option<String>,
    /// The last offset, or the time before which to stop [default: the end, as it is at the start]
    #[arg(long, value_name = "OFFSET|TIME")]
    to: Option<String>,
}

impl Selection {
    /// The flags as they were typed.
    pub fn describe(&self) -> String {
        let flags = [
            ("topic", &self.topic),
            ("partition", &self.partition.map(|n| n.to_string())),
            ("from", &self.from),
            ("to", &self.to),
        ];
        flags
            .iter()
            .filter_map(|(name, value)| Some(format!(" --{name} {}", value.as_ref()?)))
            .collect()
    }

    /// Blocks on Kafka.
    pub fn open(&self, plugin: &Plugin, settings: &Settings) -> Result<(Reader, Vec<Range>)> {
        let wrong = |problem: String| anyhow::Error::from(BadSettings(anyhow!(problem)));
        let (from, to) = (parse_bound("from", &self.from, 0)?, parse_bound("to", &self.to, 1)?);
        let (group, topics) = (&plugin.subscription.group, &plugin.subscription.topics);
        if let Some(topic) = self.topic.as_ref().filter(|topic| !topics.contains(topic)) {
            return Err(wrong(format!(
                "`{group}` does not read `{topic}`. Its topics are: {}",
                topics.join(", ")
            )));
        }
        let is_backwards = match (from, to) {
            (Some(Bound::Offset(from)), Some(Bound::Offset(end))) => from >= end,
            (Some(Bound::Time(from)), Some(Bound::Time(end))) => from >= end,
            _ => false,
        };
        if is_backwards {
            return Err(wrong("--to lies before --from. Swap them".into()));
        }

        let cluster = Cluster::new(settings)?;
        cluster.reach(settings.startup_timeout)?;
        let (reader, mut ranges) = (Reader::new(&cluster, group)?, Vec::new());
        for topic in
            topics.iter().filter(|topic| self.topic.as_ref().is_none_or(|only| only == *topic))
        {
            let retained = reader
                .retained(topic)?
                .ok_or_else(|| anyhow!("Kafka has no topic `{topic}`. Check `brokers`"))?;
            for mut range in retained
                .into_iter()
                .filter(|range| self.partition.is_none_or(|only| only == range.partition))
            {
                if let Some(Bound::Offset(first)) =
                    from.filter(|from| matches!(from, Bound::Offset(first) if *first < range.start))
                {
                    eprintln!(
                        "warning: {topic}/{} no longer has offsets {first} to {}",
                        range.partition,
                        range.start - 1
                    );
                }
                range.start =
                    from.map_or(Ok(range.start), |bound| reader.offset_of(bound, &range))?;
                range.end = to.map_or(Ok(range.end), |bound| reader.offset_of(bound, &range))?;
                ranges.push(range);
            }
        }
        if let (Some(partition), true) = (self.partition, ranges.is_empty()) {
            return Err(wrong(format!(
                "no topic of `{group}` has a partition {partition}. They are numbered from 0"
            )));
        }
        Ok((reader, ranges))
    }
}

/// `past` is added to an offset.
fn parse_bound(flag: &str, text: &Option<String>, past: i64) -> Result<Option<Bound>, BadSettings> {
    let parse = |text: &String| match text.parse::<i64>() {
        Ok(offset @ 0..) => Ok(Bound::Offset(offset.saturating_add(past))),
        _ => parse_time(text)
            .map(Bound::Time)
            .map_err(|fix| BadSettings(anyhow!("--{flag} {text} is no offset and no time: {fix}"))),
    };
    text.as_ref().map(parse).transpose()
}
