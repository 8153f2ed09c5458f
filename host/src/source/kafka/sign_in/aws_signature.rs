//! AWS Signature Version 4, in the form that signs a GET request in its query.

use std::time::Duration;

use jiff::Timestamp;
use openssl::{hash::MessageDigest, pkey::PKey, sha::sha256, sign::Signer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Position, Url};

use crate::settings::Secret;

/// How long a signature is valid.
pub const LIFE: Duration = Duration::from_mins(15);

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The keys of an AWS user, or of one session of a role.
#[derive(Clone)]
pub struct Credentials {
    pub key_id: String,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
    pub expires: Option<Timestamp>,
}

/// The URL with this query and its signature. It holds the session token, so it is a secret.
pub fn presign(
    url: &Url,
    query: &[(&str, &str)],
    service: &str,
    region: &str,
    credentials: &Credentials,
    now: Timestamp,
) -> String {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope_parts = [&time[..8], region, service, "aws4_request"];
    let scope = scope_parts.join("/");
    let (credential, life) =
        (format!("{}/{scope}", credentials.key_id), LIFE.as_secs().to_string());
    let mut pairs = query.to_vec();
    pairs.extend([
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", credential.as_str()),
        ("X-Amz-Date", time.as_str()),
        ("X-Amz-Expires", life.as_str()),
        ("X-Amz-SignedHeaders", "host"),
    ]);
    pairs
        .extend(credentials.session_token.as_ref().map(|it| ("X-Amz-Security-Token", it.expose())));
    pairs.sort_unstable();
    let encoded =
        |&(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    let query = pairs.iter().map(encoded).collect::<Vec<_>>().join("&");

    let digest = |text: &str| hex::encode(sha256(text.as_bytes()));
    let (host, path) = (&url[Position::BeforeHost..Position::AfterPort], url.path());
    let request = format!("GET\n{path}\n{query}\nhost:{host}\n\nhost\n{}", digest(""));
    let statement = format!("{ALGORITHM}\n{time}\n{scope}\n{}", digest(&request));
    let secret = format!("AWS4{}", credentials.secret_key.expose()).into_bytes();
    let key = scope_parts.iter().fold(secret, |key, part| hmac(&key, part));
    let signature = hex::encode(hmac(&key, &statement));
    format!("{}?{query}&X-Amz-Signature={signature}", &url[..Position::AfterPath])
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let sign = || {
        let key = PKey::hmac(key)?;
        Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(text.as_bytes())
    };
    sign().expect("OpenSSL has HMAC-SHA256")
}
