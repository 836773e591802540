//! What waits to be sent to one peer, and the choice between sending at once and waiting for more.
//!
//! A system call costs as much as fifty short frames, so those of a burst are held and share one. The first of a burst
//! leaves at once. The rest leave with the next poll, or by the network thread if the program has turned to other things.
//! That is late, so each such miss doubles the number that leave at once, for a while. If the latest bursts have all had
//! several frames and there has been no miss, the first is held too.

use super::inbox::Label;
use crate::{Bytes, Span, bytes_at};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// With this many bytes of frames waiting, the link has no room.
const FULL: usize = 256 << 10;
const PARTS_A_CALL: usize = 32;
/// Frames that follow each other more closely than this are a burst.
const BURST_GAP: Duration = Duration::from_micros(3);
const FEWEST_PROMPT: u32 = 1;
/// After so many bursts in a row with several frames, the next is taken to have several too.
const STREAK_TO_HOLD: u32 = 8;
/// Held frames leave when they or their bulk transfers are this long. Over a fabric the frames take a send of their own, which
/// should be little beside that of their data.
const MOST_HELD: usize = 32 << 10;
const MOST_HELD_BULKS: usize = 2 << 20;
/// Held frames are overdue when none has joined them for this long.
const OVERDUE: Duration = Duration::from_micros(200);
const MISS_REMEMBERED: Duration = Duration::from_secs(1);

/// The bytes of a bulk transfer, and the token of its completion.
pub type Loan = (Span, Option<u64>);

struct Bulk {
    /// How many bytes of frames lie between it and the bulk transfer before it.
    after: usize,
    sent: usize,
    loan: Loan,
}

pub struct Outbox {
    /// From `start` on, they have yet to be sent.
    frames: Vec<u8>,
    start: usize,
    bulks: VecDeque<Bulk>,
    bulks_len: usize,
    /// The bytes of frames since the last bulk transfer.
    trailing: usize,
    is_held: bool,
    /// The frames of the present burst, and how many of them leave at once.
    burst: u32,
    prompt: u32,
    /// How many bursts in a row have had several frames.
    streak: u32,
    last_frame: Instant,
    last_miss: Instant,
}

