//! The arguments that name an event file.

use std::path::PathBuf;

use anyhow::Result;

use super::files::read_text;
use crate::source::EventFile;

#[derive(clap::Args)]
pub struct EventFileArgs {
    /// JSON Lines, with one event on each line; - reads standard input
    #[arg(value_name = "EVENTS")]
    pub path: PathBuf,
    /// The topic of the events that have no "$topic"
    #[arg(long)]
    pub topic: Option<String>,
    /// Take each record's key from this field, or JSON pointer, unless it has "$key"
    #[arg(long, value_name = "FIELD")]
    pub key: Option<String>,
}

impl EventFileArgs {
    /// Reads the file. `usual_topic` stands in for a missing `--topic`.
    pub fn read(&self, usual_topic: Option<&str>) -> Result<EventFile> {
        let topic = self.topic.as_deref().or(usual_topic);
        EventFile::parse(&self.path, &read_text(&self.path)?, topic, self.key.as_deref())
    }
}
