//! Which GPUs the ranks of this host use.
//!
//! Relaxed, except where it says otherwise: each value stands alone.

use super::Job;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tutti_sys::sync::{AtomicU8, AtomicU32};

#[derive(Default)]
pub(super) struct Gpus {
    /// How many ranks show one in their lines.
    users: AtomicU32,
    /// 0 until it is settled, and then 1 for no and 2 for yes.
    are_expected: AtomicU8,
}

impl Job {
    /// Only a rank's first counts. No GPU has the number 0.
    pub fn show_gpu(&self, rank: usize, gpu: u64) {
        if self.lines()[rank].gpu.compare_exchange(0, gpu, Relaxed, Relaxed).is_ok() {
            // Release pairs with `gpu_users`.
            self.header().gpus.users.fetch_add(1, Release);
        }
    }

    /// It changes whenever [`Self::gpus_in_use`] does.
    pub fn gpu_users(&self) -> u32 {
        // Acquire pairs with `show_gpu`.
        self.header().gpus.users.load(Acquire)
    }

    /// The ranks of this host that have shown a GPU, in order, each with that.
    pub fn gpus_in_use(&self) -> impl Iterator<Item = (usize, u64)> {
        let shown = self.local_ranks().iter().map(|&rank| (rank, self.lines()[rank].gpu.load(Relaxed)));
        shown.filter(|&(_, gpu)| gpu != 0)
    }

    /// The `guess` of the first rank of this host that asks, so that all have the same answer without a message.
    pub fn expects_gpus(&self, guess: impl FnOnce() -> bool) -> bool {
        let answer = &self.header().gpus.are_expected;
        if answer.load(Relaxed) == 0 {
            answer.compare_exchange(0, 1 + u8::from(guess()), Relaxed, Relaxed).ok();
        }
        answer.load(Relaxed) == 2
    }
}
