//! Merges the settings. The file overrides the defaults, `SEMEL_*` variables override the file, and
//! flags override all of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail};
use config::{Config, ConfigError, Map, Source, Value, ValueKind};
use toml::de::{DeTable, DeValue};

use super::{
    Broker, Given, Settings, TopicSettings,
    secret::{SecretRef, may_be_secret, read_pipe_once},
};
use crate::model::text::did_you_mean;

const DEFAULT_FILE: &str = "semel.toml";
/// The settings that are in no section, whose variables have no `__`.
#[rustfmt::skip]
const TOP_LEVEL_KEYS: &[&str] = &[
    "brokers", "database", "database_password", "plugins", "cache", "log", "log_format", "listen",
    "page_hosts", "database_connections", "database_timeout", "startup_timeout", "shortcuts",
    "redis", "redis_password", "redis_timeout",
];

/// One setting from a flag or a variable.
#[derive(Clone)]
pub struct Override {
    path: Vec<String>,
    value: String,
    origin: String,
}

/// Where a process's settings come from. A host keeps it, to read them again.
#[derive(Clone)]
pub struct Loader {
    /// The settings file. With none, `semel.toml` is read if it exists.
    pub file: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    pub flags: Vec<Override>,
}

impl Loader {
    pub fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    /// Reads the file and the secrets, and merges them with the variables and the flags.
    pub fn read(&self) -> Result<Given> {
        let (mut leaves, path) = (Leaves::default(), self.path());
        let mut has_text = false;
        match read_pipe_once(path, || fs::read_to_string(path)) {
            Ok(text) => {
                has_text = !text.is_empty();
                leaves.read_file(&path.display().to_string(), &text)?;
            }
            Err(error) if self.file.is_none() && error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                bail!("cannot read {}: {error}. Name a UTF-8 file with --config", path.display())
            }
        }
        for (name, value) in &self.variables {
            if let Some(setting) = Override::from_variable(name, value.clone(), &leaves)? {
                leaves.apply(&setting);
            }
        }
        self.flags.iter().for_each(|flag| leaves.apply(flag));
        leaves.fetch_secrets(&self.variables)?;
        Ok(Given { leaves: leaves.0, has_text })
    }
}

impl Given {
    /// Fills in the defaults, and checks the result.
    pub fn settings(&self) -> Result<Settings> {
        let mut settings: Settings = Config::builder()
            .add_source(self.leaves.clone())
            .build()
            .and_then(Config::try_deserialize)
            .map_err(explain)?;
        let has_streams = settings.reads_streams() || settings.outbox.target == Broker::Redis;
        TopicSettings::note_patterns(&mut settings.topics, has_streams)?;
        for (name, group) in &mut settings.groups {
            let has_hold_key = self.leaves.iter().any(|it| it.path == ["groups", name, "hold_key"]);
            super::mirror::complete(name, group, has_hold_key)?;
        }
        settings.validate()?;
        Ok(settings)
    }
}

impl Override {
    pub fn flag(key: &str, value: &str) -> Self {
        Self { path: vec![key.into()], value: value.into(), origin: format!("--{key}") }
    }

    /// Whether it gives this top-level setting, or names the file or variable that holds it.
    pub fn sets(&self, key: &str) -> bool {
        self.path[0] == key
    }

    /// Reads a variable such as `SEMEL_DATABASE` or `SEMEL_GROUPS__ORDER_SERVICE__ISOLATION`, and
    /// returns None if it is no setting. A group, topic or table is spelt as it is in `known`.
    fn from_variable(name: &str, value: String, known: &Leaves) -> Result<Option<Self>> {
        let Some(rest) = name.strip_prefix("SEMEL_") else { return Ok(None) };
        let mut path: Vec<String> = rest.split("__").map(str::to_lowercase).collect();
        match &mut path[..] {
            [key] if TOP_LEVEL_KEYS.contains(&&**key) => {}
            [key] => {
                // Others use the prefix too: Kubernetes sets SEMEL_PORT for a service of this name.
                if let Some(meant) = meant_variable(key) {
                    bail!("{name} is no setting. Did you mean SEMEL_{}?", meant.to_uppercase());
                }
                return Ok(None);
            }
            [section, property, ..] if section == "kafka" => *property = property.replace('_', "."),
            [section, member, ..] => {
                let spelt_so =
                    |name: &&String| name.to_lowercase().replace(['-', '.'], "_") == *member;
                let mut in_file = known
                    .0
                    .iter()
                    .filter(|leaf| leaf.path[0] == *section)
                    .filter_map(|leaf| leaf.path.get(1));
                *member = match in_file.find(spelt_so) {
                    Some(name) => name.clone(),
                    None if section == "tables" => member.clone(),
                    None => member.replace('_', "-"),
                };
            }
            [] => return Ok(None),
        }
        Ok(Some(Self { path, value, origin: name.into() }))
    }
}

/// The variable that was probably meant by a typo, or by another program's naming convention.
fn meant_variable(key: &str) -> Option<String> {
    let kafka = key.strip_prefix("kafka_");
    match kafka.filter(|rest| ["sasl_", "ssl_", "security_"].iter().any(|it| rest.starts_with(it)))
    {
        Some(property) => Some(format!("kafka__{property}")),
        None if key == "database_url" => Some("database".into()),
        None if key == "redis_url" => Some("redis".into()),
        None if matches!(
            key,
            "database_file" | "database_password_file" | "redis_password_file"
        ) =>
        {
            Some(key.replace("_file", "__file"))
        }
        None => {
            let is_near = |known: &&&str| strsim::damerau_levenshtein(key, known) == 1;
            TOP_LEVEL_KEYS.iter().find(is_near).map(ToString::to_string)
        }
    }
}

