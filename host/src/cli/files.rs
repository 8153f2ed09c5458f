//! Reads the files that commands are given: plugins, schemas and events.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};

pub use crate::operate::groups::plugins_of;
use crate::{
    handler::{Plugin, Runtime},
    operate::tables::Schema,
    settings::{BadSettings, Settings},
};

const MAX_MIB: u64 = 256;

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
    let line_at = |offset: usize| bytes[..offset].split(|byte| *byte == b'\n').count();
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

pub fn load_plugin(path: &Path, group: Option<&str>, settings: &Settings) -> Result<Plugin> {
    let (bytes, name) = (read(path)?, path.file_name().unwrap_or_default().to_string_lossy());
    tokio::task::block_in_place(|| {
        Runtime::new(settings.cache.as_deref())?.load(&name, &bytes, group, &settings.groups)
    })
}

pub fn read_schema(paths: &[PathBuf]) -> Result<Schema> {
    let read = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
    paths.iter().map(read).collect::<Result<_>>().map(Schema)
}
