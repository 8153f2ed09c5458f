//! Makes the tokens of Amazon MSK's IAM access control.
//!
//! A token is a signed URL for the action `kafka-cluster:Connect`, in base64. The broker checks the
//! signature, and nobody requests the URL.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use url::Url;

use super::{
    Issuer, Token, TokenError,
    aws_credentials::CredentialSource,
    aws_signature::{LIFE, presign},
};
use crate::settings::{MskSettings, Secret};

/// A signer of tokens for the clusters of one region.
pub struct Msk {
    region: String,
    url: Url,
    credentials: CredentialSource,
}

impl Msk {
    pub fn new(region: &str, settings: &MskSettings) -> Result<Self> {
        Ok(Self {
            region: region.into(),
            url: format!("https://kafka.{region}.amazonaws.com/").parse()?,
            credentials: CredentialSource::from_environment(region, settings)?,
        })
    }
}

impl Issuer for Msk {
    fn issue(&self) -> Result<Token, TokenError> {
        let (credentials, now) = (self.credentials.fetch()?, Timestamp::now());
        let query = [("Action", "kafka-cluster:Connect")];
        let signed = presign(&self.url, &query, "kafka-cluster", &self.region, &credentials, now);
        let url = format!("{signed}&User-Agent=semel%2F{}", env!("CARGO_PKG_VERSION"));
        Ok(Token {
            value: Secret::new(BASE64_URL_SAFE_NO_PAD.encode(url)),
            expires: credentials.expires.unwrap_or(Timestamp::MAX).min(now + LIFE),
            extensions: Vec::new(),
        })
    }

    fn advice(&self) -> &'static str {
        "Check `region` in [msk], and that an IAM policy allows `kafka-cluster:Connect` on the cluster"
    }
}
