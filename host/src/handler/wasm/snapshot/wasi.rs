//! The part of WASI that languages use unasked, as a core module imports it: clocks, random
//! numbers, printing, and an empty environment. Each function does what a component instance gets.

use wasmtime::{Caller, Func, Result, Store, bail, ensure, error::Context as _};
use wasmtime_wasi::p2::bindings::{
    clocks::{monotonic_clock, wall_clock},
    random::{insecure, insecure_seed, random},
};

use super::{
    call::{HostCall, Realloc, State},
    lift::Span,
};
use crate::handler::wasm::{
    guest::Guest,
    output::{self, Channel},
};

/// The most handles that the guest may hold here. It is far fewer than a component instance may
/// hold, so that only such an instance reaches its limit.
const MAX_HANDLES: usize = 1_000;
/// WASI's limit for `blocking-write-and-flush`.
const BLOCKING_WRITE_BYTES: u32 = 4096;

/// The resources that the guest holds, numbered as Wasmtime does: from 1, the last freed first.
#[derive(Clone, Default)]
pub struct Handles {
    slots: Vec<Option<Resource>>,
    free: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Stdin,
    Output(Channel),
    /// Waits for the output stream with this handle, which is always ready.
    Pollable(u32),
}

impl Handles {
    fn add(&mut self, resource: Resource) -> Result<u32> {
        if let Some(handle) = self.free.pop() {
            self.slots[handle as usize - 1] = Some(resource);
            return Ok(handle);
        }
        ensure!(self.slots.len() < MAX_HANDLES, "too many handles");
        self.slots.push(Some(resource));
        Ok(self.slots.len() as u32)
    }

    fn get(&self, handle: u32) -> Result<Resource> {
        let slot = self.slots.get(handle.wrapping_sub(1) as usize);
        slot.copied().flatten().context("no such handle")
    }

    fn channel(&self, handle: u32) -> Result<Channel> {
        let Resource::Output(channel) = self.get(handle)? else { bail!("not an output stream") };
        Ok(channel)
    }

    fn remove(&mut self, handle: u32, is_right_type: fn(Resource) -> bool) -> Result<()> {
        ensure!(is_right_type(self.get(handle)?), "a handle of another type");
        ensure!(!self.slots.contains(&Some(Resource::Pollable(handle))), "a stream is in use");
        self.slots[handle as usize - 1] = None;
        self.free.push(handle);
        Ok(())
    }
}

/// The function with this name in one of WASI's interfaces, if it is among those served here.
pub fn function(store: &mut Store<State>, name: [&str; 2], realloc: Realloc) -> Option<Func> {
    const RANDOM: &str = "draws random numbers";
    let open = |store, resource| {
        Func::wrap(store, move |caller: Caller<State>| {
            HostCall::new(caller)?.state().handles.add(resource)
        })
    };
    let random_number = |store, draw: fn(&mut Guest) -> Result<u64>| {
        Func::wrap(store, move |caller: Caller<State>| {
            draw(&mut HostCall::for_event(caller, RANDOM)?.state().guest)
        })
    };
    let random_bytes = |store, realloc: Realloc, draw: fn(&mut Guest, u64) -> Result<Vec<u8>>| {
        Func::wrap(store, move |caller: Caller<State>, count, at| {
            let mut call = HostCall::for_event(caller, RANDOM)?;
            let bytes = draw(&mut call.state().guest, count)?;
            call.put_list(at, &realloc, 1, &bytes)
        })
    };
    Some(match name {
        ["clocks/wall-clock", "now"] => Func::wrap(store, |caller: Caller<State>, at| {
            let mut call = HostCall::for_event(caller, "reads the clock")?;
            let now = wall_clock::Host::now(&mut call.state().guest)?;
            let (seconds, nanos) = (now.seconds.to_le_bytes(), now.nanoseconds.to_le_bytes());
            call.put(at, (8, 16), &[(0, &seconds), (8, &nanos)])
        }),
        ["clocks/monotonic-clock", "now"] => Func::wrap(store, |caller: Caller<State>| {
            monotonic_clock::Host::now(&mut HostCall::new(caller)?.state().guest)
        }),
        ["clocks/monotonic-clock", "resolution"] => Func::wrap(store, |caller: Caller<State>| {
            monotonic_clock::Host::resolution(&mut HostCall::new(caller)?.state().guest)
        }),

        ["random/random", "get-random-u64"] => random_number(store, random::Host::get_random_u64),
        ["random/random", "get-random-bytes"] => {
            random_bytes(store, realloc, random::Host::get_random_bytes)
        }
        ["random/insecure", "get-insecure-random-u64"] => {
            random_number(store, insecure::Host::get_insecure_random_u64)
        }
        ["random/insecure", "get-insecure-random-bytes"] => {
            random_bytes(store, realloc, insecure::Host::get_insecure_random_bytes)
        }
        ["random/insecure-seed", "insecure-seed"] => {
            Func::wrap(store, |caller: Caller<State>, at| {
                let mut call = HostCall::for_event(caller, RANDOM)?;
                let seed = insecure_seed::Host::insecure_seed(&mut call.state().guest)?;
                call.put(at, (8, 16), &[(0, &seed.0.to_le_bytes()), (8, &seed.1.to_le_bytes())])
            })
        }

        ["cli/environment", "get-environment" | "get-arguments"]
        | ["filesystem/preopens", "get-directories"] => {
            Func::wrap(store, move |caller: Caller<State>, at| {
                HostCall::new(caller)?.put_list(at, &realloc, 4, &[])
            })
        }
        ["cli/terminal-stdin", "get-terminal-stdin"]
        | ["cli/terminal-stdout", "get-terminal-stdout"]
        | ["cli/terminal-stderr", "get-terminal-stderr"] => {
            Func::wrap(store, |caller: Caller<State>, at| {
                HostCall::new(caller)?.put(at, (4, 8), &[(0, &[0])])
            })
        }
        ["cli/stdin", "get-stdin"] => open(store, Resource::Stdin),
        ["cli/stdout", "get-stdout"] => open(store, Resource::Output(Channel::Stdout)),
        ["cli/stderr", "get-stderr"] => open(store, Resource::Output(Channel::Stderr)),
        [_, "[resource-drop]input-stream"] => drop_function(store, |it| it == Resource::Stdin),
        [_, "[resource-drop]output-stream"] => {
            drop_function(store, |it| matches!(it, Resource::Output(_)))
        }
        [_, "[resource-drop]pollable"] => {
            drop_function(store, |it| matches!(it, Resource::Pollable(_)))
        }
        ["io/streams" | "io/poll", method] => return stream_method(store, method),
        _ => return None,
    })
}

