//! The files that commands are given: plugins, schemas and events.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};

use crate::{
    handler::{self, Plugin, Runtime},
    model::text::did_you_mean,
    settings::{BadSettings, Settings},
    store::Scratch,
};

const MAX_MIB: u64 = 256;

/// `-` is standard input.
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

/// With no byte-order mark, and with `\n` at the end of each line.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    let line_at = |offset: usize| bytes[..offset].split(|byte| *byte == b'\n').count();
    let file = path.display();
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(error.valid_up_to());
        anyhow!("line {line} of {file} is not UTF-8. Save the file as UTF-8")
    })?;
    // SQLite's driver never gets past one.
    if let Some(line) = text.find('\0').map(line_at) {
        bail!("line {line} of {file} holds a NUL character. Remove it, and save the file as UTF-8");
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn load_plugin(path: &Path, group: Option<&str>, settings: &Settings) -> Result<Plugin> {
    let (bytes, name) = (read(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    tokio::task::block_in_place(|| {
        Runtime::new(settings.cache.as_deref())?.load(&name, &bytes, group, &settings.groups)
    })
}

/// The plugins that a host with these settings would run, which must include these groups'.
pub fn plugins_of(groups: &[String], settings: &Settings) -> Result<BTreeMap<String, Arc<Plugin>>> {
    let deployment = tokio::task::block_in_place(|| {
        handler::scan(
            &Runtime::new(settings.cache.as_deref())?,
            &settings.plugins,
            &settings.groups,
        )
    })?;
    let Some(group) = groups.iter().find(|group| !deployment.plugins.contains_key(*group)) else {
        return Ok(deployment.plugins);
    };
    let refused =
        deployment.refused.iter().map(|(file, reason)| format!("\n{file} is refused: {reason}"));
    let problem = anyhow!(
        "no plugin in {} runs as `{group}`.{} Give this command the host's --plugins and --config{}",
        settings.plugins.display(),
        did_you_mean(group, deployment.plugins.keys().map(String::as_str)),
        refused.collect::<String>()
    );
    Err(BadSettings(problem).into())
}

/// The SQL that creates a plugin's tables, as each file's name and text.
pub struct Schema(pub Vec<(String, String)>);

impl Schema {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
        paths.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// A throwaway store with these tables, in `database` if `borrow` is set.
    pub async fn scratch(
        &self,
        plugin: &Plugin,
        settings: &Settings,
        borrow: bool,
    ) -> Result<Scratch> {
        let mut scratch = Scratch::open(settings, borrow).await?;
        for (file, sql) in &self.0 {
            let created = scratch.create(sql).await;
            created.map_err(|error| failure(file, &error, scratch.is_postgres()))?;
        }
        let files: Vec<&str> = self.0.iter().map(|(file, _)| file.as_str()).collect();
        let chosen = scratch.choose_tables(&plugin.subscription.tables).await;
        chosen.with_context(|| format!("{} cannot run on {}", plugin.file, files.join(" and ")))?;
        Ok(scratch)
    }
}

pub fn failure(file: &str, error: &dyn std::fmt::Display, on_postgres: bool) -> anyhow::Error {
    if on_postgres {
        return anyhow!("{file} fails in PostgreSQL: {error}");
    }
    anyhow!(
        "{file} fails in SQLite: {error}. Correct it or, if it is written for PostgreSQL, add \
         --database postgres://USER@HOST/NAME"
    )
}
