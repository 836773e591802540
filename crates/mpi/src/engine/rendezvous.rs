//! Long messages: the sender offers, and the receiver chooses how the bytes move.
//!
//! * Through the ring, in a pipeline. It works everywhere, for any datatype, and needs both sides to be in MPI. Between
//!   hosts it is the only way, and `network` spares it the copies.
//! * Directly, with the receiver copying one half and the sender the other. If the sender is busy elsewhere, the
//!   receiver claims that half too. The copies are plain ones where the buffers are in the shared heap, and are made by
//!   the kernel where not.
//!
//! `race` finds out whether the ring or the kernel is faster. For its sake, messages that could go at once are offered too.

use super::network::TAKES_TAIL;
use super::race::{self, Entrant, Way};
use super::send::Manner;
use super::transfer::{Id, Phase};
use super::{Engine, SHORT, wire};
use crate::buffer::Buffer;
use crate::group::Process;
use crate::tool::event::Event;
use crate::world;
use std::ops::Range;
use std::time::Instant;
use tutti_sys::remote::Direction;
use tutti_transport::{Link, Near, Reach, Region, bytes_at};

/// From this length on, one copy out of the shared heap is worth a handshake.
const MAPPED_LIMIT: usize = 16 << 10;
const PAGE: usize = 4096;
/// A peer that is between two calls comes back within so many looks.
const LOOKS_FOR_PEER: u32 = 32;

/// After so many long messages the rings are worth all their pages, whose faults would otherwise decide the races.
const WARM_UP: u64 = 8;

// The flags beside an offer's send.
const ATTENDED: u64 = 1 << 32;
const OPTIONAL: u64 = 1 << 33;
/// Two bits for each of the leads.
const LEADS_AT: [u32; 2] = [34, 36];
const LEADS: [Option<Way>; 4] = [None, Some(Way::Pipeline), Some(Way::Kernel), None];

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub len: usize,
    attended: bool,
    /// It could have been sent at once, so its sender must not have to wait for a receive.
    is_optional: bool,
    /// The way that its sender takes in the other direction: if messages take turns, and if they cross. The lower rank
    /// chooses for both directions. In turns, the kernel is fast only while each half stays in one cache. When they cross,
    /// the kernel's copy keeps a rank from filling the other's ring, so neither could find out alone that rings are faster.
    leads: [Option<Way>; 2],
    /// Where the bytes are, if they have no gaps.
    region: Option<Region>,
}

impl Offer {
    /// The send that an `OFFER` frame names, and its offer.
    pub fn from_words([_, _, len, send, address, heap]: [u64; 6]) -> (Id, Self) {
        let region = (address != 0).then(|| Region::from_words([address, heap]));
        let leads = LEADS_AT.map(|at| LEADS[(send >> at) as usize % LEADS.len()]);
        (
            send as Id,
            Self {
                len: len as usize,
                attended: send & ATTENDED != 0,
                is_optional: send & OPTIONAL != 0,
                leads,
                region,
            },
        )
    }
}

enum Method<'a> {
    Pipeline,
    /// The receiver copies it all.
    Alone(Reach),
    Halves(&'a Near, Reach, Region),
}

impl Engine {
    fn region(&self, buffer: &Buffer) -> Option<Region> {
        buffer.dense().map(|start| self.host().region(start, buffer.len()))
    }

    pub(super) fn must_offer(&self, link: &Link, buffer: &Buffer, manner: Manner) -> bool {
        buffer.len() > if manner.synchronous || link.is_congested() { SHORT } else { self.eager_limit() }
            || manner.spares_ring && link.near().is_some() && buffer.dense().is_some()
            || buffer.len() > SHORT && buffer.device().is_some()
            || buffer.len() >= MAPPED_LIMIT
                && self.region(buffer).is_some_and(|region| region.heap_offset.is_some())
                && link.near().is_some()
    }

    /// Whether a message that could go at once might be faster by the kernel.
    pub(super) fn may_offer(&mut self, link: &Link, buffer: &Buffer) -> bool {
        if buffer.len() < race::SHORTEST || self.crowded {
            return false;
        }
        let respite = self.peers[link.peer()].respite(buffer.len());
        std::mem::replace(respite, respite.saturating_sub(1)) == 0
            && self
                .region(buffer)
                .is_some_and(|region| matches!(link.reach(region, 0), Some(Reach::Kernel { .. })))
            && is_at_hand(link)
    }

