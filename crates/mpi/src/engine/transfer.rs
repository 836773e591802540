//! Sends and receives that are under way.

use super::wire::{self, Envelope};
use super::{Engine, note_activity};
use crate::Error;
use crate::buffer::Buffer;
use crate::group::Process;
use crate::stall::{self, Want};
use crate::status::{Outcome, Status};

pub(super) type Id = u32;

/// A send or receive, until its outcome is collected with [`Engine::finish`] or given up with [`Engine::detach`].
#[must_use]
pub struct Transfer(pub(super) Id);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Posted,
    Receiving,
    /// A send that needs nothing more from the receiver but room.
    Sending,
    /// A send that waits for its match, and can still be cancelled.
    Unmatched,
    // From here on it is over.
    Received,
    Sent,
    Cancelled,
}

pub(super) struct Record {
    pub buffer: Buffer,
    /// For a receive, the pattern and then the envelope that matched it.
    pub envelope: Envelope,
    /// The length of the message, which may exceed a receive's buffer.
    pub len: usize,
    /// How many bytes have yet to move.
    pub left: usize,
    pub peer: Process,
    pub phase: Phase,
    /// For the receive of an offered message, the peer's transfer.
    pub send: Id,
    /// The kernel could not copy a part.
    pub has_faulted: bool,
    /// It is being timed.
    pub is_racing: bool,
    is_detached: bool,
}

impl Record {
    #[inline(always)]
    fn is_over(&self) -> bool {
        self.phase as u8 >= Phase::Received as u8
    }
}

pub(super) struct Transfers {
    records: Vec<Record>,
    vacant: Vec<Id>,
    under_way: usize,
    completed: u32,
}

impl Transfers {
    pub const fn new() -> Self {
        Self { records: Vec::new(), vacant: Vec::new(), under_way: 0, completed: 0 }
    }

    #[inline(always)]
    pub fn open(&mut self, phase: Phase, peer: Process, envelope: Envelope, buffer: Buffer) -> Id {
        let len = buffer.len();
        let record = Record {
            buffer,
            envelope,
            len,
            left: len,
            peer,
            phase,
            send: 0,
            has_faulted: false,
            is_racing: false,
            is_detached: false,
        };
        self.under_way += 1;
        if let Some(id) = self.vacant.pop() {
            // `vacate` has emptied the old buffer, so there is nothing to drop.
            std::mem::forget(std::mem::replace(&mut self[id], record));
            return id;
        }
        self.records.push(record);
        (self.records.len() - 1) as Id
    }

    #[inline(always)]
    fn vacate(&mut self, id: Id) {
        self[id].buffer.release();
        self.vacant.push(id);
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.under_way == 0
    }

    pub fn under_way(&self) -> usize {
        self.under_way
    }

    /// Counts the transfers that have ended, and wraps round.
    #[inline(always)]
    pub fn completed(&self) -> u32 {
        self.completed
    }

    pub fn any_receiving(&self) -> bool {
        self.records.iter().any(|record| record.phase == Phase::Receiving)
    }
}

impl std::ops::Index<Id> for Transfers {
    type Output = Record;

    #[inline(always)]
    fn index(&self, id: Id) -> &Record {
        &self.records[id as usize]
    }
}

impl std::ops::IndexMut<Id> for Transfers {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Record {
        &mut self.records[id as usize]
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn complete(&mut self, id: Id, how: Phase) {
        let transfers = &mut self.transfers;
        transfers[id].phase = how;
        transfers.under_way -= 1;
        transfers.completed = transfers.completed.wrapping_add(1);
        if transfers[id].is_detached {
            transfers.vacate(id);
        }
        self.announce();
    }

    /// [`complete`](Self::complete), for a transfer that may be timed.
    #[inline(always)]
    pub(super) fn arrive(&mut self, id: Id, how: Phase) {
        if self.transfers[id].is_racing {
            self.races.arrive(std::time::Instant::now());
        }
        self.complete(id, how);
    }

    /// Tells waits in this process, also those of threads that sleep, to look again.
    #[inline(always)]
    pub fn announce(&self) {
        note_activity();
        self.host().bell().ring();
    }

    #[inline(always)]
    pub fn is_over(&self, transfer: &Transfer) -> bool {
        self.transfers[transfer.0].is_over()
    }

