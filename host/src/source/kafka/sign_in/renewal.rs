//! Keeps every client of a cluster supplied with a token.
//!
//! librdkafka asks for a token only through a client that is being polled, and rdkafka's callback
//! for that cannot pass on extensions. One thread therefore gets the tokens, and hands each to all
//! clients. So a client that is paused, idle or blocked in a request has one too, and a slow token
//! endpoint holds up no polling thread.

use std::{
    ffi::CString,
    ops::Deref,
    ptr,
    sync::{
        Arc, Mutex, OnceLock,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use jiff::Timestamp;
use rdkafka::{
    ClientContext,
    admin::AdminClient,
    bindings,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    producer::{FutureProducer, Producer},
    types::RDKafka,
};

use super::{Issuer, Token, TokenError};
use crate::logging::OngoingError;

/// The bounds of the wait after a new token, which is otherwise half of its life.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// The wait after a failure doubles from [`SHORTEST_WAIT`] up to this.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(10);

/// The tokens of one cluster. Its thread starts with the first client, and ends when it is dropped.
pub struct Tokens {
    issuer: Arc<dyn Issuer>,
    state: Arc<Mutex<State>>,
    /// Nothing is sent. The thread ends when the channel closes.
    running: OnceLock<Sender<()>>,
}

#[derive(Default)]
struct State {
    /// The clients of the [`SignedIn`]s that are alive.
    clients: Vec<Handle>,
    token: Option<Token>,
    error: Option<TokenError>,
}

/// A client that gets each new token for as long as it lives, if the cluster uses tokens.
pub struct SignedIn<T> {
    client: T,
    supply: Option<(Arc<Tokens>, Handle)>,
}

/// A consumer, a producer or an admin client.
pub trait KafkaClient {
    fn native(&self) -> *mut RDKafka;
}

/// The address of a client.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Handle(*mut RDKafka);

// SAFETY: librdkafka lets any thread call a client.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl<C: ConsumerContext> KafkaClient for BaseConsumer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> KafkaClient for AdminClient<C> {
    fn native(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
}

impl<C: ClientContext + 'static> KafkaClient for FutureProducer<C> {
    fn native(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl State {
    /// Gives the token to the clients from this index on.
    fn hand_out(&self, first: usize) {
        let Some(token) = &self.token else { return };
        let text = |text: &str| CString::new(text).expect("it was checked to be printable");
        let value = text(token.value.expose());
        let extensions =
            token.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
        let extensions: Vec<_> = extensions.collect();
        let mut pointers: Vec<_> = extensions.iter().map(|it| it.as_ptr()).collect();
        for client in &self.clients[first..] {
            // SAFETY: a client leaves the list, under the lock that is held here, before it is
            // destroyed. librdkafka copies the texts, and writes no error into a size of 0.
            // It fails only for a token that has expired, and then the next one follows.
            unsafe {
                bindings::rd_kafka_oauthbearer_set_token(
                    client.0,
                    value.as_ptr(),
                    token.expires.as_millisecond(),
                    c"semel".as_ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    ptr::null_mut(),
                    0,
                );
            }
        }
    }
}

impl Tokens {
    pub(super) fn new(issuer: Arc<dyn Issuer>) -> Self {
        Self { issuer, state: Arc::default(), running: OnceLock::new() }
    }

    /// Why there is no valid token, if a request for one has failed.
    pub fn error(&self) -> Option<TokenError> {
        let state = self.state.lock().unwrap();
        let has_token = state.token.as_ref().is_some_and(|it| it.expires > Timestamp::now());
        state.error.clone().filter(|_| !has_token)
    }

    /// What to check if a broker refuses the token.
    pub fn advice(&self) -> &'static str {
        self.issuer.advice()
    }

    fn add(&self, client: Handle) {
        let mut state = self.state.lock().unwrap();
        state.clients.push(client);
        state.hand_out(state.clients.len() - 1);
        self.running.get_or_init(|| {
            let (running, stopped) = mpsc::channel();
            let (issuer, state) = (self.issuer.clone(), self.state.clone());
            thread::spawn(move || renew(&*issuer, &state, &stopped));
            running
        });
    }
}

impl<T: KafkaClient> SignedIn<T> {
    pub fn new(client: T, tokens: Option<&Arc<Tokens>>) -> Self {
        let supply = tokens.map(|tokens| {
            let handle = Handle(client.native());
            tokens.add(handle);
            (tokens.clone(), handle)
        });
        Self { client, supply }
    }

    /// Why the client has no valid token, if a request for one has failed.
    pub fn token_error(&self) -> Option<TokenError> {
        self.supply.as_ref()?.0.error()
    }
}

impl<T> Deref for SignedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T> Drop for SignedIn<T> {
    fn drop(&mut self) {
        if let Some((tokens, handle)) = &self.supply {
            tokens.state.lock().unwrap().clients.retain(|other| other != handle);
        }
    }
}

/// Renews the token until `stopped` closes. Half of a token's life is left for retries, and a
/// connection signs in again only after nine tenths of it.
fn renew(issuer: &dyn Issuer, state: &Mutex<State>, stopped: &Receiver<()>) {
    let (failing, mut retry_wait) = (OngoingError::default(), SHORTEST_WAIT);
    loop {
        let wait = match issuer.issue().and_then(with_life) {
            Ok((token, life)) => {
                let mut state = state.lock().unwrap();
                (state.token, state.error) = (Some(token), None);
                state.hand_out(0);
                failing.clear();
                retry_wait = SHORTEST_WAIT;
                (life / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT)
            }
            Err(error) => {
                failing.report(format!("cannot get a token for Kafka: {}", error.message));
                state.lock().unwrap().error = Some(error);
                let doubled = LONGEST_RETRY_WAIT.min(2 * retry_wait);
                std::mem::replace(&mut retry_wait, doubled)
            }
        };
        if stopped.recv_timeout(wait) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// The token with the time that it has left. librdkafka takes none that has expired.
fn with_life(token: Token) -> Result<(Token, Duration), TokenError> {
    match Timestamp::now().duration_until(token.expires).try_into() {
        Ok(life) => Ok((token, life)),
        Err(_) => Err(TokenError::outage(format!(
            "the new token expired at {}. Check this machine's clock",
            token.expires
        ))),
    }
}
