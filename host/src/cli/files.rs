//! Reads the files that commands are given: plugins, schemas and events.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};

use crate::{
    handler::{Plugin, Runtime},
    model::topic::any_matches,
    operate::tables::Schema,
    settings::{BadSettings, Settings},
    source::EventFile,
};

const MAX_MIB: u64 = 256;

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
    /// Reads the file. `default_topic` stands in for a missing `--topic`.
    pub fn read(&self, default_topic: Option<&str>) -> Result<EventFile> {
        let topic = self.topic.as_deref().or(default_topic);
        EventFile::parse(&self.path, &read_text(&self.path)?, topic, self.key.as_deref())
    }
}

/// Returns the topic and the location of the first record that is for none of these names
/// and patterns.
pub fn foreign_topic(file: &EventFile, topics: &[String]) -> Option<(String, String)> {
    let found = file.find(|record| !any_matches(topics, &record.position.topic));
    found.map(|(record, at)| (record.position.topic.to_string(), at))
}

/// Reads a whole file, or standard input for `-`.
fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let problem = match read() {
        Ok(bytes) if bytes.len() as u64 <= MAX_MIB << 20 => return Ok(bytes),
        Ok(_) => format!("it is over the limit of {MAX_MIB} MiB. Split it"),
        Err(error) => format!("{error}. Check the path"),
    };
    Err(BadSettings(anyhow!("cannot read {}: {problem}", path.display())).into())
}

/// Reads a UTF-8 file, without its byte-order mark, and with `\n` at the end of each line.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let line_at = |end: usize| bytes[..end].split(|byte| *byte == b'\n').count();
    let file = path.display();
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(error.valid_up_to());
        anyhow!("line {line} of {file} is not UTF-8. Save the file as UTF-8")
    })?;
    // SQLite's driver hangs on a NUL in a script.
    if let Some(line) = text.find('\0').map(line_at) {
        bail!("line {line} of {file} holds a NUL character. Remove it, and save the file as UTF-8");
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Loads a component, or the mirror if `path` is the name of a group that is one.
pub fn load_plugin(path: &Path, group: Option<&str>, settings: &Settings) -> Result<Plugin> {
    if let Some(name) = path.to_str().filter(|name| settings.is_mirror(name)) {
        return Plugin::mirror(name, &settings.groups[name]);
    }
    with_component(path, settings, |runtime, name, bytes| {
        runtime.load(name, bytes, group, &settings.groups)
    })
}

/// Like [`load_plugin`], but as every group that the component would run as.
pub fn load_as_each_group(path: &Path, settings: &Settings) -> Result<Vec<Result<Plugin>>> {
    if path.to_str().is_some_and(|name| settings.is_mirror(name)) {
        return Ok(vec![load_plugin(path, None, settings)]);
    }
    with_component(path, settings, |runtime, name, bytes| {
        runtime.load_all(name, bytes, &settings.groups)
    })
}

fn with_component<T>(
    path: &Path,
    settings: &Settings,
    load: impl FnOnce(Runtime, &str, &[u8]) -> Result<T>,
) -> Result<T> {
    let (bytes, name) = (read(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    tokio::task::block_in_place(|| {
        load(Runtime::new(settings.cache.as_deref(), settings.shortcuts)?, &name, &bytes)
    })
}

pub fn read_schema(paths: &[PathBuf]) -> Result<Schema> {
    let read = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
    paths.iter().map(read).collect::<Result<_>>().map(Schema)
}
