//! Memory for the copies of frames, of which the long pieces are used again.
//!
//! `malloc` would give a burst of them back to the system, and the next burst's page faults would cost more than its copies.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;

pub(crate) type Memory = Box<[MaybeUninit<u128>]>;

/// Lengths are rounded up to this. A piece of less is left to `malloc`.
const STEP: usize = 4 << 10;
/// The most bytes that are kept: as many as the rings of one pair have.
const BUDGET: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Spares {
    /// By their length in steps.
    pieces: RefCell<Vec<Vec<Memory>>>,
    bytes: Cell<usize>,
}

impl Spares {
    /// At least `len` bytes.
    pub fn take(&self, len: usize) -> Memory {
        let new = |len: usize| Box::new_uninit_slice(len.div_ceil(size_of::<u128>()));
        if len < STEP {
            return new(len);
        }
        let (steps, mut pieces) = (len.div_ceil(STEP), self.pieces.borrow_mut());
        let spare = pieces.iter_mut().take(2 * steps).skip(steps).find_map(Vec::pop);
        spare
            .inspect(|it| self.bytes.update(|bytes| bytes - size_of_val(&**it)))
            .unwrap_or_else(|| new(steps * STEP))
    }

    pub fn give_back(&self, memory: Memory) {
        let len = size_of_val(&*memory);
        if len >= STEP && self.bytes.get() + len <= BUDGET {
            let pieces = &mut *self.pieces.borrow_mut();
            pieces.resize_with(pieces.len().max(len / STEP + 1), Vec::new);
            pieces[len / STEP].push(memory);
            self.bytes.update(|bytes| bytes + len);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::LONGEST_PAYLOAD;

    #[test]
    fn a_piece_serves_a_similar_length_and_no_more_than_the_budget_is_kept() {
        let spares = Spares::default();
        let burst = Vec::from_iter((0..100).map(|_| spares.take(LONGEST_PAYLOAD)));
        let starts = Vec::from_iter(burst.iter().map(|it| it.as_ptr()));
        burst.into_iter().for_each(|it| spares.give_back(it));
        assert_eq!(spares.bytes.get(), BUDGET);
        assert_eq!(size_of_val(&*spares.take(STEP + 1)), 2 * STEP);
        assert!(size_of_val(&*spares.take(LONGEST_PAYLOAD + 1)) > LONGEST_PAYLOAD);
        assert_eq!(spares.bytes.get(), BUDGET);
        assert!(starts.contains(&spares.take(LONGEST_PAYLOAD - STEP).as_ptr()));
        assert_eq!(spares.bytes.get(), BUDGET - LONGEST_PAYLOAD);
    }
}
