//! A handler that misbehaves on request. The event's kind says how, and its payload is the argument.
//!
//! If it survives, it writes what it saw to `note`, in the row with the event's id.

use std::{
    fs,
    hint::black_box,
    net::{TcpListener, TcpStream, UdpSocket},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant, UNIX_EPOCH},
};

use semel::handler::{
    db::{self, Field, OnConflict, Value},
    host::{self, Level},
};
use wasip2::{clocks::monotonic_clock, random};

wit_bindgen::generate!({ path: "../../../wit/0.1", world: "handler" });

/// Tests overwrite this text in the built file, to get many plugins from one build.
static LABEL: [u8; 96] =
    *b"version=-;table=effect;_________________________________________________________________________";

static CALLS: AtomicUsize = AtomicUsize::new(0);

struct Unruly;
export!(Unruly);

impl Guest for Unruly {
    fn subscribe() -> Subscription {
        if let Some(kind) = option("subscribe") {
            misbehave(&kind, "effect").expect("subscribe was told to fail");
        }
        Subscription {
            group: option("group").unwrap_or_default(),
            topics: option("topic").into_iter().collect(),
            tables: option("table").unwrap_or_default().split(',').map(Into::into).collect(),
        }
    }

    fn handle(event: Event) -> Result<(), String> {
        CALLS.fetch_add(1, Relaxed);
        let argument = String::from_utf8_lossy(event.payload.as_deref().unwrap_or_default());
        let note = match event.kind.as_deref().unwrap_or_default() {
            "echo" => format!("{event:?}"),
            "write-then" => {
                write("effect", &event.id, "note", "written before the failure");
                misbehave(&argument, "")?
            }
            kind => misbehave(kind, &argument)?,
        };
        let tables = option("table").unwrap_or_default();
        write(tables.split(',').next().unwrap_or_default(), &event.id, "note", &note);
        Ok(())
    }
}

/// A setting, or else the label's entry.
fn option(name: &str) -> Option<String> {
    host::setting(name).or_else(|| {
        let label = str::from_utf8(black_box(&LABEL)).ok()?;
        let mut entries = label.split(';').filter_map(|entry| entry.split_once('='));
        let (_, value) = entries.find(|(key, value)| *key == name && !value.is_empty())?;
        Some(value.to_owned())
    })
}

fn write(table: &str, id: &str, column: &str, note: &str) {
    let field = |column: &str, text: &str| Field {
        column: column.to_owned(),
        value: Value::Text(text.to_owned()),
    };
    let values = [field(column, note), field("version", &option("version").unwrap_or_default())];
    db::upsert(table, &[field("id", id)], &values, &[], &OnConflict::Overwrite);
}

fn misbehave(kind: &str, argument: &str) -> Result<String, String> {
    let count: usize = argument.parse().unwrap_or_default();
    match kind {
        "ok" => {}
        "error" => return Err(argument.to_owned()),
        "panic" => panic!("the order is cursed"),
        "trap" => core::arch::wasm32::unreachable(),
        "exit" => std::process::exit(count as i32),

        "loop" => loop {
            black_box(());
        },
        "sleep-loop" => loop {
            std::thread::sleep(Duration::from_secs(1));
        },
        "print-loop" => loop {
            println!("again");
        },
        "work" => (0..count).for_each(|round| _ = black_box(round)),
        "recurse" => return Ok(recurse(0).to_string()),
        "leak" => _ = black_box(vec![1_u8; count]).leak(),
        "leak-loop" => loop {
            black_box(vec![1_u8; 1 << 20]).leak();
        },
        "grow" => return Ok(core::arch::wasm32::memory_grow::<0>(count).to_string()),
        "peek" | "copy" | "fill" => return Ok(reach_past_the_end(kind).to_string()),
        "leak-handles" => loop {
            std::mem::forget(monotonic_clock::subscribe_duration(1));
        },
        "random-bytes" => _ = random::random::get_random_bytes(count as u64),

        "say" => {
            print!("out ");
            host::log(Level::Error, &format!("log {argument}"));
            println!("{argument}");
            eprintln!("err {argument}");
        }
        "flood-log" => (0..count).for_each(|line| host::log(Level::Info, &format!("flood {line}"))),
        "flood-stdout" => println!("{}", "x".repeat(count)),
        "flood-writes" => (0..count).for_each(|row| write("effect", &row.to_string(), "note", "")),
        "flood-bytes" => {
            let mebibyte = "x".repeat(1 << 20);
            (0..count).for_each(|row| write("effect", &row.to_string(), "note", &mebibyte));
        }
        "huge-write" => write("effect", "huge", "note", &"x".repeat(count)),
        "table" => write(argument, "stray", "note", ""),
        "column" => write("effect", "stray", argument, ""),
        "twice" => (0..2).for_each(|_| write("effect", "stray", "note", "")),
        _ => return observe(kind, argument),
    }
    Ok(argument.to_owned())
}

fn observe(kind: &str, argument: &str) -> Result<String, String> {
    Ok(match kind {
        "calls" => CALLS.load(Relaxed).to_string(),
        "checksum" => format!("{:x}", checksum_of_memory()),
        "setting" => format!("{:?}", host::setting(argument)),
        "derive-id" => host::derive_id(argument),
        "sleep" => {
            let start = Instant::now();
            std::thread::sleep(Duration::from_secs(argument.parse().unwrap_or_default()));
            let wall = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            format!("slept {} s, wall clock {wall}", start.elapsed().as_secs())
        }
        "random" => format!(
            "{:?} {} {:?}",
            random::random::get_random_bytes(16),
            random::insecure::get_insecure_random_u64(),
            random::insecure_seed::insecure_seed()
        )
        .replace(", ", ","),
        "nan" => format!("{:x}", (black_box(0.0_f64) / black_box(0.0)).to_bits()),
        "files" => format!(
            "read {}, write {}, list {}",
            fs::read(argument).is_ok(),
            fs::write(argument, "changed").is_ok(),
            fs::read_dir(".").is_ok()
        ),
        "environment" => format!(
            "{} variables, {} arguments, {:?} on stdin",
            std::env::vars_os().count(),
            std::env::args_os().count(),
            std::io::read_to_string(std::io::stdin()).unwrap_or_default()
        ),
        // The argument is the address of the test's own listener.
        "sockets" => format!(
            "connect {}, listen {}, udp {}",
            TcpStream::connect(argument).is_ok(),
            TcpListener::bind("127.0.0.1:0").is_ok(),
            UdpSocket::bind("127.0.0.1:0").is_ok()
        ),
        _ => return Err(format!("unknown kind {kind}")),
    })
}

fn checksum_of_memory() -> u64 {
    let addresses = (8..core::arch::wasm32::memory_size::<0>() << 16).step_by(8);
    // SAFETY: all of a linear memory can be read.
    let words = addresses.map(|at| unsafe { (at as *const u64).read_volatile() });
    words.fold(0, |sum, word| sum.wrapping_mul(0x100_0000_01b3).wrapping_add(word))
}

/// Uses the first bytes past the end of the memory, which must trap.
fn reach_past_the_end(how: &str) -> u8 {
    let end = (core::arch::wasm32::memory_size::<0>() << 16) as *mut u8;
    let mut own = [0; 512];
    // SAFETY: none, on purpose. The sandbox must stop it.
    unsafe {
        match how {
            "copy" => end.copy_to(own.as_mut_ptr(), black_box(own.len())),
            "fill" => end.write_bytes(1, black_box(own.len())),
            _ => own[0] = end.read_volatile(),
        }
    }
    black_box(own)[0]
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}
