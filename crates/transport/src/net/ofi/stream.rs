//! The stream to and from one peer, made of messages that may arrive in any order.
//!
//! Frames travel in numbered chunks, the first of which holds the sender's name. Each chunk proves its origin, and tells
//! how much its sender has read, so that a peer that does not read holds the other back.

use super::endpoint::Registration;
use crate::net::Identity;
use crate::net::proof::prove;
use std::collections::{BTreeMap, VecDeque};
use std::io::Read;

/// The most bytes of frames that may be sent and not yet read.
const WINDOW: u32 = 1 << 20;
/// A tag holds a station and a count of tails, in the 48 bits that every provider has.
const TAIL_BITS: u32 = 16;
const TAG_MASK: u64 = (1 << (u32::BITS + TAIL_BITS)) - 1;

#[derive(Clone, Copy)]
pub struct Header {
    proof: u64,
    pub from: u32,
    number: u32,
    read: u32,
}

impl Header {
    pub const LEN: usize = 20;

    pub fn write(self, chunk: &mut [u8]) {
        chunk[..8].copy_from_slice(&self.proof.to_le_bytes());
        for (place, field) in chunk[8..].as_chunks_mut().0.iter_mut().zip([self.from, self.number, self.read])
        {
            *place = field.to_le_bytes();
        }
    }

    pub fn parse(chunk: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = chunk.split_at_checked(Self::LEN)?;
        let [from, number, read] = [2, 3, 4].map(|at| u32::from_le_bytes(header.as_chunks().0[at]));
        Some((Self { proof: u64::from_le_bytes(*header.first_chunk()?), from, number, read }, rest))
    }
}

/// A part of a stream that has been started, and not yet reported as sent.
pub struct Started {
    pub len: usize,
    /// A tail's number and registration, until it has left.
    pub tail: Option<(u32, Registration)>,
    /// What is sent in place of a tail that could not be registered. It is dropped after the registration.
    pub _copy: Option<Vec<u8>>,
}

/// The place for a tail, or for as much of it as one message holds.
pub struct Landing {
    pub place: *mut [u8],
    pub ends_tail: bool,
    /// It is there while the provider has the place.
    pub registration: Option<Registration>,
}

#[derive(Default)]
pub struct Stream {
    /// The provider's number for the peer.
    pub address: Option<u64>,
    /// Each of these is for sending and for receiving. Counts wrap round.
    proofs: [u64; 2],
    tag_bases: [u64; 2],
    chunks: [u32; 2],
    pub tails: [u32; 2],
    has_named: [bool; 2],
    /// Bytes of frames: sent, of those known to be read, read here, and of those told.
    sent: u32,
    delivered: u32,
    read: u32,
    told: u32,
    pub started: VecDeque<Started>,
    /// Oldest first. The provider has been given the first `posted`.
    pub landings: VecDeque<Landing>,
    pub posted: usize,
    arrived: VecDeque<u8>,
    early: BTreeMap<u32, Vec<u8>>,
    pub is_listed: bool,
}

fn digest(me: &Identity, purpose: &[u8], ranks: [usize; 2]) -> u64 {
    let [from, to] = ranks.map(|rank| (rank as u32).to_le_bytes());
    u64::from_le_bytes(prove(&me.secret, &[purpose, &from, &to]).as_chunks().0[0])
}

impl Stream {
    pub fn new(me: &Identity, peer: usize) -> Self {
        let ways = [[me.rank, peer], [peer, me.rank]];
        let tag_base = |[from, to]: [usize; 2]| digest(me, b"tag", [to, to]) ^ (from as u64) << TAIL_BITS;
        Self {
            proofs: ways.map(|way| digest(me, b"chunk", way)),
            tag_bases: ways.map(tag_base),
            ..Self::default()
        }
    }

    /// The tag of the next tail: to send for `way` 0, and to receive for 1.
    pub fn tag(&self, way: usize) -> u64 {
        (self.tag_bases[way] ^ u64::from(self.tails[way] % (1 << TAIL_BITS))) & TAG_MASK
    }