impl Outbox {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            frames: Vec::new(),
            start: 0,
            bulks: VecDeque::new(),
            bulks_len: 0,
            trailing: 0,
            is_held: false,
            burst: 0,
            prompt: FEWEST_PROMPT,
            streak: 0,
            last_frame: now,
            last_miss: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.bulks.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() - self.start >= FULL
    }

    /// Whether it waits by choice, and not for the carrier.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// `fill` writes the payload in its place. A loan is not empty.
    pub fn push(
        &mut self,
        kind: u8,
        words: &[u64],
        len: usize,
        fill: impl FnOnce(&Bytes),
        bulk: Option<Loan>,
    ) {
        if self.start >= FULL {
            // Whole words, so that payloads stay aligned.
            self.frames.drain(..self.start / 8 * 8);
            self.start %= 8;
        }
        let label = Label { kind, words: words.len() as u8, has_bulk: bulk.is_some(), len: len as u32 };
        let end = self.frames.len() + label.frame_len();
        self.frames.reserve(label.frame_len());
        self.frames.extend(label.to_bytes());
        words.iter().for_each(|word| self.frames.extend(word.to_le_bytes()));
        // SAFETY: the room has been reserved, and `fill` writes all of it.
        unsafe {
            fill(bytes_at(self.frames.spare_capacity_mut().as_mut_ptr().cast(), len));
            self.frames.set_len(self.frames.len() + len);
        }
        self.frames.resize(end, 0);
        self.trailing += label.frame_len();
        if let Some(loan) = bulk {
            self.bulks_len += loan.0.len();
            self.bulks.push_back(Bulk { after: std::mem::take(&mut self.trailing), sent: 0, loan });
        }
    }

    /// Decides whether the frame that has just been pushed waits for others.
    pub fn holds(&mut self, begins_burst: bool) -> bool {
        let now = Instant::now();
        let is_burst = now - std::mem::replace(&mut self.last_frame, now) < BURST_GAP && !begins_burst;
        if !is_burst {
            // Data that is in the caller's memory takes the kernel longer than a system call does, and should start early.
            self.streak =
                if self.burst > 1 && self.bulks.is_empty() { self.streak.saturating_add(1) } else { 0 };
        }
        self.burst = if is_burst { self.burst.saturating_add(1) } else { 1 };
        if self.prompt > FEWEST_PROMPT && now - self.last_miss > MISS_REMEMBERED {
            (self.prompt, self.last_miss) = (self.prompt / 2, now);
        }
        let expects_more = self.streak >= STREAK_TO_HOLD && self.prompt == FEWEST_PROMPT;
        self.is_held = (self.burst > self.prompt || expects_more)
            && self.frames.len() < MOST_HELD
            && self.bulks_len < MOST_HELD_BULKS;
        self.is_held
    }

    /// The time in the carrier is no gap in a burst.
    pub fn resume_burst(&mut self) {
        self.last_frame = Instant::now();
    }

    /// For the network thread: whether to send now.
    pub fn is_due(&mut self) -> bool {
        if self.is_held && self.last_frame.elapsed() > OVERDUE {
            (self.is_held, self.prompt, self.last_miss) =
                (false, self.prompt.saturating_mul(2), Instant::now());
        }
        !self.is_held
    }

    /// Lets go of the frames that were held.
    pub fn release(&mut self) -> &mut Self {
        self.is_held = false;
        self
    }

    /// Moves the oldest frame to `packet`, and as many more as `room` holds. If that is all, no byte is copied.
    pub fn take_frames(&mut self, packet: &mut Vec<u8>, room: usize) {
        let waiting = &self.frames[self.start..];
        let frame_len = |at: usize| Some(Label::parse(*waiting[at..].first_chunk()?).ok()?.frame_len());
        let mut len = if waiting.len() <= room { waiting.len() } else { 0 };
        while let Some(more) = frame_len(len).filter(|more| len == 0 || len + more <= room) {
            len += more;
        }
        packet.clear();
        if len == self.frames.len() {
            std::mem::swap(packet, &mut self.frames);
        } else {
            packet.extend_from_slice(&waiting[..len]);
            self.skip(len);
        }
        let mut left = len;
        for after in self.bulks.iter_mut().map(|bulk| &mut bulk.after).chain([&mut self.trailing]) {
            let passed = left.min(*after);
            (*after, left) = (*after - passed, left - passed);
            if left == 0 {
                break;
            }
        }
    }

    /// The oldest bulk transfer, if its frame has been taken.
    pub fn take_bulk(&mut self) -> Option<Loan> {
        let loan = self.bulks.pop_front_if(|bulk| bulk.after == 0)?.loan;
        self.bulks_len -= loan.0.len();
        Some(loan)
    }

    /// Takes back the memory of a packet that is not needed any more, so that each outbox grows by its own frames alone.
    pub fn reuse(&mut self, packet: &mut Vec<u8>) {
        packet.clear();
        if self.frames.is_empty() {
            std::mem::swap(packet, &mut self.frames);
        }
    }

    /// Sends as much of the stream as `send` takes, and tells whether that was anything.
    pub fn flush(&mut self, returned: &mut Vec<Loan>, mut send: impl FnMut(&[&[u8]]) -> usize) -> bool {
        let mut has_sent = false;
        while !self.is_empty() {
            let parts = self.parts();
            let (sent, total) = (send(&parts), parts.iter().map(|part| part.len()).sum());
            drop(parts);
            self.consume(sent, returned);
            has_sent |= sent > 0;
            if sent < total {
                break;
            }
        }
        has_sent
    }

    fn parts(&self) -> SmallVec<[&[u8]; PARTS_A_CALL]> {
        let (mut parts, mut frames) = (SmallVec::new(), &self.frames[self.start..]);
        for bulk in &self.bulks {
            let bytes = frames.split_off(..bulk.after).expect("the frames before a bulk transfer are there");
            parts.extend((!bytes.is_empty()).then_some(bytes));
            // SAFETY: the contract of `Span::new`.
            parts.push(&unsafe { &*bulk.loan.0.as_ptr() }[bulk.sent..]);
            if parts.len() + 2 > PARTS_A_CALL {
                return parts;
            }
        }
        parts.extend((!frames.is_empty()).then_some(frames));
        parts
    }

    fn consume(&mut self, mut sent: usize, returned: &mut Vec<Loan>) {
        while let Some(bulk) = self.bulks.front_mut().filter(|_| sent > 0) {
            let of_frames = sent.min(bulk.after);
            let of_bulk = (sent - of_frames).min(bulk.loan.0.len() - bulk.sent);
            bulk.sent += of_bulk;
            bulk.after -= of_frames;
            self.start += of_frames;
            self.bulks_len -= of_bulk;
            sent -= of_frames + of_bulk;
            returned
                .extend(self.bulks.pop_front_if(|bulk| bulk.sent == bulk.loan.0.len()).map(|bulk| bulk.loan));
        }
        self.trailing -= sent;
        self.skip(sent);
    }

    fn skip(&mut self, len: usize) {
        self.start += len;
        if self.start == self.frames.len() {
            self.frames.clear();
            self.start = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::inbox::{Garbled, Inbox, MOST_AHEAD, Packet};
    use super::*;
    use crate::ring::WORDS;
    use crate::{LANDED, LONGEST_PAYLOAD};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::io::Read;

    /// The kind, the words, the payload and the bulk transfer.
    type Frame = (u8, Vec<u64>, Vec<u8>, Vec<u8>);

    fn frames() -> impl Strategy<Value = Vec<Frame>> {
        let bytes = |most| prop_oneof![Just(Vec::new()), vec(any::<u8>(), 0..most)];
        let with_length = |(kind, mut words, payload, bulk): Frame| {
            words.extend((!bulk.is_empty()).then_some(bulk.len() as u64));
            (kind, words, payload, bulk)
        };
        vec((0..LANDED, vec(any::<u64>(), 0..WORDS), bytes(90), bytes(1500)).prop_map(with_length), 0..8)
    }

    fn outbox_of(frames: &[Frame]) -> Outbox {
        let mut outbox = Outbox::new();
        for (kind, words, payload, bulk) in frames {
            let owner = std::sync::Arc::new(bulk.clone());
            // SAFETY: the owner keeps the bytes, and an outbox only reads them.
            let span = unsafe { crate::Span::new(owner.as_ptr().cast_mut(), bulk.len(), Some(owner)) };
            let fill = |out: &Bytes| out.iter().zip(payload).for_each(|(out, byte)| out.set(*byte));
            outbox.push(*kind, words, payload.len(), fill, (!bulk.is_empty()).then_some((span, None)));
        }
        outbox
    }

    /// The frames as they come out of packets with this much room.
    fn through_packets(frames: &[Frame], room: usize) -> Vec<Frame> {
        let (mut outbox, mut inbox, mut bytes, mut frames) =
            (outbox_of(frames), Inbox::default(), vec![], vec![]);
        while !outbox.is_empty() {
            outbox.take_frames(&mut bytes, room);
            let mut packet = Packet::with_room(bytes.len());
            packet.len = bytes.len();
            packet.bytes().copy_from_slice(&bytes);
            inbox.exchange(packet);
            while let Some((label, words)) = inbox.peek().unwrap() {
                let loan = label.has_bulk.then(|| outbox.take_bulk().unwrap());
                // SAFETY: the span keeps its bytes.
                let bulk = loan.map_or(Vec::new(), |(span, _)| unsafe { &*span.as_ptr() }.to_vec());
                frames.push((
                    label.kind,
                    words[..label.words.into()].to_vec(),
                    inbox.payload(label).to_vec(),
                    bulk,
                ));
                inbox.release(label);
            }
            assert!(outbox.take_bulk().is_none());
        }
        frames
    }

    /// The stream of the frames, through a carrier that takes `bite` bytes at a time.
    fn written(frames: &[Frame], bite: usize) -> Vec<u8> {
        let (mut outbox, mut stream, mut returned) = (outbox_of(frames), Vec::new(), Vec::new());
        while !outbox.is_empty() {
            outbox.flush(&mut returned, |parts| {
                let before = stream.len();
                stream.extend(parts.iter().copied().flatten().take(bite));
                stream.len() - before
            });
        }
        assert_eq!(returned.len(), frames.iter().filter(|frame| !frame.3.is_empty()).count());
        stream
    }

    fn parsed(mut stream: &[u8], bite: usize) -> Result<Vec<Frame>, Garbled> {
        let (mut inbox, mut frames) = (Inbox::default(), Vec::new());
        loop {
            while let Some((label, words)) = inbox.peek()? {
                let (words, payload) = (words[..label.words.into()].to_vec(), inbox.payload(label).to_vec());
                inbox.release(label);
                let mut bulk =
                    vec![0; if label.has_bulk { words[words.len() - 1].min(1500) as usize } else { 0 }];
                let taken = inbox.take(&mut bulk);
                _ = stream.read(&mut bulk[taken..]).unwrap();
                frames.push((label.kind, words, payload, bulk));
            }
            assert!(inbox.capacity() <= LONGEST_PAYLOAD + MOST_AHEAD + 64);
            let read = |room: &mut [u8]| (&mut stream).take(bite as u64).read(room).unwrap();
            if inbox.fill(read) == 0 {
                return Ok(frames);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn frames_survive_any_cuts(frames in frames(), out in 1..3000usize, back in 1..3000usize) {
            prop_assert_eq!(parsed(&written(&frames, out), back), Ok(frames));
        }

        #[test]
        fn packets_hold_whole_frames_and_no_bulk_gets_ahead(frames in frames(), room in 0..1500usize) {
            prop_assert_eq!(through_packets(&frames, room), frames);
        }

        #[test]
        fn a_damaged_stream_is_refused_or_bounded(
            frames in frames(),
            damage in vec((0..200usize, any::<u8>()), 1..6),
            bite in 1..3000usize,
        ) {
            let mut stream = written(&frames, usize::MAX);
            stream.resize(stream.len().max(200), 0);
            damage.into_iter().for_each(|(at, byte)| stream[at] = byte);
            for (_, words, payload, _) in parsed(&stream, bite).unwrap_or_default() {
                prop_assert!(words.len() <= WORDS && payload.len() <= stream.len());
            }
        }
    }

    #[test]
    fn a_length_is_refused_before_room_is_made() {
        let label = Label { kind: 0, words: 0, has_bulk: false, len: LONGEST_PAYLOAD as u32 + 1 };
        assert_eq!(parsed(&label.to_bytes(), 8), Err(Garbled));
    }
}
