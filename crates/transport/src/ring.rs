//! A queue of frames from one process to one other.
//!
//! Every frame takes one cache line, a slot, whose first word says that it is ready: a small message crosses between
//! cores in a single transfer. A payload that does not fit there goes into a separate payload buffer, so that old
//! payloads can never be mistaken for a ready word, and nothing needs clearing.

use crate::{Bytes, bytes_at};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tutti_sys::arch::{prefetch_to_read, prefetch_to_write};
use tutti_sys::sync::AtomicU64;

pub(crate) const LINE: u32 = 64;
pub const WORDS: usize = 7;
pub type Words = [Cell<u64>; WORDS];
/// The writer takes a slot from the reader's cache this many frames early, so that a burst does not wait for each.
const SLOTS_AHEAD: u32 = 12;
/// Slots go back in batches. A writer that waits for each one would pull the credit's line and the slots' from the reader.
const CREDITS_PER_PASS: u32 = 8;
/// More frames in a row than this are a stream, and no exchange.
const LONG_BURST: u32 = 4;

/// Short payloads keep to this fraction of the payload buffer while the reader keeps up, so that the rest takes no page faults
/// and no room in the caches. A payload is short if that fraction holds as many.
const WARM_FRACTION: u32 = 8;

/// How long a payload may be and still lie in the slot, after that many words.
pub const fn inline_room(words: usize) -> usize {
    8 * (WORDS - words)
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot {
    pub(crate) label: AtomicU64,
    pub(crate) words: Words,
}

impl Slot {
    #[inline(always)]
    pub(crate) fn start(&self) -> *mut u8 {
        self.words.as_ptr().cast_mut().cast()
    }
}

/// A slot's first word: a stamp that counts frames (16 bits), two marks for the layer above (16), and the
/// payload's place (8) and length (24).
#[derive(Clone, Copy)]
struct Label(u64);

pub type Marks = [u8; 2];

/// Places up to `WORDS` are in the slot, after that many words.
pub(crate) const IN_BUFFER: u8 = WORDS as u8 + 1;
/// In the payload buffer too, but at its start.
const AT_START: u8 = IN_BUFFER + 1;
/// Places from here on are the writer's numbers for memory outside the ring.
const ELSEWHERE: u8 = AT_START + 1;

impl Label {
    #[inline(always)]
    fn new(frames_before: u32, marks: Marks, place: u8, len: usize) -> Self {
        let lower =
            u64::from(Self::stamp(frames_before)) | u64::from(marks[0]) << 16 | u64::from(marks[1]) << 24;
        Self(lower | u64::from(place) << 32 | (len as u64) << 40)
    }

    /// Differs from the zeros of fresh memory, and from the stamp of the previous pass through the ring.
    #[inline(always)]
    fn stamp(frames_before: u32) -> u16 {
        frames_before.wrapping_add(1) as u16
    }
}

/// How many frames and bytes of the payload buffer have passed. Both wrap round.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    pub frames: u32,
    pub bytes: u32,
}

impl Position {
    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        Self { frames: word as u32, bytes: (word >> 32) as u32 }
    }

    #[inline(always)]
    pub fn to_word(self) -> u64 {
        u64::from(self.frames) | u64::from(self.bytes) << 32
    }
}

/// Where a ring lies.
#[derive(Clone, Copy)]
pub struct Ring {
    /// The reader's position, which the writer looks at only when it runs out of room.
    credit: *const AtomicU64,
    slots: *const Slot,
    buffer: *mut u8,
    pub(crate) slot_count: u32,
    pub(crate) buffer_len: u32,
}

impl Ring {
    /// # Safety
    /// The memory starts as zeros, outlives the ring, and is used by one [`Writer`] and one [`Reader`] alone, or by one FIFO.
    pub unsafe fn new(credit: *const AtomicU64, slots: *const [Slot], buffer: *mut [u8]) -> Self {
        assert!(slots.len().is_power_of_two() && slots.len() < 1 << 16 && buffer.len().is_power_of_two());
        Self {
            credit,
            slots: slots.cast(),
            buffer: buffer.cast(),
            slot_count: slots.len() as u32,
            buffer_len: buffer.len() as u32,
        }
    }

    #[inline(always)]
    pub(crate) fn credit(&self) -> &AtomicU64 {
        // SAFETY: the contract of `new`.
        unsafe { &*self.credit }
    }

    #[inline(always)]
    pub(crate) fn slot(&self, frames: u32) -> &Slot {
        // SAFETY: the contract of `new`, and the mask keeps the index in range.
        unsafe { &*self.slots.add((frames & (self.slot_count - 1)) as usize) }
    }

