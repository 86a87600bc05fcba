//! The tests' heap. It can refuse the host device's allocations, and spoils their bytes when they are freed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Nothing else in the tests is aligned like device memory.
const DEVICE_ALIGNMENT: usize = 256;

thread_local! {
    static REFUSALS: Cell<u32> = const { Cell::new(0) };
}

/// Has this thread's next `count` allocations of device memory fail. Those of 2 MiB or more are not seen.
pub fn refuse_next(count: u32) {
    REFUSALS.set(count);
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: the memory is `System`'s, and is written only while it is allocated.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() == DEVICE_ALIGNMENT && REFUSALS.replace(REFUSALS.get().saturating_sub(1)) > 0 {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            if layout.align() == DEVICE_ALIGNMENT {
                // Unless the address escapes, the compiler leaves out a write just before a free.
                address.write_bytes(0xDD, layout.size());
                std::hint::black_box(address);
            }
            System.dealloc(address, layout);
        }
    }
}
