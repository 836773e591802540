//! Flow control: a bound on the memory of the unexpected queue.
//!
//! Past its budget an endpoint leaves messages without a receive with the transport, which makes their senders wait.
//! Whether the program can go on without them is for the layer above to judge, which then raises the budget.

use crate::buffer::Buffer;
use crate::endpoint::Engine;
use crate::envelope::Envelope;
use crate::transfer::ANY_PEER;
use crate::unexpected::{Body, Message};
use crate::wire::Id;
use tutti_transport::Process;

/// While more than this is kept, senders also make every message of several frames a rendezvous.
const BUDGET: usize = 32 << 20;

impl Engine<'_> {
    /// Whether one more unexpected message from `peer` may be kept.
    #[inline(always)]
    pub(crate) fn admits(&mut self, peer: Process) -> bool {
        let flow = &mut self.state.flow;
        let admits = flow.kept <= BUDGET + flow.extra;
        if !admits && !flow.held_back.contains(&peer) {
            flow.held_back.push(peer);
        }
        admits
    }

    /// Gives the message in its place.
    #[inline(always)]
    pub(crate) fn keep(&mut self, envelope: Envelope, body: Body) -> &Body {
        self.set_kept(self.state.flow.kept + body.footprint());
        self.announce();
        self.state.unexpected.push(envelope, body)
    }

    #[inline(always)]
    pub(crate) fn take_unexpected(&mut self, pattern: Envelope) -> Option<Message> {
        let (envelope, body) = self.state.unexpected.take(pattern)?;
        self.count_taken(body.footprint());
        Some(Message { envelope, body })
    }

    /// Memory for an unexpected message that is on its way. It counts from now on, or many peers could all begin one.
    pub(crate) fn reserve(&mut self, len: usize) -> Buffer {
        self.set_kept(self.state.flow.kept + len);
        self.scratch(len)
    }

    /// For when that message is whole, or never will be.
    pub(crate) fn end_reservation(&mut self, len: usize) {
        self.set_kept(self.state.flow.kept - len);
    }

    /// Drops the message of a send that waits for its match. Tells whether it was still there.
    pub(crate) fn withdraw_unexpected(&mut self, peer: Process, send: Id) -> bool {
        let withdrawn = self.state.unexpected.withdraw(|body| body.waiting_send() == Some((peer, send)));
        withdrawn.inspect(|body| self.count_taken(body.footprint())).is_some()
    }

    #[inline]
    pub(crate) fn count_taken(&mut self, footprint: usize) {
        self.state.flow.taken += 1;
        self.set_kept(self.state.flow.kept - footprint);
    }

    #[inline]
    fn set_kept(&mut self, kept: usize) {
        if (std::mem::replace(&mut self.state.flow.kept, kept) > BUDGET) != (kept > BUDGET) {
            self.transport.set_congested(kept > BUDGET);
            self.state.flow.extra = 0;
        }
    }

    pub fn unexpected_bytes(&self) -> usize {
        self.state.flow.kept
    }

    /// How many unexpected messages have ever been received or cancelled.
    pub fn unexpected_taken(&self) -> u64 {
        self.state.flow.taken
    }

    /// The peers whose next message waits with the transport.
    #[inline(always)]
    pub fn held_back(&self) -> &[Process] {
        &self.state.flow.held_back
    }

    /// Whether a transfer under way may need a frame of one of those peers.
    pub fn awaits_held_back(&self) -> bool {
        self.state
            .transfers
            .iter()
            .any(|(_, record)| record.peer == ANY_PEER || self.held_back().contains(&record.peer))
    }

    /// [`admit_more`](Self::admit_more), if a peer has told of a backlog since the last time.
    pub fn admit_backlog(&mut self, bytes: usize) {
        if std::mem::take(&mut self.state.flow.has_heard_of_backlog) {
            self.admit_more(bytes);
        }
    }

    /// Lets that many more bytes of unexpected messages in.
    pub fn admit_more(&mut self, bytes: usize) {
        let flow = &mut self.state.flow;
        flow.extra = flow.extra.max((flow.kept + bytes).saturating_sub(BUDGET));
        self.announce();
    }
}
