//! The HTTP requests with which tokens and credentials are fetched.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use openssl::x509::X509;
use ureq::{
    Agent, Body, Proxy,
    http::Response,
    tls::{Certificate, RootCerts, TlsConfig, TlsProvider},
};
use url::{Host, Url};

use super::TokenError;
use crate::source::kafka::text_matches::is_bad_certificate;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// A server that is asked for tokens or credentials.
pub struct Endpoint {
    pub url: Url,
    /// It follows no redirect, as that would take the secret elsewhere.
    pub agent: Agent,
    /// The setting or variable that names the authorities for its certificate.
    ca_setting: &'static str,
}

/// A server's answer, whatever its status.
pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Endpoint {
    /// With no `ca`, it trusts the system's authorities.
    pub fn new(url: Url, ca: Option<&Path>, ca_setting: &'static str) -> Result<Self> {
        let roots = ca.map_or(Ok(RootCerts::PlatformVerifier), |path| {
            read_roots(path).with_context(|| {
                format!(
                    "{ca_setting} must name a PEM file of certificates, and {} is none",
                    path.display()
                )
            })
        })?;
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(Proxy::try_from_env().filter(|_| !is_local(&url)))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { url, agent: config.build().into(), ca_setting })
    }

    /// Reads the answer to a request that was sent through the agent.
    pub fn read(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Answer, TokenError> {
        let answer = sent.and_then(|mut response| {
            let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).lossy_utf8(true);
            let body = body.read_to_string()?;
            Ok(Answer { status: response.status().as_u16(), body })
        });
        answer.map_err(|error| {
            let (url, error) = (&self.url, error.to_string());
            if is_bad_certificate(&error) {
                TokenError::refusal(format!(
                    "the certificate of {url} is not trusted, has expired, or is for another name. \
                     Name the PEM file of the authority that signed it as {}",
                    self.ca_setting
                ))
            } else {
                TokenError::outage(format!(
                    "no answer from {url} ({error}). Check that it is running"
                ))
            }
        })
    }
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The error for an answer that is no success. `advice` is for one that a retry would not change.
    pub fn error(&self, url: &Url, detail: &str, advice: &str) -> TokenError {
        let detail = if detail.is_empty() { String::new() } else { format!(" ({detail})") };
        let said = format!("{url} answered with status {}{detail}", self.status);
        match self.status {
            408 | 429 | 500.. => TokenError::outage(said),
            _ => TokenError::refusal(format!("{said}. {advice}")),
        }
    }
}

/// Whether the address is on this machine or its link, where no proxy can reach it.
pub fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_link_local(),
        // EKS has its agent at a unique local address.
        Some(Host::Ipv6(address)) => {
            address.is_loopback() || address.segments()[..2] == [0xfd00, 0xec2]
        }
        None => false,
    }
}

fn read_roots(path: &Path) -> Result<RootCerts> {
    let mut roots = Vec::new();
    for certificate in X509::stack_from_pem(&fs::read(path)?)? {
        roots.push(Certificate::from_der(&certificate.to_der()?).to_owned());
    }
    ensure!(!roots.is_empty(), "it holds no certificate");
    Ok(roots.into())
}
