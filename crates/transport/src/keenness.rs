//! Whether to fetch the express line for writing when looking for an answer.
//!
//! It pays only if the answer can be written before the peer takes the line back, which takes the time of a transfer.
//! That is long enough between cores that share no cache, and too short between those that do. Ranks and virtual cores
//! move, so the distance is measured now and then.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How many looks after a frame expect its answer. Two ends that both look keenly pull the line to and fro.
const LOOKS: u8 = 32;
const PAUSES: u8 = 2;
const FRAMES_A_MEASUREMENT: u8 = 64;
/// A look that fetches the line from a far core takes longer than this, the clock included.
const FAR: Duration = Duration::from_nanos(110);
/// Measurements vote, so that one interrupt changes nothing.
const VOTES: u8 = 3;

#[derive(Default)]
pub struct Keenness {
    looks: Cell<u8>,
    is_measuring: Cell<bool>,
    votes_for_far: Cell<u8>,
}

impl Keenness {
    /// Notes that the express frame with this number has been sent.
    #[inline(always)]
    pub fn expect_answer(&self, number: u8) {
        self.is_measuring.set(number.is_multiple_of(FRAMES_A_MEASUREMENT));
        self.looks.set(if self.is_measuring.get() || self.votes_for_far.get() > VOTES / 2 {
            LOOKS
        } else {
            0
        });
    }

    /// Runs `look`, which is told whether to be keen and tells whether it found a frame.
    #[inline(always)]
    pub fn look(&self, look: impl Fn(bool) -> bool) -> bool {
        if self.looks.get() == 0 { look(false) } else { self.look_keenly(|| look(true)) }
    }

    #[inline(never)]
    fn look_keenly(&self, look: impl Fn() -> bool) -> bool {
        if self.looks.get() == LOOKS {
            // The peer needs a moment with the line to write its answer.
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
        }
        let began = self.is_measuring.get().then(Instant::now);
        let has_found = look();
        self.looks.set(if has_found { 0 } else { self.looks.get() - 1 });
        if let Some(began) = began.filter(|_| has_found) {
            let votes = self.votes_for_far.get();
            self.votes_for_far.set(if began.elapsed() > FAR {
                VOTES.min(votes + 1)
            } else {
                votes.saturating_sub(1)
            });
        }
        has_found
    }
}
