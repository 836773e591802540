//! The sending side: frames leave at once if there is room, and wait in order if not.
//!
//! A short message is one frame. Up to the eager limit, a longer one follows at once in fragments, so that the two copies
//! overlap. Past that limit it is a rendezvous.

use crate::buffer::{Buffer, copy_bytes};
use crate::endpoint::Engine;
use crate::envelope::Envelope;
use crate::event::Traffic;
use crate::state::Queued;
use crate::transfer::{Phase, SendMode, Transfer};
use crate::wire::{self, Id, SHORT};
use std::cell::Cell;
use tutti_transport::bounce::MOST_BLOCKS_A_BUFFER;
use tutti_transport::{Bytes, Link, Multicast, Process};

/// A fragment costs about as much as writing this many bytes, and the receiver idles while the first is written. For a message
/// that is alone under way, the sum is least with the square root of their ratio as the number of fragments.
const BYTES_A_FRAGMENT_COSTS: usize = 4 << 10;
/// Cutting a message at all costs its receiver a transfer, which a shorter one does not repay.
const LONGEST_UNCUT: usize = 32 << 10;
/// Early data fills half a ring at most. An exchange is slower if both sides write more before they read.
const EARLY_FRAMES: usize = 4;
const LINE: usize = 64;
/// While a backlog drains, a congested peer gets a `BACKLOG` frame after so many sends, to tell it that more are waiting.
const SENDS_A_NOTICE: usize = 16;

impl<'a> Engine<'a> {
    /// Sends one frame as a whole message, if it can leave now. `fill` writes the payload in its place. After a fault it is dropped.
    #[inline(always)]
    pub fn put(&mut self, peer: Process, envelope: Envelope, len: usize, fill: impl FnOnce(&Bytes)) -> bool {
        if self.fault(peer, envelope.context).is_some() {
            return true;
        }
        let has_left = match peer == self.config().me {
            true => self.put_to_self(envelope, len, fill),
            false => self.post(peer, wire::EAGER, envelope.to_words(), len, fill),
        };
        if has_left {
            self.endpoint.note_traffic(|| Traffic::Sent { peer, envelope, len });
        }
        has_left
    }

    /// The same for a payload that has been written once for several peers.
    pub fn put_multicast(&mut self, peer: Process, envelope: Envelope, payload: &mut Multicast) -> bool {
        if self.fault(peer, envelope.context).is_some() {
            return true;
        }
        let has_left =
            self.is_clear(peer) && self.link(peer).post_multicast(wire::EAGER, envelope.to_words(), payload);
        if has_left {
            self.endpoint.note_traffic(|| Traffic::Sent { peer, envelope, len: payload.len() });
        }
        has_left
    }

    /// Sends a frame, if it can leave now. A frame for a peer that has failed is dropped.
    #[inline(always)]
    pub fn post<const N: usize>(
        &mut self,
        peer: Process,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl FnOnce(&Bytes),
    ) -> bool {
        self.has_failed(peer) || self.is_clear(peer) && self.link(peer).post(kind, words, len, fill)
    }

    /// Sends a frame now or later. `fill` runs once, now.
    #[inline(always)]
    pub fn post_or_queue<const N: usize>(
        &mut self,
        peer: Process,
        kind: u8,
        words: [u64; N],
        len: usize,
        fill: impl Fn(&Bytes),
    ) {
        if !self.post(peer, kind, words, len, &fill) {
            self.queue_frame(peer, kind, &words, len, &fill);
        }
    }

    #[cold]
    fn queue_frame(&mut self, peer: Process, kind: u8, words: &[u64], len: usize, fill: &dyn Fn(&Bytes)) {
        let payload = vec![Cell::new(0); len].into_boxed_slice();
        fill(&payload);
        let words = std::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
        self.enqueue(peer, Queued::Frame { kind, words, payload });
    }

    pub(crate) fn control<const N: usize>(&mut self, peer: Process, kind: u8, words: [u64; N]) {
        self.post_or_queue(peer, kind, words, 0, |_| ());
    }

    /// Whether no earlier frame must go first.
    #[inline(always)]
    pub(crate) fn is_clear(&self, peer: Process) -> bool {
        #[inline(never)]
        fn has_none_queued(engine: &Engine, peer: Process) -> bool {
            engine.state.peers.get(&peer).is_none_or(|peer| peer.queued.is_empty())
        }
        self.state.backlogged.is_empty() || has_none_queued(self, peer)
    }

