//! An OAuth token endpoint with TLS, whose tokens are JWTs that a broker can check.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64_URL},
};
use jiff::Timestamp;
use openssl::{
    hash::MessageDigest,
    pkey::{PKey, Private},
    rsa::Rsa,
    sign::Signer,
    ssl::{SslAcceptor, SslFiletype, SslMethod},
};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::PASSWORD;

static KEY: LazyLock<PKey<Private>> =
    LazyLock::new(|| PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap());

/// It knows the client `app` and the scope `events`, and gives a token any audience that is asked for.
pub struct TokenServer {
    pub url: String,
    /// How many seconds each token lives.
    pub life: AtomicI64,
    pub is_down: AtomicBool,
    pub issued: AtomicUsize,
}

/// The public key of every token server, as a JWK set.
pub fn key_set() -> String {
    let key = KEY.rsa().unwrap();
    let [n, e] = [key.n(), key.e()].map(|number| BASE64_URL.encode(number.to_vec()));
    json!({ "keys": [{ "kty": "RSA", "alg": "RS256", "kid": "only", "n": n, "e": e }] }).to_string()
}

impl TokenServer {
    pub fn start(certificates: &Path) -> Arc<Self> {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(certificates.join("server.crt")).unwrap();
        tls.set_private_key_file(certificates.join("server.key"), SslFiletype::PEM).unwrap();
        let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
        let server = Arc::new(Self {
            url: format!("https://{}/token", listener.local_addr().unwrap()),
            life: 3_600.into(),
            is_down: false.into(),
            issued: 0.into(),
        });
        let shared = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().filter_map(|it| tls.accept(it).ok()) {
                shared.serve(BufReader::new(stream));
            }
        });
        server
    }

    /// Answers one request. Returns None if the client has gone.
    fn serve(&self, mut stream: BufReader<impl Read + Write>) -> Option<()> {
        let lines = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let header =
            |line: String| line.split_once(": ").map(|(a, b)| (a.to_lowercase(), b.to_owned()));
        let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
        let mut form = vec![0; headers.get("content-length")?.parse().ok()?];
        stream.read_exact(&mut form).ok()?;
        if let Some(basic) = headers.get("authorization").and_then(|it| it.strip_prefix("Basic ")) {
            let basic = String::from_utf8(BASE64_STANDARD.decode(basic).unwrap()).unwrap();
            let (id, secret) = basic.split_once(':').unwrap();
            form.extend(format!("&client_id={id}&client_secret={secret}&basic=1").bytes());
        }
        let (status, body) = self.answer(&form_urlencoded::parse(&form).into_owned().collect());
        let body = body.to_string();
        let head =
            format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}", body.len());
        stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()
    }

    fn answer(&self, form: &BTreeMap<String, String>) -> (u16, Value) {
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        // The client `poster` is as `app`, but must send its secret in the body.
        let client = if field("basic").is_empty() { "poster" } else { "app" };
        if self.is_down.load(SeqCst) {
            return (503, json!({}));
        } else if [field("client_id"), field("client_secret")] != [client, PASSWORD] {
            let description = format!("the secret is not {}", field("client_secret"));
            return (401, json!({ "error": "invalid_client", "error_description": description }));
        } else if [field("grant_type"), field("scope")] != ["client_credentials", "events"] {
            return (400, json!({ "error": "invalid_scope" }));
        }
        let (now, life) = (Timestamp::now().as_second(), self.life.load(SeqCst));
        // The claim is in whole seconds, and must not end before `expires_in` does.
        let claims = json!({
            "iss": "tests", "sub": client, "aud": field("audience"), "iat": now, "exp": now + life + 1,
        });
        let parts = [json!({ "alg": "RS256", "kid": "only" }), claims];
        let signed = parts.map(|part| BASE64_URL.encode(part.to_string())).join(".");
        let mut signer = Signer::new(MessageDigest::sha256(), &*KEY).unwrap();
        let signature = BASE64_URL.encode(signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap());
        self.issued.fetch_add(1, SeqCst);
        (200, json!({ "access_token": format!("{signed}.{signature}"), "expires_in": life }))
    }
}
