//! Finds AWS credentials through the variables that AWS's own tools read.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;
use url::Url;

use super::{
    TokenError,
    aws_signature::{Credentials, presign},
    endpoint::Endpoint,
};
use crate::{
    http_client::{Answer, is_local},
    model::text::one_line,
    settings::{MskSettings, Secret},
};

const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");
/// The agent of ECS, to which `AWS_CONTAINER_CREDENTIALS_RELATIVE_URI` is relative.
const ECS_AGENT: &str = "http://169.254.170.2";

/// Where credentials come from. It is asked anew for each token, and reads its files anew too, as
/// Kubernetes replaces them.
pub struct CredentialSource {
    origin: Origin,
    /// The role to assume with the origin's credentials.
    role_arn: Option<String>,
    sts: Endpoint,
    region: String,
    session_name: String,
}

enum Origin {
    Keys(Credentials),
    /// The role of a service account in EKS.
    WebIdentity {
        role_arn: String,
        token_file: String,
    },
    /// The role of an ECS task, or of EKS Pod Identity.
    Container {
        agent: Box<Endpoint>,
        token_file: Option<String>,
        token: Option<Secret>,
    },
}

impl CredentialSource {
    pub fn from_environment(region: &str, settings: &MskSettings) -> Result<Self> {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let sts = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
        let sts = sts.unwrap_or_else(|| format!("https://sts.{region}.{domain}/"));
        Ok(Self {
            origin: Origin::from_environment()?,
            role_arn: settings.role_arn.clone(),
            sts: endpoint(
                sts.parse().context("AWS_ENDPOINT_URL_STS or AWS_ENDPOINT_URL is no URL")?,
            )?,
            region: region.into(),
            session_name: settings.session_name.clone(),
        })
    }

    pub fn fetch(&self) -> Result<Credentials, TokenError> {
        let own = match &self.origin {
            Origin::Keys(keys) => keys.clone(),
            Origin::WebIdentity { role_arn, token_file } => {
                let token = read_token(token_file)?;
                let mut form = self.session("AssumeRoleWithWebIdentity", role_arn);
                form.push(("WebIdentityToken", token.expose()));
                self.assumed(role_arn, &self.sts.post(&[], &form)?)?
            }
            Origin::Container { agent, token_file, token } => {
                let from_file = token_file.as_deref().map(read_token).transpose()?;
                ask_agent(agent, from_file.as_ref().or(token.as_ref()))?
            }
        };
        let Some(role_arn) = &self.role_arn else { return Ok(own) };
        let query = self.session("AssumeRole", role_arn);
        let url = presign(&self.sts.url, &query, "sts", &self.region, &own, Timestamp::now());
        self.assumed(role_arn, &self.sts.get(&url, None)?)
    }

    /// The parameters that ask STS for a session of the role.
    fn session<'a>(&'a self, action: &'a str, role_arn: &'a str) -> Vec<(&'a str, &'a str)> {
        vec![
            ("Action", action),
            STS_VERSION,
            ("RoleArn", role_arn),
            ("RoleSessionName", &self.session_name),
        ]
    }

    /// Reads the answer of STS. Of an error it repeats only the code, as the text can quote the request.
    fn assumed(&self, role_arn: &str, answer: &Answer) -> Result<Credentials, TokenError> {
        let element = |name: &str| {
            let (_, rest) = answer.body.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.trim())
        };
        let code = one_line(element("Code").unwrap_or_default());
        let advice = format!("Check the credentials, and the trust policy of {role_arn}");
        // STS gives these two the status of a bad request.
        if ["Throttling", "IDPCommunicationError"].contains(&&*code) {
            return Err(TokenError::outage(format!("{} answered {code}", self.sts.url)));
        }
        self.sts.check(answer, &code, &advice)?;
        credentials(&self.sts.url, "SessionToken", element)
    }
}

impl Origin {
    fn from_environment() -> Result<Self> {
        if let Some(key_id) = variable("AWS_ACCESS_KEY_ID") {
            let secret_key = variable("AWS_SECRET_ACCESS_KEY").map(Secret::new);
            return Ok(Self::Keys(Credentials {
                key_id,
                secret_key: secret_key
                    .context("AWS_ACCESS_KEY_ID is set. Set AWS_SECRET_ACCESS_KEY too")?,
                session_token: variable("AWS_SESSION_TOKEN").map(Secret::new),
                expires: None,
            }));
        }
        if let Some(token_file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let role_arn = variable("AWS_ROLE_ARN");
            let role_arn =
                role_arn.context("AWS_WEB_IDENTITY_TOKEN_FILE is set. Set AWS_ROLE_ARN too")?;
            return Ok(Self::WebIdentity { role_arn, token_file });
        }
        let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let full = || variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
        let Some(url) = relative.map(|path| format!("{ECS_AGENT}{path}")).or_else(full) else {
            bail!(
                "[msk] finds no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 give a role to the EKS service account or the ECS task"
            );
        };
        Ok(Self::Container {
            agent: Box::new(endpoint(agent_url(&url)?)?),
            token_file: variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
            token: variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(Secret::new),
        })
    }
}

/// Parses the address of a container's agent. Credentials may not cross a network in the clear.
fn agent_url(text: &str) -> Result<Url> {
    let url: Url = text.parse().context("AWS_CONTAINER_CREDENTIALS_FULL_URI is no URL")?;
    ensure!(
        url.scheme() == "https" || is_local(&url),
        "AWS_CONTAINER_CREDENTIALS_FULL_URI names another machine. Use https, or a local address"
    );
    Ok(url)
}

fn ask_agent(agent: &Endpoint, token: Option<&Secret>) -> Result<Credentials, TokenError> {
    let answer = agent.get(agent.url.as_str(), token.map(Secret::expose))?;
    agent.check(&answer, "", "Check the role of the ECS task or the EKS pod")?;
    let body: Value = serde_json::from_str(&answer.body).unwrap_or_default();
    credentials(&agent.url, "Token", |name| body[name].as_str())
}

/// Takes credentials from an answer's fields. STS and the agents differ in the session token's name.
fn credentials<'a>(
    from: &Url,
    token_name: &str,
    field: impl Fn(&str) -> Option<&'a str>,
) -> Result<Credentials, TokenError> {
    let required = |name| {
        field(name)
            .ok_or_else(|| TokenError::refusal(format!("the answer of {from} has no {name}")))
    };
    Ok(Credentials {
        key_id: required("AccessKeyId")?.into(),
        secret_key: Secret::new(required("SecretAccessKey")?),
        session_token: field(token_name).map(Secret::new),
        expires: field("Expiration").and_then(|time| time.parse().ok()),
    })
}

fn endpoint(url: Url) -> Result<Endpoint> {
    Endpoint::new(url, variable("AWS_CA_BUNDLE").map(PathBuf::from).as_deref(), "AWS_CA_BUNDLE")
}

fn read_token(path: &str) -> Result<Secret, TokenError> {
    fs::read_to_string(path).map(|text| Secret::new(text.trim())).map_err(|error| {
        TokenError::refusal(format!(
            "cannot read the AWS token in {path}: {error}. Let semel read it"
        ))
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It only parses. No request is made.
    #[test]
    fn agent_is_local_or_has_tls() {
        for url in
            [ECS_AGENT, "http://[fd00:ec2::23]/v1", "http://localhost:1", "https://agent.invalid"]
        {
            assert!(agent_url(url).is_ok(), "{url}");
        }
        assert!(agent_url("http://agent.invalid").is_err());
    }
}