    pub fn needs_name(&self) -> bool {
        !self.has_named[0]
    }

    pub fn room(&self) -> usize {
        WINDOW.saturating_sub(self.sent.wrapping_sub(self.delivered)) as usize
    }

    /// Whether the peer should be told how much has been read, with an empty chunk if there is no other.
    pub fn owes_credit(&self) -> bool {
        self.read.wrapping_sub(self.told) >= WINDOW / 4
    }

    pub fn next_header(&self, from: usize) -> Header {
        Header { proof: self.proofs[0], from: from as u32, number: self.chunks[0], read: self.read }
    }

    pub fn note_sent(&mut self, len: usize) {
        (self.chunks[0], self.told) = (self.chunks[0].wrapping_add(1), self.read);
        if std::mem::replace(&mut self.has_named[0], true) {
            self.sent = self.sent.wrapping_add(len as u32);
        }
    }

    pub fn is_origin_of(&self, header: Header) -> bool {
        header.proof == self.proofs[1]
    }

    /// Takes a chunk, and gives the peer's name if that has now come.
    pub fn accept(&mut self, header: Header, bytes: &[u8]) -> Option<Vec<u8>> {
        if header.read.wrapping_sub(self.delivered) <= WINDOW {
            self.delivered = header.read;
        }
        if header.number != self.chunks[1] {
            self.early.insert(header.number, bytes.into());
            return None;
        }
        let name = (!std::mem::replace(&mut self.has_named[1], true)).then(|| bytes.into());
        if name.is_none() {
            self.arrived.extend(bytes);
        }
        loop {
            self.chunks[1] = self.chunks[1].wrapping_add(1);
            let Some(bytes) = self.early.remove(&self.chunks[1]) else { return name };
            self.arrived.extend(&bytes);
        }
    }

    pub fn note_landed(&mut self, number: u32) {
        self.landings[self.posted - self.tails[1].wrapping_sub(number) as usize].registration = None;
    }

    fn has_landed(&self) -> bool {
        self.posted > 0 && self.landings[0].registration.is_none()
    }

    /// How many more tails are in their places.
    pub fn take_landed(&mut self) -> usize {
        let mut count = 0;
        while self.has_landed() {
            self.posted -= 1;
            count += usize::from(self.landings.pop_front().is_some_and(|landing| landing.ends_tail));
        }
        count
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty() || self.has_landed()
    }

    /// Whether a poll has something to do for it.
    pub fn needs_attention(&self) -> bool {
        self.has_arrivals() || self.owes_credit() || self.posted < self.landings.len()
    }

    pub fn read(&mut self, into: &mut [u8]) -> usize {
        let count = self.arrived.read(into).expect("memory can be read");
        self.read = self.read.wrapping_add(count as u32);
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn identity(rank: usize, secret: u8) -> Identity {
        let (interfaces, patience) = Default::default();
        Identity { rank, size: 2, secret: [secret; 32], is_one_host: true, interfaces, patience }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 64, ..Default::default() })]

        #[test]
        fn chunks_are_put_in_order(order in Just((0..12).collect::<Vec<usize>>()).prop_shuffle()) {
            let (mut sender, mut receiver) = (Stream::new(&identity(0, 7), 1), Stream::new(&identity(1, 7), 0));
            let chunks: Vec<_> = (0..12).map(|byte| {
                let mut chunk = [byte; Header::LEN + 1];
                sender.next_header(0).write(&mut chunk);
                sender.note_sent(1);
                chunk
            }).collect();
            let mut names = Vec::new();
            for (header, bytes) in order.iter().map(|&at| Header::parse(&chunks[at]).unwrap()) {
                prop_assert!(receiver.is_origin_of(header) && !Stream::new(&identity(1, 8), 0).is_origin_of(header));
                names.extend(receiver.accept(header, bytes));
            }
            prop_assert_eq!(names, [[0]]);
            prop_assert_eq!(Vec::from(receiver.arrived.clone()), (1..12).collect::<Vec<u8>>());
            prop_assert_eq!(sender.tag(0), receiver.tag(1));
        }
    }
}
