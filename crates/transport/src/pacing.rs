//! How to send a brief frame, and how to look for its answer.
//!
//! On the express line, the peer can answer without a transfer only if it still has the line by then. A look that comes too
//! early takes the line away, and between cores that share no cache it also pays to fetch it for writing. Where both ends do
//! much between two frames, the rings are faster. All that depends on the processor, on how far apart the cores are at the
//! moment and on the program, so each style is timed now and then.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Plain,
    /// It takes the line as a store would.
    Keen,
    /// Frames go through the ring.
    Elsewhere,
}

/// The pauses before the first look, and the kind of look.
type Style = (u8, Look);

const STYLES: [Style; 9] = [
    (0, Look::Plain),
    (2, Look::Plain),
    (4, Look::Plain),
    (7, Look::Plain),
    (2, Look::Keen),
    (4, Look::Keen),
    (8, Look::Keen),
    (12, Look::Keen),
    (0, Look::Elsewhere),
];
/// How many looks after a frame are keen. Two ends that both look keenly pull the line to and fro.
const KEEN_LOOKS: u8 = 32;
/// Frames of both directions count, so that the two ends try each style at the same time.
const FRAMES_A_STRETCH: u16 = 32;
const STRETCHES_A_ROUND: u16 = 1024;
/// A style counts at its best, since the two ends take a while to fall into step, and any stretch may be interrupted.
const STRETCHES_A_STYLE: u16 = 4;
/// These follow the first stretch of a round.
const TRIALS: u16 = STRETCHES_A_STYLE * STYLES.len() as u16;
/// A pause must save one part in so many, or else chance would choose long ones for a program that gains nothing by them.
const PAUSES_WORTH: u32 = 256;

pub struct Pacing {
    style: Cell<Style>,
    /// How many of the next looks follow the style.
    looks: Cell<u8>,
    frames: Cell<u16>,
    /// That of the latest frame sent.
    stretch: Cell<u16>,
    trial_began: Cell<Option<Instant>>,
    times: [Cell<Option<Duration>>; STYLES.len()],
}

impl Default for Pacing {
    fn default() -> Self {
        let (looks, frames, stretch, trial_began, times) = Default::default();
        Self { style: Cell::new(STYLES[0]), looks, frames, stretch, trial_began, times }
    }
}

impl Pacing {
    #[inline(always)]
    pub fn wants_line(&self) -> bool {
        self.style.get().1 != Look::Elsewhere
    }

    #[inline(always)]
    pub fn count_taken(&self) {
        self.frames.update(|frames| frames.wrapping_add(1));
    }

    /// It comes after the frame has left, since the peer takes the line back soon.
    #[inline(always)]
    pub fn count_sent(&self) {
        self.count_taken();
        let stretch = self.frames.get() / FRAMES_A_STRETCH % STRETCHES_A_ROUND;
        if stretch != self.stretch.get() {
            self.begin(stretch);
        }
    }

    /// Notes that an express frame has been sent.
    #[inline(always)]
    pub fn expect_answer(&self) {
        self.looks.set(if self.style.get().0 > 0 { KEEN_LOOKS } else { 0 });
    }

    /// After the last trial, the best style stays for the rest of the round.
    #[cold]
    fn begin(&self, stretch: u16) {
        let (before, style_of) =
            (self.stretch.replace(stretch), |trial: u16| usize::from((trial - 1) / STRETCHES_A_STYLE));
        let is_trial = (1..=TRIALS).contains(&stretch);
        if !is_trial && self.trial_began.get().is_none() {
            return;
        }
        let now = Instant::now();
        // An end that mostly receives may skip stretches.
        if let Some(began) =
            self.trial_began.replace(is_trial.then_some(now)).filter(|_| before + 1 == stretch)
        {
            self.times[style_of(before)].update(|best| best.into_iter().chain([now - began]).min());
        }
        let score = |(time, style): (&Cell<Option<Duration>>, Style)| {
            Some((time.take()?.saturating_mul(PAUSES_WORTH + u32::from(style.0)), style))
        };
        let best = || self.times.iter().zip(STYLES).filter_map(score).min_by_key(|it| it.0).map(|it| it.1);
        self.style.set(if is_trial { STYLES[style_of(stretch)] } else { best().unwrap_or(STYLES[0]) });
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
        let (pauses, look) = self.style.get();
        if self.looks.get() == KEEN_LOOKS {
            (0..pauses).for_each(|_| std::hint::spin_loop());
        }
        self.looks.set(if look == Look::Keen { self.looks.get() - 1 } else { 0 });
        look == Look::Keen
    }
}
