//! Signing in to Kafka with SASL/OAUTHBEARER.
//!
//! `[oauth]` or `[msk]` comes in, and each client of the cluster always has a fresh token. Start with
//! `renewal.rs`, which keeps it fresh. `oauth.rs` and `msk.rs` get one token each time they are asked.

mod aws_credentials;
mod aws_signature;
mod endpoint;
mod msk;
mod oauth;
mod renewal;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use rdkafka::ClientConfig;

pub use renewal::{KafkaClient, SignedIn, Tokens};

use crate::settings::{Secret, Settings};

/// The two names of the property that chooses the SASL mechanism.
const MECHANISM: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];

/// What a client shows to a broker.
pub struct Token {
    pub value: Secret,
    pub expires: Timestamp,
    pub extensions: Vec<(String, String)>,
}

/// Why there is no new token. The message holds no secret.
#[derive(Clone, Debug)]
pub struct TokenError {
    pub message: String,
    /// Whether the settings or the credentials are wrong, so that waiting would not help.
    pub is_refusal: bool,
}

/// A way to get tokens.
trait Issuer: Send + Sync {
    /// Gets a new token. It may block.
    fn issue(&self) -> Result<Token, TokenError>;

    /// What to check if a broker refuses the token.
    fn advice(&self) -> &'static str;
}

impl TokenError {
    fn refusal(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_refusal: true }
    }

    fn outage(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_refusal: false }
    }
}

/// The tokens that the settings ask for, if any. It sets the properties that they need.
pub fn configure(settings: &Settings, config: &mut ClientConfig) -> Result<Option<Arc<Tokens>>> {
    let mechanism = MECHANISM.iter().find_map(|name| config.get(name)).map(str::to_uppercase);
    let (section, issuer): (_, Arc<dyn Issuer>) =
        match (&settings.oauth.token_url, &settings.msk.region) {
            (Some(url), _) => ("[oauth]", Arc::new(oauth::Oauth::new(url, &settings.oauth)?)),
            (None, Some(region)) => ("[msk]", Arc::new(msk::Msk::new(region, &settings.msk)?)),
            (None, None) => {
                let makes_own = config.get("enable.sasl.oauthbearer.unsecure.jwt").is_some();
                return match mechanism.as_deref() {
                    Some("AWS_MSK_IAM") => {
                        bail!("remove `sasl.mechanism` from [kafka], and set `region` in [msk]")
                    }
                    Some("OAUTHBEARER") if !makes_own => {
                        bail!("OAUTHBEARER needs tokens. Add an [oauth] or [msk] section")
                    }
                    _ => Ok(None),
                };
            }
        };
    ensure!(
        mechanism.is_none_or(|mechanism| mechanism == "OAUTHBEARER"),
        "{section} signs in with OAUTHBEARER. Remove `sasl.mechanism` from [kafka]"
    );
    let protocol = config.get("security.protocol").unwrap_or("SASL_SSL").to_uppercase();
    ensure!(
        protocol.starts_with("SASL_"),
        "{section} needs SASL. Remove `security.protocol` from [kafka], or set it to SASL_SSL"
    );
    config.remove(MECHANISM[1]).set(MECHANISM[0], "OAUTHBEARER").set("security.protocol", protocol);
    Ok(Some(Arc::new(Tokens::new(issuer))))
}
