//! Waking a process that sleeps, at the cost of one cached load when it does not.

use crate::sync::{AtomicU32, fence, light_fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

const ARMED: u32 = 1;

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
pub struct Ticket(u32);

impl Doorbell {
    pub fn arm(&self) -> Ticket {
        // Pairs with the exchange in `wake`.
        let ticket = Ticket(self.0.fetch_or(ARMED, Acquire) | ARMED);
        // Pairs with the fence in `ring`.
        fence(SeqCst);
        ticket
    }

    pub fn has_rung(&self, ticket: Ticket) -> bool {
        // Pairs with the exchange in `wake`.
        self.0.load(Acquire) != ticket.0
    }

    #[cfg(not(loom))]
    pub fn sleep(&self, ticket: Ticket, limit: std::time::Duration) {
        tutti_sys::futex::wait(&self.0, ticket.0, limit);
    }

    /// Whether a waker that has published work needs to ring.
    #[inline(always)]
    pub fn is_armed(&self) -> bool {
        // Pairs with the fence in `arm`.
        light_fence(SeqCst);
        self.0.load(Relaxed) & ARMED != 0
    }

    #[inline(always)]
    pub fn ring(&self) {
        // Pairs with the fence in `arm`.
        light_fence(SeqCst);
        let state = self.0.load(Relaxed);
        if state & ARMED != 0 {
            self.wake(state);
        }
    }

    #[cold]
    fn wake(&self, state: u32) {
        // Pairs with `has_rung` and `arm`. If it fails, another waker has ended this ticket.
        if self.0.compare_exchange(state, state.wrapping_add(1), Release, Relaxed).is_ok() {
            #[cfg(not(loom))]
            tutti_sys::futex::wake_all(&self.0);
        }
    }
}
