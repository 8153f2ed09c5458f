//! WASI 0.2 for a pure function: clocks and random bytes that depend only on the event, and no
//! files, sockets or environment.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rand_chacha::{
    ChaCha12Rng,
    rand_core::{Rng, SeedableRng},
};
use sha2::{Digest, Sha256};
use wasmtime::{
    Result, bail,
    component::{HasSelf, Linker, Resource, ResourceTable},
};
use wasmtime_wasi::{
    WasiCtx, WasiCtxView, WasiView, async_trait,
    p2::{
        self, DynPollable, Pollable,
        bindings::{
            clocks::{monotonic_clock, wall_clock},
            random::{insecure, insecure_seed, random},
        },
    },
};

use super::{
    guest::Guest,
    limits::{HANDLES, Violation},
    output::Channel,
};
use crate::model::message;

const RANDOM_MIB: u64 = 16;
/// Each reading moves the monotonic clock this far, so that a busy wait ends.
const STEP_NANOS: u64 = 1_000;

/// Links Wasmtime's WASI, and then replaces its clocks and random numbers with deterministic ones.
pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    type Own = HasSelf<Guest>;
    p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    wall_clock::add_to_linker::<_, Own>(linker, |guest| guest)?;
    monotonic_clock::add_to_linker::<_, Own>(linker, |guest| guest)?;
    random::add_to_linker::<_, Own>(linker, |guest| guest)?;
    insecure::add_to_linker::<_, Own>(linker, |guest| guest)?;
    insecure_seed::add_to_linker::<_, Own>(linker, |guest| guest)
}

/// The part of WASI that lasts as long as an instance.
pub struct WasiState {
    /// Built on first use, as most handlers never need it.
    context: Option<Box<WasiCtx>>,
    handles: ResourceTable,
    monotonic_nanos: Arc<AtomicU64>,
}

impl Default for WasiState {
    fn default() -> Self {
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(HANDLES);
        Self { context: None, handles, monotonic_nanos: Arc::default() }
    }
}

impl WasiState {
    pub fn monotonic_nanos(&self) -> u64 {
        self.monotonic_nanos.load(Relaxed)
    }

    pub fn set_monotonic_nanos(&mut self, nanos: u64) {
        self.monotonic_nanos.store(nanos, Relaxed);
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.context.get_or_insert_with(|| {
            let mut context = WasiCtx::builder();
            context.stdout(self.output.stream(Channel::Stdout));
            context.stderr(self.output.stream(Channel::Stderr));
            context.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
            Box::new(context.build())
        });
        WasiCtxView { ctx, table: &mut self.wasi.handles }
    }
}

impl wall_clock::Host for Guest {
    fn now(&mut self) -> Result<wall_clock::Datetime> {
        // WASI has no time before 1970.
        let micros = u64::try_from(self.call.occurred_at).unwrap_or(0);
        let nanoseconds = (micros % 1_000_000) as u32 * 1_000;
        Ok(wall_clock::Datetime { seconds: micros / 1_000_000, nanoseconds })
    }

    fn resolution(&mut self) -> Result<wall_clock::Datetime> {
        Ok(wall_clock::Datetime { seconds: 0, nanoseconds: 1_000 })
    }
}

impl monotonic_clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        let now = self.wasi.monotonic_nanos().saturating_add(STEP_NANOS);
        self.wasi.set_monotonic_nanos(now);
        Ok(now)
    }

    fn resolution(&mut self) -> Result<u64> {
        Ok(STEP_NANOS)
    }

    fn subscribe_instant(&mut self, due: u64) -> Result<Resource<DynPollable>> {
        let clock = Arc::clone(&self.wasi.monotonic_nanos);
        let timer = self.wasi.handles.push(Timer { clock, due })?;
        p2::subscribe(&mut self.wasi.handles, timer)
    }

    fn subscribe_duration(&mut self, nanos: u64) -> Result<Resource<DynPollable>> {
        self.subscribe_instant(self.wasi.monotonic_nanos().saturating_add(nanos))
    }
}

/// A timer on the virtual clock. Waiting for it moves the clock forward, and takes no time.
struct Timer {
    clock: Arc<AtomicU64>,
    due: u64,
}

#[async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        self.clock.fetch_max(self.due, Relaxed);
    }
}

/// WASI's three sources of random numbers, for one event.
pub struct Random {
    secure: ChaCha12Rng,
    insecure: ChaCha12Rng,
    hash_seed: (u64, u64),
}

impl Guest {
    fn random(&mut self) -> &mut Random {
        self.call.random.get_or_insert_with(|| {
            // The NUL is an unambiguous separator, as no group's name holds one.
            let seed = Sha256::digest(format!("{}\0{}", self.config.group, self.call.event_id));
            let stream = |number| {
                let mut generator = ChaCha12Rng::from_seed(seed.into());
                generator.set_stream(number);
                generator
            };
            let mut third = stream(2);
            let hash_seed = (third.next_u64(), third.next_u64());
            Box::new(Random { secure: stream(0), insecure: stream(1), hash_seed })
        })
    }
}

fn random_bytes(generator: &mut ChaCha12Rng, count: u64) -> Result<Vec<u8>> {
    if count > RANDOM_MIB << 20 {
        bail!(Violation(message!(
            "the handler asks for more than {RANDOM_MIB} MiB of random bytes at once"
        )));
    }
    let mut bytes = vec![0; count as usize];
    generator.fill_bytes(&mut bytes);
    Ok(bytes)
}

impl random::Host for Guest {
    fn get_random_bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        random_bytes(&mut self.random().secure, count)
    }

    fn get_random_u64(&mut self) -> Result<u64> {
        Ok(self.random().secure.next_u64())
    }
}

impl insecure::Host for Guest {
    fn get_insecure_random_bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        random_bytes(&mut self.random().insecure, count)
    }

    fn get_insecure_random_u64(&mut self) -> Result<u64> {
        Ok(self.random().insecure.next_u64())
    }
}

impl insecure_seed::Host for Guest {
    fn insecure_seed(&mut self) -> Result<(u64, u64)> {
        Ok(self.random().hash_seed)
    }
}
