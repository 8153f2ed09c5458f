//! The settings of the schema registry, and of the topics whose records need it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;
use url::Url;

use super::{Secret, Settings, within};

/// `[registry]`: where schemas are fetched from.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySettings {
    pub url: Option<String>,
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// A PEM file of the certificate authorities to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The longest that one request may take.
    #[serde(deserialize_with = "super::duration")]
    pub timeout: Duration,
}

/// How the keys or the values of a topic are serialized.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    /// The bytes are taken as they are.
    #[default]
    Plain,
    /// Confluent's wire format, which is turned into JSON with a schema from the registry.
    Registry,
}

impl Default for RegistrySettings {
    fn default() -> Self {
        let timeout = Duration::from_secs(10);
        Self { url: None, username: None, password: None, token: None, ca: None, timeout }
    }
}

pub(super) fn validate(Settings { registry, topics, .. }: &Settings) -> Result<()> {
    within("registry.timeout", registry.timeout, Duration::from_secs(1), Duration::from_mins(5))?;
    ensure!(
        registry.username.is_some() == registry.password.is_some(),
        "[registry] has only one of `username` and `password`. Set both, or neither"
    );
    ensure!(
        registry.username.is_none() || registry.token.is_none(),
        "[registry] has both a `username` and a `token`. Keep the one that your registry takes"
    );
    for (name, topic) in topics {
        ensure!(
            registry.url.is_some() || !topic.needs_registry(),
            "[topics.{name:?}] needs a schema registry. Set `url` in [registry]"
        );
    }
    let Some(url) = &registry.url else { return Ok(()) };
    // The errors leave the URL out, as it may hold a password.
    ensure!(
        !url.contains('@'),
        "`registry.url` holds credentials. Move them to `username` and `password` in [registry]"
    );
    ensure!(
        !url.contains([',', '?', '#', ' '])
            && Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")),
        "`registry.url` is not one HTTP address. Write it as https://HOST:PORT, with a path if the \
         registry has one"
    );
    Ok(())
}
