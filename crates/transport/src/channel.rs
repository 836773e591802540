//! Frames in both directions between two processes, in order: two rings, and the express line and the batons
//! beside them.

use crate::batons::{BATONS, Batons};
use crate::express::{BRIEF, Express};
use crate::ring::{self, Payload, Reader, Ring, Writer};
use crate::{Bytes, bytes_at};
use std::cell::Cell;

/// Frames of this kind, with two words and a brief payload, may take the express line.
pub const EXPRESS_KIND: u8 = 0;

/// A baton this short is read sooner from the shared cache than from its writer's. A longer one, or a stream through the
/// ring, would lose more time to the pushing than that gains.
const HANDED_OVER: usize = 1 << 10;

pub struct Channel {
    writer: Writer,
    reader: Reader,
    express: Express,
    batons: Batons,
    /// The words and payload of the express frame that is being read.
    unfolded: [Cell<u64>; 3],
}

/// The oldest frame of a channel. It stays there until it is released.
pub struct Head<'a> {
    pub kind: u8,
    pub payload: Payload<'a>,
    words: *const u64,
    /// `None` for an express frame.
    receipt: Option<ring::Receipt>,
    is_brief: bool,
    baton: Option<u8>,
}

impl Head<'_> {
    /// `N` is at most the number of words that were sent, or the rest are meaningless.
    #[inline(always)]
    pub fn words<const N: usize>(&self) -> [u64; N] {
        assert!(N <= if self.receipt.is_some() { ring::WORDS } else { 3 });
        // SAFETY: there are that many words, which the writer leaves alone until the frame is released.
        std::array::from_fn(|index| unsafe { self.words.add(index).read() })
    }
}

impl Channel {
    pub fn new(outgoing: Ring, incoming: Ring, express: Express, batons: Batons) -> Self {
        Self {
            writer: Writer::new(outgoing),
            reader: Reader::new(incoming),
            express,
            batons,
            unfolded: Default::default(),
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
        let brief = <[u64; 2]>::try_from(&words[..]).ok().filter(|_| kind == EXPRESS_KIND && len <= BRIEF);
        if let Some(words) = brief.filter(|&words| self.express.admits(words)) {
            let mut payload = 0u64;
            // SAFETY: a brief payload fits the variable.
            fill(unsafe { bytes_at((&raw mut payload).cast(), len) });
            self.express.send(words, len, payload, self.writer.frames());
            self.reader.end_burst();
            return true;
        }
        self.reader.end_burst();
        let baton = self.batons.next(len).filter(|_| len > ring::room_in_slot(N));
        let elsewhere = baton.map(|baton| (baton, self.batons.payload(baton, len)));
        if !self.writer.write([kind, self.express.sent()], words, len, elsewhere, fill) {
            return false;
        }
        if let Some((_, payload)) = elsewhere {
            self.batons.pass();
            if len <= HANDED_OVER {
                payload.iter().step_by(64).for_each(|byte| tutti_sys::arch::hand_over(byte));
            }
        } else if let Some(words) = brief {
            self.express.learn_sent(words);
        }
        true
    }

    /// Sends a frame whose payload has been written at the caller's `place`, if there is room.
    pub fn write_elsewhere<const N: usize>(&self, kind: u8, words: [u64; N], len: usize, place: u8) -> bool {
        self.writer.write([kind, self.express.sent()], words, len, Some((BATONS + place, &[])), |_| ())
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready() || self.express.is_ready()
    }

    /// Each frame says how many of the other path's came before it, which restores their order.
    #[inline(always)]
    pub fn peek(&self) -> Option<Head<'_>> {
        if let Some(head) = self.reader.peek().filter(|head| head.marks[1] == self.express.taken()) {
            // Fetching a payload takes as long as fetching the next slot, so the two go side by side.
            if head.len > ring::room_in_slot(0) {
                self.reader.prefetch_next();
            }
            let kind = head.marks[0];
            let is_brief = kind == EXPRESS_KIND && head.inline_after == 2 && head.len <= BRIEF;
            let (payload, baton) = match head.payload {
                Payload::Elsewhere { place, len } if place < BATONS => {
                    (Payload::Here(self.batons.payload(place, len)), Some(place))
                }
                Payload::Elsewhere { place, len } => {
                    (Payload::Elsewhere { place: place - BATONS, len }, None)
                }
                here => (here, None),
            };
            return Some(Head {
                kind,
                payload,
                words: head.words,
                receipt: Some(head.receipt),
                is_brief,
                baton,
            });
        }
        if !self.express.is_ready() {
            return None;
        }
        let (unfolded, len) = self.express.peek(self.reader.frames())?;
        self.unfolded.iter().zip(unfolded).for_each(|(cell, word)| cell.set(word));
        // SAFETY: a brief payload fits the word.
        let payload = Payload::Here(unsafe { bytes_at(self.unfolded[2].as_ptr().cast(), len.min(BRIEF)) });
        Some(Head {
            kind: EXPRESS_KIND,
            payload,
            words: self.unfolded.as_ptr().cast(),
            receipt: None,
            is_brief: true,
            baton: None,
        })
    }

    #[inline(always)]
    pub fn release(&self, head: Head) {
        let Some(receipt) = head.receipt else {
            return self.express.release();
        };
        if let Some(baton) = head.baton {
            self.batons.keep(baton);
        } else if head.is_brief {
            self.express.learn_taken(head.words());
        }
        self.reader.release(receipt);
    }
}
