//! The fast box: one cache line that carries the shortest frames of a pair, in both directions.
//!
//! A frame in a ring costs two transfers between cores: the writer takes the slot's line from the reader that watches
//! it, and the reader fetches it back. Here the answer goes into the line that has just brought the request.
//!
//! A frame has 16 bytes: its payload, and a label with the upper half of its second word. The rest of its two words, the
//! prefix, is one of four that both ends remember from earlier short frames, which went through the ring.

use crate::pacing::Pacing;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tutti_sys::sync::AtomicU64;

/// The longest payload.
pub const LONGEST: usize = 8;
/// Two, because a rank that leaves a barrier may enter the next before its peer has seen it in the first.
const ENTRIES: usize = 2;
const PREFIXES: usize = 4;
const RING_FRAMES_MASK: u32 = 0x3ff;

#[derive(Default)]
#[repr(C)]
struct Entry {
    label: AtomicU64,
    payload: AtomicU64,
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Line([[Entry; ENTRIES]; 2]);

/// From the bottom: the frame's number (8 bits), how many the writer has taken from the other direction (8), how many
/// frames went through the ring before it (10), the payload's length (4), the prefix (2), and the half word (32).
#[derive(Clone, Copy, Default)]
struct Label(u64);

impl Label {
    #[inline(always)]
    fn number(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    fn taken(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[inline(always)]
    fn with_taken(self, taken: u8) -> Self {
        Self(self.0 & !0xff00 | u64::from(taken) << 8)
    }
}

/// Its place among the four, and the prefix itself, which is never all ones.
#[inline(always)]
fn prefix([first, second]: [u64; 2]) -> (usize, [u64; 2]) {
    (first as usize % PREFIXES, [first, u64::from(second as u32)])
}

/// One process's end of the line.
pub struct FastBox {
    ours: *const [Entry; ENTRIES],
    theirs: *const [Entry; ENTRIES],
    /// The label of the latest frame sent.
    sent: Cell<Label>,
    /// How many frames the peer is known to have taken.
    delivered: Cell<u8>,
    taken: Cell<u8>,
    /// The peer's entries when they were last looked at. The line itself may be gone again a moment later.
    seen: [(Cell<Label>, Cell<u64>); ENTRIES],
    sent_prefixes: [Cell<[u64; 2]>; PREFIXES],
    taken_prefixes: [Cell<[u64; 2]>; PREFIXES],
    is_used_to_send: bool,
    pacing: Pacing,
}

impl FastBox {
    /// # Safety
    /// The line starts as zeros and outlives this end. The other end has `sides` the other way round. `pause`
    /// pins what [`Pacing`] would find.
    pub unsafe fn new(
        line: *const Line,
        sides: [usize; 2],
        is_used_to_send: bool,
        pause: Option<u8>,
    ) -> Self {
        // SAFETY: the caller's contract.
        let [ours, theirs] = sides.map(|side| unsafe { &raw const (*line).0[side] });
        let unknown = || [const { Cell::new([u64::MAX; 2]) }; PREFIXES];
        let (sent, delivered, taken, seen) = Default::default();
        Self {
            ours,
            theirs,
            sent,
            delivered,
            taken,
            seen,
            is_used_to_send,
            pacing: Pacing::new(pause),
            sent_prefixes: unknown(),
            taken_prefixes: unknown(),
        }
    }

    #[inline(always)]
    fn ours(&self, number: u8) -> &Entry {
        // SAFETY: the contract of `new`.
        unsafe { &(*self.ours)[number as usize % ENTRIES] }
    }

    #[inline(always)]
    pub fn sent(&self) -> u8 {
        self.sent.get().number()
    }

    #[inline(always)]
    pub fn taken(&self) -> u8 {
        self.taken.get()
    }

    /// Whether a short frame with these words can be sent now.
    #[inline(always)]
    pub fn admits(&self, words: [u64; 2]) -> bool {
        let (place, prefix) = prefix(words);
        let known = self.sent_prefixes[place].get();
        if known[0] != prefix[0] || known[1] != prefix[1] {
            return false;
        }
        let has_room = usize::from(self.sent().wrapping_sub(self.delivered.get())) < ENTRIES;
        if !has_room && self.sent.get().taken() != self.taken() {
            // Otherwise both ends could wait for ever to hear that their entries are free.
            self.publish(self.sent.get());
        }
        has_room
    }

    /// Sends a frame that is admitted, and that follows `ring_frames` frames of the ring.
    #[inline(always)]
    pub fn send(&self, words: [u64; 2], len: usize, payload: u64, ring_frames: u32) {
        let number = self.sent().wrapping_add(1);
        self.ours(number).payload.store(payload, Relaxed);
        let middle =
            u64::from(ring_frames & RING_FRAMES_MASK) | (len as u64) << 10 | (prefix(words).0 as u64) << 14;
        self.publish(Label(u64::from(number) | middle << 16 | words[1] >> 32 << 32));
        self.pacing.count_sent();
    }

    #[inline(always)]
    fn publish(&self, label: Label) {
        self.sent.set(label.with_taken(self.taken()));
        // Pairs with the loads in `look`, for the payload and for the entries that are free again.
        self.ours(label.number()).label.store(self.sent.get().0, Release);
    }

    /// Notes a short frame that was sent through the ring.
    #[inline(always)]
    pub fn learn_sent(&self, words: [u64; 2]) {
        let (place, prefix) = prefix(words);
        if self.is_used_to_send {
            self.sent_prefixes[place].set(prefix);
        }
    }

    #[inline(always)]
    pub fn learn_taken(&self, words: [u64; 2]) {
        let (place, prefix) = prefix(words);
        self.taken_prefixes[place].set(prefix);
    }

    #[inline(always)]
    fn next(&self) -> Option<(Label, u64)> {
        let number = self.taken().wrapping_add(1);
        let (label, payload) = &self.seen[number as usize % ENTRIES];
        (label.get().number() == number).then(|| (label.get(), payload.get()))
    }

    /// Whether a frame has come.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.next().is_some() || self.look()
    }

    #[inline(always)]
    fn look(&self) -> bool {
        // SAFETY: the contract of `new`.
        let theirs = unsafe { &*self.theirs };
        if self.pacing.prepare() {
            // It changes nothing, but takes the line as a store would.
            _ = theirs[0].label.compare_exchange(0, 0, Relaxed, Relaxed);
        }
        // Pairs with the store in `publish`.
        let labels = [Label(theirs[0].label.load(Acquire)), Label(theirs[1].label.load(Acquire))];
        if labels[0].0 == self.seen[0].0.get().0 && labels[1].0 == self.seen[1].0.get().0 {
            return false;
        }
        for index in 0..ENTRIES {
            let (entry, label, seen) = (&theirs[index], labels[index], &self.seen[index]);
            seen.0.set(label);
            seen.1.set(entry.payload.load(Relaxed));
            // The older entry may tell of fewer, and by any amount once a later one has been taken.
            let is_current = label.number().wrapping_sub(self.taken()) as i8 >= 0;
            if is_current && usize::from(label.taken().wrapping_sub(self.delivered.get())) <= ENTRIES {
                self.delivered.set(label.taken());
            }
        }
        self.next().is_some()
    }

    /// The words, payload and length of the frame that `is_ready` found, if it follows `ring_frames` frames of the ring.
    #[inline(always)]
    pub fn peek(&self, ring_frames: u32) -> Option<([u64; 3], usize)> {
        let (Label(label), payload) = self.next()?;
        let [first, second] = self.taken_prefixes[(label >> 30) as usize % PREFIXES].get();
        let is_next = ((label >> 16) as u32 ^ ring_frames) & RING_FRAMES_MASK == 0;
        is_next.then_some(([first, second | label >> 32 << 32, payload], (label >> 26) as usize & 0xf))
    }

    #[inline(always)]
    pub fn release(&self) {
        self.taken.set(self.taken().wrapping_add(1));
        self.pacing.count_taken();
        self.pacing.note_answer();
    }
}
