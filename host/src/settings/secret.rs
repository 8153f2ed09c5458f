//! Settings that may hold a password, and the files and variables that they can be kept in.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const MAX_KIB: usize = 1_024;

/// A setting that may hold a password. It has no `Display`, and its `Debug` hides the value.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

/// Where a secret is kept, if a setting is `{ file = "PATH" }` or `{ env = "NAME" }`.
#[derive(Clone, Copy, Debug)]
pub(super) enum SecretRef {
    File,
    Variable,
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Whether the setting at this path may hold a secret.
pub(super) fn may_be_secret(path: &[String]) -> bool {
    match path {
        [key] => matches!(&**key, "database" | "database_password" | "redis" | "redis_password"),
        [section, _, ..] if section == "kafka" => true,
        [section, key] if section == "oauth" => key == "client_secret",
        [section, key] if section == "registry" => {
            matches!(&**key, "username" | "password" | "token")
        }
        [section, _, key, _] => section == "groups" && key == "settings",
        _ => false,
    }
}

impl SecretRef {
    /// The reference that a path such as `database.file` or `database.env` makes, if it is one.
    pub fn named_by(path: &[String]) -> Option<Self> {
        let (last, setting) = path.split_last().filter(|(_, setting)| may_be_secret(setting))?;
        // Some of librdkafka's own names end in `.file`.
        let is_property = matches!(
            &*setting.join(".").to_lowercase(),
            "kafka.sasl.oauthbearer.assertion"
                | "kafka.sasl.oauthbearer.assertion.private.key"
                | "kafka.sasl.oauthbearer.assertion.jwt.template"
        );
        match &*last.to_lowercase() {
            "file" if !is_property => Some(Self::File),
            "env" => Some(Self::Variable),
            _ => None,
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Variable => "env",
        }
    }

    /// Reads the secret, without the line ends that editors and `echo` add. Spaces are kept.
    pub fn read(self, name: &str, variables: &BTreeMap<String, String>) -> Result<String> {
        let text = match self {
            Self::File => read_pipe_once(Path::new(name), || read_file(name))
                .with_context(|| format!("cannot read {name}"))?,
            Self::Variable => {
                variables.get(name).with_context(|| format!("set the variable {name}"))?.clone()
            }
        };
        let secret = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
        ensure!(!secret.is_empty(), "{name} is empty. Put the secret there");
        Ok(secret.replace("\r\n", "\n"))
    }
}

/// Calls `read`, unless the path is a pipe or a device that has been read, and so has no more to give.
pub(super) fn read_pipe_once<E>(
    path: &Path,
    read: impl FnOnce() -> Result<String, E>,
) -> Result<String, E> {
    static READ: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    if let Some(text) = READ.lock().unwrap().get(path) {
        return Ok(text.clone());
    }
    let text = read()?;
    if !path.is_file() && path.exists() {
        READ.lock().unwrap().insert(path.into(), text.clone());
    }
    Ok(text)
}

fn read_file(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((MAX_KIB << 10) as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_KIB << 10, "it is over the limit of {MAX_KIB} KiB for a secret");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.context("it is not UTF-8 text. Save it as UTF-8")
}
