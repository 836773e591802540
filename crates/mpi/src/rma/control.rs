//! The words that the origins of a mapped target agree through: its lock, and the guards of its accumulates.

use crate::Result;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use tutti_sys::arch::LineAligned;
use tutti_sys::sync::{AtomicBool, AtomicU64};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockType {
    Shared,
    Exclusive,
}

impl LockType {
    /// One word counts exclusive locks in its lower half and shared ones in its upper half. A carry acts as a shared
    /// lock that comes and goes with the exclusive one that caused it, so it holds nobody back.
    #[inline(always)]
    fn step(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }
}

/// A place in the queue for a lock.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    lock: LockType,
    before: u64,
}

/// One cache line, which starts as zeros. A target has one for each guard, and its lock is that of the first.
///
/// The lock serves in order of arrival, and shared requests that arrive in a row hold it together.
#[derive(Default)]
#[repr(C)]
pub(super) struct Control {
    _line: LineAligned,
    requests: AtomicU64,
    releases: AtomicU64,
    /// A bit for the ranks, modulo 64, that wait and may fall asleep.
    waiters: AtomicU64,
    guard: AtomicBool,
}

impl Control {
    pub const WAITER_BITS: usize = u64::BITS as usize;

    #[inline(always)]
    pub fn request(&self, lock: LockType) -> Ticket {
        Ticket { lock, before: self.requests.fetch_add(lock.step(), Relaxed) }
    }

    #[inline(always)]
    pub fn admits(&self, ticket: Ticket) -> bool {
        // Pairs with the addition in `release`.
        let outstanding = self.releases.load(SeqCst) ^ ticket.before;
        if ticket.lock == LockType::Shared { outstanding as u32 == 0 } else { outstanding == 0 }
    }

    /// Like `admits`, and has the next `release` name `rank` otherwise.
    pub fn admits_or_notes(&self, ticket: Ticket, rank: usize) -> bool {
        let bit = 1 << (rank % Self::WAITER_BITS);
        // With the load in `admits`, both pair with `release`: it sees the bit, or this sees the release.
        if self.waiters.load(SeqCst) & bit == 0 {
            self.waiters.fetch_or(bit, SeqCst);
        }
        self.admits(ticket)
    }

    /// Gives the bits of the ranks to wake.
    #[inline(always)]
    pub fn release(&self, lock: LockType) -> u64 {
        // All three pair with `admits_or_notes`.
        self.releases.fetch_add(lock.step(), SeqCst);
        if self.waiters.load(SeqCst) == 0 { 0 } else { self.waiters.swap(0, SeqCst) }
    }
}

/// A target's memory is cut into equal stripes, each with a guard. So accumulates on different stripes run side by side.
#[derive(Clone, Copy)]
pub(super) struct Guards {
    lines: &'static [Control],
    /// The logarithm of a stripe's length.
    shift: u32,
}

impl Guards {
    const MOST: usize = 64;
    /// Taking the guard of a shorter stripe would take longer than updating it.
    const SHORTEST_STRIPE: usize = 4 << 10;

    fn shift_for(size: usize) -> u32 {
        size.div_ceil(Self::MOST).max(Self::SHORTEST_STRIPE).next_power_of_two().ilog2()
    }

    fn count_for(size: usize) -> usize {
        (size.saturating_sub(1) >> Self::shift_for(size)) + 1
    }

    /// What the lines take for a memory of `size` bytes.
    pub fn bytes_for(size: usize) -> usize {
        Self::count_for(size) * size_of::<Control>()
    }

    /// # Safety
    /// The lines for a memory of `size` bytes are at `start` for as long as the value is used.
    pub unsafe fn at(start: *const Control, size: usize) -> Self {
        // SAFETY: the caller's contract.
        let lines = unsafe { std::slice::from_raw_parts(start, Self::count_for(size)) };
        Self { lines, shift: Self::shift_for(size) }
    }

    /// For memory that no other process updates. The object lock keeps the threads apart.
    pub fn unshared() -> Self {
        static LINE: LazyLock<Control> = LazyLock::new(Control::default);
        Self { lines: std::slice::from_ref(&LINE), shift: usize::BITS - 1 }
    }

    #[inline(always)]
    pub fn lock(self) -> &'static Control {
        &self.lines[0]
    }

    /// Runs `work`, which is short and waits for nothing, apart from any other that has one of the `bytes`. `await_free` gets the
    /// test for a guard that is taken.
    #[inline(always)]
    pub fn around(
        self,
        bytes: Range<usize>,
        await_free: impl Fn(&dyn Fn() -> bool) -> Result,
        work: impl FnOnce(),
    ) -> Result {
        // All take their guards in ascending order, so none wait for each other in a circle.
        let lines = &self.lines[bytes.start >> self.shift..((bytes.end - 1) >> self.shift) + 1];
        for line in lines {
            // Pairs with the store below.
            while line.guard.swap(true, Acquire) {
                // Only a broken window fails here. Whoever then waits for the earlier guards fails too.
                await_free(&|| !line.guard.load(Relaxed))?;
            }
        }
        work();
        // Pairs with the swap above.
        lines.iter().for_each(|line| line.guard.store(false, Release));
        Ok(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::VecDeque;

    proptest! {
        #[test]
        fn bytes_share_a_guard_if_they_overlap_and_not_if_they_are_far_apart(
            size in 1..1usize << 22, places in any::<[prop::sample::Index; 3]>()
        ) {
            let lines = Vec::from_iter((0..Guards::count_for(size)).map(|_| Control::default()));
            // SAFETY: those are the lines, and they outlast the value.
            let guards = unsafe { Guards::at(lines.as_ptr(), size) };
            let [one, other, byte] = places.map(|place| place.index(size));
            let (bytes, mut is_held) = (one.min(other)..one.max(other) + 1, false);
            guards.around(bytes.clone(), |_| unreachable!(), || is_held = lines[byte >> guards.shift].guard.load(Relaxed)).unwrap();
            let distance = bytes.start.saturating_sub(byte).max(byte.saturating_sub(bytes.end - 1));
            prop_assert!(is_held && distance < 4096.max(size / 32) || !is_held && distance > 0);
            prop_assert!(lines.len() <= Guards::MOST && lines.iter().all(|line| !line.guard.load(Relaxed)));
        }
        /// Each step requests a lock, or releases the oldest. Both counts are about to wrap.
        #[test]
        fn admits_in_order_of_arrival(shared in 0..8u64, exclusive in 0..8u64, steps in prop::collection::vec(0..3, 0..60)) {
            let (control, mut queue) = (Control::default(), VecDeque::<Ticket>::new());
            let start = !(shared << 32 | exclusive);
            control.requests.store(start, Relaxed);
            control.releases.store(start, Relaxed);
            for step in steps {
                match step {
                    0 => queue.push_back(control.request(LockType::Shared)),
                    1 => queue.push_back(control.request(LockType::Exclusive)),
                    _ => _ = queue.pop_front().map(|oldest| control.release(oldest.lock)),
                }
                let holders = queue.iter().take_while(|ticket| ticket.lock == LockType::Shared).count().max(1);
                for (place, &ticket) in queue.iter().enumerate() {
                    prop_assert_eq!(control.admits(ticket), place < holders);
                }
            }
        }
    }
}
