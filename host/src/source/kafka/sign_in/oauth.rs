//! Gets tokens with OAuth's client credentials grant (RFC 6749, section 4.4).

use std::time::Duration;

use anyhow::Result;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use super::{Issuer, Token, TokenError, endpoint::Endpoint};
use crate::{
    model::text::one_line,
    settings::{ClientAuth, OauthSettings, Secret},
};

/// The life of a token if neither the answer nor the token states one.
const ASSUMED_LIFE: Duration = Duration::from_mins(5);
/// How much of the endpoint's own account of an error is repeated.
const MAX_DETAIL_BYTES: usize = 300;

/// A client of one token endpoint.
pub struct Oauth {
    endpoint: Endpoint,
    settings: OauthSettings,
}

impl Oauth {
    pub fn new(url: &str, settings: &OauthSettings) -> Result<Self> {
        let endpoint = Endpoint::new(url.parse()?, settings.ca.as_deref(), "`ca` in [oauth]")?;
        Ok(Self { endpoint, settings: settings.clone() })
    }
}

impl Issuer for Oauth {
    fn issue(&self) -> Result<Token, TokenError> {
        let Self { endpoint, settings } = self;
        let id = settings.client_id.as_deref().unwrap_or_default();
        let secret = settings.client_secret.as_ref().map_or("", Secret::expose);
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let basic = BASE64_STANDARD.encode(format!("{}:{}", encoded(id), encoded(secret)));
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(settings.scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(settings.audience.as_deref().map(|audience| ("audience", audience)));
        let authorization = format!("Basic {basic}");
        let mut headers = vec![("accept", "application/json")];
        match settings.client_auth {
            ClientAuth::Basic => headers.push(("authorization", &authorization)),
            ClientAuth::Body => form.extend([("client_id", id), ("client_secret", secret)]),
        }
        let asked = Timestamp::now();
        let answer = endpoint.post(&headers, &form)?;
        let body: Value = serde_json::from_str(&answer.body).unwrap_or_default();
        let advice = "Check `token_url`, `client_id`, `client_secret`, `client_auth`, `scope` and \
                      `audience` in [oauth]";
        endpoint.check(&answer, &detail(&body, &[secret, &encoded(secret), &basic]), advice)?;
        let is_token =
            |token: &&str| !token.is_empty() && token.chars().all(|it| it.is_ascii_graphic());
        let Some(token) = body["access_token"].as_str().filter(is_token) else {
            return Err(TokenError::refusal(format!(
                "the answer of {} has no usable `access_token`. Check `token_url` in [oauth]",
                endpoint.url
            )));
        };
        Ok(Token {
            value: Secret::new(token),
            expires: expiry(&body["expires_in"], token, asked),
            extensions: settings.extensions.clone(),
        })
    }

    fn advice(&self) -> &'static str {
        "The broker refuses the token. Check `scope`, `audience` and `extensions` in [oauth]"
    }
}

/// What the endpoint says of an error, without any of the secrets that it may repeat.
fn detail(body: &Value, secrets: &[&str]) -> String {
    let parts = ["error", "error_description"].map(|name| body[name].as_str());
    let text = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
    let text = secrets.iter().fold(text, |text, secret| text.replace(secret, "(hidden)"));
    one_line(&text[..text.floor_char_boundary(MAX_DETAIL_BYTES)]).into()
}

/// When a token expires. `expires_in` goes before a JWT's own `exp`, as it needs no shared clock.
fn expiry(expires_in: &Value, token: &str, asked: Timestamp) -> Timestamp {
    // Some endpoints send the number as a string.
    let seconds = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let stated = life.filter(|life| !life.is_zero()).and_then(|life| asked.checked_add(life).ok());
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
    };
    stated.or_else(claimed).unwrap_or(asked + ASSUMED_LIFE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn expiry_comes_from_the_answer_or_else_from_the_token() {
        let jwt = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1077}"#));
        let asked = Timestamp::from_second(1_000).unwrap();
        for (expires_in, token, expected) in [
            (json!(60), &*jwt, 1_060),
            (json!("60"), "opaque", 1_060),
            (json!(null), &*jwt, 1_077),
            (json!(0), &*jwt, 1_077),
            (json!(-1), "opaque", 1_300),
            (json!(1e30), "a.b.c", 1_300),
        ] {
            assert_eq!(expiry(&expires_in, token, asked).as_second(), expected, "{expires_in}");
        }
    }
}
