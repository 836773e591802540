//! What is known of one peer: the order of its packets, its credit, and what it has acknowledged.
//!
//! A *packet* is one message of the provider's: whole frames or a piece of one, and then a trailer. The trailer proves its origin, gives its
//! number, since messages may arrive in any order, and tells how much its sender has read, so that a peer that does not read
//! holds the other back.
//!
//! A *report* is a message without frames or a number. It says how much has arrived, and may ask for one in return. It tells
//! all that the reports before it told, so one may be lost. No frame is sent until reports have gone both ways.

use crate::ENDPOINTS;
use crate::net::Identity;
use crate::net::inbox::Packet;
use crate::net::peer_id::{endpoint_of, net_id_of, peer_id};
use crate::net::proof::prove;
use crate::net::tally::Tally;
use std::collections::{BTreeMap, VecDeque};

/// No packet is sent while this many bytes of frames have been sent and not yet read.
const WINDOW: u32 = 1 << 20;
/// A provider does not tell whether it still has an injected packet, so a packet is injected only if the peer keeps up.
const MOST_UNREAD_TO_INJECT: u32 = 1 << 10;
/// The same for bulk transfers that have not landed, which the peer's provider may have to keep.
const BULK_WINDOW: u64 = 1 << 10;
/// Every provider has tags of 48 bits. The highest marks a pre-posted receive. Otherwise a tag holds a network id, an endpoint
/// and the number of a bulk transfer, which does not wrap within a window and a packet.
const PREPOSTED: u64 = 1 << 47;
const BULK_BITS: u32 = 15 - ENDPOINTS.ilog2();
/// A packet that is no longer than this does not keep a buffer of its own while it waits behind others.
const LONGEST_MERGED: usize = 16 << 10;

// The flags of a report.
const ASKS: u32 = 1;
const HAS_HEARD: u32 = 2;
const MAY_EXIT: u32 = 4;
const KNOWS_OF_EXIT: u32 = 8;
const TOLERATES_DEATHS: u32 = 16;

#[derive(Clone, Copy)]
pub struct Trailer {
    proof: u64,
    /// The receiver's id for the sender.
    pub from: u64,
    /// For a report, which has the inverse proof, these are its flags.
    number: u32,
    read: u32,
}

impl Trailer {
    pub const LEN: usize = 24;

    fn append_to(self, message: &mut Vec<u8>) {
        let counts = u64::from(self.number) << u32::BITS | u64::from(self.read);
        message.extend_from_slice([self.proof, self.from, counts].map(u64::to_le_bytes).as_flattened());
    }

    pub fn take_from(packet: &mut Packet) -> Option<Self> {
        let bytes = *packet.bytes().last_chunk::<{ Self::LEN }>()?;
        let [proof, from, counts] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        packet.len -= Self::LEN;
        Some(Self { proof, from, number: (counts >> u32::BITS) as u32, read: counts as u32 })
    }
}

/// What has gone one way.
#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    packets: u64,
    /// Bulk transfers that follow a frame, and those to pre-posted receives.
    bulks: u64,
    preposted: u64,
}

#[derive(Default)]
pub struct Peer {
    /// The provider's number for the peer.
    pub address: Option<u64>,
    me: u64,
    /// Each of these is for sending and for receiving.
    proofs: [u64; 2],
    tag_bases: [u64; 2],
    /// What has been sent, and of that what is known to have arrived.
    sent: Counts,
    acknowledged: Counts,
    /// What has arrived here, and of that what the peer has been told of.
    arrived: Counts,
    reported: Counts,
    landings: Tally,
    /// The flags of the next report, and all that the peer's reports have had.
    flags: u32,
    peers_flags: u32,
    pub is_greeted: bool,
    pub owes_answer: bool,
    pub is_reporting: bool,
    pub has_sign_of_life: bool,
    /// Why a transfer has failed. Nothing more is sent then.
    pub failure: Option<String>,
    /// The peer has exited.
    pub is_written_off: bool,
    pub is_dead: bool,
    /// Bytes of frames, in counts that wrap round far beyond the window: written, of those known to be read, read here, and
    /// of those told.
    written: u32,
    delivered: u32,
    read: u32,
    told: u32,
    /// How many operations of each kind have not been completed.
    pub under_way: UnderWay,
    /// The operations for which the provider has had no room. Receives have a queue of their own, since the peer's provider
    /// may hold up the sends until they have been posted.
    pub queued: [VecDeque<usize>; 2],
    unread: VecDeque<Packet>,
    early: BTreeMap<u32, Packet>,
    pub is_listed: bool,
}

