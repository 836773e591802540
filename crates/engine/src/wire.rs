//! The frames of the protocols. Each kind's comment lists its words, and after a semicolon its payload.
//!
//! A send or a receive is named by the id of its transfer.

use crate::envelope::Envelope;
use tutti_transport::{Bytes, Region};

/// The longest message that goes as one frame.
pub const SHORT: usize = 8 << 10;

pub(crate) type Id = u32;

/// envelope; the whole message
pub const EAGER: u8 = tutti_transport::FAST_KIND;
/// envelope, send; the whole message, whose match is answered with `FIN`
pub const EAGER_SYNC: u8 = 1;
/// envelope, [`skewed`] length; the first fragment of an eager message, or all of it in bulk
pub const EAGER_FIRST: u8 = 2;
/// envelope, send; the whole message in bulk, whose match is answered with `MATCHED`
pub const SYNC_BULK: u8 = 3;
/// Ready to send: see [`Rts`].
pub const RTS: u8 = 4;
// The kinds from here on need no matching.
/// ; the next fragment of the message that the last `EAGER_FIRST` began
pub const EAGER_MORE: u8 = 5;
/// Clear to send: send, receive, length, whether the data may come in bulk, whether `EARLY_DATA` is taken, whether the receiver
/// prefers the pipeline
pub const CTS: u8 = 6;
/// [`skewed`] receive; the next fragment, or all in bulk
pub const DATA: u8 = 7;
/// send, receive, region, offset, length: asks the sender to copy that part itself, if it can claim it
pub const PUT_PART: u8 = 8;
/// receive, length, whether the copy worked
pub const PART_DONE: u8 = 9;
/// send: its buffer is no longer needed
pub const FIN: u8 = 10;
/// send: cancel it unless it has been matched
pub const CANCEL: u8 = 11;
/// send, the fault that has made the receiver drop it
pub const CANCELLED: u8 = 12;
/// send; what opens its buffer on a GPU. Its `RTS` follows.
pub const IPC_HANDLE: u8 = 13;
/// Tells a peer that holds messages back that several more sends have been started.
pub const BACKLOG: u8 = 14;
/// [`skewed`] 0; one of the first fragments of a rendezvous, right behind its `RTS`. It is dropped unless the `CTS` says otherwise.
pub const EARLY_DATA: u8 = 15;
/// send, receive, length, the request's number; what opens the receive's buffer on a GPU: asks the sender to copy to it, if it
/// can claim that
pub const PUT_ON_DEVICE: u8 = 16;
/// receive, whether that has worked
pub const PUT_DONE: u8 = 17;
/// receive: the rest of its data cannot be read from the sender's GPU
pub const SPOILED: u8 = 18;
/// send, tag, length, whether the receive was ready: a `CTS` for data that a fabric takes to the pre-posted receive with that
/// tag, with no frame
pub const TAGGED_CTS: u8 = 19;
/// send, whether the receive was ready: posted in time, and with a buffer that the data can land in
pub const MATCHED: u8 = 20;
/// Frames of this kind and the later ones go to [`Host::serve`](crate::Host::serve).
pub const FIRST_ACTIVE_MESSAGE: u8 = 62;
/// Nobody sends it. The transport tells with it that the bulk data of the frame before is in its place.
pub const LANDED: u8 = tutti_transport::LANDED;

const SKEW_SHIFT: u32 = 56;

/// A word that also tells how many bytes at the start of the payload are padding.
pub(crate) fn skewed(word: u64, skew: usize) -> u64 {
    word | (skew as u64) << SKEW_SHIFT
}

/// Such a word and its frame's payload, without the skew.
pub(crate) fn unskewed(word: u64, payload: &Bytes) -> (u64, &Bytes) {
    (word & ((1 << SKEW_SHIFT) - 1), &payload[(word >> SKEW_SHIFT) as usize..])
}

/// What the sender of a long message tells its receiver.
#[derive(Clone, Copy)]
pub(crate) struct Rts {
    pub send: Id,
    pub len: usize,
    /// The sender stays in MPI until the send is complete.
    pub is_blocking: bool,
    /// The sender is about to leave MPI.
    pub is_leaving: bool,
    /// The bytes are on a GPU, from where the sender's fabric can take them to a pre-posted receive.
    pub is_gpu_direct: bool,
    /// Where the bytes are, if they have no gaps.
    pub region: Option<Region>,
}

impl Rts {
    pub fn to_words(self, envelope: Envelope) -> [u64; 6] {
        let ([context, rest], [address, heap]) =
            (envelope.to_words(), self.region.map_or([0; 2], Region::to_words));
        let flags = u64::from(self.is_blocking)
            | u64::from(self.is_gpu_direct) << 1
            | u64::from(self.is_leaving) << 2;
        [context, rest, self.len as u64, u64::from(self.send) | flags << 32, address, heap]
    }

    pub fn from_words([_, _, len, send, address, heap]: [u64; 6]) -> Self {
        let region = (address != 0).then(|| Region::from_words([address, heap]));
        Self {
            send: send as Id,
            len: len as usize,
            is_blocking: send >> 32 & 1 != 0,
            is_gpu_direct: send >> 33 & 1 != 0,
            is_leaving: send >> 34 & 1 != 0,
            region,
        }
    }

    pub fn can_send_tagged(self) -> bool {
        self.region.is_some() || self.is_gpu_direct
    }
}
