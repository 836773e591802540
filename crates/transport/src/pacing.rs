//! How long to pause between sending a frame through the fast box and the first look for an answer.
//!
//! A look that comes too early takes the line from the peer just before it writes there, which costs a transfer each
//! way. The best pause depends on the processor, on how far apart the cores are and on the program, so it is found by timing.

use std::cell::Cell;
use tutti_sys::arch::ticks;

/// In turns of [`spin`]. A pause that is a little too short gains nothing, and the best is the shortest of the others.
const PAUSES: [u8; 11] = [0, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24];
/// Frames of both directions count, so that the two ends try each pause at the same time.
const FRAMES_A_SAMPLE: u16 = 32;
const SAMPLES_A_ROUND: u16 = 2048;
/// A pause counts at its best sample, since the ends take a while to fall into step, and any sample may be interrupted.
const SAMPLES_A_TRIAL: u16 = 4;
/// A turn must save one part in so many, or chance would choose long pauses for a program that gains nothing by them.
const WORTH: u64 = 768;
/// After a pause, so many looks take the line as a store would. Two ends that both kept that up would pull it to and fro.
const OWNING_LOOKS: u8 = 32;

/// A turn takes some 10 ns. The processor's own pause is too long a step, at up to five times that.
#[inline(never)]
fn spin(turns: u8) {
    for _ in 0..32 * u32::from(turns) {
        std::hint::black_box(());
    }
}

#[derive(Default)]
pub struct Pacing {
    is_pinned: bool,
    pause: Cell<u8>,
    /// How many of the next looks take the line as a store would, so that this end's next frame finds it at hand.
    looks: Cell<u8>,
    frames: Cell<u16>,
    /// That of the latest frame sent, and when it began.
    sample: Cell<(u16, u64)>,
    /// The best score of this round's trials, and its pause.
    best: Cell<(u64, u8)>,
}

impl Pacing {
    pub fn new(pinned: Option<u8>) -> Self {
        Self { is_pinned: pinned.is_some(), pause: Cell::new(pinned.unwrap_or(0)), ..Self::default() }
    }

    #[inline(always)]
    pub fn count_taken(&self) {
        self.frames.update(|frames| frames.wrapping_add(1));
    }

    #[inline(always)]
    pub fn count_sent(&self) {
        self.count_taken();
        let sample = self.frames.get() / FRAMES_A_SAMPLE % SAMPLES_A_ROUND;
        if sample != self.sample.get().0 {
            self.begin(sample);
        }
        self.looks.set(if self.pause.get() > 0 { OWNING_LOOKS } else { 0 });
    }

    /// A round starts with the trials, and the best pause stays for the rest of it.
    #[cold]
    fn begin(&self, sample: u16) {
        let on_trial = |sample: u16| {
            PAUSES.get(usize::from(sample / SAMPLES_A_TRIAL)).copied().filter(|_| !self.is_pinned)
        };
        let (before, began) = self.sample.get();
        let now = if on_trial(before).or(on_trial(sample)).is_some() { ticks() } else { 0 };
        self.sample.set((sample, now));
        if sample < before || began == 0 {
            self.best.update(|(_, pause)| (u64::MAX, pause));
        }
        // An end that mostly receives may skip samples.
        if let Some(pause) = on_trial(before).filter(|_| before + 1 == sample) {
            let score = now.wrapping_sub(began).saturating_mul(WORTH + u64::from(pause));
            self.best.update(|best| best.min((score, pause)));
        }
        if !self.is_pinned {
            self.pause.set(on_trial(sample).unwrap_or(self.best.get().1));
        }
    }

    /// For before a look. Tells whether it should take the line as a store would.
    #[inline(always)]
    pub fn prepare(&self) -> bool {
        let looks = self.looks.get();
        if looks == 0 {
            return false;
        }
        if looks == OWNING_LOOKS {
            spin(self.pause.get());
        }
        self.looks.set(looks - 1);
        true
    }

    #[inline(always)]
    pub fn note_answer(&self) {
        self.looks.set(0);
    }
}
