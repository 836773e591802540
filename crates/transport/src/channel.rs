//! Frames in both directions between two processes, in order: two rings, a fast box and bounce buffers.

use crate::bounce::{BOUNCE_BLOCKS, Blocks, BounceBuffers};
use crate::fast_box::{self, FastBox};

use crate::ring::{self, Payload, Reader, Ring, Words, Writer};
use crate::{Bytes, bytes_at};
use std::cell::Cell;

const NOTHING: *const Bytes = &[];

/// Frames of this kind, with two words and a payload of up to 8 bytes, may go through the fast box.
pub const FAST_KIND: u8 = 0;

/// A bounce buffer this short is read sooner from the shared cache than from its writer's. A longer one, or a stream
/// through the ring, would lose more time to the pushing than that gains.
const HANDED_OVER: usize = 1 << 10;

pub struct Channel {
    writer: Writer,
    reader: Reader,
    fast_box: FastBox,
    bounce_buffers: BounceBuffers,
    /// The short bounce buffer that was sent last, until a frame is read. An answer is likely to come in it.
    expected: Cell<*const Bytes>,
    /// The words and payload of the fast box's frame that is being read.
    unpacked: Words,
}

/// The oldest frame of a channel. It stays there until it is released.
pub struct Head<'a> {
    pub kind: u8,
    /// Those beyond the number that was sent are meaningless.
    pub words: &'a Words,
    pub payload: Payload<'a>,
    pub receipt: Receipt,
}

/// What releases a frame.
#[derive(Clone, Copy, Default)]
pub struct Receipt {
    ring: ring::Receipt,
    source: Source,
}

#[derive(Clone, Copy, Default)]
enum Source {
    #[default]
    FastBox,
    Ring,
    /// The ring, although the frame would have fitted the fast box.
    RingForFastBox,
    BounceBuffer(Blocks),
}

impl Channel {
    pub fn new(outgoing: Ring, incoming: Ring, fast_box: FastBox, bounce_buffers: BounceBuffers) -> Self {
        Self {
            expected: NOTHING.into(),
            writer: Writer::new(outgoing),
            reader: Reader::new(incoming),
            fast_box,
            bounce_buffers,
            unpacked: Default::default(),
        }
    }

    /// Sends a frame, if there is room. `fill` writes the payload in its place.
    #[inline(always)]
    pub fn write<const N: usize>(
        &self,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl FnOnce(&Bytes),
    ) -> bool {
        let short =
            <[u64; 2]>::try_from(&words[..]).ok().filter(|_| kind == FAST_KIND && len <= fast_box::LONGEST);
        if let Some(words) = short
            && self.fast_box.admits(words)
        {
            let mut payload = 0u64;
            // SAFETY: such a payload fits the variable.
            fill(unsafe { bytes_at((&raw mut payload).cast(), len) });
            self.fast_box.send(words, len, payload, self.writer.frames());
            self.reader.end_burst();

            return true;
        }
        self.reader.end_burst();
        let bounce = if len > ring::inline_room(N) { self.bounce_buffers.next(len) } else { None };
        let elsewhere = bounce.map(|bounce| (bounce, self.bounce_buffers.payload(bounce, len)));
        if let Some((_, [.., last])) = elsewhere {
            // If the payload before was a line shorter, the peer still has this one, and the frame would wait for it.
            tutti_sys::arch::prefetch_to_write(last);
        }
        if !self.writer.write([kind, self.fast_box.sent()], words, len, elsewhere, fill) {
            return false;
        }
        if let Some((first, payload)) = elsewhere {
            self.bounce_buffers.pass(self.bounce_buffers.blocks(first, len));
            if len <= HANDED_OVER {
                self.expected.set(payload);
                payload.iter().step_by(64).for_each(|byte| tutti_sys::arch::hand_over(byte));
            }
        } else if let Some(words) = short {
            self.fast_box.learn_sent(words);
        }

        true
    }

    /// Sends a frame whose payload has been written at the caller's `place`, if there is room.
    pub fn write_elsewhere<const N: usize>(&self, kind: u8, words: [u64; N], len: usize, place: u8) -> bool {
        self.writer.write(
            [kind, self.fast_box.sent()],
            words,
            len,
            Some((BOUNCE_BLOCKS + place, &[])),
            |_| (),
        )
    }

    pub fn bounce_block_len(&self) -> usize {
        self.bounce_buffers.block_len()
    }

    pub fn lacks_bounce_buffer(&self, len: usize) -> bool {
        self.bounce_buffers.lacks(len)
    }

    /// A number that changes as frames pass, either way.
    pub fn frames(&self) -> u32 {
        let short = u32::from(self.fast_box.sent()) + u32::from(self.fast_box.taken());
        self.writer.frames().wrapping_add(self.reader.frames()).wrapping_add(short)
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready() || self.fast_box.is_ready()
    }

    /// Each frame says how many of the other path's came before it, which restores their order.
    #[inline(always)]
    pub fn peek(&self) -> Option<Head<'_>> {
        // Fetched with each look, the payload comes side by side with its slot, and not after it.
        let expected = self.expected.get();
        for at in (0..expected.len()).step_by(64) {
            tutti_sys::arch::prefetch_to_read(expected.cast::<u8>().wrapping_add(at));
        }
        if let Some(head) = self.reader.peek().filter(|head| head.marks[1] == self.fast_box.taken()) {
            // Fetching a payload takes as long as fetching the next slot, so the two go side by side.
            if head.len > ring::inline_room(0) {
                self.reader.prefetch_next();
            }
            let kind = head.marks[0];
            let (payload, source) = match head.payload {
                Payload::Elsewhere { place, len } if place < BOUNCE_BLOCKS => {
                    let blocks = self.bounce_buffers.blocks(place, len);
                    (Payload::Here(self.bounce_buffers.payload(place, len)), Source::BounceBuffer(blocks))
                }
                Payload::Elsewhere { place, len } => {
                    (Payload::Elsewhere { place: place - BOUNCE_BLOCKS, len }, Source::Ring)
                }
                here if head.len <= fast_box::LONGEST && kind == FAST_KIND && head.inline_after == 2 => {
                    (here, Source::RingForFastBox)
                }
                here => (here, Source::Ring),
            };
            let receipt = Receipt { ring: head.receipt, source };
            return Some(Head { kind, words: head.words, payload, receipt });
        }
        if !self.fast_box.is_ready() {
            return None;
        }
        let ([first, second, payload], len) = self.fast_box.peek(self.reader.frames())?;
        // One by one, since a loop becomes a call to `memcpy`.
        self.unpacked[0].set(first);
        self.unpacked[1].set(second);
        self.unpacked[2].set(payload);
        // SAFETY: such a payload fits the word.
        let payload =
            Payload::Here(unsafe { bytes_at(self.unpacked[2].as_ptr().cast(), len.min(fast_box::LONGEST)) });
        Some(Head { kind: FAST_KIND, words: &self.unpacked, payload, receipt: Receipt::default() })
    }

    #[inline(always)]
    pub fn release(&self, head: Head) {
        self.expected.set(NOTHING);
        let source = head.receipt.source;
        if let Source::FastBox = source {
            return self.fast_box.release();
        }
        if let Source::BounceBuffer(blocks) = source {
            self.bounce_buffers.keep(blocks);
        } else if let Source::RingForFastBox = source {
            self.fast_box.learn_taken([head.words[0].get(), head.words[1].get()]);
        }
        self.reader.release(head.receipt.ring);
    }
}
