//! The flags that pick past events: a range of a group's topics, or a file.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::{
    files::{EventFileArgs, foreign_topic},
    range::RangeArgs,
};
use crate::{handler::Plugin, model::topic::is_pattern, operate::replay::Input};

#[derive(clap::Args)]
pub struct InputArgs {
    #[command(flatten)]
    pub range: RangeArgs,
    /// Take the events from this JSON Lines file, and not from Kafka
    #[arg(long, value_name = "EVENTS", conflicts_with_all = ["from", "to", "partition"])]
    file: Option<PathBuf>,
    /// Take each record's key from this field of the file's events
    #[arg(long, value_name = "FIELD", requires = "file")]
    key: Option<String>,
}

impl InputArgs {
    /// Checks the range, or reads the file, whose events must all be for the plugin's topics.
    pub fn read(&self, plugin: &Plugin) -> Result<Input> {
        let Some(path) = self.file.clone() else {
            return self.range.parse(plugin).map(Input::Range);
        };
        let topics = &plugin.subscription.topics;
        let only_topic =
            topics.first().filter(|it| topics.len() == 1 && !is_pattern(it)).map(String::as_str);
        let (topic, key) = (self.range.topic.clone(), self.key.clone());
        let mut file = EventFileArgs { path, topic, key }.read(only_topic)?;
        if let Some((topic, at)) = foreign_topic(&file, topics) {
            bail!("{at} is for `{topic}`, but the group reads: {}", topics.join(", "));
        }
        // An event that states no time then happened now, as it would have if it had been sent.
        file.set_timestamp(jiff::Timestamp::now().as_microsecond());
        Ok(Input::File(file))
    }
}
