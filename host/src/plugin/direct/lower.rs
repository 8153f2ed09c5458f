//! Writes values into the guest's memory, laid out by the component model's canonical ABI.
//!
//! It allocates in the same order as Wasmtime, so that a handler sees the same addresses.

use wasmtime::{AsContextMut, Memory, Result, TypedFunc, ensure, error::Context as _};

use super::rewind;
use crate::model::Event;

pub struct Heap {
    pub memory: Memory,
    pub marks: Memory,
    pub realloc: TypedFunc<(u32, u32, u32, u32), u32>,
}

impl Heap {
    pub fn lower_event(&self, mut store: impl AsContextMut, event: &Event) -> Result<u32> {
        let store = &mut store;
        let at = self.allocate(store, 8, 80)?;
        self.put_bytes(store, at, event.id.as_bytes())?;
        self.put_option(store, at + 8, event.kind.as_deref().map(str::as_bytes))?;
        self.put_bytes(store, at + 20, event.topic.as_bytes())?;
        self.put_option(store, at + 28, event.key.as_deref())?;
        self.put_option(store, at + 40, event.payload.as_deref())?;
        self.put_list(store, at + 52, event.headers.iter(), 20, |store, at, header| {
            self.put_bytes(store, at, header.name.as_bytes())?;
            self.put_option(store, at + 8, header.value)
        })?;
        self.put_list(store, at + 60, event.attributes.iter(), 16, |store, at, (name, value)| {
            self.put_bytes(store, at, name.as_bytes())?;
            self.put_bytes(store, at + 8, value.as_bytes())
        })?;
        self.put(store, at + 72, &event.occurred_at.to_le_bytes());
        Ok(at as u32)
    }

    /// Stores a `string` result where the guest has asked for it.
    pub fn return_text(&self, mut store: impl AsContextMut, at: u32, text: &str) -> Result<()> {
        let at = self.claim(&mut store, at, 4, 8)?;
        self.put_bytes(&mut store, at, text.as_bytes())
    }

    pub fn return_option(
        &self,
        mut store: impl AsContextMut,
        at: u32,
        text: Option<&str>,
    ) -> Result<()> {
        let at = self.claim(&mut store, at, 4, 12)?;
        self.put_option(&mut store, at, text.map(str::as_bytes))
    }

    fn allocate(&self, store: &mut impl AsContextMut, align: u32, size: usize) -> Result<usize> {
        let at = self.realloc.call(&mut *store, (0, 0, align, size.try_into()?))?;
        self.claim(store, at, align, size)
    }

    /// Checks and marks a place that the guest has named. Only such places are written.
    fn claim(
        &self,
        store: &mut impl AsContextMut,
        at: u32,
        align: u32,
        size: usize,
    ) -> Result<usize> {
        let place = at as usize..at as usize + size;
        let fits = at.is_multiple_of(align) && place.end <= self.memory.data_size(&*store);
        ensure!(fits, "a wrong address");
        rewind::mark(self.marks.data_mut(store), place)?;
        Ok(at as usize)
    }

    fn put(&self, store: &mut impl AsContextMut, at: usize, bytes: &[u8]) {
        self.memory.data_mut(store)[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// The commonest case, so it looks the memory up just once.
    fn put_bytes(&self, store: &mut impl AsContextMut, at: usize, bytes: &[u8]) -> Result<()> {
        let start = self.realloc.call(&mut *store, (0, 0, 1, bytes.len().try_into()?))? as usize;
        let place = start..start + bytes.len();
        let memory = self.memory.data_mut(&mut *store);
        memory.get_mut(place.clone()).context("a wrong address")?.copy_from_slice(bytes);
        memory[at..][..8].copy_from_slice(&span(start, bytes.len()));
        rewind::mark(self.marks.data_mut(store), place)
    }

    fn put_option(
        &self,
        store: &mut impl AsContextMut,
        at: usize,
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        self.put(store, at, &[bytes.is_some().into()]);
        bytes.map_or(Ok(()), |bytes| self.put_bytes(store, at + 4, bytes))
    }

    fn put_list<S: AsContextMut, T>(
        &self,
        store: &mut S,
        at: usize,
        items: impl Iterator<Item = T> + Clone,
        item_size: usize,
        put_item: impl Fn(&mut S, usize, T) -> Result<()>,
    ) -> Result<()> {
        let count = items.clone().count();
        let start = self.allocate(store, 4, count * item_size)?;
        for (place, item) in items.enumerate() {
            put_item(store, start + place * item_size, item)?;
        }
        self.put(store, at, &span(start, count));
        Ok(())
    }
}

fn span(start: usize, length: usize) -> [u8; 8] {
    (start as u64 | (length as u64) << 32).to_le_bytes()
}