    pub(super) fn offer(&mut self, id: Id, manner: Manner, is_optional: bool) {
        self.last_offer = Some(id);
        self.open_device(id);
        let record = &self.transfers[id];
        let [context, rest] = record.envelope.to_words();
        let chooses = world::process() < record.peer && record.len >= race::SHORTEST;
        let leads = [
            self.peers[record.peer as usize].lead.take(),
            chooses.then(|| self.races.look_up(record.len, true).1),
        ];
        let [in_turns, crossing] =
            leads.map(|lead| LEADS.iter().position(|&it| it == lead).unwrap_or(0) as u64);
        let send = u64::from(id)
            | if manner.attended { ATTENDED } else { 0 }
            | if is_optional { OPTIONAL } else { 0 }
            | in_turns << LEADS_AT[0]
            | crossing << LEADS_AT[1];
        let [address, heap] = self.region(&record.buffer).map_or([0, 0], Region::to_words);
        Event::MessageOffered.raise([record.len as i64, record.peer.into(), record.envelope.tag().into()]);
        self.control(record.peer, wire::OFFER, [context, rest, record.len as u64, send, address, heap]);
    }

    /// Takes over an optional message that has no receive yet, and lets its sender go on.
    pub(super) fn fetch_early(&mut self, link: &Link, send: Id, offer: Offer) -> Option<Box<[u8]>> {
        let source = link.reach(offer.region.filter(|_| offer.is_optional)?, offer.len)?;
        let mut bytes = Box::<[u8]>::new_uninit_slice(offer.len);
        // SAFETY: the sender lends that many bytes until it hears `DONE`, and a copy that succeeds writes them all.
        let bytes = unsafe {
            source.copy(Direction::Read, 0, bytes_at(bytes.as_mut_ptr().cast(), offer.len)).ok()?;
            bytes.assume_init()
        };
        self.control(link.peer() as Process, wire::DONE, [send.into()]);
        self.control(
            link.peer() as Process,
            wire::RESPITE,
            [race::RESPITE_OUT_OF_RACE.into(), offer.len as u64],
        );
        Some(bytes)
    }

    /// Starts moving an offered message into the receive `id`, which has accepted it.
    pub(super) fn answer(&mut self, id: Id, send: Id, offer: Offer) {
        let record = &mut self.transfers[id];
        let (peer, len) = (record.peer, offer.len.min(record.buffer.len()));
        (record.left, record.send) = (len, send);
        if self.fetch_on_device(id, send, len) {
            return;
        }
        let link = self.link(peer);
        let worked = match self.choose(link, offer, id, len) {
            Method::Pipeline => {
                let record = &self.transfers[id];
                let respite = match (offer.is_optional, record.is_racing) {
                    (true, true) => self.races.respite(),
                    (true, false) if offer.leads == [None; 2] || record.buffer.dense().is_none() => {
                        race::RESPITE_OUT_OF_RACE
                    }
                    _ => 0,
                };
                if respite > 0 {
                    // The rank that chooses for both directions takes it too.
                    self.grant_respite(peer, offer.len, if world::process() < peer { respite } else { 0 });
                    self.control(peer, wire::RESPITE, [respite.into(), offer.len as u64]);
                }
                return self.ask_for_stream(id);
            }
            Method::Alone(source) => self.pull(id, source, 0..len),
            Method::Halves(near, source, destination) => {
                // Each process takes the same half whichever way the message goes, which keeps it in that core's cache.
                let (lower, upper) = (0..len / 2 / PAGE * PAGE, len / 2 / PAGE * PAGE..len);
                let (mine, theirs) = if world::process() < peer { (lower, upper) } else { (upper, lower) };
                let [address, heap] = destination.to_words();
                near.put_up(job(send));
                self.control(
                    peer,
                    wire::HELP,
                    [send.into(), id.into(), address, heap, theirs.start as u64, theirs.len() as u64],
                );
                let worked = self.pull(id, source, mine);
                (!near.claim_own(job(send)) || self.pull(id, source, theirs)) && worked
            }
        };
        if worked {
            self.control(peer, wire::DONE, [send.into()]);
        }
    }

    pub(super) fn grant_respite(&mut self, peer: Process, len: usize, messages: u32) {
        let respite = self.peers[peer as usize].respite(len);
        *respite = u16::try_from(messages).unwrap_or(u16::MAX).max(*respite);
    }