    /// Starts a send. There is no transfer if it is over already.
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: Process,
        envelope: Envelope,
        buffer: &Buffer,
        mode: SendMode,
    ) -> Option<Transfer> {
        let len = buffer.len();
        let is_one_frame = len <= SHORT && !mode.is_synchronous && peer != self.config().me;
        if is_one_frame
            && buffer.device().is_none()
            && self.fault(peer, envelope.context).is_none()
            && self.put(
                peer,
                envelope,
                len,
                #[inline(always)]
                |out| buffer.read(0, out),
            )
        {
            return None;
        }
        // The clone lets the caller's buffer stay in registers.
        self.send_in_steps(peer, envelope, buffer.clone(), mode)
    }

    #[inline(never)]
    fn send_in_steps(
        &mut self,
        peer: Process,
        envelope: Envelope,
        buffer: Buffer,
        mode: SendMode,
    ) -> Option<Transfer> {
        let buffer =
            &if buffer.device().is_some() { crate::device::staged(buffer, envelope) } else { buffer };
        self.endpoint.note_traffic(|| Traffic::Sent { peer, envelope, len: buffer.len() });
        let fault = self.fault(peer, envelope.context);
        if peer == self.config().me && fault.is_none() {
            return self.send_to_self(envelope, buffer, mode);
        }
        let id = self.state.transfers.open(Phase::AwaitingMatch, peer, envelope, buffer.clone());
        if let Some(fault) = fault {
            self.complete(id, Phase::Failed(fault));
            return Some(Transfer(id));
        }
        let link = self.link(peer);
        if self.needs_rendezvous(link, buffer, mode) {
            self.send_rts(id, mode);
        } else if mode.is_synchronous {
            self.send_or_enqueue(link, Queued::Synchronous(id));
        } else {
            self.state.transfers[id].phase = Phase::Sending;
            if !(self.is_clear(peer) && self.send_in_bulk(link, id, wire::EAGER_FIRST, envelope.to_words())) {
                self.send_or_enqueue(link, Queued::Eager(id));
            }
        }
        if self.is_over(&Transfer(id)) {
            self.detach(Transfer(id));
            return None;
        }
        Some(Transfer(id))
    }

    pub(crate) fn send_or_enqueue(&mut self, link: &Link, item: Queued) {
        if !(self.is_clear(link.peer()) && self.try_send(link, &item)) {
            self.enqueue(link.peer(), item);
        }
    }

    fn enqueue(&mut self, peer: Process, item: Queued) {
        self.note_backlog(peer);
        self.state.peer(peer).queued.push_back(item);
    }

    /// For before something is added to one of the peer's queues.
    pub(crate) fn note_backlog(&mut self, peer: Process) {
        let queues = self.state.peer(peer);
        if queues.queued.is_empty() && queues.cleared.is_empty() && queues.asked.is_empty() {
            self.state.backlogged.push(peer);
        }
    }

    /// Sends the data of a rendezvous in fragments, as room comes.
    pub(crate) fn send_data(&mut self, link: &Link, send: Id, receive: u64) {
        let is_first = self.state.peer(link.peer()).cleared.is_empty();
        if !(is_first && self.try_send_data(link, send, receive)) {
            self.note_backlog(link.peer());
            self.state.peer(link.peer()).cleared.push_back((send, receive));
        }
    }

    /// Sends what has waited, as far as there is room.
    pub(crate) fn send_backlogs(&mut self) {
        (0..self.state.backlogged.len()).rev().for_each(|at| self.serve_backlogged(at));
    }

    /// For after a frame has been read. Its bounce buffer is still in the cache, and suits the next fragment to that peer.
    #[inline(never)]
    pub(crate) fn resume_data(&mut self, link: &Link) {
        let peer = link.peer();
        if link.has_rings()
            && self.state.peers.get(&peer).is_some_and(|it| !it.cleared.is_empty())
            && let Some(at) = self.state.backlogged.iter().position(|&it| it == peer)
        {
            self.serve_backlogged(at);
        }
    }

    fn serve_backlogged(&mut self, at: usize) {
        let link = self.link(self.state.backlogged[at]);
        self.watch_asked_copies(link);
        if self.send_backlog(link) && self.state.peer(link.peer()).asked.is_empty() {
            self.state.backlogged.swap_remove(at);
        }
    }

    /// Tells whether all has left.
    fn send_backlog(&mut self, link: &Link) -> bool {
        let mut queued = std::mem::take(&mut self.state.peer(link.peer()).queued);
        while queued.pop_front_if(|item| self.try_send(link, item)).is_some() {
            self.note_activity();
            // If there is no room for it, one of the next has the same news.
            if queued.len() > 1 && queued.len() % SENDS_A_NOTICE == 2 && link.is_congested() {
                link.post(wire::BACKLOG, [], 0, |_| ());
            }
        }
        let is_all = queued.is_empty();
        self.state.peer(link.peer()).queued = queued;
        while let Some(&(send, receive)) = self.state.peer(link.peer()).cleared.front() {
            if !is_all || !self.try_send_data(link, send, receive) {
                return false;
            }
            self.state.peer(link.peer()).cleared.pop_front();
        }
        is_all
    }

    /// Tells whether all of the item has left.
    fn try_send(&mut self, link: &Link, item: &Queued) -> bool {
        match *item {
            Queued::Frame { kind, words, ref payload } => {
                link.post(kind, words, payload.len(), |out| copy_bytes(out, payload))
            }
            Queued::Bulk { kind, words, ref data } => {
                link.post_bulk(kind, words, data.span(), None);
                true
            }
            Queued::Synchronous(id) => {
                let record = &self.state.transfers[id];
                let [context, rest] = record.envelope.to_words();
                link.post(wire::EAGER_SYNC, [context, rest, id.into()], record.len, |out| {
                    record.buffer.read(0, out)
                })
            }
            Queued::Eager(id) => {
                let record = &self.state.transfers[id];
                let ([context, rest], len) = (record.envelope.to_words(), record.len);
                self.send_fragments(link, id, |at, skew, fragment, fill| match at {
                    0 if fragment == len && skew == 0 => {
                        link.post(wire::EAGER, [context, rest], fragment, fill)
                    }
                    0 => link.post(
                        wire::EAGER_FIRST,
                        [context, rest, wire::skewed(len as u64, skew)],
                        fragment,
                        fill,
                    ),
                    _ => link.post(wire::EAGER_MORE, [], fragment, fill),
                })
            }
        }
    }

    fn try_send_data(&mut self, link: &Link, send: Id, receive: u64) -> bool {
        if self.state.transfers[send].buffer.device().is_some() {
            return self.try_send_from_device(link, send, receive);
        }
        self.send_fragments(link, send, |_, skew, fragment, fill| {
            // Between distant cores the ring costs twice as much. No frame of these kinds is ever held back, so the wait is short.
            !link.awaits_bounce_buffer(fragment, &[wire::DATA, wire::EARLY_DATA, wire::CTS])
                && link.post(wire::DATA, [wire::skewed(receive, skew)], fragment, fill)
        })
    }

    /// Sends the first fragments of a rendezvous whose `RTS` has just left, as far as there is room.
    pub(crate) fn send_early_data(&mut self, send: Id) {
        let record = &self.state.transfers[send];
        let (link, len) = (self.link(record.peer), record.len);
        let is_wanted = !link.has_bulk() && !link.is_congested() && record.buffer.device().is_none();
        if is_wanted && len > 0 && self.is_clear(link.peer()) {
            // A FIFO must keep room for its other writers.
            let most = if link.has_rings() { EARLY_FRAMES } else { 1 } * self.config().max_payload;
            self.send_fragments(link, send, |at, skew, fragment, fill| {
                at + fragment - skew <= most
                    && link.post(wire::EARLY_DATA, [wire::skewed(0, skew)], fragment, fill)
            });
        }
    }

    /// Has `post` send the rest of the fragments, at least one, by their offset, skew and length. Completes the send after the last.
    #[inline]
    fn send_fragments(
        &mut self,
        link: &Link,
        id: Id,
        post: impl Fn(usize, usize, usize, &dyn Fn(&Bytes)) -> bool,
    ) -> bool {
        let record = &self.state.transfers[id];
        let (len, dense) = (record.moving, record.buffer.dense());
        let block = link.bounce_block_len();
        let longest = block.map_or(self.config().fragment_len(), |block| block * MOST_BLOCKS_A_BUFFER);
        // Fragments that fill their blocks lie end to end.
        let (unit, fewest) = (block.unwrap_or(LINE), self.fewest_fragments(len));
        let usual = if fewest > 1 { (len / fewest / unit * unit).clamp(unit, longest) } else { longest };
        // A copy to a bounce buffer is faster if both sides lie alike in their cache lines. That is not worth a second frame.
        let skew = dense.filter(|_| block.is_some() && len > usual).map_or(0, |start| start.addr() % LINE);
        loop {
            let record = &mut self.state.transfers[id];
            let at = len - record.left;
            let skew = if at == 0 { skew } else { 0 };
            let is_last = skew + record.left <= longest.min(usual + usual / 2);
            let fragment = if is_last { record.left } else { usual - skew };
            if !post(at, skew, skew + fragment, &|out| record.buffer.read(at, &out[skew..])) {
                return false;
            }
            record.left -= fragment;
            if record.left == 0 {
                // Early data may yet be refused.
                if record.phase == Phase::Sending {
                    self.conclude(id, Phase::Sent);
                }
                return true;
            }
            self.note_activity();
        }
    }

    #[inline]
    fn fewest_fragments(&self, len: usize) -> usize {
        let may_overlap =
            len > LONGEST_UNCUT && self.state.transfers.under_way == 1 && !self.config().is_crowded;
        if may_overlap { ((len / BYTES_A_FRAGMENT_COSTS) as u32).isqrt().max(1) as usize } else { 1 }
    }

    pub fn backlogged_sends(&self) -> usize {
        let peers = self.state.backlogged.iter().map(|peer| &self.state.peers[peer]);
        peers.map(|peer| peer.queued.len() + peer.cleared.len()).sum()
    }

    pub fn has_backlog_for(&self, is_among: impl Fn(Process) -> bool) -> bool {
        self.state.backlogged.iter().any(|&peer| is_among(peer))
    }
}
