//! How to look for the answer to an express frame.
//!
//! The peer can answer without a transfer only if it still has the line by then. A look that comes too early takes the line
//! away, and between cores that share no cache it also pays to fetch it for writing. The best pause and kind of look depend
//! on the processor, on how far apart the cores are at the moment and on the program, so each is timed now and then.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
struct Style {
    /// Before the first look.
    pauses: u8,
    /// The looks take the line as a store would.
    is_keen: bool,
}

const STYLES: [Style; 5] = [
    Style { pauses: 0, is_keen: false },
    Style { pauses: 2, is_keen: false },
    Style { pauses: 4, is_keen: false },
    Style { pauses: 7, is_keen: false },
    Style { pauses: 2, is_keen: true },
];
/// How many looks after a frame are keen. Two ends that both look keenly pull the line to and fro.
const KEEN_LOOKS: u8 = 32;
const FRAMES_A_TRIAL: u16 = 16;
/// Each style is tried twice in a round and counts at its best, so that one interrupt changes nothing.
const TRIALS: u16 = 2 * STYLES.len() as u16;
const FRAMES_A_ROUND: u16 = 4096;

pub struct Pacing {
    style: Cell<Style>,
    /// How many of the next looks follow the style.
    looks: Cell<u8>,
    frames: Cell<u16>,
    trial_began: Cell<Option<Instant>>,
    times: [Cell<Duration>; STYLES.len()],
}

impl Default for Pacing {
    fn default() -> Self {
        let (looks, frames, trial_began, times) = Default::default();
        Self { style: Cell::new(STYLES[0]), looks, frames, trial_began, times }
    }
}

impl Pacing {
    /// Notes that an express frame has been sent.
    #[inline(always)]
    pub fn expect_answer(&self) {
        let frames = (self.frames.get() + 1) % FRAMES_A_ROUND;
        self.frames.set(frames);
        if frames.is_multiple_of(FRAMES_A_TRIAL) && frames <= (TRIALS + 1) * FRAMES_A_TRIAL {
            self.next_trial(frames / FRAMES_A_TRIAL);
        }
        self.looks.set(if self.style.get().pauses > 0 { KEEN_LOOKS } else { 0 });
    }

    /// The trials count from 1. After the last, the best style stays for the rest of the round.
    #[cold]
    fn next_trial(&self, trial: u16) {
        let (now, style_of) = (Instant::now(), |trial: u16| usize::from(trial) % STYLES.len());
        match self.trial_began.replace(Some(now)) {
            Some(began) if trial > 1 => self.times[style_of(trial - 1)].update(|best| best.min(now - began)),
            _ => self.times.iter().for_each(|time| time.set(Duration::MAX)),
        }
        let best = || (0..STYLES.len()).min_by_key(|&style| self.times[style].get()).unwrap_or(0);
        if trial > 0 {
            self.style.set(STYLES[if trial > TRIALS { best() } else { style_of(trial) }]);
        }
    }

    /// Runs `look`, which is told whether to be keen and tells whether it found a frame.
    #[inline(always)]
    pub fn look(&self, look: impl Fn(bool) -> bool) -> bool {
        let has_found = look(self.looks.get() > 0 && self.prepare());
        if has_found {
            self.looks.set(0);
        }
        has_found
    }

    /// Pauses if this is the first look, and tells whether it is a keen one.
    #[inline(never)]
    fn prepare(&self) -> bool {
        let Style { pauses, is_keen } = self.style.get();
        if self.looks.get() == KEEN_LOOKS {
            (0..pauses).for_each(|_| std::hint::spin_loop());
        }
        self.looks.set(if is_keen { self.looks.get() - 1 } else { 0 });
        is_keen
    }
}
