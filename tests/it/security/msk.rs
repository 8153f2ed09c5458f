//! Tests the tokens for Amazon MSK against `tests/fixtures/fake_aws.py`, which checks them with
//! botocore. Every address is on loopback.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::{Refusal, assert_refused};
use crate::support::{Ran, repository, semel};

const STATIC_KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "static"), ("AWS_SECRET_ACCESS_KEY", "horse/secret+static")];

/// The running script, with a folder for semel.
pub struct FakeAws {
    script: Child,
    http: String,
    pub broker: String,
    folder: TempDir,
}

impl FakeAws {
    pub fn start() -> Self {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
        let mut command = Command::new(cache.join("semel/tools/botocore/bin/python"));
        command
            .arg(repository("tests/fixtures/fake_aws.py"))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ports = BufReader::new(script.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (http, broker) = ports.split_once(' ').unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("events.jsonl"), "{}").unwrap();
        fs::write(folder.path().join("token"), "horse-of-the-pod\n").unwrap();
        fs::write(folder.path().join("wrong-token"), "horse-of-another-pod").unwrap();
        let (http, broker) = (format!("http://127.0.0.1:{http}"), format!("127.0.0.1:{broker}"));
        Self { script, http, broker, folder }
    }

    /// `semel send`, with no AWS variable of the caller's.
    fn send(&self, variables: &[(&str, &str)]) -> Command {
        let mut command = semel(self.folder.path());
        for (name, _) in env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .args(["send", "--topic", "t", "events.jsonl", "--brokers", &self.broker])
            .env("SEMEL_KAFKA__SECURITY_PROTOCOL", "SASL_PLAINTEXT")
            .env("SEMEL_MSK__REGION", "eu-west-1")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ENDPOINT_URL_STS", &self.http)
            .envs(variables.iter().copied());
        command
    }
}

impl Drop for FakeAws {
    fn drop(&mut self) {
        self.script.kill().ok();
        self.script.wait().ok();
    }
}

#[test]
fn botocore_accepts_the_token_from_each_source_of_credentials() {
    let aws = FakeAws::start();
    let agent = format!("{}/agent", aws.http);
    let session = [
        ("AWS_ACCESS_KEY_ID", "temporary"),
        ("AWS_SECRET_ACCESS_KEY", "horse/secret+temporary"),
        ("AWS_SESSION_TOKEN", "horse/session+temporary=="),
    ];
    let web =
        |file| [("AWS_WEB_IDENTITY_TOKEN_FILE", file), ("AWS_ROLE_ARN", "arn:aws:iam::1:role/pod")];
    let container = |name, token| [("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent), (name, token)];
    let pod = |file| container("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file);
    let role =
        [("SEMEL_MSK__ROLE_ARN", "arn:aws:iam::2:role/reader"), ("SEMEL_MSK__SESSION_NAME", "a@b")];
    let wrong_secret = [STATIC_KEYS[0], ("AWS_SECRET_ACCESS_KEY", "horse/wrong")];
    let cases: [Refusal; 11] = [
        (&STATIC_KEYS, &["signed by <static>", "`kafka-cluster:Connect`"]),
        (&session, &["signed by <temporary>"]),
        (&web("token"), &["signed by <web.pod.semel>"]),
        (&pod("token"), &["signed by <container>"]),
        (
            &container("AWS_CONTAINER_AUTHORIZATION_TOKEN", "horse-of-the-pod"),
            &["signed by <container>"],
        ),
        (&[pod("token"), role].concat(), &["signed by <container.reader.a@b>"]),
        (&wrong_secret, &["bad signature"]),
        (&[wrong_secret, role].concat(), &["AccessDenied", "role/reader"]),
        (&web("wrong-token"), &["AccessDenied", "trust policy of arn:aws:iam::1:role/pod"]),
        (&web("missing"), &["cannot read the AWS token in missing"]),
        (&pod("wrong-token"), &["status 401", "EKS pod"]),
    ];
    for (variables, parts) in cases {
        assert_refused(&mut aws.send(variables), parts);
    }

    let wrong_settings: [(&[(&str, &str)], &str); 5] = [
        (&[], "finds no AWS credentials"),
        (&STATIC_KEYS[..1], "Set AWS_SECRET_ACCESS_KEY too"),
        (&[("SEMEL_MSK__REGION", "EU West")], "such as \"eu-west-1\""),
        (&[("SEMEL_MSK__ROLE_ARN", "reader")], "is no ARN"),
        (&[("SEMEL_MSK__SESSION_NAME", "a b")], "`msk.session_name`"),
    ];
    for (variables, part) in wrong_settings {
        Ran::of(&mut aws.send(variables)).fails(2, &[part]);
    }
}
