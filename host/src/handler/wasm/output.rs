//! Collects what a guest prints and logs, up to a limit, and logs it when the call ends.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    async_trait,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use super::contract::host::Level;
use crate::{
    logging::about,
    model::{Event, text::one_line},
};

const MAX_LINES: usize = 100;
pub const MAX_BYTES: usize = 16 << 10;
/// How much of stderr goes into a dead letter: enough for a panic or the end of a traceback.
const STDERR_TAIL_BYTES: usize = 2 << 10;

/// A handle on the current call's output, which the guest's stdout, stderr and `log` share.
#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<CallOutput>>);

/// The output of one call.
#[derive(Default)]
pub struct CallOutput {
    lines: Vec<Line>,
    bytes: usize,
    overflowed: bool,
    stderr_tail: Vec<u8>,
}

struct Line {
    channel: Channel,
    level: Level,
    text: Vec<u8>,
    ended: bool,
}

/// The way by which a guest wrote a line.
#[derive(Clone, Copy, PartialEq)]
pub enum Channel {
    Log,
    Stdout,
    Stderr,
}

impl Output {
    pub fn log(&self, level: Level, message: &str) {
        // Lines that nobody will see must not count against the limit.
        if level != Level::Debug || tracing::enabled!(tracing::Level::DEBUG) {
            self.lock().append(Channel::Log, level, message.as_bytes(), true);
        }
    }

    pub fn print(&self, channel: Channel, bytes: &[u8]) {
        self.lock().print(channel, bytes);
    }

    pub fn stream(&self, channel: Channel) -> Stream {
        Stream { output: self.clone(), channel }
    }

    pub fn take(&self) -> CallOutput {
        mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, CallOutput> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CallOutput {
    fn print(&mut self, channel: Channel, bytes: &[u8]) {
        let mut level = Level::Info;
        if channel == Channel::Stderr {
            level = Level::Warn;
            self.stderr_tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.append(channel, level, piece, piece.ends_with(b"\n"));
        }
    }

    fn append(&mut self, channel: Channel, level: Level, text: &[u8], ended: bool) {
        if self.overflowed {
            return;
        }
        let kept = &text[..text.len().min(MAX_BYTES - self.bytes)];
        self.bytes += kept.len();
        self.overflowed = kept.len() < text.len();
        let is_full = self.lines.len() == MAX_LINES;
        match self.lines.iter_mut().rfind(|line| line.channel == channel && !line.ended) {
            Some(line) => {
                line.text.extend(kept);
                line.ended = ended;
            }
            None if is_full => self.overflowed = true,
            None => self.lines.push(Line { channel, level, text: kept.to_vec(), ended }),
        }
    }

    pub fn stderr_tail(&self) -> String {
        String::from_utf8_lossy(&self.stderr_tail).trim().to_owned()
    }

    /// Writes the lines to the host's log. `event` is None for a call of `subscribe`.
    pub fn emit(&self, group: &str, event: Option<&Event>) {
        let id = event.map(|event| &*event.id);
        let (at, headers) = event.map(|event| (event.position, event.headers)).unwrap_or_default();
        for line in &self.lines {
            let text = String::from_utf8_lossy(&line.text);
            let text = text.trim_end();
            let source = match line.channel {
                Channel::Log => "log",
                Channel::Stdout => "stdout",
                Channel::Stderr => "stderr",
            };
            match line.level {
                _ if text.is_empty() => {}
                Level::Debug => about!(debug, id, at, headers, group, source, "{text}"),
                Level::Info => about!(info, id, at, headers, group, source, "{text}"),
                Level::Warn => about!(warn, id, at, headers, group, source, "{text}"),
                Level::Error => about!(error, id, at, headers, group, source, "{text}"),
            }
        }
        if self.overflowed {
            let limit = format_args!("{MAX_LINES} lines or {} KiB", MAX_BYTES >> 10);
            about!(warn, id, at, headers, group, "output past {limit} for one event was dropped");
        }
    }
}

/// At most `limit` bytes of a guest's text, with no control character but line ends.
pub fn printable(text: &str, limit: usize) -> String {
    let lines = text[..text.floor_char_boundary(limit)].lines();
    let mut escaped = lines.map(one_line).collect::<Vec<_>>().join("\n");
    if text.len().max(escaped.len()) > limit {
        escaped.truncate(escaped.floor_char_boundary(limit));
        escaped.push('…');
    }
    escaped
}

/// A guest's stdout or stderr. It never blocks and never fails.
#[derive(Clone)]
pub struct Stream {
    output: Output,
    channel: Channel,
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.output.print(self.channel, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_BYTES)
    }
}

#[async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}
