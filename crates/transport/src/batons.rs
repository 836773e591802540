//! Blocks for payloads that change hands with their frame: the reader keeps a block, and writes its own next payload there.
//!
//! Reading moves a block's cache lines to the reader's core, so writing them again costs nothing, whereas a ring's lines
//! must first be taken back from the other core. An exchange, or a request and its reply, moves each line half as often.
//! Traffic that goes one way soon leaves all blocks with the reader, and carries on through the ring.

use crate::{Bytes, bytes_at};
use std::cell::Cell;

pub const BATONS: u8 = 16;

pub struct Batons {
    start: *mut u8,
    len: usize,
    /// The numbers of the blocks that this end holds, four bits each, the latest and warmest lowest.
    held: Cell<u64>,
    count: Cell<u8>,
}

impl Batons {
    /// # Safety
    /// The memory outlives this end, and is used only by it and by the end that has the other `side`, 0 or 1.
    pub unsafe fn new(memory: *mut [u8], side: usize) -> Self {
        let held = Cell::new([0x7654_3210, 0xfedc_ba98][side]);
        Self { start: memory.cast(), len: memory.len() / BATONS as usize, held, count: Cell::new(BATONS / 2) }
    }

    /// The block that a payload of `len` bytes would go in.
    #[inline(always)]
    pub fn next(&self, len: usize) -> Option<u8> {
        (self.count.get() > 0 && len <= self.len).then_some(self.held.get() as u8 % BATONS)
    }

    #[inline(always)]
    pub fn payload(&self, baton: u8, len: usize) -> &Bytes {
        // SAFETY: the range lies in the block, which lies in the memory.
        unsafe { bytes_at(self.start.add(usize::from(baton % BATONS) * self.len), len.min(self.len)) }
    }

    /// Gives up the block that `next` named.
    #[inline(always)]
    pub fn pass(&self) {
        self.held.set(self.held.get() >> 4);
        self.count.set(self.count.get() - 1);
    }

    #[inline(always)]
    pub fn keep(&self, baton: u8) {
        self.held.set(self.held.get() << 4 | u64::from(baton));
        self.count.set(self.count.get() + 1);
    }
}
