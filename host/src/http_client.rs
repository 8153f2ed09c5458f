//! The HTTP requests that semel makes itself: for schemas, tokens and credentials. They block.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use ureq::{
    Agent, Body, Proxy,
    http::Response,
    tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem},
};
use url::{Host, Url};

pub const MAX_ANSWER_MIB: usize = 8;

/// A client of one server. It follows no redirect, as that would take a secret elsewhere.
pub struct HttpClient {
    agent: Agent,
    /// The setting or variable that names the authorities for the server's certificate.
    ca_setting: &'static str,
}

/// A server's answer, whatever its status.
pub struct Answer {
    pub status: u16,
    pub body: String,
}

/// Why a request has no answer. The text holds no header and no query, which may be secret.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "its certificate is not trusted, has expired, or is for another name. Name the PEM file of \
         the authority that signed it as {0}"
    )]
    BadCertificate(&'static str),
    #[error("its answer is over the limit of {MAX_ANSWER_MIB} MiB")]
    TooLarge,
    #[error("it does not answer ({0}). Check that it is running")]
    NoAnswer(String),
}

impl HttpClient {
    /// Makes a client, which trusts the system's authorities if there is no `ca`. The `timeout` is
    /// for one whole request.
    pub fn new(
        server: &Url,
        ca: Option<&Path>,
        ca_setting: &'static str,
        timeout: Duration,
    ) -> Result<Self> {
        let roots = ca.map_or(Ok(RootCerts::PlatformVerifier), |path| {
            authorities(path).with_context(|| {
                let path = path.display();
                format!("{ca_setting} must name a PEM file of certificates, and {path} is none")
            })
        })?;
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(Proxy::try_from_env().filter(|_| !is_local(server)))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_global(Some(timeout));
        Ok(Self { agent: config.build().into(), ca_setting })
    }

    pub fn get(&self, url: &str, authorization: Option<&str>) -> Result<Answer, RequestError> {
        let mut request = self.agent.get(url);
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        self.read(request.call())
    }

    pub fn post(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        form: &[(&str, &str)],
    ) -> Result<Answer, RequestError> {
        let request = headers.iter().fold(self.agent.post(url), |it, (a, b)| it.header(*a, *b));
        self.read(request.send_form(form.iter().copied()))
    }

    fn read(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Answer, RequestError> {
        let answer = sent.and_then(|mut response| {
            let body = response.body_mut().with_config().limit((MAX_ANSWER_MIB << 20) as u64);
            let body = String::from_utf8_lossy(&body.read_to_vec()?).into_owned();
            Ok(Answer { status: response.status().as_u16(), body })
        });
        answer.map_err(|error| match (&error, error.to_string()) {
            (ureq::Error::BodyExceedsLimit(_), _) => RequestError::TooLarge,
            // OpenSSL's code for this does not come through.
            (_, text) if text.contains("certificate verify failed") => {
                RequestError::BadCertificate(self.ca_setting)
            }
            (_, text) => RequestError::NoAnswer(text),
        })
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

/// Reads the certificates of a PEM file.
fn authorities(file: &Path) -> Result<RootCerts> {
    let mut certificates = Vec::new();
    for item in parse_pem(&fs::read(file)?) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    ensure!(!certificates.is_empty(), "it holds no certificate");
    Ok(certificates.into())
}