#[derive(Default)]
pub struct UnderWay {
    pub packets: usize,
    pub bulks: usize,
    pub landings: usize,
    pub accesses: usize,
}

pub fn digest(me: &Identity, purpose: &[u8], numbers: [usize; 2]) -> u64 {
    let [first, second] = numbers.map(|number| (number as u64).to_le_bytes());
    u64::from_le_bytes(prove(&me.secret, &[purpose, &first, &second]).as_chunks().0[0])
}

/// The tag of the pre-posted receive with this number.
pub fn preposted_tag(number: u64) -> u64 {
    PREPOSTED | (number % PREPOSTED)
}

impl Peer {
    pub fn new(me: &Identity, peer: usize) -> Self {
        let own = peer_id(me.rank, endpoint_of(peer));
        let ways = [[own, peer], [peer, own]];
        let tag_base = |[from, to]: [usize; 2]| {
            let sender = net_id_of(from) * ENDPOINTS + endpoint_of(from);
            digest(me, b"tag", [net_id_of(to); 2]) ^ (sender as u64) << BULK_BITS
        };
        Self {
            me: own as u64,
            proofs: ways.map(|way| digest(me, b"packet", way)),
            tag_bases: ways.map(tag_base),
            flags: if me.tolerates_deaths { TOLERATES_DEATHS } else { 0 },
            ..Self::default()
        }
    }

    fn tag(&self, way: usize, number: u64) -> u64 {
        (self.tag_bases[way] ^ (number % (1 << BULK_BITS))) % PREPOSTED
    }

    /// Gives the tag of the next bulk transfer that follows a frame.
    pub fn begin_bulk(&mut self) -> u64 {
        self.sent.bulks += 1;
        self.tag(0, self.sent.bulks - 1)
    }

    pub fn begin_preposted(&mut self) {
        self.sent.preposted += 1;
    }

    /// Gives the number and the tag of the next bulk transfer from the peer that follows a frame.
    pub fn begin_landing(&mut self) -> (u64, u64) {
        let number = self.landings.begin();
        (number, self.tag(1, number))
    }

    /// A pre-posted receive has no number.
    pub fn end_landing(&mut self, number: Option<u64>) {
        match number {
            Some(number) => self.landings.end(number),
            None => self.arrived.preposted += 1,
        }
        self.arrived.bulks = self.landings.ended();
    }

    pub fn fail(&mut self, cause: &std::io::Error) {
        self.failure.get_or_insert_with(|| cause.to_string());
    }

    /// Whether messages are known to go both ways.
    pub fn is_reached(&self) -> bool {
        self.peers_flags & HAS_HEARD != 0
    }

    /// Whether frames to the peer have taken the fabric. Then all later ones do.
    pub fn is_sent_to(&self) -> bool {
        self.sent.packets > 0
    }

    /// The same for frames from the peer.
    pub fn is_received_from(&self) -> bool {
        self.arrived.packets > 0
    }

    /// Whether either process would outlive the other. Both know that before a frame is sent.
    pub fn is_death_tolerated(&self) -> bool {
        (self.flags | self.peers_flags) & TOLERATES_DEATHS != 0
    }

