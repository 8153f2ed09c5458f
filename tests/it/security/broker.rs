//! A Kafka broker that asks for TLS, and for SCRAM or an OAuth token.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use tempfile::TempDir;

use super::{PASSWORD, certificates, token_server};
use crate::support::services::{Server, free_port};

/// The tests' own clients use its plain listener, and semel the one on `port`.
pub struct SecureBroker {
    pub server: Server,
    pub port: u16,
    pub certificates: TempDir,
}

impl SecureBroker {
    /// The tests that run at the same time share one.
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<SecureBroker>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap();
        let broker = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&broker);
        broker
    }

    /// A file that `tests/services/certificates` made.
    pub fn file(&self, name: &str) -> PathBuf {
        self.certificates.path().join(name)
    }

    fn start() -> Self {
        let (mut server, port, certificates) = (Server::new("kafka"), free_port(), certificates());
        let ([plain, controller], folder) =
            (server.ports, certificates.path().display().to_string());
        fs::write(certificates.path().join("keys.json"), token_server::key_set()).unwrap();
        // With `connections.max.reauth.ms`, a connection lasts no longer than its token.
        let properties = format!(
            "listeners=PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{port}
             ssl.keystore.type=PEM
             ssl.keystore.location={folder}/server.pem
             sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER
             listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
             org.apache.kafka.common.security.scram.ScramLoginModule required;
             listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
             listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=\
             org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
             listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
             sasl.oauthbearer.jwks.endpoint.url=file:{folder}/keys.json
             sasl.oauthbearer.expected.audience=kafka
             sasl.oauthbearer.expected.issuer=tests
             sasl.oauthbearer.clock.skew.seconds=0"
        );
        let allowed =
            format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{folder}/keys.json");
        server.variables = vec![
            ("KAFKA_PROPERTIES", properties.into()),
            ("KAFKA_SCRAM", format!("SCRAM-SHA-512=[name=app,password={PASSWORD}]").into()),
            ("JAVA_TOOL_OPTIONS", allowed.into()),
        ];
        Self { server: server.started(), port, certificates }
    }
}
