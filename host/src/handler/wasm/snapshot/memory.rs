//! A guest's memory with its shadow: finds what an event changed, and undoes it.
//!
//! A WebAssembly memory cannot shrink. So the pages that an event added are zeroed and *hidden*:
//! instrumented code does not count them, and the processor refuses every access to them, until a
//! later event grows the memory again.

use std::ops::Range;

use rustix::mm::{MprotectFlags, mprotect};
use wasmtime::{AsContext, AsContextMut, Memory, Result, StoreContextMut, ensure};

use super::shadow::{self, BLOCK, FLAGS, HIDDEN_PAGES, OTHER_CHANGES, PAGE, SPILL};

/// The most that a memory may have grown and still be restored. Past that the instance is dropped,
/// so that the system gets the pages back.
const MAX_HIDDEN_BYTES: usize = 16 << 20;

/// A copy of a memory.
pub struct Image(Vec<u8>);

#[derive(Clone, Copy)]
pub struct TrackedMemory {
    memory: Memory,
    pub shadow: Memory,
}

impl TrackedMemory {
    /// Pairs a memory with its shadow. The owner must call [`Self::reveal_all`] before it drops
    /// the store.
    pub fn new(memory: Memory, shadow: Memory) -> Self {
        Self { memory, shadow }
    }

    /// The size in bytes, as the guest sees it.
    fn size(&self, store: impl AsContext) -> usize {
        let hidden = shadow::word(self.shadow.data(&store), HIDDEN_PAGES);
        self.memory.data_size(&store) - hidden as usize * PAGE
    }

    /// The memory as the guest sees it, and the store's data. Call [`Self::flag`] for any change.
    pub fn bytes<'a, T>(&self, store: StoreContextMut<'a, T>) -> (&'a mut [u8], &'a mut T) {
        let size = self.size(&store);
        let (bytes, data) = self.memory.data_and_store_mut(store);
        (&mut bytes[..size], data)
    }

    /// Flags ranges that the host is about to write, and fails if one is not in the memory.
    pub fn flag(
        &self,
        mut store: impl AsContextMut,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<()> {
        let size = self.size(&store);
        let flags = &mut self.shadow.data_mut(&mut store)[FLAGS..];
        for bytes in ranges {
            ensure!(bytes.end <= size, "a wrong address");
            flags[bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)].fill(1);
        }
        Ok(())
    }

    /// Copies the memory. Pages of zeros are left untouched, so that they take no room.
    pub fn image(&self, mut store: impl AsContextMut) -> Image {
        let (bytes, _) = self.bytes(store.as_context_mut());
        let mut image = vec![0; bytes.len()];
        for (from, to) in bytes.chunks(4096).zip(image.chunks_mut(4096)) {
            if from != [0; 4096] {
                to.copy_from_slice(from);
            }
        }
        Image(image)
    }

    /// Forgets the changes so far, as they are part of the image.
    pub fn forget_changes(&self, mut store: impl AsContextMut) {
        let blocks = self.size(&store) / BLOCK;
        let shadow = self.shadow.data_mut(&mut store);
        shadow[FLAGS..][..blocks].fill(0);
        shadow::set_word(shadow, OTHER_CHANGES, 0);
    }

    /// Makes the memory equal to the image again. `dirty` is an empty list to work with.
    pub fn restore(
        &self,
        mut store: impl AsContextMut,
        Image(image): &Image,
        dirty: &mut Vec<usize>,
    ) -> Result<()> {
        let size = self.size(&store);
        ensure!(size - image.len() <= MAX_HIDDEN_BYTES, "the memory has grown by too much");
        let shadow = self.shadow.data_mut(&mut store);
        ensure!(shadow::word(shadow, OTHER_CHANGES) == 0, "a table or a segment has changed");
        let flags = &mut shadow[FLAGS..][..size / BLOCK];
        dirty.extend(memchr::memchr_iter(1, flags));
        dirty.iter().for_each(|&block| flags[block] = 0);

        let memory = self.memory.data_mut(&mut store);
        for run in dirty.chunk_by(|block, next| next - block == 1) {
            let (start, end) = (run[0] * BLOCK, (run[run.len() - 1] + 1) * BLOCK + SPILL);
            let (end, split) = (end.min(size), image.len().clamp(start, end));
            if start < split {
                memory[start..split].copy_from_slice(&image[start..split]);
            }
            memory[split..end].fill(0);
        }
        dirty.clear();
        self.resize(store, image.len())
    }

    /// Does what `memory.grow` does, for a memory with hidden pages.
    pub fn grow(&self, mut store: impl AsContextMut, pages: u32) -> Result<u32> {
        let (before, all) = (self.size(&store) / PAGE, self.memory.data_size(&store) / PAGE);
        let after = before + pages as usize;
        self.resize(&mut store, after.min(all) * PAGE)?;
        if after > all {
            self.memory.grow(&mut store, (after - all) as u64)?;
        }
        Ok(before as u32)
    }

    /// Hides no page any more. Wasmtime writes to all of them when it takes the memory back.
    pub fn reveal_all(&self, mut store: impl AsContextMut) -> Result<()> {
        let all = self.memory.data_size(&store);
        self.resize(&mut store, all)
    }

    /// Hides or reveals pages, so that the guest sees `size` bytes.
    fn resize(&self, mut store: impl AsContextMut, size: usize) -> Result<()> {
        let before = self.size(&store);
        if size == before {
            return Ok(());
        }
        let (changed, access) = match size < before {
            true => (size..before, MprotectFlags::empty()),
            false => (before..size, MprotectFlags::READ | MprotectFlags::WRITE),
        };
        let hidden = (self.memory.data_size(&store) - size) / PAGE;
        let start = self.memory.data_ptr(&store).wrapping_add(changed.start);
        // SAFETY: these are whole pages of the guest's memory, which Wasmtime has mapped. While
        // they are hidden, the host reads only through `bytes`, and guest code that touches one
        // traps as it does past the end of a memory.
        unsafe { mprotect(start.cast(), changed.len(), access) }?;
        shadow::set_word(self.shadow.data_mut(&mut store), HIDDEN_PAGES, hidden as u32);
        Ok(())
    }
}
