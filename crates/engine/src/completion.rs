//! How transfers end: by completion, cancellation or the failure of their peer, whether anybody waits for them or not.

use crate::buffer::Buffer;
use crate::endpoint::Engine;
use crate::envelope::Context;
use crate::error::Error;
use crate::status::Status;
use crate::transfer::{Fault, Phase, Record, Transfer};
use crate::wire::{self, Id};
use tutti_transport::{Link, Process};

impl Engine<'_> {
    /// For a transfer whose buffer is not on loan.
    #[inline(always)]
    pub(crate) fn complete(&mut self, id: Id, how: Phase) {
        let transfers = &mut self.state.transfers;
        transfers[id].phase = how;
        transfers.under_way -= 1;
        transfers.completed = transfers.completed.wrapping_add(1);
        if transfers[id].is_detached {
            transfers.vacate(id);
        }
        self.announce();
    }

    /// Completes a transfer as soon as its buffer is not on loan.
    pub(crate) fn conclude(&mut self, id: Id, how: Phase) {
        let record = &mut self.state.transfers[id];
        if record.loans > 0 {
            record.ending = Some(how);
            return;
        }
        if record.is_timed {
            self.state.chooser.end(self.endpoint.host.now());
        }
        self.complete(id, how);
    }

    /// Tells whether the transfer goes on.
    pub(crate) fn end_loan(&mut self, id: Id) -> bool {
        let record = &mut self.state.transfers[id];
        record.loans -= 1;
        record.ending.inspect(|&how| self.conclude(id, how)).is_none()
    }

    #[inline(always)]
    pub fn is_over(&self, transfer: &Transfer) -> bool {
        self.state.transfers[transfer.0].is_over()
    }

    /// Whether a wait for it ends: it is over, or [interrupted](Self::is_interrupted).
    #[inline(always)]
    pub fn has_ended(&self, transfer: &Transfer) -> bool {
        let record = &self.state.transfers[transfer.0];
        if !record.is_over() {
            self.endpoint.note_want(|| record.want());
        }
        record.is_over() || self.is_interrupted(transfer)
    }

    /// The status of a transfer that has ended well.
    #[inline(always)]
    pub fn success(&self, transfer: &Transfer) -> Option<Status> {
        self.state.transfers[transfer.0].success()
    }

    /// The outcome of a transfer that has ended.
    #[inline(always)]
    pub fn outcome(&self, transfer: &Transfer) -> (Status, Option<Error>) {
        let record = &self.state.transfers[transfer.0];
        record.success().map_or_else(|| record.other_outcome(), |status| (status, None))
    }

    /// Forgets a transfer. One that is not over runs to its end unobserved.
    #[inline(always)]
    pub fn detach(&mut self, transfer: Transfer) {
        if self.is_over(&transfer) {
            self.state.transfers.vacate(transfer.0);
        } else {
            self.state.transfers[transfer.0].is_detached = true;
        }
    }

    /// Cancels the transfer unless it has been matched, or is a send that needs no match to complete.
    pub fn cancel(&mut self, &Transfer(id): &Transfer) {
        let Record { phase, peer, .. } = self.state.transfers[id];
        match phase {
            Phase::Posted => {
                self.state.posted.withdraw(|&posted| posted == id);
                self.end_unmatched(id, None);
            }
            Phase::AwaitingMatch if peer != self.config().me => self.control(peer, wire::CANCEL, [id.into()]),
            Phase::AwaitingMatch if self.withdraw_unexpected(peer, id) => self.end_unmatched(id, None),
            _ => {}
        }
    }

    /// Ends a peer's send whose message has been dropped unmatched.
    pub(crate) fn refuse(&mut self, peer: Process, send: Id, fault: Option<Fault>) {
        match peer == self.config().me {
            true => self.end_unmatched(send, fault),
            false => {
                self.control(peer, wire::CANCELLED, [send.into(), fault.map_or(u64::MAX, |it| it as u64)])
            }
        }
    }

    pub(crate) fn end_unmatched(&mut self, id: Id, fault: Option<Fault>) {
        let fault = fault.or_else(|| self.closure(self.state.transfers[id].envelope.context));
        self.conclude(id, fault.map_or(Phase::Cancelled, Phase::Failed));
    }

    /// Makes the transfer independent of its caller's memory, which is about to go: a send goes on from a copy, and a
    /// receive drops the rest. Tells whether it has, which it cannot while others may use the buffer.
    pub(crate) fn disown(&mut self, transfer: &Transfer) -> bool {
        let record = &mut self.state.transfers[transfer.0];
        // An `RTS` has told a peer on this node where the bytes are, and it may copy them without asking.
        let is_exposed = record.len > wire::SHORT
            && record.buffer.plan().is_none()
            && self.transport.link(record.peer).and_then(Link::direct).is_some();
        match record.phase {
            _ if record.loans > 0 => return false,
            Phase::AwaitingMatch if is_exposed && !record.buffer.is_scratch() => return false,
            Phase::Receiving => record.buffer = Buffer::EMPTY,
            Phase::Sending | Phase::AwaitingMatch if !record.buffer.is_scratch() => {
                record.buffer =
                    record.buffer.to_scratch().unwrap_or_else(|error| self.endpoint.host.fail(error));
            }
            _ => {}
        }
        true
    }

    /// Whether no send or receive is under way.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.state.transfers.under_way == 0
    }

    /// Whether every frame has left, and every matched message has arrived whole.
    pub fn is_settled(&self) -> bool {
        self.state.backlogged.is_empty()
            && !self.state.transfers.iter().any(|(_, record)| record.phase == Phase::Receiving)
            && self.transport.is_settled()
    }

    pub fn is_sending_to(&self, is_among: impl Fn(Process) -> bool) -> bool {
        self.state.transfers.iter().any(|(_, record)| record.phase >= Phase::Sending && is_among(record.peer))
    }

    /// Whether a message in one of some contexts needs this process to stay: a send, or a receive that nobody waits for.
    pub fn owes(&self, is_among: impl Fn(Context) -> bool) -> bool {
        let is_owed = |record: &Record| record.is_detached || record.phase != Phase::Posted;
        self.state.transfers.iter().any(|(_, record)| is_owed(record) && is_among(record.envelope.context))
    }

    pub fn transfers_under_way(&self) -> usize {
        self.state.transfers.under_way
    }
}
