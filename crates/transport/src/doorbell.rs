//! Waking a process that sleeps, at the cost of one cached load when it does not.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
use tutti_sys::sync::{AtomicU32, fence};

const IS_ARMED: u32 = 1;

/// A sleeper arms its bell, looks for work again, and then sleeps. A waker publishes work and then rings.
///
/// Both need a fence between their store and their load. A real one would stall every send until its cache line has
/// crossed to the other core, so the sleeper pays instead: it goes on looking for far longer than a store can stay in
/// a store buffer, and it sleeps with a time limit, so that even a missed ring would only be late.
#[derive(Default)]
#[repr(transparent)]
pub struct Doorbell(AtomicU32);

/// The state of the bell when it was armed. It changes with every ring, so several threads can sleep on one bell.
#[derive(Clone, Copy)]
pub struct Armed(u32);

impl Doorbell {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn arm(&self) -> Armed {
        // Pairs with the exchange in `wake`.
        let armed = Armed(self.0.fetch_or(IS_ARMED, Acquire) | IS_ARMED);
        // Wakers can see the armed bell before this thread looks for work again.
        fence(SeqCst);
        armed
    }

    pub fn has_rung(&self, armed: Armed) -> bool {
        // Pairs with the exchange in `wake`.
        self.0.load(Acquire) != armed.0
    }

    #[cfg(not(loom))]
    pub fn sleep(&self, armed: Armed, limit: std::time::Duration) {
        tutti_sys::futex::wait(&self.0, armed.0, limit);
    }

    /// Whether a waker that has published work needs to ring.
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        self.state() & IS_ARMED != 0
    }

    #[inline(always)]
    pub fn ring(&self) {
        let state = self.state();
        if state & IS_ARMED != 0 {
            self.wake(state);
        }
    }

    /// A ring that no sleeper can miss, for a waker that can afford the fence.
    pub fn ring_surely(&self) {
        // Pairs with the fence in `arm`: the sleeper sees the work, or this end sees the bell armed.
        fence(SeqCst);
        self.ring();
    }

    #[inline(always)]
    fn state(&self) -> u32 {
        // It only keeps the compiler from moving the load ahead of the work, so a ring can be missed.
        compiler_fence(SeqCst);
        self.0.load(Relaxed)
    }

    #[cold]
    #[inline(never)]
    fn wake(&self, state: u32) {
        // Pairs with `has_rung` and `arm`. If it fails, another waker has ended this state.
        if self.0.compare_exchange(state, state.wrapping_add(1), Release, Relaxed).is_ok() {
            #[cfg(not(loom))]
            tutti_sys::futex::wake_all(&self.0);
        }
    }
}
