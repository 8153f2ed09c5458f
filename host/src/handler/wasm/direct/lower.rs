//! Writes values into the guest's memory, laid out by the component model's canonical ABI.
//!
//! Calling into the guest costs more than the allocation that it makes. So a value is walked twice:
//! once to list its allocations, which are then made in one call, and once to fill them. They come
//! in the same order as Wasmtime's, so a handler sees the same addresses.

use smallvec::SmallVec;
use wasmtime::{AsContextMut, Memory, Result, TypedFunc, ensure};

use super::{
    allocator::{self, Allocation},
    rewind,
};
use crate::model::Event;

/// The guest's memory, and the means to allocate in it.
pub struct Heap {
    pub memory: Memory,
    pub shadow: Memory,
    pub allocate: TypedFunc<u32, ()>,
}

enum Walk<'a> {
    Listing(&'a mut SmallVec<[Allocation; 32]>),
    Filling { memory: &'a mut [u8], addresses: std::slice::Iter<'a, u32> },
}

impl Heap {
    /// Copies an event into the guest's memory, and returns its address.
    pub fn lower_event(&self, store: impl AsContextMut, event: &Event) -> Result<u32> {
        self.lower(store, |walk| {
            let at = walk.allocate(8, 80);
            walk.put_bytes(at, event.id.as_bytes());
            walk.put_option(at + 8, event.kind.as_deref().map(str::as_bytes));
            walk.put_bytes(at + 20, event.topic.as_bytes());
            walk.put_option(at + 28, event.key.as_deref());
            walk.put_option(at + 40, event.payload.as_deref());
            walk.put_list(at + 52, event.headers.iter(), 20, |walk, at, header| {
                walk.put_bytes(at, header.name.as_bytes());
                walk.put_option(at + 8, header.value);
            });
            walk.put_list(at + 60, event.attributes.iter(), 16, |walk, at, (name, value)| {
                walk.put_bytes(at, name.as_bytes());
                walk.put_bytes(at + 8, value.as_bytes());
            });
            walk.put(at + 72, &event.occurred_at.to_le_bytes());
            at as u32
        })
    }

    /// Stores a `string` result where the guest has asked for it.
    pub fn return_text(&self, mut store: impl AsContextMut, at: u32, text: &str) -> Result<()> {
        self.check_and_flag(&mut store, &[Allocation { align: 4, size: 8 }], &[at])?;
        self.lower(store, |walk| walk.put_bytes(at as usize, text.as_bytes()))
    }

    pub fn return_option(
        &self,
        mut store: impl AsContextMut,
        at: u32,
        text: Option<&str>,
    ) -> Result<()> {
        self.check_and_flag(&mut store, &[Allocation { align: 4, size: 12 }], &[at])?;
        self.lower(store, |walk| walk.put_option(at as usize, text.map(str::as_bytes)))
    }

    fn lower<T>(&self, mut store: impl AsContextMut, value: impl Fn(&mut Walk) -> T) -> Result<T> {
        let mut requests = SmallVec::new();
        value(&mut Walk::Listing(&mut requests));
        let end = allocator::write_requests(self.shadow.data_mut(&mut store), &requests)?;
        self.allocate.call(&mut store, end)?;
        let addresses: SmallVec<[u32; 32]> =
            allocator::read_addresses(self.shadow.data(&store), end).collect();
        self.check_and_flag(&mut store, &requests, &addresses)?;
        let memory = self.memory.data_mut(&mut store);
        Ok(value(&mut Walk::Filling { memory, addresses: addresses.iter() }))
    }

    /// Checks ranges that the guest has chosen, and flags them dirty. The host writes no others.
    fn check_and_flag(
        &self,
        mut store: impl AsContextMut,
        ranges: &[Allocation],
        at: &[u32],
    ) -> Result<()> {
        let memory_size = self.memory.data_size(&store);
        let shadow = self.shadow.data_mut(&mut store);
        for (&Allocation { align, size }, &at) in ranges.iter().zip(at) {
            let bytes = at as usize..at as usize + size;
            ensure!(at & (align - 1) == 0 && bytes.end <= memory_size, "a wrong address");
            rewind::flag_dirty(shadow, bytes)?;
        }
        Ok(())
    }
}

impl Walk<'_> {
    #[inline]
    fn allocate(&mut self, align: u32, size: usize) -> usize {
        match self {
            Self::Listing(requests) => {
                requests.push(Allocation { align, size });
                0
            }
            Self::Filling { addresses, .. } => *addresses.next().expect("it was listed") as usize,
        }
    }

    #[inline]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        if let Self::Filling { memory, .. } = self {
            memory[at..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn put_bytes(&mut self, at: usize, bytes: &[u8]) {
        let start = self.allocate(1, bytes.len());
        self.put(start, bytes);
        self.put(at, &span(start, bytes.len()));
    }

    fn put_option(&mut self, at: usize, bytes: Option<&[u8]>) {
        self.put(at, &[bytes.is_some().into()]);
        if let Some(bytes) = bytes {
            self.put_bytes(at + 4, bytes);
        }
    }

    fn put_list<T>(
        &mut self,
        at: usize,
        items: impl ExactSizeIterator<Item = T>,
        item_size: usize,
        put_item: impl Fn(&mut Self, usize, T),
    ) {
        let count = items.len();
        let start = self.allocate(4, count * item_size);
        for (index, item) in items.enumerate() {
            put_item(self, start + index * item_size, item);
        }
        self.put(at, &span(start, count));
    }
}

fn span(start: usize, length: usize) -> [u8; 8] {
    (start as u64 | (length as u64) << 32).to_le_bytes()
}
