//! An allocator that serves the first allocations from a static block. Growing the memory of a
//! fresh instance would cost the host two system calls, more than a typical handler costs in all.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::{Cell, UnsafeCell},
};

const SIZE: usize = 32 * 1024;

#[global_allocator]
static ARENA: Arena =
    Arena { used: Cell::new(0), live: Cell::new(0), bytes: UnsafeCell::new([0; SIZE]) };

#[repr(C)]
struct Arena {
    used: Cell<usize>,
    /// Allocations not yet freed. At zero the block starts over.
    live: Cell<usize>,
    bytes: UnsafeCell<[u8; SIZE]>,
}

// SAFETY: this module is built only for WebAssembly without threads.
unsafe impl Sync for Arena {}

// SAFETY: a range of the block is handed out again only after every allocation in it is freed,
// and whatever lies outside the block belongs to `System`.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = self.bytes.get().cast::<u8>();
        let start =
            (block.addr() + self.used.get()).next_multiple_of(layout.align()) - block.addr();
        if start.saturating_add(layout.size()) > SIZE {
            return unsafe { System.alloc(layout) };
        }
        self.used.set(start + layout.size());
        self.live.set(self.live.get() + 1);
        block.wrapping_add(start)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !self.holds(pointer) {
            return unsafe { System.dealloc(pointer, layout) };
        }
        self.live.set(self.live.get() - 1);
        if self.live.get() == 0 {
            self.used.set(0);
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            if !self.holds(pointer) {
                return System.realloc(pointer, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(pointer, layout.size().min(size));
                self.dealloc(pointer, layout);
            }
            moved
        }
    }
}

impl Arena {
    fn holds(&self, pointer: *mut u8) -> bool {
        pointer.addr().wrapping_sub(self.bytes.get().addr()) < SIZE
    }
}