fn stream_method(store: &mut Store<State>, name: &str) -> Option<Func> {
    Some(match name.strip_prefix("[method]")? {
        "output-stream.check-write" => Func::wrap(store, |caller: Caller<State>, stream, at| {
            let mut call = HostCall::new(caller)?;
            call.state().handles.channel(stream)?;
            call.put(at, (8, 16), &[(0, &[0]), (8, &(output::MAX_BYTES as u64).to_le_bytes())])
        }),
        "output-stream.write" => {
            Func::wrap(store, |caller: Caller<State>, stream, start, length, at| {
                print(caller, stream, (start, length), at)
            })
        }
        "output-stream.blocking-write-and-flush" => {
            Func::wrap(store, |caller: Caller<State>, stream, start, length, at| {
                ensure!(length <= BLOCKING_WRITE_BYTES, "too much for one blocking write");
                print(caller, stream, (start, length), at)
            })
        }
        "output-stream.flush" | "output-stream.blocking-flush" => {
            Func::wrap(store, |caller: Caller<State>, stream, at| {
                let mut call = HostCall::new(caller)?;
                call.state().handles.channel(stream)?;
                call.put(at, (4, 12), &[(0, &[0])])
            })
        }
        "output-stream.subscribe" => Func::wrap(store, |caller: Caller<State>, stream| {
            let mut call = HostCall::new(caller)?;
            call.state().handles.channel(stream)?;
            call.state().handles.add(Resource::Pollable(stream))
        }),
        "pollable.block" => Func::wrap(store, |caller: Caller<State>, pollable| {
            let resource = HostCall::new(caller)?.state().handles.get(pollable)?;
            ensure!(matches!(resource, Resource::Pollable(_)), "not a pollable");
            Ok(())
        }),
        _ => return None,
    })
}

fn print(caller: Caller<State>, stream: u32, text: Span, at: u32) -> Result<()> {
    let mut call = HostCall::for_event(caller, "prints")?;
    let (mut lifter, state) = call.arguments();
    state.guest.output.print(state.handles.channel(stream)?, lifter.bytes(text)?);
    call.put(at, (4, 12), &[(0, &[0])])
}

/// The function that drops a handle on a resource of one type.
fn drop_function(store: &mut Store<State>, is_right_type: fn(Resource) -> bool) -> Func {
    Func::wrap(store, move |caller: Caller<State>, handle| {
        HostCall::new(caller)?.state().handles.remove(handle, is_right_type)
    })
}