    fn ask_for_stream(&mut self, id: Id) {
        let record = &mut self.transfers[id];
        (record.left, record.has_faulted) = (record.len.min(record.buffer.len()), false);
        let receive = u64::from(id) | record.buffer.dense().map_or(0, |_| TAKES_TAIL);
        let (peer, words) = (record.peer, [record.send.into(), receive, record.left as u64]);
        self.control(peer, wire::STREAM, words);
    }

    fn choose<'a>(&mut self, link: &'a Link, offer: Offer, id: Id, len: usize) -> Method<'a> {
        let ends = link.near().zip(offer.region).zip(self.region(&self.transfers[id].buffer));
        let Some(((near, source), destination)) = ends else { return Method::Pipeline };
        let Some(reach) = link.reach(source, len) else { return Method::Pipeline };
        if self.crowded || len < 2 * PAGE || link.peer() == world::process() as usize {
            return Method::Alone(reach);
        }
        let halves = Method::Halves(near, reach, destination);
        if let Reach::Mapped(_) = reach {
            return if destination.heap_offset.is_some() { halves } else { Method::Alone(reach) };
        }
        // A sender that has a message to receive itself has no time to help.
        let is_sending = |send: Id| matches!(self.transfers[send].phase, Phase::Unmatched | Phase::Sending);
        let crossed = self.last_offer.filter(|&send| is_sending(send)).map(|send| self.transfers[send].peer);
        let is_exchange = crossed.is_some();
        let by_kernel = if is_exchange { Method::Alone(reach) } else { halves };
        // The kernel does not need the sender.
        if !offer.attended && !is_at_hand(link) {
            return by_kernel;
        }
        if len < race::SHORTEST {
            return Method::Pipeline;
        }
        self.peers[link.peer()].contested += 1;
        if self.peers[link.peer()].contested == WARM_UP {
            near.populate_rings();
        }
        let is_pair = crossed.is_none_or(|peer| peer as usize == link.peer());
        let way = offer.leads[usize::from(is_exchange)].filter(|_| is_pair).unwrap_or_else(|| {
            self.transfers[id].is_racing = true;
            self.races.enter(Entrant { len, is_exchange, is_optional: offer.is_optional }, Instant::now())
        });
        let peer = &mut self.peers[link.peer()];
        peer.lead = (!is_exchange && (world::process() as usize) < link.peer()).then_some(way);
        if way == Way::Pipeline {
            return Method::Pipeline;
        }
        *peer.respite(len) = 0;
        by_kernel
    }

    fn pull(&mut self, id: Id, source: Reach, part: Range<usize>) -> bool {
        let into = &self.transfers[id].buffer.bytes()[part.clone()];
        // SAFETY: the sender offered at least this much, and lends it until it hears `DONE`.
        let copied = unsafe { source.copy(Direction::Read, part.start, into) };
        self.count_copied(id, part.len(), copied.is_ok());
        copied.is_ok()
    }

    /// Copies the part that the receiver asked for, unless it has begun to itself.
    pub(super) fn help(&mut self, link: &Link, [send, receive, address, heap, at, len]: [u64; 6]) {
        let part = at as usize..(at + len) as usize;
        let Some(destination) = link.reach(Region::from_words([address, heap]), part.end) else { return };
        if link.near().is_some_and(|near| near.claim_peers(job(send as Id))) {
            let from = &self.transfers[send as Id].buffer.bytes()[part.clone()];
            // SAFETY: the part lies in the receive buffer, and the claim keeps the receive open until `HELPED`.
            let copied = unsafe { destination.copy(Direction::Write, part.start, from) };
            self.transfers[send as Id].has_faulted = copied.is_err();
            self.control(link.peer() as Process, wire::HELPED, [receive, len, copied.is_ok().into()]);
        }
    }

    /// The kernel cannot copy every kind of memory, and may withdraw its consent. The pipeline then moves it all again.
    pub(super) fn count_copied(&mut self, id: Id, len: usize, worked: bool) {
        let record = &mut self.transfers[id];
        record.has_faulted |= !worked;
        if record.has_faulted && record.left == len {
            self.ask_for_stream(id)
        } else {
            self.count_arrived(id, len)
        }
    }
}

/// A send keeps its id until `DONE`, which follows `HELP`, so a late helper cannot claim another message's half.
fn job(send: Id) -> u64 {
    u64::from(send) + 1
}

/// Whether the peer is in MPI, or about to be.
fn is_at_hand(link: &Link) -> bool {
    (0..LOOKS_FOR_PEER).any(|_| {
        world::is_in_mpi(link.peer() as Process) || {
            std::hint::spin_loop();
            false
        }
    })
}
