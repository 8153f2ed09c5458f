//! A server that is asked for tokens or credentials, and which of its failures a retry may fix.

use std::{path::Path, time::Duration};

use anyhow::Result;
use url::Url;

use super::TokenError;
use crate::http_client::{Answer, HttpClient, RequestError};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    pub url: Url,
    client: HttpClient,
}

impl Endpoint {
    /// `ca_setting` is the setting or variable that has named `ca`.
    pub fn new(url: Url, ca: Option<&Path>, ca_setting: &'static str) -> Result<Self> {
        Ok(Self { client: HttpClient::new(&url, ca, ca_setting, TIMEOUT)?, url })
    }

    /// Requests `url`, which is the endpoint's own with any query.
    pub fn get(&self, url: &str, authorization: Option<&str>) -> Result<Answer, TokenError> {
        self.client.get(url, authorization).map_err(|error| self.failure(&error))
    }

    pub fn post(
        &self,
        headers: &[(&str, &str)],
        form: &[(&str, &str)],
    ) -> Result<Answer, TokenError> {
        self.client.post(self.url.as_str(), headers, form).map_err(|error| self.failure(&error))
    }

    /// Fails unless the answer is a success. `advice` is for one that a retry would not change.
    pub fn check(&self, answer: &Answer, detail: &str, advice: &str) -> Result<(), TokenError> {
        let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
        let said = format!("{} answered with status {}{detail}", self.url, answer.status);
        match answer.status {
            200..300 => Ok(()),
            408 | 429 | 500.. => Err(TokenError::outage(said)),
            _ => Err(TokenError::refusal(format!("{said}. {advice}"))),
        }
    }

    fn failure(&self, error: &RequestError) -> TokenError {
        let is_refusal = matches!(error, RequestError::BadCertificate(_));
        TokenError { message: format!("a request to {} failed, as {error}", self.url), is_refusal }
    }
}
