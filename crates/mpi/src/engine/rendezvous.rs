//! Long messages: the sender offers, and the receiver chooses how the bytes move.
//!
//! * Through the ring, in a pipeline. It works everywhere, for any datatype, and needs both sides to be in MPI. Between
//!   hosts it is the only way, and `network` spares it the copies.
//! * Directly, with the receiver copying one half and the sender the other. If the sender is busy elsewhere, the
//!   receiver claims that half too. The copies are plain ones where the buffers are in the shared heap, and are made by
//!   the kernel where not.

use super::network::TAKES_TAIL;
use super::send::Manner;
use super::transfer::Id;
use super::{Engine, SHORT, wire};
use crate::buffer::Buffer;
use crate::group::Process;
use crate::tool::event::Event;
use std::ops::Range;
use tutti_sys::remote::Direction;
use tutti_transport::{Link, Near, Reach, Region};

/// From this length on, one copy out of the shared heap is worth a handshake.
const MAPPED_LIMIT: usize = 16 << 10;
const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub len: usize,
    attended: bool,
    /// Where the bytes are, if they have no gaps.
    region: Option<Region>,
}

impl Offer {
    /// The send that an `OFFER` frame names, and its offer.
    pub fn from_words([_, _, len, send, address, heap]: [u64; 6]) -> (Id, Self) {
        let region = (address != 0).then(|| Region::from_words([address, heap]));
        (send as Id, Self { len: len as usize, attended: send >> 32 != 0, region })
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

    pub(super) fn should_offer(&self, link: &Link, buffer: &Buffer, manner: Manner) -> bool {
        buffer.len() > if manner.synchronous || link.is_congested() { SHORT } else { self.eager_limit() }
            || buffer.len() >= MAPPED_LIMIT
                && self.region(buffer).is_some_and(|region| region.heap_offset.is_some())
                && link.near().is_some()
    }

    pub(super) fn offer(&mut self, id: Id, manner: Manner) {
        let record = &self.transfers[id];
        let ([context, rest], send) =
            (record.envelope.to_words(), u64::from(id) | u64::from(manner.attended) << 32);
        let [address, heap] = self.region(&record.buffer).map_or([0, 0], Region::to_words);
        Event::MessageOffered.raise([record.len as i64, record.peer.into(), record.envelope.tag().into()]);
        self.control(record.peer, wire::OFFER, [context, rest, record.len as u64, send, address, heap]);
    }

    /// Starts moving an offered message into the receive `id`, which has accepted it.
    pub(super) fn answer(&mut self, id: Id, send: Id, offer: Offer) {
        let record = &mut self.transfers[id];
        let (peer, len) = (record.peer, offer.len.min(record.buffer.len()));
        (record.left, record.send) = (len, send);
        let link = self.link(peer);
        let worked = match self.choose(link, offer, &self.transfers[id].buffer, len) {
            Method::Pipeline => return self.ask_for_stream(id),
            Method::Alone(source) => self.pull(id, source, 0..len),
            Method::Halves(near, source, destination) => {
                // Each process takes the same half whichever way the message goes, which keeps it in that core's cache.
                let (lower, upper) = (0..len / 2 / PAGE * PAGE, len / 2 / PAGE * PAGE..len);
                let (mine, theirs) =
                    if crate::world::process() < peer { (lower, upper) } else { (upper, lower) };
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

    fn ask_for_stream(&mut self, id: Id) {
        let record = &mut self.transfers[id];
        (record.left, record.has_faulted) = (record.len.min(record.buffer.len()), false);
        let receive = u64::from(id) | record.buffer.dense().map_or(0, |_| TAKES_TAIL);
        let (peer, words) = (record.peer, [record.send.into(), receive, record.left as u64]);
        self.control(peer, wire::STREAM, words);
    }

    fn choose<'a>(&self, link: &'a Link, offer: Offer, buffer: &Buffer, len: usize) -> Method<'a> {
        let (Some(near), Some(source), Some(destination)) = (link.near(), offer.region, self.region(buffer))
        else {
            return Method::Pipeline;
        };
        let is_alone = self.crowded || len < 2 * PAGE || link.peer() == crate::world::process() as usize;
        // The kernel copies at half the speed of a pipeline, but does not need the sender.
        let is_attended = || offer.attended || crate::world::is_in_mpi(link.peer() as Process);
        if source.heap_offset.is_none() && !is_alone && is_attended() {
            return Method::Pipeline;
        }
        match link.reach(source, len) {
            None => Method::Pipeline,
            Some(reach) if is_alone => Method::Alone(reach),
            Some(reach @ Reach::Mapped(_)) if destination.heap_offset.is_none() => Method::Alone(reach),
            Some(reach) => Method::Halves(near, reach, destination),
        }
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
