//! Writes an event into the guest's memory, laid out by the component model's canonical ABI.
//!
//! Calling into the guest costs more than the allocation that it makes. So the event is walked
//! twice: once to list its allocations, which are then made in one call, and once to fill them. They
//! come in the same order as Wasmtime's, so a handler sees the same addresses.

use smallvec::SmallVec;
use wasmtime::{AsContextMut, Result, TypedFunc, ensure};

use super::{
    allocator::{self, Allocation},
    memory::TrackedMemory,
};
use crate::model::Event;

enum Walk<'a> {
    Listing(&'a mut SmallVec<[Allocation; 32]>),
    Filling { memory: &'a mut [u8], addresses: std::slice::Iter<'a, u32> },
}

/// Copies an event into the guest's memory, and returns its address.
pub fn lower_event(
    mut store: impl AsContextMut,
    memory: TrackedMemory,
    allocate: &TypedFunc<u32, ()>,
    event: &Event,
) -> Result<u32> {
    let mut requests = SmallVec::new();
    Walk::Listing(&mut requests).put_event(event);
    let length = allocator::write_requests(memory.shadow.data_mut(&mut store), &requests)?;
    allocate.call(&mut store, length)?;
    let addresses: SmallVec<[u32; 32]> =
        allocator::read_addresses(memory.shadow.data(&store), length).collect();

    let granted = || requests.iter().zip(&addresses);
    ensure!(granted().all(|(request, at)| at & (request.align - 1) == 0), "a wrong address");
    memory.flag(&mut store, granted().map(|(it, &at)| at as usize..at as usize + it.size))?;
    let (memory, _) = memory.bytes(store.as_context_mut());
    Ok(Walk::Filling { memory, addresses: addresses.iter() }.put_event(event))
}

impl Walk<'_> {
    fn put_event(&mut self, event: &Event) -> u32 {
        let at = self.allocate(8, 80);
        self.put_bytes(at, event.id.as_bytes());
        self.put_option(at + 8, event.kind.as_deref().map(str::as_bytes));
        self.put_bytes(at + 20, event.topic.as_bytes());
        self.put_option(at + 28, event.key.as_deref());
        self.put_option(at + 40, event.payload.as_deref());
        self.put_list(at + 52, event.headers.iter(), 20, |walk, at, header| {
            walk.put_bytes(at, header.name.as_bytes());
            walk.put_option(at + 8, header.value);
        });
        self.put_list(at + 60, event.attributes.iter(), 16, |walk, at, (name, value)| {
            walk.put_bytes(at, name.as_bytes());
            walk.put_bytes(at + 8, value.as_bytes());
        });
        self.put(at + 72, &event.occurred_at.to_le_bytes());
        at as u32
    }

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

pub fn span(start: usize, length: usize) -> [u8; 8] {
    (start as u64 | (length as u64) << 32).to_le_bytes()
}
