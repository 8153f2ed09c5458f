//! Layers the settings: the defaults, the file, `SEMEL_*` variables, then flags.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::Path,
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail};
use config::{Config, ConfigError, Map, Source, Value, ValueKind};
use toml::de::{DeTable, DeValue};

use super::{
    Settings,
    secret::{Keeper, may_be_secret},
};
use crate::model::text::did_you_mean;

const DEFAULT_FILE: &str = "semel.toml";
const PLAIN: &[&str] = &[
    "brokers",
    "database",
    "database_password",
    "plugins",
    "cache",
    "log",
    "log_format",
    "listen",
    "page_hosts",
    "database_connections",
    "database_timeout",
    "startup_timeout",
    "shortcuts",
];

/// One setting from a flag or a variable.
#[derive(Clone)]
pub struct Override {
    path: Vec<String>,
    value: String,
    origin: String,
}

pub fn load(
    file: Option<&Path>,
    variables: impl Iterator<Item = (String, String)>,
    flags: &[Override],
) -> Result<Settings> {
    let mut layer = Layer::default();
    let path = file.unwrap_or(Path::new(DEFAULT_FILE));
    match fs::read_to_string(path) {
        Ok(text) => layer.read_file(&path.display().to_string(), &text)?,
        Err(error) if file.is_none() && error.kind() == ErrorKind::NotFound => {}
        Err(error) => {
            bail!("cannot read {}: {error}. Name a UTF-8 file with --config", path.display())
        }
    }
    let variables: BTreeMap<String, String> = variables.collect();
    for (name, value) in &variables {
        if let Some(assignment) = Override::from_variable(name, value.clone(), &layer)? {
            layer.assign(&assignment);
        }
    }
    flags.iter().for_each(|flag| layer.assign(flag));
    layer.fetch_secrets(&variables)?;
    let settings: Settings = Config::builder()
        .add_source(layer.0)
        .build()
        .and_then(Config::try_deserialize)
        .map_err(explain)?;
    settings.validate()?;
    Ok(settings)
}

impl Override {
    pub fn flag(key: &str, value: &str) -> Self {
        Self { path: vec![key.into()], value: value.into(), origin: format!("--{key}") }
    }

    /// `SEMEL_DATABASE`, `SEMEL_KAFKA__SASL_PASSWORD`, `SEMEL_GROUPS__ORDER_SERVICE__ISOLATION`.
    fn from_variable(name: &str, value: String, known: &Layer) -> Result<Option<Self>> {
        let Some(rest) = name.strip_prefix("SEMEL_") else { return Ok(None) };
        let mut path: Vec<String> = rest.split("__").map(str::to_lowercase).collect();
        match &mut path[..] {
            [key] if PLAIN.contains(&&**key) => {}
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

/// What a near miss, or another program's convention, stands for.
fn meant_variable(key: &str) -> Option<String> {
    let kafka = key.strip_prefix("kafka_");
    match kafka.filter(|rest| ["sasl_", "ssl_", "security_"].iter().any(|it| rest.starts_with(it)))
    {
        Some(property) => Some(format!("kafka__{property}")),
        None if key == "database_url" => Some("database".into()),
        None if matches!(key, "database_file" | "database_password_file") => {
            Some(key.replace("_file", "__file"))
        }
        None => {
            let is_near = |known: &&&str| strsim::damerau_levenshtein(key, known) == 1;
            PLAIN.iter().find(is_near).map(ToString::to_string)
        }
    }
}

/// `KEY=VALUE`, with the key as TOML spells it.
impl FromStr for Override {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = "write --set as KEY=VALUE, as in groups.order-service.isolation=batch";
        let (key, value) = text.split_once('=').context(usage)?;
        let mut layer = Layer::default();
        layer.read_file("--set", &format!("{key} = 0")).ok().context(usage)?;
        let Leaf { mut path, keeper, .. } = layer.0.pop().context(usage)?;
        path.extend(keeper.map(|keeper| keeper.key().to_owned()));
        Ok(Self { path, value: value.into(), origin: "--set".into() })
    }
}

/// Settings in the order given. A later one wins.
#[derive(Default)]
struct Layer(Vec<Leaf>);

#[derive(Clone, Debug)]
struct Leaf {
    path: Vec<String>,
    value: Value,
    /// The value is only the name of the place where the secret is kept.
    keeper: Option<Keeper>,
}

impl Layer {
    fn read_file(&mut self, origin: &str, text: &str) -> Result<()> {
        // The parser's own message quotes the line, which may hold a password.
        let table = DeTable::parse(text).map_err(|error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            anyhow!("line {line} of {origin} is not valid TOML: {}", error.message())
        })?;
        self.add(Vec::new(), &DeValue::Table(table.into_inner()), &origin.to_owned());
        Ok(())
    }

    fn assign(&mut self, Override { path, value, origin }: &Override) {
        let list =
            DeValue::parse(value).ok().map(|value| value.into_inner()).filter(DeValue::is_array);
        // A password may look like a list.
        let list = list.filter(|_| !may_be_secret(path));
        self.add(path.clone(), &list.unwrap_or(DeValue::String(value.into())), origin);
    }

    /// Reads only those that no later setting replaces.
    fn fetch_secrets(&mut self, variables: &BTreeMap<String, String>) -> Result<()> {
        let mut given = BTreeSet::new();
        for Leaf { path, value, keeper } in self.0.iter_mut().rev() {
            if let (true, Some(keeper)) = (given.insert(path.clone()), keeper) {
                let secret = keeper.read(&value.to_string(), variables);
                *value =
                    secret.with_context(|| format!("no value for `{}`", path.join(".")))?.into();
            }
        }
        Ok(())
    }

    fn add(&mut self, mut path: Vec<String>, value: &DeValue, origin: &String) {
        // The second and fourth parts are the user's own names; the others are ours, in any spelling.
        for part in path.iter_mut().take(3).step_by(2) {
            *part = part.to_lowercase().replace('-', "_");
        }
        if let [section, setting, ..] = &mut path[..]
            && section == "outbox"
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
                let keeper = Keeper::named_by(&path).inspect(|_| _ = path.pop());
                // `security.protocol` without quotes is a nested table to TOML.
                if path.len() > 1 && path[0] == "kafka" {
                    let property = path.split_off(1).join(".").to_lowercase();
                    path.push(property);
                }
                self.0.push(Leaf { path, value: convert(value, origin), keeper });
            }
        }
    }
}

/// Every scalar becomes text, as a variable's is, and is read by the type that wants it.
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
