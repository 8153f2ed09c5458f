//! Writes values into the guest's memory, laid out by the component model's canonical ABI.
//!
//! It allocates in the same order as Wasmtime, so that a handler sees the same addresses.

use wasmtime::{AsContextMut, Memory, Result, TypedFunc, ensure};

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
        let (at, _) = self.allocate(store, 8, 80)?;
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
        self.claim(&mut store, at as usize, 4, 8)?;
        self.put_bytes(&mut store, at as usize, text.as_bytes())
    }

    pub fn return_option(
        &self,
        mut store: impl AsContextMut,
        at: u32,
        text: Option<&str>,
    ) -> Result<()> {
        self.claim(&mut store, at as usize, 4, 12)?;
        self.put_option(&mut store, at as usize, text.map(str::as_bytes))
    }

    /// Gives the place, and the whole memory, which is slow to look up again.
    fn allocate<'s>(
        &self,
        store: &'s mut impl AsContextMut,
        align: u32,
        size: usize,
    ) -> Result<(usize, &'s mut [u8])> {
        let at = self.realloc.call(&mut *store, (0, 0, align, size.try_into()?))? as usize;
        Ok((at, self.claim(store, at, align, size)?))
    }

    /// Marks and checks a place that the guest has named. Only such places are written.
    fn claim<'s>(
        &self,
        store: &'s mut impl AsContextMut,
        at: usize,
        align: u32,
        size: usize,
    ) -> Result<&'s mut [u8]> {
        rewind::mark(self.marks.data_mut(&mut *store), at..at + size)?;
        let memory = self.memory.data_mut(store);
        ensure!(at.is_multiple_of(align as usize) && at + size <= memory.len(), "a wrong address");
        Ok(memory)
    }

    fn put(&self, store: &mut impl AsContextMut, at: usize, bytes: &[u8]) {
        self.memory.data_mut(store)[at..][..bytes.len()].copy_from_slice(bytes);
    }

    fn put_bytes(&self, store: &mut impl AsContextMut, at: usize, bytes: &[u8]) -> Result<()> {
        let (start, memory) = self.allocate(store, 1, bytes.len())?;
        memory[start..][..bytes.len()].copy_from_slice(bytes);
        memory[at..][..8].copy_from_slice(&span(start, bytes.len()));
        Ok(())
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
        let (start, _) = self.allocate(store, 4, count * item_size)?;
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
