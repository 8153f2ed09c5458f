//! The first contact with the brokers, and why it failed.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::{
    consumer::{BaseConsumer, Consumer as _},
    error::RDKafkaErrorCode as Code,
};

use super::{Cluster, Listener, native, sign_in::SignedIn, text_matches};
use crate::logging::OngoingError;

impl Cluster {
    /// Blocks until a broker answers, and returns the number of brokers. It fails after
    /// `startup_timeout`, or at once if the credentials or the broker's certificate are refused.
    pub(super) fn reach(&self) -> Result<usize> {
        let brokers = self.config.get("bootstrap.servers").unwrap_or_default();
        let client: SignedIn<BaseConsumer<_>> = self.client(&self.config, Listener::default())?;
        let (deadline, waiting) = (Instant::now() + self.startup_timeout, OngoingError::default());
        let (mut cause, mut wait) = ("no answer".to_owned(), Duration::from_secs(1));
        loop {
            if let Ok(metadata) = client.fetch_metadata(None, wait) {
                return Ok(metadata.brokers().len());
            }
            while let Some(polled) = client.poll(Duration::from_millis(10)) {
                let Some(code) = polled.err().and_then(|error| error.rdkafka_error_code()) else {
                    continue;
                };
                let reason = client.context().take_error().filter(|_| code != Code::AllBrokersDown);
                cause = reason.unwrap_or(cause);
                if let Some(refusal) = self.refusal(code, &cause) {
                    bail!("cannot use Kafka at {brokers}: {refusal}");
                }
            }
            if let Some(error) = client.token_error()
                && (error.is_refusal || Instant::now() >= deadline)
            {
                bail!("cannot use Kafka at {brokers} without a token: {}", error.message);
            }
            if Instant::now() >= deadline {
                bail!(
                    "cannot reach Kafka at {brokers}: {cause}. Check that it is running, that `brokers` \
                     is right, and that [kafka] has the security settings that it asks for"
                );
            }
            waiting.report(format!("waiting for Kafka at {brokers}"));
            wait = wait.max((wait * 2).min(self.startup_timeout / 10));
        }
    }

    /// Advice on an error that waiting would not fix. None for any other error.
    fn refusal(&self, code: Code, cause: &str) -> Option<String> {
        match code {
            Code::Authentication => {
                let usual =
                    "Check `sasl.username`, `sasl.password` and `sasl.mechanism` in [kafka]";
                Some(format!("{cause}. {}", self.tokens.as_ref().map_or(usual, |it| it.advice())))
            }
            Code::SSL if text_matches::is_bad_certificate(cause) => {
                Some(self.certificate_problem().map_or_else(|| cause.into(), String::from))
            }
            _ => None,
        }
    }

    /// Says what is wrong with the certificate, as librdkafka has one message for every case. The
    /// numbers are OpenSSL's `X509_V_ERR_*`.
    fn certificate_problem(&self) -> Option<&'static str> {
        // Only the handshake matters, and a client that waits for a token would not begin it.
        let mut config = self.config.clone();
        config.set("security.protocol", "SSL");
        Some(match native::certificate_error(&config)? {
            62 | 64 => {
                "its certificate is for another host name. Use a name in `brokers` that the \
                 certificate lists"
            }
            9 | 10 => "its certificate has expired or is not valid yet. Renew it, or set the clock",
            _ => {
                "its certificate is not trusted. Name the PEM file of the authority that signed it \
                 as `ssl.ca.location` in [kafka]"
            }
        })
    }
}
