//! The requests of Confluent's registry API, which other registries serve too.

use std::{fmt::Display, sync::OnceLock};

use crate::{
    decode::schema::{Definition, SchemaId},
    http_client::{Answer, HttpClient, MAX_ANSWER_MIB, RequestError},
    settings::RegistrySettings,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};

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
    http: OnceLock<HttpClient>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Served {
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

impl Client {
    pub fn new(settings: &RegistrySettings) -> Self {
        Self { settings: settings.clone(), http: OnceLock::new() }
    }

    /// Fetches a schema, and all that it refers to.
    pub fn definition(&self, id: SchemaId) -> Result<Definition, FetchError> {
        let response = self.get(&match id {
            // No registry gives such an id, and an answer of "bad request" would stop the group.
            SchemaId::Number(..0) => return Err(FetchError::Unknown),
            SchemaId::Number(number) => format!("schemas/ids/{number}"),
            SchemaId::Guid(guid) => format!("schemas/guids/{guid}"),
        })?;
        if matches!(id, SchemaId::Guid(_)) && response.status == 404 {
            // A registry without GUIDs lacks the route, and has no code for that. Its answer to
            // another request tells it from a wrong address.
            self.read::<Vec<String>>(self.get("schemas/types")?)?;
            return Err(FetchError::Unknown);
        }
        let Served { schema, schema_type, references } = self.read(response)?;
        let language = schema_type.unwrap_or_else(|| "AVRO".into());
        let mut definition = Definition { language, text: schema, references: Vec::new() };
        self.follow(references, &mut Vec::new(), &mut definition.text.len(), &mut definition)?;
        Ok(definition)
    }

    /// Adds each of these schemas to the definition, after those that it refers to itself.
    /// `bytes` counts the text of all that have been fetched.
    fn follow(
        &self,
        references: Option<Vec<Reference>>,
        seen: &mut Vec<Reference>,
        bytes: &mut usize,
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
            let answer: Served = self.read(self.get(&path)?).map_err(|error| match error {
                FetchError::Unknown => FetchError::Unusable(format!(
                    "it refers to version {version} of the subject `{subject}`, which is missing"
                )),
                other => other,
            })?;
            *bytes += answer.schema.len();
            if *bytes > MAX_ANSWER_MIB << 20 {
                return Err(too_large());
            }
            self.follow(answer.references, seen, bytes, definition)?;
            definition.references.push((name, answer.schema));
        }
        Ok(())
    }

    /// Parses an answer. Only the API's own error codes mean that a schema is unknown, because a
    /// proxy or a wrong path gives the status 404 too.
    fn read<T: DeserializeOwned>(&self, Answer { status, body }: Answer) -> Result<T, FetchError> {
        const ADVICE: &str =
            "Check that `url` in [registry] names Confluent's API, with its path if it has one";
        let code = || serde_json::from_str(&body).ok().map(|it: Refusal| it.error_code);
        Err(match status {
            200 => match serde_json::from_str(&body) {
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

    fn get(&self, path: &str) -> Result<Answer, FetchError> {
        let url = format!("{}/{path}", self.url());
        self.http()?.get(&url, self.authorization().as_deref()).map_err(|error| match error {
            RequestError::TooLarge => too_large(),
            other => self.outage(other),
        })
    }

    fn authorization(&self) -> Option<String> {
        let RegistrySettings { username, password, token, .. } = &self.settings;
        if let Some(token) = token {
            return Some(format!("Bearer {}", token.expose()));
        }
        let pair = format!("{}:{}", username.as_ref()?.expose(), password.as_ref()?.expose());
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    fn http(&self) -> Result<&HttpClient, FetchError> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        let RegistrySettings { ca, timeout, .. } = &self.settings;
        let url = self.url().parse().map_err(|error| self.outage(error))?;
        let http = HttpClient::new(&url, ca.as_deref(), "`ca` in [registry]", *timeout);
        let http = http.map_err(|error| self.outage(format!("{error:#}")))?;
        Ok(self.http.get_or_init(|| http))
    }

    fn url(&self) -> &str {
        self.settings.url.as_deref().unwrap_or_default().trim_end_matches('/')
    }

    fn outage(&self, cause: impl Display) -> FetchError {
        FetchError::Outage(Outage { url: self.url().into(), cause: cause.to_string() })
    }
}

fn too_large() -> FetchError {
    FetchError::Unusable(format!(
        "with its references it is over the limit of {MAX_ANSWER_MIB} MiB"
    ))
}
