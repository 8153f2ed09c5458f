//! What all plugins share: Wasmtime's engine, the linker and the pool of instances.

use std::{
    path::Path,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Context;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::{
    Config, Enabled, Engine, PoolingAllocationConfig,
    component::{HasSelf, Linker},
};

use super::{cache::Cache, contract::Handler, contract_0_1, guest::Guest, limits, snapshot, wasi};

const MIB: usize = 1 << 20;
const GUEST_STACK: usize = MIB;

/// The stack size of a thread that runs guests: their stack, and as much again for the host.
pub const THREAD_STACK: usize = 2 * GUEST_STACK;

/// How many batches can be handled at once. A slot has room for one component instance of the
/// largest size, or for one that has a snapshot and for one instance that is restored to it.
const SLOTS: u32 = 128;
/// How many restored instances can wait for their group's next batch. Each has two memories.
const IDLE_INSTANCES: u32 = 64;
const MEMORIES_PER_SLOT: u32 = 4;
pub const TABLES_PER_SLOT: u32 = 16;
pub const CORE_INSTANCES_PER_SLOT: u32 = 1_000;

/// How often a running guest is interrupted, to check how much time it has used.
const TICK: Duration = Duration::from_millis(10);

/// The WebAssembly runtime of a process. Clones share it.
#[derive(Clone)]
pub struct Runtime(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub linker: Linker<Guest>,
    pub cache: Cache,
    pub shortcuts: bool,
    idle_permits: Arc<Semaphore>,
    free_slots: Mutex<u32>,
    slot_freed: Condvar,
}

/// A reservation of room for one instance in the pool. Dropping it frees the room.
pub(super) struct Slot<'a>(&'a Shared);

impl Runtime {
    /// Starts the runtime. `cache` is the folder that keeps compiled code between runs.
    /// Without `shortcuts`, plugins are compiled as they are, and every instance is a new one.
    pub fn new(cache: Option<&Path>, shortcuts: bool) -> anyhow::Result<Self> {
        let engine = new_engine()?;
        let mut linker = Linker::new(&engine);
        Handler::add_to_linker::<_, HasSelf<Guest>>(&mut linker, |guest| guest)?;
        contract_0_1::add_to_linker(&mut linker)?;
        wasi::add_to_linker(&mut linker)?;

        let ticking = engine.weak();
        thread::Builder::new()
            .name("plugin-clock".into())
            .spawn(move || {
                while ticking.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                    thread::sleep(TICK);
                }
            })
            .context("cannot start the thread that times handlers")?;

        Ok(Self(Arc::new(Shared {
            linker,
            cache: Cache::new(engine, cache),
            shortcuts,
            idle_permits: Arc::new(Semaphore::new(IDLE_INSTANCES as usize)),
            free_slots: Mutex::new(SLOTS),
            slot_freed: Condvar::new(),
        })))
    }

    /// The right to keep one instance in the pool between batches, if there is room.
    pub(super) fn idle_permit(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0.idle_permits).try_acquire_owned().ok()
    }

    pub(super) fn wait_for_slot(&self) -> Slot<'_> {
        let free = self.0.free_slots.lock().unwrap_or_else(PoisonError::into_inner);
        let free = self.0.slot_freed.wait_while(free, |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Slot(&self.0)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free_slots.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.0.slot_freed.notify_one();
    }
}

fn new_engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(GUEST_STACK)
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        .wasm_backtrace_details(wasmtime::WasmBacktraceDetails::Disable);

    Engine::new(config.clone().allocation_strategy(pool())).or_else(|error| {
        tracing::warn!(
            "cannot reserve address space for the instance pool, so handlers run more slowly; \
             lift the limit on virtual memory (ulimit -v) to avoid that: {error:#}"
        );
        let reservation = 64 * MIB as u64;
        config.memory_reservation(reservation).memory_reservation_for_growth(reservation);
        Engine::new(config.memory_guard_size(64 << 10))
    })
}

fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_core_instances(
            SLOTS * CORE_INSTANCES_PER_SLOT + IDLE_INSTANCES * snapshot::MAX_CORE_INSTANCES,
        )
        .max_core_instances_per_component(CORE_INSTANCES_PER_SLOT)
        .total_memories(SLOTS * MEMORIES_PER_SLOT + IDLE_INSTANCES * 2)
        .max_memories_per_component(MEMORIES_PER_SLOT)
        .max_memories_per_module(MEMORIES_PER_SLOT)
        .total_tables(SLOTS * TABLES_PER_SLOT + IDLE_INSTANCES * snapshot::MAX_TABLES)
        .max_tables_per_component(TABLES_PER_SLOT)
        .max_tables_per_module(TABLES_PER_SLOT)
        .table_elements(limits::TABLE_ELEMENTS)
        .max_core_instance_size(16 * MIB)
        .max_component_instance_size(64 * MIB)
        // Guests run on the caller's stack.
        .total_stacks(0)
        .max_unused_warm_slots(16);
    // Resetting only the pages that an event touched is faster than unmapping them. Without the
    // scan, every resident page would be rewritten for every event.
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Auto)
            .linear_memory_keep_resident(4 * MIB)
            .table_keep_resident(MIB / 4);
    }
    pool
}
