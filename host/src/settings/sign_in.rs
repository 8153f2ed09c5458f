//! The settings for signing in to Kafka with a token.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use super::Secret;

/// `[oauth]`: OAuth's client credentials grant. It is in use if `token_url` is set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OauthSettings {
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    #[serde(deserialize_with = "super::choice")]
    pub client_auth: ClientAuth,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// The names and values that go to the broker with the token.
    #[serde(deserialize_with = "extensions")]
    pub extensions: Vec<(String, String)>,
    /// A PEM file of the only authorities that may sign the token endpoint's certificate.
    pub ca: Option<PathBuf>,
}

/// Where a request for a token carries the client's id and secret.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

/// `[msk]`: the IAM access control of Amazon MSK. It is in use if `region` is set.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MskSettings {
    pub region: Option<String>,
    /// A role to assume with the credentials of the environment.
    pub role_arn: Option<String>,
    /// The name of each session of a role. MSK drops a connection whose name changes.
    pub session_name: String,
}

impl Default for MskSettings {
    fn default() -> Self {
        Self { region: None, role_arn: None, session_name: "semel".into() }
    }
}

pub(super) fn validate(oauth: &OauthSettings, msk: &MskSettings) -> Result<()> {
    ensure!(
        oauth.token_url.is_none() || msk.region.is_none(),
        "both [oauth] and [msk] are set. Remove the one that the brokers do not ask for"
    );
    oauth.validate()?;
    msk.validate()
}

impl OauthSettings {
    fn validate(&self) -> Result<()> {
        let required = [
            ("token_url", self.token_url.as_deref()),
            ("client_id", self.client_id.as_deref()),
            ("client_secret", self.client_secret.as_ref().map(Secret::expose)),
        ];
        let is_used = required.iter().any(|(_, value)| value.is_some())
            || self.scope.is_some()
            || self.audience.is_some()
            || self.ca.is_some()
            || !self.extensions.is_empty();
        let missing = required.iter().find(|(_, value)| value.is_none_or(str::is_empty));
        if let Some((key, _)) = missing.filter(|_| is_used) {
            bail!("[oauth] has no `{key}`. Set `token_url`, `client_id` and `client_secret`");
        }
        let is_sound = |url: url::Url| {
            matches!(url.scheme(), "https" | "http")
                && url.username().is_empty()
                && url.password().is_none()
        };
        ensure!(
            self.token_url.as_ref().is_none_or(|url| url.parse().is_ok_and(is_sound)),
            "`oauth.token_url` is wrong. Write it as https://HOST/PATH, without a user or password"
        );
        Ok(())
    }
}

impl MskSettings {
    fn validate(&self) -> Result<()> {
        let consists_of = |text: &str, signs: &str| {
            (2..=64).contains(&text.len())
                && text.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
        };
        let is_region = |region: &str| consists_of(region, "-") && region == region.to_lowercase();
        ensure!(
            self.region.as_deref().map_or(self.role_arn.is_none(), is_region),
            "[msk] needs the cluster's `region`, such as \"eu-west-1\""
        );
        ensure!(
            self.role_arn.as_ref().is_none_or(|arn| arn.starts_with("arn:")),
            "`msk.role_arn` is no ARN. Write it as arn:aws:iam::ACCOUNT:role/NAME"
        );
        ensure!(
            consists_of(&self.session_name, "_+=,.@-"),
            "`msk.session_name` is wrong. Use 2 to 64 letters, digits and signs of _+=,.@-"
        );
        Ok(())
    }
}

/// Reads `name=value,name=value`. A table would lose the letter case of its names in a variable.
fn extensions<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, String)>, D::Error> {
    let pair = |pair: &str| {
        let (name, value) =
            pair.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
        let is_name =
            !["", "auth"].contains(&name) && name.chars().all(|it| it.is_ascii_alphabetic());
        let is_value = value.chars().all(|it| it.is_ascii_graphic() || it == ' ');
        (is_name && is_value).then(|| (name.to_owned(), value.to_owned()))
    };
    let text = String::deserialize(deserializer).ok();
    text.and_then(|text| text.split(',').map(pair).collect()).ok_or_else(|| {
        Error::custom(
            "write extensions as one text, such as \"logicalCluster=lkc-1,identityPoolId=pool-1\". \
             A name has only letters and is not `auth`, and a value is ASCII",
        )
    })
}
