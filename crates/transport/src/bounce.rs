//! Bounce buffers, which change hands with their frame: the reader keeps the buffer, and writes its own next payload there.
//!
//! Reading moves a buffer's cache lines to the reader's core, so writing them again costs nothing, whereas a ring's lines
//! must first be taken back from the other core. An exchange, or a request and its reply, moves each line half as often.
//! Traffic that goes one way soon leaves all buffers with the reader, and carries on through the ring.
//!
//! A buffer is a run of blocks, the lowest that its writer holds in the half that it has last read from. So few are in use, the
//! fragments of a message lie end to end, and the two messages of an exchange lie apart. That matters because the processor's
//! prefetcher runs on past each fragment: between distant cores, gaps cost a third of the speed.

use crate::ring::LINE;
use crate::{Bytes, bytes_at};
use std::cell::Cell;

pub const BOUNCE_BLOCKS: u8 = u64::BITS as u8;
pub const MOST_BLOCKS_A_BUFFER: usize = 4;
const HALVES: [u64; 2] = [u32::MAX as u64, !(u32::MAX as u64)];
/// Payloads of up to half a block keep to these, so that a burst of them takes few page faults.
const FOR_SHORT_PAYLOADS: u64 = 0x0000_00ff_0000_00ff;

#[derive(Clone, Copy)]
pub struct Blocks {
    first: u8,
    count: u8,
}

impl Blocks {
    #[inline(always)]
    fn bits(self) -> u64 {
        ((1 << self.count) - 1) << self.first
    }
}

pub struct BounceBuffers {
    start: *mut u8,
    block_bits: u32,
    /// The longest payload that this end sends in one.
    longest: usize,
    /// A bit for each block that this end holds.
    held: Cell<u64>,
    latest_half: Cell<u64>,
}

impl BounceBuffers {
    /// # Safety
    /// The memory outlives this end, and is used only by it and by the end that has the other `side`, 0 or 1.
    pub unsafe fn new(memory: *mut [u8], side: usize, is_used_to_send: bool) -> Self {
        assert!(memory.len() >= usize::from(BOUNCE_BLOCKS) * LINE as usize, "a block has whole lines");
        let block_bits = (memory.len() / usize::from(BOUNCE_BLOCKS)).ilog2();
        let longest = if is_used_to_send { MOST_BLOCKS_A_BUFFER << block_bits } else { 0 };
        let half = HALVES[side];
        Self { start: memory.cast(), block_bits, longest, held: half.into(), latest_half: half.into() }
    }

    pub fn block_len(&self) -> usize {
        1 << self.block_bits
    }

    /// The first block of the buffer that a payload of `len` bytes would go in. The payload is not empty.
    #[inline(always)]
    pub fn next(&self, len: usize) -> Option<u8> {
        let allowed = if len <= self.block_len() / 2 { FOR_SHORT_PAYLOADS } else { u64::MAX };
        let mut firsts = if len <= self.longest { self.held.get() & allowed } else { 0 };
        let mut left = len;
        while left > self.block_len() && firsts != 0 {
            (firsts, left) = (firsts & firsts >> 1, left - self.block_len());
        }
        let preferred = firsts & self.latest_half.get();
        (firsts != 0).then_some(if preferred != 0 { preferred } else { firsts }.trailing_zeros() as u8)
    }

    /// Whether such a payload would go in a buffer if this end held more blocks.
    pub fn lacks(&self, len: usize) -> bool {
        len <= self.longest && self.next(len).is_none()
    }

    #[inline(always)]
    pub fn payload(&self, first: u8, len: usize) -> &Bytes {
        let first = first % BOUNCE_BLOCKS;
        let room = usize::from(BOUNCE_BLOCKS - first) << self.block_bits;
        // SAFETY: the range ends with the last block at the latest.
        unsafe { bytes_at(self.start.add(usize::from(first) << self.block_bits), len.min(room)) }
    }

    #[inline(always)]
    pub fn blocks(&self, first: u8, len: usize) -> Blocks {
        Blocks { first, count: ((len + self.block_len() - 1) >> self.block_bits) as u8 }
    }

    /// Gives up a buffer that `next` has named.
    #[inline(always)]
    pub fn pass(&self, blocks: Blocks) {
        self.held.set(self.held.get() & !blocks.bits());
    }

    #[inline(always)]
    pub fn keep(&self, blocks: Blocks) {
        self.held.set(self.held.get() | blocks.bits());
        self.latest_half.set(HALVES[usize::from(blocks.first >= BOUNCE_BLOCKS / 2)]);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const BLOCK: usize = 64;

    fn ends(memory: &mut [u8]) -> [BounceBuffers; 2] {
        let memory = &raw mut *memory;
        // SAFETY: each test keeps the memory, and leaves it to these two.
        [0, 1].map(|side| unsafe { BounceBuffers::new(memory, side, true) })
    }

    fn pass(from: &BounceBuffers, to: &BounceBuffers, len: usize) -> Option<u8> {
        let first = from.next(len)?;
        from.pass(from.blocks(first, len));
        to.keep(to.blocks(first, len));
        Some(first)
    }

    #[test]
    fn fragments_lie_end_to_end_and_the_answer_goes_in_the_same_blocks() {
        let mut memory = [0; BLOCK * BOUNCE_BLOCKS as usize];
        let [one, other] = &ends(&mut memory);
        for (from, to) in [(one, other), (other, one), (one, other)] {
            let firsts = [2 * BLOCK, 2 * BLOCK, 2 * BLOCK + 1, BLOCK].map(|len| pass(from, to, len));
            assert_eq!(firsts, [0, 2, 4, 7].map(Some));
        }
    }

    #[test]
    fn the_messages_of_an_exchange_stay_in_different_halves() {
        let mut memory = [0; BLOCK * BOUNCE_BLOCKS as usize];
        let (ends, len) = (ends(&mut memory), 3 * BLOCK);
        for expected in [[0, 32], [32, 0], [0, 32]] {
            assert_eq!(ends.each_ref().map(|end| end.next(len)), expected.map(Some));
            for side in 0..2 {
                ends[side].pass(ends[side].blocks(expected[side], len));
                ends[side].keep(ends[side].blocks(expected[1 - side], len));
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn an_end_writes_only_in_blocks_that_it_holds(
            frames in prop::collection::vec((0..2usize, BLOCK / 2 + 1..=MOST_BLOCKS_A_BUFFER * BLOCK), 0..200)
        ) {
            let mut memory = [0; BLOCK * BOUNCE_BLOCKS as usize];
            let ends = ends(&mut memory);
            let mut holders = Vec::from_iter((0..BOUNCE_BLOCKS).map(|block| usize::from(block >= BOUNCE_BLOCKS / 2)));
            for (side, len) in frames {
                let blocks = len.div_ceil(BLOCK);
                let is_held = |run: &[usize]| run.iter().all(|&holder| holder == side);
                match pass(&ends[side], &ends[1 - side], len) {
                    None => prop_assert!(!holders.windows(blocks).any(is_held)),
                    Some(first) => {
                        let run = &mut holders[first.into()..][..blocks];
                        prop_assert!(is_held(run));
                        run.fill(1 - side);
                    }
                }
            }
        }
    }
}
