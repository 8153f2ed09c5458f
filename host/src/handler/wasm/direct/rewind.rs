//! Puts an instrumented module's memory and globals back as they were when it was instantiated.

use std::{ops::Range, sync::OnceLock};

use wasmtime::{AsContextMut, Global, Memory, Result, Val, ensure, error::Context as _};

use super::instrument::{BLOCK, FLAGS_START};

/// The memory of a fresh instance. Most of it is zero, so only the range that is not is kept.
pub struct Image {
    size: usize,
    start: usize,
    bytes: Vec<u8>,
}

/// Rewinds one instance.
pub struct Rewinder<'a> {
    memory: Memory,
    shadow: Memory,
    globals: Vec<(Global, Val)>,
    image: &'a Image,
    dirty: Vec<usize>,
}

impl<'a> Rewinder<'a> {
    /// Records the state of an instance that has not run yet. A module's instances share `image`.
    pub fn new(
        mut store: impl AsContextMut,
        memory: Memory,
        shadow: Memory,
        globals: Vec<Global>,
        image: &'a OnceLock<Image>,
    ) -> Self {
        let image = image.get_or_init(|| Image::of(memory.data(&store)));
        let globals = globals.into_iter().map(|global| (global, global.get(&mut store))).collect();
        Self { memory, shadow, globals, image, dirty: Vec::new() }
    }

    /// Restores the flagged blocks and the globals. This fails if the memory has grown.
    pub fn rewind(&mut self, mut store: impl AsContextMut) -> Result<()> {
        ensure!(self.memory.data_size(&store) == self.image.size, "a memory cannot shrink");
        let flags = &mut self.shadow.data_mut(&mut store)[FLAGS_START..][..self.image.size / BLOCK];
        self.dirty.extend(memchr::memchr_iter(1, flags));
        self.dirty.iter().for_each(|&block| flags[block] = 0);

        let memory = self.memory.data_mut(&mut store);
        for run in self.dirty.chunk_by(|block, next| next - block <= 2) {
            let end = (run[run.len() - 1] + 2) * BLOCK;
            self.image.restore(memory, run[0] * BLOCK..end.min(self.image.size));
        }
        self.dirty.clear();
        self.globals.iter().try_for_each(|(global, value)| global.set(&mut store, *value))
    }
}

/// Sets the flags for bytes that the host itself writes into the guest's memory.
pub fn flag_dirty(shadow: &mut [u8], bytes: Range<usize>) -> Result<()> {
    let blocks = bytes.start / BLOCK..bytes.end.div_ceil(BLOCK);
    shadow[FLAGS_START..].get_mut(blocks).context("too much memory is in use")?.fill(1);
    Ok(())
}

impl Image {
    fn of(memory: &[u8]) -> Self {
        let is_used = |block: &[u8]| block != [0; BLOCK];
        let start = memory.chunks(BLOCK).position(is_used).unwrap_or_default() * BLOCK;
        let end = memory.chunks(BLOCK).rposition(is_used).map_or(0, |last| (last + 1) * BLOCK);
        Self { size: memory.len(), start, bytes: memory[start..end].into() }
    }

    fn restore(&self, memory: &mut [u8], range: Range<usize>) {
        memory[range.clone()].fill(0);
        let (from, to) =
            (range.start.max(self.start), range.end.min(self.start + self.bytes.len()));
        if from < to {
            memory[from..to].copy_from_slice(&self.bytes[from - self.start..to - self.start]);
        }
    }
}