    /// The payload of `len` bytes that follows position `bytes`, and the position after it. A payload never wraps.
    #[inline(always)]
    pub(crate) fn allot(&self, bytes: u32, len: usize) -> (&Bytes, u32) {
        assert!(len <= self.buffer_len as usize / 2);
        let (at, padded) = (bytes & (self.buffer_len - 1), (len as u32).next_multiple_of(LINE));
        let (at, skipped) = if at + padded <= self.buffer_len { (at, 0) } else { (0, self.buffer_len - at) };
        // SAFETY: the range lies in the payload buffer.
        (unsafe { bytes_at(self.buffer.add(at as usize), len) }, bytes.wrapping_add(skipped + padded))
    }

    /// The first position from `bytes` on that is at the start of the payload buffer.
    #[inline(always)]
    fn next_start(&self, bytes: u32) -> u32 {
        bytes.wrapping_add(self.buffer_len - 1) & !(self.buffer_len - 1)
    }

    /// Whether the reader tells of its step from one position to the next.
    #[inline(always)]
    pub(crate) fn is_credit_due(&self, before: Position, after: Position) -> bool {
        after.bytes != before.bytes || after.frames & ((self.slot_count - 1) / CREDITS_PER_PASS) == 0
    }
}

pub struct Writer {
    ring: Ring,
    written: Cell<Position>,
    /// The reader's position when it was last looked at.
    read: Cell<Position>,
    /// How many bytes had been written when the writer last asked whether it may go back to the start of the payload buffer.
    asked_at: Cell<u32>,
}

impl Writer {
    pub fn new(ring: Ring) -> Self {
        Self { ring, written: Cell::default(), read: Cell::default(), asked_at: Cell::default() }
    }

    #[inline(always)]
    pub fn frames(&self) -> u32 {
        self.written.get().frames
    }

    /// Writes a frame, if there is room. `fill` writes the payload, of at most half the payload buffer, in its place.
    ///
    /// `elsewhere` is a place outside the ring, by its number and its memory. Such a payload takes its room in the
    /// payload buffer all the same, which bounds how much of that memory one slow reader can hold.
    #[inline(always)]
    pub fn write<const N: usize>(
        &self,
        marks: Marks,
        words: [u64; N],
        len: usize,
        elsewhere: Option<(u8, &Bytes)>,
        fill: impl FnOnce(&Bytes),
    ) -> bool {
        let written = self.written.get();
        let (place, payload, bytes) = if len <= inline_room(N) && elsewhere.is_none() {
            let after_words = self.ring.slot(written.frames).start().wrapping_add(8 * N);
            // SAFETY: the payload fits in the slot.
            (N as u8, unsafe { bytes_at(after_words, len) }, written.bytes)
        } else if elsewhere.is_none() && self.is_beyond_warm(len) && self.may_start_over() {
            let (in_buffer, bytes) = self.ring.allot(self.read.get().bytes, len);
            (AT_START, in_buffer, bytes)
        } else {
            let (in_buffer, bytes) = self.ring.allot(written.bytes, len);
            elsewhere
                .map_or((IN_BUFFER, in_buffer, bytes), |(place, payload)| (ELSEWHERE + place, payload, bytes))
        };
        if !self.has_room(bytes) {
            return false;
        }
        fill(payload);
        self.publish(Label::new(written.frames, marks, place, len), words, bytes);
        true
    }

    #[inline(always)]
    fn is_beyond_warm(&self, len: usize) -> bool {
        let warm = self.ring.buffer_len / WARM_FRACTION;
        self.written.get().bytes.wrapping_sub(self.asked_at.get()) >= warm
            && len <= (warm / WARM_FRACTION) as usize
    }

    /// Whether the reader has released all payloads, and a slot is free. It then counts as at the next start of the buffer.
    #[cold]
    fn may_start_over(&self) -> bool {
        let (written, read) = (self.written.get(), self.fetch_credit());
        let may =
            read.bytes == written.bytes && written.frames.wrapping_sub(read.frames) < self.ring.slot_count;
        let bytes = if may { self.ring.next_start(written.bytes) } else { written.bytes };
        self.asked_at.set(bytes);
        if may {
            self.read.set(Position { bytes, ..read });
        }
        may
    }

    /// Whether one more frame fits, which takes the payload buffer up to position `bytes`.
    #[inline(always)]
    fn has_room(&self, bytes: u32) -> bool {
        let fits = |read: Position| {
            self.written.get().frames.wrapping_sub(read.frames) < self.ring.slot_count
                && bytes.wrapping_sub(read.bytes) <= self.ring.buffer_len
        };
        fits(self.read.get()) || fits(self.fetch_credit())
    }

