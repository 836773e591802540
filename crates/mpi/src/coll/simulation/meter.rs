//! Counts the memory that each simulated rank allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Default)]
pub struct Meter {
    now: isize,
    peak: isize,
}

thread_local! {
    static RUNNING: Cell<Option<Meter>> = const { Cell::new(None) };
}

impl Meter {
    pub fn measure<R>(&mut self, work: impl FnOnce() -> R) -> R {
        RUNNING.set(Some(*self));
        let result = work();
        *self = RUNNING.take().expect("it has been put back");
        result
    }

    pub fn peak(&self) -> usize {
        self.peak as usize
    }
}

pub fn unmetered<R>(work: impl FnOnce() -> R) -> R {
    let meter = RUNNING.take();
    let result = work();
    RUNNING.set(meter);
    result
}

fn count(bytes: isize) {
    RUNNING.set(
        RUNNING.get().map(|Meter { now, peak }| Meter { now: now + bytes, peak: peak.max(now + bytes) }),
    );
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it is the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(start, layout) }
    }
}