    /// [`is_over`](Self::is_over), for a caller that waits for it.
    #[inline(always)]
    pub fn has_ended(&self, transfer: &Transfer) -> bool {
        let record = &self.transfers[transfer.0];
        if !record.is_over() {
            stall::want(|| record.want());
        }
        record.is_over()
    }

    /// The outcome of a transfer that is over.
    #[inline(always)]
    pub fn outcome(&self, transfer: &Transfer) -> Outcome {
        let record = &self.transfers[transfer.0];
        record.success().map_or_else(|| record.other_outcome(), Outcome::from)
    }

    /// Finishes a transfer, which the caller then forgets, if it has ended well.
    #[inline(always)]
    pub fn finish_if_well<R>(&mut self, transfer: &Transfer, see: impl FnOnce(Status) -> R) -> Option<R> {
        let seen = see(self.transfers[transfer.0].success()?);
        self.transfers.vacate(transfer.0);
        Some(seen)
    }

    #[inline(always)]
    pub fn finish(&mut self, transfer: Transfer) -> Outcome {
        let outcome = self.outcome(&transfer);
        self.transfers.vacate(transfer.0);
        outcome
    }

    pub fn is_sending_to(&self, is_among: impl Fn(Process) -> bool) -> bool {
        let is_send = |record: &&Record| matches!(record.phase, Phase::Sending | Phase::Unmatched);
        self.transfers.records.iter().filter(is_send).any(|record| is_among(record.peer))
    }

    /// Whether a message in one of some contexts needs this process to stay: a send, or a receive that nobody waits for.
    pub fn owes(&self, is_among: impl Fn(wire::Context) -> bool) -> bool {
        let is_owed =
            |record: &&Record| !record.is_over() && (record.is_detached || record.phase != Phase::Posted);
        !self.transfers.is_idle()
            && self.transfers.records.iter().filter(is_owed).any(|record| is_among(record.envelope.context))
    }

    /// Lets the transfer run to its end unobserved.
    pub fn detach(&mut self, transfer: Transfer) {
        if self.is_over(&transfer) {
            self.transfers.vacate(transfer.0);
        } else {
            self.transfers[transfer.0].is_detached = true;
        }
    }

    /// Cancels the transfer unless it has been matched, or is a send that needs no match to complete.
    pub fn cancel(&mut self, &Transfer(id): &Transfer) {
        match self.transfers[id].phase {
            Phase::Posted => {
                self.posted.withdraw(|&posted| posted == id);
                self.complete(id, Phase::Cancelled);
            }
            Phase::Unmatched => self.control(self.transfers[id].peer, wire::RETRACT, [id.into()]),
            _ => {}
        }
    }
}

impl Record {
    #[inline(always)]
    fn status(&self, bytes: usize) -> Status {
        Status {
            source: self.envelope.source(),
            tag: self.envelope.tag(),
            bytes,
            cancelled: false,
            is_void: false,
        }
    }

    #[inline(always)]
    fn success(&self) -> Option<Status> {
        match self.phase {
            Phase::Received if self.buffer.admits(self.len) => Some(self.status(self.len)),
            Phase::Sent => Some(Status::EMPTY),
            _ => None,
        }
    }

    #[cold]
    fn want(&self) -> Want {
        match self.phase {
            Phase::Posted => Want::Message { pattern: self.envelope, bytes: self.len },
            Phase::Unmatched => Want::Receiver { peer: self.peer, envelope: self.envelope, bytes: self.len },
            _ => Want::Progress,
        }
    }

    #[cold]
    fn other_outcome(&self) -> Outcome {
        match self.phase {
            Phase::Cancelled => Status::CANCELLED.into(),
            _ => {
                Outcome { status: self.status(self.buffer.len().min(self.len)), error: Some(self.failure()) }
            }
        }
    }

    fn failure(&self) -> Error {
        let (len, room, source, tag) =
            (self.len, self.buffer.len(), self.envelope.source(), self.envelope.tag());
        let origin = if self.envelope.context.is_point_to_point() {
            format!("rank {source} with tag {tag}")
        } else {
            format!("rank {source} of MPI_COMM_WORLD")
        };
        if len < room {
            return error!(
                Type,
                "the message from {origin} has {len} bytes, which end inside an element of the receive's datatype"
            );
        }
        error!(
            Truncate,
            "the message from {origin} has {len} bytes, but the receive buffer holds only {room}"
        )
    }
}