    #[cold]
    fn fetch_credit(&self) -> Position {
        // Pairs with the store in `Reader::release`.
        let credit = Position::from_word(self.ring.credit().load(Acquire));
        // The reader hears only with the frame that the writer has gone back to the start.
        let is_behind = (credit.bytes.wrapping_sub(self.read.get().bytes) as i32) < 0;
        self.read
            .set(Position { bytes: if is_behind { self.read.get().bytes } else { credit.bytes }, ..credit });
        self.read.get()
    }

    #[inline(always)]
    fn publish<const N: usize>(&self, label: Label, words: [u64; N], bytes: u32) {
        const { assert!(N <= WORDS) };
        let frames = self.written.get().frames;
        let slot = self.ring.slot(frames);
        // SAFETY: the reader has released this slot, and does not look past the label until the store below.
        unsafe { slot.start().cast::<[u64; N]>().write(words) };
        // Pairs with the load in `Reader::peek`.
        slot.label.store(label.0, Release);
        self.written.set(Position { frames: frames.wrapping_add(1), bytes });
        prefetch_to_write(self.ring.slot(frames.wrapping_add(SLOTS_AHEAD)));
    }
}

pub enum Payload<'a> {
    Here(&'a Bytes),
    Elsewhere { place: u8, len: usize },
}

/// The oldest frame of a ring. It stays there until it is released.
pub struct Head<'a> {
    pub marks: Marks,
    pub payload: Payload<'a>,
    pub len: usize,
    /// After how many words the payload lies in the slot. More than there are, if it lies elsewhere.
    pub inline_after: u8,
    pub words: &'a Words,
    pub receipt: Receipt,
}

/// What releases a frame.
#[derive(Clone, Copy, Default)]
pub struct Receipt(Position);

pub struct Reader {
    ring: Ring,
    read: Cell<Position>,
    /// How many frames have been read since this end last sent one.
    burst: Cell<u32>,
}

impl Reader {
    pub fn new(ring: Ring) -> Self {
        Self { ring, read: Cell::default(), burst: Cell::default() }
    }

    #[inline(always)]
    pub fn end_burst(&self) {
        self.burst.set(0);
    }

    #[inline(always)]
    pub fn frames(&self) -> u32 {
        self.read.get().frames
    }

    /// Starts fetching the slot after the oldest frame's.
    #[inline(always)]
    pub fn prefetch_next(&self) {
        prefetch_to_read(self.ring.slot(self.frames().wrapping_add(1)));
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        let frames = self.read.get().frames;
        self.ring.slot(frames).label.load(Relaxed) as u16 == Label::stamp(frames)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Head<'_>> {
        let read = self.read.get();
        let slot = self.ring.slot(read.frames);
        // Pairs with the store in `Writer::publish`.
        let label = slot.label.load(Acquire);
        if label as u16 != Label::stamp(read.frames) {
            return None;
        }
        let marks = [(label >> 16) as u8, (label >> 24) as u8];
        let (place, len) = ((label >> 32) as u8, (label >> 40) as usize);
        let (payload, bytes) = if place < IN_BUFFER {
            // SAFETY: the writer chose this place because the payload fits in the slot.
            let payload = unsafe { bytes_at(slot.start().add(8 * place as usize), len) };
            (Payload::Here(payload), read.bytes)
        } else {
            let from = if place == AT_START { self.ring.next_start(read.bytes) } else { read.bytes };
            let (payload, bytes) = self.ring.allot(from, len);
            match place {
                IN_BUFFER | AT_START => (Payload::Here(payload), bytes),
                _ => (Payload::Elsewhere { place: place - ELSEWHERE, len }, bytes),
            }
        };
        let receipt = Receipt(Position { frames: read.frames.wrapping_add(1), bytes });
        Some(Head { marks, payload, len, inline_after: place, words: &slot.words, receipt })
    }

    /// Gives the frame's room back to the writer.
    #[inline(always)]
    pub fn release(&self, Receipt(after): Receipt) {
        let before = self.read.replace(after);
        self.burst.update(|frames| frames.saturating_add(1));
        if self.burst.get() > LONG_BURST && after.bytes == before.bytes {
            // The store takes the writer's copy of the line away. Some processors ignore its prefetch while it has one.
            // SAFETY: the frame has been read, and its slot is not the writer's before the credit below.
            unsafe { self.ring.slot(before.frames).start().cast::<u64>().write_volatile(0) };
        }
        if self.ring.is_credit_due(before, after) {
            // Pairs with the load in `Writer::fetch_credit`.
            self.ring.credit().store(after.to_word(), Release);
        }
    }
}
