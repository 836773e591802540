//! Peers that have failed, and contexts that have been closed. Until there is one, a transfer pays one load for all of this.

use crate::endpoint::Engine;
use crate::envelope::{ANY_SOURCE, ANY_TAG, Context, Envelope};
use crate::error::Error;
use crate::state::{Assembly, DirectCopy};
use crate::transfer::{ANY_PEER, Fault, Phase, Transfer};
use crate::wire::Id;
use smallvec::SmallVec;
use tutti_transport::{Link, Process};

impl Engine<'_> {
    /// Ends all transfers with a peer that will take no further part, and fails those that are started later. Its frames are
    /// dropped from now on, but its messages that have come whole can still be received.
    ///
    /// A transfer whose buffer the network has ends when the transport reports the end of that bulk transfer.
    pub fn fail_peer(&mut self, peer: Process) {
        let is_remote = self.transport.link(peer).is_some_and(Link::needs_polls);
        self.state.faults.get_or_insert_default().failed.insert(peer);
        self.transport.note_death(peer);
        if let Some(Assembly::Unexpected { buffer, .. }) =
            self.state.peers.remove(&peer).and_then(|it| it.assembly)
        {
            self.end_reservation(buffer.len());
        }
        self.state.backlogged.retain(|&other| other != peer);
        for id in self.transfers_where(|other, _| other == peer) {
            if self.state.transfers[id].phase == Phase::Posted {
                self.state.posted.withdraw(|&posted| posted == id);
            } else if !is_remote {
                // What the peer has borrowed will not come back. A copy of this process's own still has to end.
                let own = self.state.copies.iter().map(DirectCopy::transfer);
                let own = own.chain(self.state.copying.iter().copied());
                self.state.transfers[id].loans = own.filter(|&other| other == id).count() as u8;
            }
            self.conclude(id, Phase::Failed(Fault::Peer));
        }
        self.announce();
    }

    /// Fails the transfers of a communicator that have not been matched, and all later ones: those of its collectives for a member's
    /// failure, and else all. A send that waits for its match ends once its receiver has let go of it.
    pub fn close(&mut self, context: Context, fault: Fault) {
        let context = context.without_lane();
        let closure = self.state.faults.get_or_insert_default().closed.entry(context).or_insert(fault);
        *closure = fault.max(*closure);
        for id in self.transfers_where(|_, other| other.without_lane() == context && fault.closes(other)) {
            self.cancel(&Transfer(id));
        }
        self.drop_unexpected(context, fault);
        self.announce();
    }

    /// For a closed context that nobody will use again.
    pub fn forget(&mut self, context: Context) {
        if let Some(faults) = &mut self.state.faults {
            faults.interrupted.remove(&context);
            if let Some(fault) = faults.closed.remove(&context.without_lane()) {
                self.drop_unexpected(context, fault);
            }
        }
    }

    /// While a context is interrupted, its receives from any source stay posted, but waits for them end.
    pub fn set_interrupted(&mut self, context: Context, is_interrupted: bool) {
        if is_interrupted {
            self.state.faults.get_or_insert_default().interrupted.insert(context);
            self.announce();
        } else if let Some(faults) = &mut self.state.faults {
            faults.interrupted.remove(&context);
        }
    }

    fn transfers_where(&self, is_among: impl Fn(Process, Context) -> bool) -> SmallVec<[Id; 4]> {
        let picked = self.state.transfers.iter().filter(|(_, it)| is_among(it.peer, it.envelope.context));
        picked.map(|(id, _)| id).collect()
    }

    /// A sender that waits is told that its send is cancelled, since it may not know yet that the context is closed.
    fn drop_unexpected(&mut self, context: Context, fault: Fault) {
        if self.state.unexpected.is_empty() {
            return;
        }
        for lane in context.lanes().filter(|&lane| fault.closes(lane)) {
            while let Some(message) = self.take_unexpected(Envelope::new(lane, ANY_SOURCE, ANY_TAG)) {
                if let Some((peer, send)) = message.body.waiting_send() {
                    self.refuse(peer, send, Some(fault));
                }
            }
        }
    }

    #[inline(always)]
    pub(crate) fn has_failed(&self, peer: Process) -> bool {
        self.state.faults.as_ref().is_some_and(|faults| faults.has_failed(peer))
    }

    /// Why the context has been closed, if it has.
    #[inline(always)]
    pub fn closure(&self, context: Context) -> Option<Fault> {
        self.state.faults.as_ref()?.fault(ANY_PEER, context)
    }

    /// What keeps a new transfer from starting.
    #[inline(always)]
    pub(crate) fn fault(&self, peer: Process, context: Context) -> Option<Fault> {
        self.state.faults.as_ref()?.fault(peer, context)
    }

    /// Whether a fault may concern a receive from `peer`, or from any.
    #[inline(always)]
    pub(crate) fn is_hindered(&self, peer: Option<Process>, context: Context) -> bool {
        let faults = self.state.faults.as_ref();
        faults.is_some_and(|faults| peer.is_none_or(|peer| faults.fault(peer, context).is_some()))
    }

    /// Why a probe that has found nothing must not go on.
    #[inline(always)]
    pub fn probe_error(&self, peer: Option<Process>, context: Context) -> Option<Error> {
        let (faults, peer) = (self.state.faults.as_ref()?, peer.unwrap_or(ANY_PEER));
        let interruption = || faults.interrupts(peer, context).then_some(Fault::Member);
        faults.fault(peer, context).or_else(interruption).map(|fault| fault.error(peer))
    }

    /// Whether it is a receive from any source whose message may never come.
    #[inline(always)]
    pub fn is_interrupted(&self, transfer: &Transfer) -> bool {
        self.state.faults.as_ref().is_some_and(|faults| {
            let record = &self.state.transfers[transfer.0];
            record.phase == Phase::Posted && faults.interrupts(record.peer, record.envelope.context)
        })
    }

    /// Whether a fault has ended or interrupted the transfer.
    pub fn has_fault(&self, transfer: &Transfer) -> bool {
        matches!(self.state.transfers[transfer.0].phase, Phase::Failed(_)) || self.is_interrupted(transfer)
    }
}