    pub fn may_have_exited(&self) -> bool {
        self.peers_flags & MAY_EXIT != 0
    }

    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged == self.sent && self.under_way.accesses == 0
    }

    pub fn set_asking(&mut self, asks: bool) {
        self.flags = self.flags & !ASKS | if asks { ASKS } else { 0 };
    }

    /// Whether this process may exit: the peer has all that was sent, and will not wait for a report in vain. A completion
    /// would not show that, since `opx` and `tcp` complete a send that they may have to repeat.
    /// The `first` call of a wait asks for what is missing.
    pub fn may_exit(&mut self, first: bool) -> bool {
        self.flags |= MAY_EXIT;
        let is_confirmed = self.is_acknowledged() && self.peers_flags & (MAY_EXIT | KNOWS_OF_EXIT) != 0;
        if first || is_confirmed {
            self.set_asking(!is_confirmed);
        }
        self.owes_answer |= self.reported != self.arrived;
        self.is_written_off || is_confirmed && !self.owes_answer && !self.is_reporting
    }

    pub fn has_credit(&self) -> bool {
        self.written.wrapping_sub(self.delivered) < WINDOW
            && self.sent.bulks - self.acknowledged.bulks < BULK_WINDOW
    }

    pub fn keeps_up(&self) -> bool {
        self.written.wrapping_sub(self.delivered) < MOST_UNREAD_TO_INJECT
    }

    pub fn owes_report(&self) -> bool {
        let owes_credit = self.read.wrapping_sub(self.told) >= WINDOW / 4
            || self.arrived.bulks - self.reported.bulks >= BULK_WINDOW / 4;
        (owes_credit || self.owes_answer || self.flags & ASKS != 0) && !self.is_written_off
    }

    /// Makes frames the next packet.
    pub fn seal(&mut self, frames: &mut Vec<u8>) {
        let number = self.sent.packets as u32;
        (self.sent.packets, self.told) = (self.sent.packets + 1, self.read);
        self.written = self.written.wrapping_add(frames.len() as u32);
        Trailer { proof: self.proofs[0], from: self.me, number, read: self.read }.append_to(frames);
    }

    /// It has the sender's name, so that a peer which has never sent can answer.
    pub fn next_report(&self, name: &[u8]) -> Vec<u8> {
        let Counts { packets, bulks, preposted } = self.arrived;
        let mut report = [[packets, bulks, preposted].map(u64::to_le_bytes).as_flattened(), name].concat();
        Trailer { proof: !self.proofs[0], from: self.me, number: self.flags, read: self.read }
            .append_to(&mut report);
        report
    }

    pub fn note_reported(&mut self) {
        (self.reported, self.told) = (self.arrived, self.read);
        (self.owes_answer, self.is_reporting) = (false, true);
        self.set_asking(false);
    }

    pub fn is_origin_of(&self, trailer: Trailer) -> bool {
        trailer.proof == self.proofs[1] || trailer.proof == !self.proofs[1]
    }

    /// Takes a message, and mostly its buffer with it. Gives the peer's name if that is in it.
    pub fn accept<'a>(&mut self, trailer: Trailer, packet: &'a mut Packet) -> Option<&'a [u8]> {
        if trailer.read.wrapping_sub(self.delivered) <= 2 * WINDOW {
            self.delivered = trailer.read;
        }
        self.has_sign_of_life = true;
        if trailer.proof != self.proofs[1] {
            return self.accept_report(trailer.number, packet.bytes());
        }
        self.peers_flags |= HAS_HEARD;
        if trailer.number != self.arrived.packets as u32 {
            self.early.insert(trailer.number, packet.copy());
            return None;
        }
        self.keep(packet);
        loop {
            let mut packet = self.early.remove(&(self.arrived.packets as u32))?;
            self.keep(&mut packet);
        }
    }

    fn keep(&mut self, packet: &mut Packet) {
        self.arrived.packets += 1;
        if !self.unread.back_mut().is_some_and(|last| packet.len <= LONGEST_MERGED && last.append(packet)) {
            self.unread.push_back(std::mem::take(packet));
        }
    }

    fn accept_report<'a>(&mut self, flags: u32, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (counts, name) = bytes.split_first_chunk::<24>()?;
        let Counts { packets, bulks, preposted } = &mut self.acknowledged;
        for (known, count) in [packets, bulks, preposted].into_iter().zip(counts.as_chunks().0) {
            *known = u64::from_le_bytes(*count).max(*known);
        }
        self.peers_flags |= flags;
        self.flags |= HAS_HEARD | if flags & MAY_EXIT != 0 { KNOWS_OF_EXIT } else { 0 };
        self.owes_answer |= flags & ASKS != 0;
        Some(name)
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether a poll has something to do for it.
    pub fn needs_attention(&self) -> bool {
        self.has_unread() || self.owes_report() || self.queued.iter().any(|queue| !queue.is_empty())
    }

    pub fn read(&mut self) -> Option<Packet> {
        self.unread.pop_front().inspect(|packet| self.read = self.read.wrapping_add(packet.len as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn identity(rank: usize, secret: u8) -> Identity {
        Identity { rank, size: 2, secret: [secret; 32], ..Identity::default() }
    }

    fn pair() -> [Peer; 2] {
        [Peer::new(&identity(0, 7), 1), Peer::new(&identity(1, 7), 0)]
    }

    fn arrival(message: &[u8]) -> (Trailer, Packet) {
        let mut packet = Packet::with_room(64);
        packet.len = message.len();
        packet.bytes().copy_from_slice(message);
        (Trailer::take_from(&mut packet).unwrap(), packet)
    }

    fn packet_of(sender: &mut Peer, byte: u8) -> (Trailer, Packet) {
        let mut frames = vec![byte; 8];
        sender.seal(&mut frames);
        arrival(&frames)
    }

    fn report(from: &mut Peer, to: &mut Peer) {
        assert!(from.owes_report());
        let (trailer, mut report) = arrival(&from.next_report(b"name"));
        from.note_reported();
        from.is_reporting = false;
        assert_eq!(to.accept(trailer, &mut report), Some(&b"name"[..]));
    }

    #[test]
    fn credit_for_bulks_comes_back_only_once_the_oldest_has_landed() {
        let [mut sender, mut receiver] = pair();
        let mut tags = std::collections::HashSet::new();
        while sender.has_credit() {
            let (tag, (number, expected)) = (sender.begin_bulk(), receiver.begin_landing());
            assert!(tags.insert(tag) && tag == expected && tag & PREPOSTED == 0);
            if number > 0 {
                receiver.end_landing(Some(number));
            }
        }
        assert!(!receiver.owes_report());
        receiver.end_landing(Some(0));
        report(&mut receiver, &mut sender);
        assert!(sender.has_credit());
    }

    #[test]
    fn a_sender_leaves_only_once_its_packets_have_arrived() {
        let [mut sender, mut receiver] = pair();
        let (trailer, mut late) = packet_of(&mut sender, 1);
        assert!(!sender.may_exit(true));
        report(&mut sender, &mut receiver);
        report(&mut receiver, &mut sender);
        assert!(sender.is_reached() && !sender.may_exit(false));
        receiver.accept(trailer, &mut late);
        assert!(!receiver.may_exit(true));
        report(&mut receiver, &mut sender);
        assert!(sender.may_exit(false) && receiver.may_exit(false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 64, ..Default::default() })]

        #[test]
        fn packets_are_put_in_order(order in Just((0..12).collect::<Vec<usize>>()).prop_shuffle()) {
            let [mut sender, mut receiver] = pair();
            // The numbers in the trailers wrap round on the way.
            (sender.sent.packets, receiver.arrived.packets) = (u64::from(u32::MAX) - 5, u64::from(u32::MAX) - 5);
            let mut packets: Vec<_> = (0..12).map(|byte| packet_of(&mut sender, byte)).collect();
            for at in order {
                let (trailer, packet) = &mut packets[at];
                prop_assert!(receiver.is_origin_of(*trailer) && !Peer::new(&identity(1, 8), 0).is_origin_of(*trailer));
                receiver.accept(*trailer, packet);
            }
            let read = std::iter::from_fn(|| receiver.read()).flat_map(|mut packet| packet.bytes().to_vec());
            prop_assert_eq!(Vec::from_iter(read), Vec::from_iter((0..12).flat_map(|byte| [byte; 8])));
        }
    }
}
