//! Data that a link moves in bulk: from the sender's buffer into the receiver's, with no copy by the engine.
//!
//! Where fragments would follow each other, bytes without gaps go with one frame, on the links that can do that.
//!
//! A long message whose receive is likely to be posted skips the round trip of its rendezvous, and goes at once as a synchronous
//! one. A wrong guess costs the receiver a copy, so the peer must first have *earned* that length by a run of posted receives.

use crate::buffer::Buffer;
use crate::endpoint::{ActiveMessage, Engine};
use crate::state::{Assembly, Landing};
use crate::transfer::Phase;
use crate::wire::{self, Id, SHORT};
use tutti_transport::{Completion, Frame, Link, Process};

/// So many ready receives earn an eager limit. A round trip costs about as much as copying one such share into fresh memory, so
/// a wrong guess loses no more than the run before it could gain.
const MATCHES_A_LIMIT: usize = 4;
/// The most that a peer can earn, in eager limits. Beside a longer message, a round trip costs little.
const MOST_EARNED: usize = 32;

impl Engine<'_> {
    /// Tells whether the send's data goes in bulk with this frame, whose last word is then its length.
    #[inline]
    pub(crate) fn send_in_bulk<const N: usize>(
        &mut self,
        link: &Link,
        id: Id,
        kind: u8,
        words: [u64; N],
    ) -> bool {
        let record = &mut self.state.transfers[id];
        if !link.has_bulk() || record.moving <= SHORT || record.buffer.dense().is_none() {
            return false;
        }
        record.loans += 1;
        if link.post_bulk(kind, words, record.buffer.slice(0, record.moving).span(), Some(id.into())) {
            self.end_bulk(Completion::Sent(id.into()));
        }
        true
    }

    /// Tells whether a long message goes at once. Where other transfers are under way, they hide its round trip.
    pub(crate) fn send_sync_bulk(&mut self, link: &Link, id: Id) -> bool {
        let record = &self.state.transfers[id];
        let ([context, rest], len) = (record.envelope.to_words(), record.len);
        link.has_bulk()
            && self.state.transfers.under_way == 1
            && len <= self.state.peer(link.peer()).earned
            && !link.is_congested()
            && self.is_clear(link.peer())
            && self.send_in_bulk(link, id, wire::SYNC_BULK, [context, rest, id.into()])
    }

    /// For each long message that a peer has matched: whether its data would have needed no copy there, had it gone at once.
    pub(crate) fn note_match(&mut self, peer: Process, was_ready: bool) {
        let limit = self.config().network_eager_limit;
        let earned = &mut self.state.peer(peer).earned;
        *earned = if was_ready { (*earned + limit / MATCHES_A_LIMIT).min(MOST_EARNED * limit) } else { 0 };
    }

    /// Whether the data of a receive that has been matched can land in its buffer.
    pub(crate) fn lands_in_place(&self, id: Id) -> bool {
        let record = &self.state.transfers[id];
        record.buffer.dense().is_some() && record.len <= record.buffer.len()
    }

    /// Whether a message without a receive should wait for the next poll. It is in bulk, and this poll ends a transfer, after
    /// which the caller may well post that receive.
    pub(crate) fn is_too_soon(&self, frame: &Frame) -> bool {
        self.transport.needs_polls()
            && frame.bulk_len() > 0
            && self.transport.network().is_some_and(|network| network.has_completions())
    }

    /// Answers the `RTS` of a buffer without gaps with a receive that is pre-posted to the fabric, and tells whether it could.
    /// The data then needs no frame, and never arrives unexpected.
    pub(crate) fn prepost_receive(&mut self, id: Id, is_fresh: bool) -> bool {
        let record = &mut self.state.transfers[id];
        let (peer, len) = (record.peer, record.moving);
        let tag = (self.transport.network().filter(|_| len > SHORT))
            .and_then(|network| network.prepost(peer, record.buffer.for_fabric(len)?, id.into()));
        let Some(tag) = tag else { return false };
        record.loans += 1;
        let (send, was_ready) = (record.send.into(), is_fresh && self.lands_in_place(id));
        self.control(peer, wire::TAGGED_CTS, [send, tag, len as u64, was_ready.into()]);
        true
    }

    pub(crate) fn answer_tagged_cts(&mut self, peer: Process, [send, tag, len, was_ready]: [u64; 4]) {
        self.note_match(peer, was_ready != 0);
        let (record, len) = (&mut self.state.transfers[send as Id], len as usize);
        (record.phase, record.moving, record.left, record.ending) = (Phase::Sending, len, len, None);
        record.loans += 1;
        let network = self.transport.network().expect("the answer has come over it");
        let has_taken = |it: &Buffer| {
            it.for_fabric(len).is_some_and(|data| network.send_preposted(peer, tag, data, send))
        };
        // Only a GPU's memory can be refused. The receive stays posted, so a copy on the host goes there.
        if !has_taken(&record.buffer) {
            let copy = record.buffer.to_scratch().unwrap_or_else(|error| self.endpoint.host.fail(error));
            assert!(has_taken(&copy));
        }
    }

    /// Bulk data that is not as long as it should be gets no place, here and below, which ends the job.
    pub(crate) fn land_data(&mut self, id: Id, frame: &Frame) {
        let record = &mut self.state.transfers[id];
        let (len, fits) =
            (record.left, record.buffer.dense().is_some() && record.left <= record.buffer.len());
        if frame.bulk_len() == len {
            record.loans += 1;
            // A receive that has been dropped has no buffer any more.
            let place = if fits { record.buffer.slice(0, len) } else { self.scratch(len) };
            frame.land(place.span(), Some(id.into()));
        }
    }

    /// For an eager message whose assembly has just begun.
    pub(crate) fn land_eager(&mut self, peer: Process, frame: &Frame) {
        let len = frame.bulk_len();
        let place = match self.state.peers[&peer].assembly {
            Some(Assembly::Matched(id)) if self.lands_in_place(id) => return self.land_data(id, frame),
            Some(Assembly::Matched(id)) => self.scratch(self.state.transfers[id].len),
            Some(Assembly::Unexpected { ref buffer, .. }) => buffer.clone(),
            None => Buffer::EMPTY,
        };
        if place.len() == len {
            frame.land(place.span(), None);
            self.state.peer(peer).landing = Some(Landing::Eager(place));
        }
    }

    /// For a frame that is dropped. Its bulk data needs a place all the same.
    #[cold]
    pub(crate) fn discard_bulk(&self, frame: &Frame) {
        if frame.bulk_len() > 0 {
            frame.land(self.scratch(frame.bulk_len()).span(), None);
        }
    }

    /// Tells whether it has been handled.
    pub(crate) fn end_landing(&mut self, peer: Process) -> bool {
        match self.state.peer(peer).landing.take().expect("the data has been given a place") {
            Landing::ActiveMessage(kind) => {
                let is_served = self.endpoint.host.serve(self, peer, ActiveMessage::Landed(kind));
                self.state.peer(peer).landing = (!is_served).then_some(Landing::ActiveMessage(kind));
                return is_served;
            }
            Landing::Eager(place) => match self.state.peers[&peer].assembly {
                Some(Assembly::Matched(id)) => self.accept_fragment(id, place.bytes()),
                _ => self.end_assembly(peer),
            },
        }
        true
    }

    pub(crate) fn end_bulk(&mut self, completion: Completion) {
        let (id, how) = match completion {
            Completion::Sent(send) => (send as Id, Phase::Sent),
            Completion::Landed(receive) => (receive as Id, Phase::Received),
        };
        if self.end_loan(id) && self.state.transfers[id].phase != Phase::AwaitingMatch {
            self.conclude(id, how);
        }
    }
}
