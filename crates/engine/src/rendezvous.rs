//! Long messages: the sender sends an `RTS`, and the receiver chooses how the bytes move once it has a receive.
//!
//! * It answers with a `CTS`, and the data comes over the link. That works everywhere and for any datatype, and needs both
//!   sides to be in MPI. Where it was the answer last time, the first fragments, or all, follow the `RTS` at once, and hide the wait.
//! * Or it copies the data directly (`copy.rs`): with loads and stores if the buffer is in the shared heap, and by the
//!   kernel if not. Whether the kernel beats the link is found by timing (`chooser.rs`).
//!
//! Between hosts, the data may take the place of the `RTS` (`bulk.rs`).

use crate::buffer::Buffer;
use crate::chooser::{Chooser, Method};
use crate::endpoint::Engine;
use crate::envelope::Envelope;
use crate::event::Event;
use crate::state::DirectCopy;
use crate::transfer::{Fault, Phase, Record, SendMode};
use crate::wire::{self, Id, Rts, SHORT};
use std::ops::RangeInclusive;
use tutti_transport::{Bytes, Link, Process, Region, RemoteBuffer};

/// From this length on, one copy out of the shared heap is worth a handshake.
const MAPPED_LIMIT: usize = 16 << 10;
/// A peer that is between two calls comes back within so many looks: the fewest in C, and the most in an interpreter.
const LOOKS_FOR_PEER: RangeInclusive<usize> = 32..=256;
/// The looks take a small part of the time that the kernel would need.
const BYTES_A_LOOK: usize = 4 << 10;
/// After so many long messages the rings are worth all their pages, whose faults would otherwise decide the timing.
const WARM_UP: u64 = 2;