/// Parses the `KEY=VALUE` of `--set`, with the key as TOML spells it.
impl FromStr for Override {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = "write --set as KEY=VALUE, as in groups.order-service.isolation=batch";
        let (key, value) = text.split_once('=').context(usage)?;
        let mut leaves = Leaves::default();
        leaves.read_file("--set", &format!("{key} = 0")).ok().context(usage)?;
        let Leaf { mut path, secret_ref, .. } = leaves.0.pop().context(usage)?;
        path.extend(secret_ref.map(|secret_ref| secret_ref.key().to_owned()));
        Ok(Self { path, value: value.into(), origin: "--set".into() })
    }
}

/// All the values that were given, each with its full path. A later one overrides an earlier one.
#[derive(Default)]
struct Leaves(Vec<Leaf>);

/// One value that was given.
#[derive(Clone, Debug)]
pub(super) struct Leaf {
    pub path: Vec<String>,
    pub value: Value,
    /// Where the secret is kept, if the value only names the file or variable that holds it.
    pub secret_ref: Option<SecretRef>,
}

impl Leaves {
    fn read_file(&mut self, origin: &str, text: &str) -> Result<()> {
        // The parser's own message quotes the line, which may hold a password.
        let table = DeTable::parse(text).map_err(|error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            anyhow!("line {line} of {origin} is not valid TOML: {}", error.message())
        })?;
        self.add(Vec::new(), &DeValue::Table(table.into_inner()), &origin.to_owned());
        Ok(())
    }

    fn apply(&mut self, Override { path, value, origin }: &Override) {
        // A list, a table or a quoted string is written as in the file. A password may look like one.
        let is_toml =
            |it: &DeValue| matches!(it, DeValue::Array(_) | DeValue::Table(_) | DeValue::String(_));
        let parsed = DeValue::parse(value).ok().map(|value| value.into_inner());
        let parsed = parsed.filter(|it| is_toml(it) && !may_be_secret(path));
        self.add(path.clone(), &parsed.unwrap_or(DeValue::String(value.into())), origin);
    }

    /// Replaces each reference to a secret by the secret, unless a later value overrides it.
    fn fetch_secrets(&mut self, variables: &BTreeMap<String, String>) -> Result<()> {
        let mut given = BTreeSet::new();
        for Leaf { path, value, secret_ref } in self.0.iter_mut().rev() {
            if let (true, Some(secret_ref)) = (given.insert(path.clone()), secret_ref) {
                let secret = secret_ref.read(&value.to_string(), variables);
                *value =
                    secret.with_context(|| format!("no value for `{}`", path.join(".")))?.into();
            }
        }
        Ok(())
    }

    fn add(&mut self, mut path: Vec<String>, value: &DeValue, origin: &String) {
        // In `groups.NAME.settings.NAME`, the user's names stay as they are, and semel's keys may
        // be in any letter case, with `-` for `_`.
        for part in path.iter_mut().take(3).step_by(2) {
            *part = part.to_lowercase().replace('-', "_");
        }
        if let [section, setting, ..] = &mut path[..]
            && ["outbox", "oauth", "msk"].contains(&section.as_str())
        {
            *setting = setting.to_lowercase().replace('-', "_");
        }
        match value {
            DeValue::Table(table) if !table.is_empty() || path.is_empty() => {
                for (key, value) in table {
                    self.add(
                        [&path[..], &[key.get_ref().to_string()]].concat(),
                        value.get_ref(),
                        origin,
                    );
                }
            }
            _ => {
                let secret_ref = SecretRef::named_by(&path).inspect(|_| _ = path.pop());
                // `security.protocol` without quotes is a nested table to TOML.
                if path.len() > 1 && path[0] == "kafka" {
                    let property = path.split_off(1).join(".").to_lowercase();
                    path.push(property);
                }
                self.0.push(Leaf { path, value: convert(value, origin), secret_ref });
            }
        }
    }
}

/// Converts a TOML value. Every scalar becomes text, like a variable, for its setting to parse.
fn convert(value: &DeValue, origin: &String) -> Value {
    let kind = match value {
        DeValue::String(text) => text.to_string().into(),
        DeValue::Integer(number) => number.to_string().into(),
        DeValue::Float(number) => number.to_string().into(),
        DeValue::Boolean(flag) => flag.to_string().into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => {
            ValueKind::Array(items.iter().map(|item| convert(item.get_ref(), origin)).collect())
        }
        DeValue::Table(_) => ValueKind::Table(Map::new()),
    };
    Value::new(Some(origin), kind)
}

impl Source for Leaf {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        let nest = |value, key: &String| Value::new(None, Map::from([(key.clone(), value)]));
        self.path.iter().rev().fold(self.value.clone(), nest).into_table()
    }
}

/// Adds a "Did you mean" hint to an error. serde names an unknown key and the known ones only in
/// its text, so the text is read, but it decides nothing except the hint.
fn explain(error: ConfigError) -> anyhow::Error {
    let message = error.to_string();
    // serde says "unknown field `a`, expected one of `b`, `c`".
    let mut names = message.split('`').skip(1).step_by(2);
    let hint = match names.next() {
        Some(wrong) if message.starts_with("unknown") => did_you_mean(wrong, names),
        _ => String::new(),
    };
    anyhow!("a setting is wrong: {message}.{hint}")
}
