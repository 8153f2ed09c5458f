//! The requests of Confluent's registry API, which other registries serve too.

use std::{fmt::Display, fs, path::Path, sync::OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use ureq::{
    Agent,
    tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem},
};

use crate::{
    decode::schema::{Definition, SchemaId},
    settings::RegistrySettings,
};

const MAX_ANSWER_MIB: u64 = 8;
/// The most schemas that one may refer to, directly or through others.
const MAX_REFERENCES: usize = 200;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The registry could not be asked. That says nothing about a record, so it fails no event.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the schema registry at {url}: {cause}")]
pub struct Outage {
    url: String,
    cause: String,
}

pub(super) enum FetchError {
    /// The registry says that it has no such schema.
    Unknown,
    /// Why the schema cannot be put together.
    Unusable(String),
    Outage(Outage),
}

pub(super) struct Client {
    settings: RegistrySettings,
    /// It is made for the first request, as most processes make none.
    agent: OnceLock<Agent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: i64,
}

/// An answer's status and body.
type Response = (u16, Vec<u8>);

impl Client {
    pub fn new(settings: &RegistrySettings) -> Self {
        Self { settings: settings.clone(), agent: OnceLock::new() }
    }

    /// Fetches a schema, and all that it refers to.
    pub fn definition(&self, id: SchemaId) -> Result<Definition, FetchError> {
        let response = self.get(&match id {
            SchemaId::Number(number) => format!("schemas/ids/{number}"),
            SchemaId::Guid(guid) => format!("schemas/guids/{guid}"),
        })?;
        if matches!(id, SchemaId::Guid(_)) && response.0 == 404 {
            // A registry without GUIDs lacks the route, and has no code for that. Its answer to
            // another request tells it from a wrong address.
            self.read::<Vec<String>>(self.get("schemas/types")?)?;
            return Err(FetchError::Unknown);
        }
        let Answer { schema, schema_type, references } = self.read(response)?;
        let language = schema_type.unwrap_or_else(|| "AVRO".into());
        let mut definition = Definition { language, text: schema, references: Vec::new() };
        self.follow(references, &mut Vec::new(), &mut definition)?;
        Ok(definition)
    }

    /// Adds each of these schemas to the definition, after those that it refers to itself.
    fn follow(
        &self,
        references: Option<Vec<Reference>>,
        seen: &mut Vec<Reference>,
        definition: &mut Definition,
    ) -> Result<(), FetchError> {
        for reference in references.into_iter().flatten() {
            if seen.contains(&reference) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                let why = format!("it is over the limit of {MAX_REFERENCES} references");
                return Err(FetchError::Unusable(why));
            }
            seen.push(reference.clone());
            let Reference { name, subject, version } = reference;
            let escaped = utf8_percent_encode(&subject, ESCAPED);
            // Records outlive a version that was deleted softly.
            let path = format!("subjects/{escaped}/versions/{version}?deleted=true");
            let answer: Answer = self.read(self.get(&path)?).map_err(|error| match error {
                FetchError::Unknown => FetchError::Unusable(format!(
                    "it refers to version {version} of the subject `{subject}`, which is missing"
                )),
                other => other,
            })?;
            self.follow(answer.references, seen, definition)?;
            definition.references.push((name, answer.schema));
        }
        Ok(())
    }

    /// Parses an answer. Only the API's own error codes mean that a schema is unknown, because a
    /// proxy or a wrong path gives the status 404 too.
    fn read<T: DeserializeOwned>(&self, (status, body): Response) -> Result<T, FetchError> {
        const ADVICE: &str =
            "Check that `url` in [registry] names Confluent's API, with its path if it has one";
        let code = || serde_json::from_slice(&body).ok().map(|it: Refusal| it.error_code);
        Err(match status {
            200 => match serde_json::from_slice(&body) {
                Ok(answer) => return Ok(answer),
                Err(_) => self.outage(format!("its answer is not a registry's. {ADVICE}")),
            },
            404 | 422 if matches!(code(), Some(40_401..=40_499 | 42_202)) => FetchError::Unknown,
            401 | 403 => self.outage(format!(
                "it refuses the credentials, with the status {status}. Check `username` and \
                 `password`, or `token`, in [registry]"
            )),
            300..=404 => self.outage(format!("it answers with the status {status}. {ADVICE}")),
            _ => self.outage(format!("it answers with the status {status}")),
        })
    }

    fn get(&self, path: &str) -> Result<Response, FetchError> {
        let mut request = self.agent()?.get(format!("{}/{path}", self.url()));
        if let Some(authorization) = self.authorization() {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(|error| self.outage(error))?;
        let status = response.status().as_u16();
        match response.body_mut().with_config().limit(MAX_ANSWER_MIB << 20).read_to_vec() {
            Ok(body) => Ok((status, body)),
            Err(ureq::Error::BodyExceedsLimit(_)) if status == 200 => {
                Err(FetchError::Unusable(format!("it is over the limit of {MAX_ANSWER_MIB} MiB")))
            }
            Err(error) => Err(self.outage(error)),
        }
    }

    fn authorization(&self) -> Option<String> {
        let RegistrySettings { username, password, token, .. } = &self.settings;
        if let Some(token) = token {
            return Some(format!("Bearer {}", token.expose()));
        }
        let pair = format!("{}:{}", username.as_ref()?.expose(), password.as_ref()?.expose());
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    fn agent(&self) -> Result<&Agent, FetchError> {
        if let Some(agent) = self.agent.get() {
            return Ok(agent);
        }
        let roots = match &self.settings.ca {
            Some(file) => authorities(file).map_err(|why| {
                let file = file.display();
                self.outage(format!("cannot read {file}: {why}. Correct `ca` in [registry]"))
            })?,
            None => RootCerts::PlatformVerifier,
        };
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .timeout_global(Some(self.settings.timeout))
            .http_status_as_error(false)
            // Requests and their credentials go only to the address in the settings.
            .max_redirects(0)
            .proxy(None)
            .build();
        Ok(self.agent.get_or_init(|| config.new_agent()))
    }

    fn url(&self) -> &str {
        self.settings.url.as_deref().unwrap_or_default().trim_end_matches('/')
    }

    fn outage(&self, cause: impl Display) -> FetchError {
        FetchError::Outage(Outage { url: self.url().into(), cause: cause.to_string() })
    }
}

/// Reads the certificates of a PEM file.
fn authorities(file: &Path) -> anyhow::Result<RootCerts> {
    let mut certificates = Vec::new();
    for item in parse_pem(&fs::read(file)?) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    anyhow::ensure!(!certificates.is_empty(), "it holds no certificate in PEM format");
    Ok(certificates.into())
}