impl Engine<'_> {
    /// Describes a buffer without gaps to the other processes of the node.
    pub fn region(&self, buffer: &Buffer) -> Option<Region> {
        buffer.dense().map(|start| self.transport.region(start, buffer.len()))
    }

    pub(crate) fn needs_rendezvous(&self, link: &Link, buffer: &Buffer, mode: SendMode) -> bool {
        let is_mapped =
            || buffer.len() >= MAPPED_LIMIT && self.region(buffer).is_some_and(|it| it.is_in_heap());
        let limit = match () {
            _ if link.is_congested() => SHORT,
            // It must be one frame.
            _ if mode.is_synchronous => self.config().fragment_len(),
            _ if link.has_bulk() => self.config().network_eager_limit,
            _ => self.config().eager_limit(),
        };
        buffer.len() > limit
            || buffer.device().is_some()
            || link.direct().is_some() && buffer.dense().is_some() && (mode.avoids_ring || is_mapped())
    }

    pub(crate) fn send_rts(&mut self, id: Id, mode: SendMode) {
        // Behind the fragments of several, an `RTS` could find no room.
        let is_alone = self.state.last_rendezvous == Some(id) || !self.is_in_rendezvous();
        self.state.last_rendezvous = Some(id);
        self.export_from_device(id);
        let record = &self.state.transfers[id];
        let (peer, envelope, len) = (record.peer, record.envelope, record.len);
        let is_gpu_direct = record.buffer.device().is_some_and(|memory| memory.device_for_fabric().is_some())
            && self.transport.network().is_some_and(|network| network.takes_gpu_memory());
        let rts = Rts {
            send: id,
            len,
            is_blocking: mode.is_blocking,
            is_leaving: mode.is_leaving,
            is_gpu_direct,
            region: self.region(&record.buffer),
        };
        self.endpoint.host.observe(Event::Rendezvous { peer, envelope, len });
        if self.send_sync_bulk(self.link(peer), id) {
            return;
        }
        self.control(peer, wire::RTS, rts.to_words(envelope));
        if is_alone && self.state.peer(peer).takes_early_data {
            self.send_early_data(id);
        }
    }

    /// Starts moving the message into the receive `id`. `is_fresh` tells that the `RTS` is the peer's latest frame.
    pub(crate) fn answer_rts(&mut self, id: Id, peer: Process, envelope: Envelope, rts: Rts, is_fresh: bool) {
        self.accept(id, peer, envelope, rts.len);
        let record = &mut self.state.transfers[id];
        let len = rts.len.min(record.buffer.len());
        (record.moving, record.left, record.send) = (len, len, rts.send);
        if self.has_failed(peer) {
            self.complete(id, Phase::Failed(Fault::Peer));
        } else if !self.fetch_on_device(id, rts) {
            match self.choose_direct_copy(id, rts) {
                Some((source, may_split)) => {
                    self.schedule(DirectCopy::Get { receive: id, source, part: 0..len, may_split })
                }
                None if rts.can_send_tagged() && self.prepost_receive(id, is_fresh) => {}
                None => {
                    let fits = len == rts.len && self.state.transfers[id].buffer.device().is_none();
                    // It could end the receive, and the caller leave MPI, while the `CTS` is still queued.
                    let takes_early_data = is_fresh && fits && self.is_clear(peer);
                    if takes_early_data {
                        self.state.peer(peer).awaits_early_data = Some(id);
                    }
                    self.send_cts_taking(id, takes_early_data);
                }
            }
        }
    }

    /// The sender's buffer, and whether the sender should copy half, unless the data is to come over the link.
    fn choose_direct_copy(&mut self, id: Id, rts: Rts) -> Option<(RemoteBuffer, bool)> {
        let record = &self.state.transfers[id];
        let (peer, len, destination) = (record.peer, record.moving, self.region(&record.buffer)?);
        let direct = self.link(peer).direct()?;
        let source = direct.open(rts.region?, len)?;
        if len <= SHORT {
            return Some((source, false));
        }
        if self.config().is_crowded {
            // Times say little here. Two copies within the shared caches win, unless a FIFO adds a third. But a sender that is in
            // MPI may only have lost its core there, and no overlap thread would stand in for it later.
            let may_choose = source.mapped().is_none() && self.config().long_method != Some(Method::Kernel);
            let takes_pipeline = may_choose && rts.is_blocking && self.link(peer).has_rings();
            return (!takes_pipeline).then_some((source, false));
        }
        if source.mapped().is_some() {
            return Some((source, destination.is_in_heap()));
        }
        // A sender that has a message to receive itself has no time to help.
        let is_exchange = self.is_in_rendezvous();
        // The kernel does not need the sender.
        if rts.is_leaving || !rts.is_blocking && !self.is_at_hand(peer, len) {
            self.state.chooser.charge(self.endpoint.host.now());
            return Some((source, !is_exchange));
        }
        (len >= Chooser::SHORTEST).then_some(())?;
        self.state.peer(peer).rendezvous_count += 1;
        if self.state.peer(peer).rendezvous_count == WARM_UP {
            direct.populate_rings();
        }
        self.state.transfers[id].is_timed = true;
        let mut method = self.state.chooser.begin(len, is_exchange, self.endpoint.host.now());
        if self.state.peer(peer).preferences.prefers_pipeline(len) {
            method = self.state.chooser.follow_peer();
        }
        (method == Method::Kernel).then_some((source, !is_exchange))
    }

    /// Whether the latest long send is still under way. It is a hint.
    #[inline]
    pub fn is_in_rendezvous(&self) -> bool {
        let is_sending =
            |send: Id| matches!(self.state.transfers[send].phase, Phase::AwaitingMatch | Phase::Sending);
        self.state.last_rendezvous.is_some_and(is_sending)
    }

    /// Whether the peer is in MPI, or about to be.
    fn is_at_hand(&self, peer: Process, len: usize) -> bool {
        let looks = (len / BYTES_A_LOOK).clamp(*LOOKS_FOR_PEER.start(), *LOOKS_FOR_PEER.end());
        (0..looks).inspect(|_| std::hint::spin_loop()).any(|_| self.endpoint.host.is_in_mpi(peer))
    }

    pub(crate) fn send_cts(&mut self, id: Id) {
        self.send_cts_taking(id, false);
    }

    fn send_cts_taking(&mut self, id: Id, takes_early_data: bool) {
        let record = &mut self.state.transfers[id];
        (record.left, record.has_faulted) = (record.moving, false);
        let takes_bulk = record.buffer.dense().is_some();
        let prefers_pipeline = record.is_timed && self.state.chooser.prefers_pipeline();
        let (peer, send, len) = (record.peer, record.send, record.moving as u64);
        self.control(
            peer,
            wire::CTS,
            [
                send.into(),
                id.into(),
                len,
                takes_bulk.into(),
                takes_early_data.into(),
                prefers_pipeline.into(),
            ],
        );
    }

    pub(crate) fn accept_early_data(&mut self, peer: Process, fragment: &Bytes) {
        if let Some(id) = self.state.peer(peer).awaits_early_data {
            self.accept_fragment(id, fragment);
        }
    }

    pub(crate) fn answer_cts(&mut self, link: &Link, words: [u64; 6]) {
        let [send, receive, len, takes_bulk, takes_early_data, prefers_pipeline] = words;
        let (id, len) = (send as Id, len as usize);
        let peer = self.state.peer(link.peer());
        peer.takes_early_data = takes_early_data != 0;
        peer.preferences.note(len, prefers_pipeline != 0);
        if link.has_bulk() {
            self.note_match(link.peer(), takes_early_data != 0 && takes_bulk != 0);
        }
        let record = &mut self.state.transfers[id];
        let left = if takes_early_data != 0 { record.left } else { len };
        (record.phase, record.moving, record.left, record.ending) = (Phase::Sending, len, left, None);
        if left == 0 && len > 0 {
            self.conclude(id, Phase::Sent);
        } else if takes_bulk == 0 || !self.send_in_bulk(link, id, wire::DATA, [receive]) {
            self.state.transfers[id].is_timed = link.direct().is_some() && self.state.chooser.joins_send();
            self.send_data(link, id, receive);
        }
    }

    pub(crate) fn answer_fin(&mut self, id: Id) {
        let Record { peer, moving, left, has_faulted, .. } = self.state.transfers[id];
        if left < moving {
            self.state.peer(peer).takes_early_data = false;
        }
        if moving >= Chooser::SHORTEST {
            self.state.peer(peer).preferences.note(moving, false);
        }
        // After a copy of its own has failed, the sender will get a `CTS`.
        if !has_faulted {
            self.conclude(id, Phase::Sent);
        }
    }
}
