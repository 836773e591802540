//! The library's own allocator: `malloc`, behind a few blocks of each small size that are kept for reuse.
//!
//! Making and freeing a request's task, a datatype or a communicator is mostly allocation. Only the first thread that
//! called MPI uses the kept blocks, so they need no lock. The program's allocations are not touched.

use crate::thread;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use tutti_sys::memory::may_fail;

const STEP: usize = 64;
const CLASSES: usize = 64;
const KEPT: u8 = 8;
const ALIGNMENT: usize = 16;

/// Rust would raise `SIGABRT` for a null block, with no word of the limit.
#[inline(always)]
fn granted(block: *mut u8, len: usize) -> *mut u8 {
    #[cold]
    fn refused(len: usize) {
        if may_fail() {
            return;
        }
        let mut text = std::io::Cursor::new([0; 200]);
        write!(text, "the library cannot go on: there is no memory for {len} more bytes").ok();
        if let Some(limit) = tutti_sys::segment::address_limit() {
            write!(text, "; `ulimit -v` allows {} KiB in all", limit >> 10).ok();
        }
        let text = str::from_utf8(&text.get_ref()[..text.position() as usize]).unwrap_or_default();
        // A failure during the report must not start another.
        tutti_sys::memory::fallibly(|| crate::report::end_job_with(text))
    }
    if block.is_null() {
        refused(len);
    } else {
        // No tool sees all of the writes that will fill it.
        tutti_sys::sanitizer::define(block.addr(), len);
    }
    block
}

/// Apart from `alloc`, so that the rest of that is short enough to be inlined.
///
/// # Safety
/// The size is not 0.
#[inline(never)]
unsafe fn allocate_anew(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's contract.
    granted(unsafe { System.alloc(layout) }, layout.size())
}

pub struct Recycler {
    /// For each size, a list that is chained through the blocks' first words, and its length.
    lists: [(Cell<*mut u8>, Cell<u8>); CLASSES],
}

// SAFETY: one thread alone uses the lists.
unsafe impl Sync for Recycler {}

impl Recycler {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self { lists: [const { (Cell::new(std::ptr::null_mut()), Cell::new(0)) }; CLASSES] }
    }

    /// The class of a small block, and what the system is asked for.
    #[inline(always)]
    fn classify(layout: Layout) -> (Option<usize>, Layout) {
        let class = layout.size().wrapping_sub(1) / STEP;
        if class >= CLASSES || layout.align() > ALIGNMENT {
            return (None, layout);
        }
        // SAFETY: the alignment is a power of two, and the size is small.
        (Some(class), unsafe { Layout::from_size_align_unchecked((class + 1) * STEP, ALIGNMENT) })
    }
}

// SAFETY: every block comes from `System` with the layout that `classify` gives, and goes back with the same.
unsafe impl GlobalAlloc for Recycler {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (class, layout) = Self::classify(layout);
        match class.filter(|_| thread::is_first()).map(|class| &self.lists[class]) {
            Some((first, len)) if len.get() > 0 => {
                len.set(len.get() - 1);
                // SAFETY: a kept block starts with the address of the next.
                first.replace(unsafe { first.get().cast::<*mut u8>().read() })
            }
            // SAFETY: the size is not 0.
            _ => unsafe { allocate_anew(layout) },
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (class, layout) = Self::classify(layout);
        match class.filter(|_| thread::is_first()).map(|class| &self.lists[class]) {
            Some((first, len)) if len.get() < KEPT => {
                len.set(len.get() + 1);
                // SAFETY: the block is ours again, and holds a pointer.
                unsafe { block.cast::<*mut u8>().write(first.replace(block)) }
            }
            // SAFETY: the implementation's contract.
            _ => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0.
        granted(unsafe { System.alloc_zeroed(Self::classify(layout).1) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller gives a valid size, and rounding it changes nothing about how `System` aligns the block.
        unsafe {
            let new = Self::classify(Layout::from_size_align_unchecked(new_size, layout.align())).1;
            granted(System.realloc(block, Self::classify(layout).1, new.size()), new_size)
        }
    }
}
