//! The records of the sends and receives that are under way.

use crate::buffer::Buffer;
use crate::envelope::{Context, Envelope, Lane};
use crate::error::{Error, ErrorKind};
use crate::event::Want;
use crate::status::Status;
use crate::wire::Id;
use tutti_transport::Process;

/// The peer of a receive from any source, until it is matched.
pub(crate) const ANY_PEER: Process = Process::MAX;

/// Names a send or receive of one endpoint, until it is finished or detached there. [`Pending`](crate::Pending) sees to that.
#[must_use]
pub struct Transfer(pub(crate) Id);

#[derive(Clone, Copy)]
pub struct SendMode {
    /// The send completes only once it has been matched.
    pub is_synchronous: bool,
    /// The sender stays in MPI until it completes, so the receiver can count on its help.
    pub is_blocking: bool,
    /// The sender is likely to be outside MPI while the data moves, although it is inside as the `RTS` arrives.
    pub is_leaving: bool,
    /// So many pairs of ranks have such a message that their rings would not stay in the caches, so the receiver should choose.
    pub avoids_ring: bool,
}

impl SendMode {
    pub const BLOCKING: Self =
        Self { is_synchronous: false, is_blocking: true, is_leaving: false, avoids_ring: false };
    pub const NONBLOCKING: Self = Self { is_blocking: false, ..Self::BLOCKING };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Phase {
    Posted,
    Receiving,
    /// A send that needs nothing more from its receiver but room.
    Sending,
    /// A send that waits to hear from its receiver, and can be cancelled unless it has been matched.
    AwaitingMatch,
    // From here on the transfer is over.
    Received,
    Sent,
    Cancelled,
    /// Its sender's GPU has failed.
    Spoiled,
    Failed(Fault),
}

/// What can end a transfer from outside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Fault {
    /// Its peer has failed.
    Peer,
    /// Some member of its communicator has.
    Member,
    Revoked,
}

impl Fault {
    pub(crate) const ALL: [Self; 3] = [Self::Peer, Self::Member, Self::Revoked];

    /// Whether it closes this lane of its communicator. A process must be able to finalise whatever has been revoked.
    pub(crate) fn closes(self, lane: Context) -> bool {
        if self == Self::Revoked { !lane.is_in(Lane::Ending) } else { lane.is_in(Lane::Collective) }
    }

    #[cold]
    pub fn error(self, peer: Process) -> Error {
        match self {
            Self::Peer => Error::new(ErrorKind::PeerFailed, format_args!("process {peer} has failed")),
            Self::Member => {
                Error::new(ErrorKind::PeerFailed, format_args!("a process of the communicator has failed"))
            }
            Self::Revoked => {
                Error::new(ErrorKind::Revoked, format_args!("the communicator has been revoked"))
            }
        }
    }
}

pub(crate) struct Record {
    pub buffer: Buffer,
    /// For a receive, the pattern, and then the envelope that has matched it.
    pub envelope: Envelope,
    /// The length of the message, which may exceed a receive's buffer.
    pub len: usize,
    /// How many bytes are to move, and how many of them have yet to.
    pub moving: usize,
    pub left: usize,
    pub peer: Process,
    /// For the receive of a rendezvous, the peer's send.
    pub send: Id,
    pub phase: Phase,
    /// How many copies use the buffer without the endpoint being held: by a thread, the peer or the network.
    pub loans: u8,
    /// How it ends once there are no loans.
    pub ending: Option<Phase>,
    /// A direct copy of a part has failed.
    pub has_faulted: bool,
    /// It is part of the chooser's sample.
    pub is_timed: bool,
    pub is_detached: bool,
}

impl Record {
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        !matches!(self.phase, Phase::Posted | Phase::Receiving | Phase::Sending | Phase::AwaitingMatch)
    }

    #[inline(always)]
    pub fn success(&self) -> Option<Status> {
        match self.phase {
            Phase::Received if self.buffer.admits(self.len) => {
                Some(Status::of_message(self.envelope, self.len))
            }
            Phase::Sent => Some(Status::EMPTY),
            _ => None,
        }
    }

    /// The outcome of a transfer that has ended and has had no success.
    #[cold]
    pub fn other_outcome(&self) -> (Status, Option<Error>) {
        let (len, room, source) = (self.len, self.buffer.len(), self.envelope.source());
        let origin = || match self.envelope.context.is_point_to_point() {
            true => format!("rank {source} with tag {}", self.envelope.tag()),
            false => format!("rank {source} of MPI_COMM_WORLD"),
        };
        let error = match self.phase {
            Phase::Cancelled => return (Status::CANCELLED, None),
            Phase::Spoiled => Error::new(
                ErrorKind::Device,
                format_args!(
                    "the message from {} is lost, because its sender cannot read it from its GPU",
                    origin()
                ),
            ),
            Phase::Failed(fault) => return (Status::EMPTY, Some(fault.error(self.peer))),
            _ if !self.is_over() => {
                let cause =
                    format_args!("a process has failed that this receive from any source may wait for");
                return (Status::EMPTY, Some(Error::new(ErrorKind::Interrupted, cause)));
            }
            _ if len < room => Error::new(
                ErrorKind::SplitElement,
                format_args!(
                    "the message from {} has {len} bytes, which end inside an element of the receive's datatype",
                    origin()
                ),
            ),
            _ => Error::new(
                ErrorKind::Truncated,
                format_args!(
                    "the message from {} has {len} bytes, but the receive buffer holds only {room}",
                    origin()
                ),
            ),
        };
        (Status::of_message(self.envelope, room.min(len)), Some(error))
    }

    #[cold]
    pub fn want(&self) -> Want {
        match self.phase {
            Phase::Posted => Want::Message { pattern: self.envelope, bytes: self.len },
            Phase::AwaitingMatch => {
                Want::Receiver { peer: self.peer, envelope: self.envelope, bytes: self.len }
            }
            _ => Want::Progress,
        }
    }
}

#[derive(Default)]
pub(crate) struct Transfers {
    records: Vec<Record>,
    vacant: Vec<Id>,
    pub under_way: usize,
    /// Counts the transfers that have ended, and wraps round.
    pub completed: u32,
}

impl Transfers {
    #[inline(always)]
    pub fn open(&mut self, phase: Phase, peer: Process, envelope: Envelope, buffer: Buffer) -> Id {
        let len = buffer.len();
        let record = Record {
            buffer,
            envelope,
            len,
            moving: len,
            left: len,
            peer,
            send: 0,
            phase,
            loans: 0,
            ending: None,
            has_faulted: false,
            is_timed: false,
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
    pub fn vacate(&mut self, id: Id) {
        self[id].buffer.release();
        self.vacant.push(id);
    }

    /// Those that are not over.
    pub fn iter(&self) -> impl Iterator<Item = (Id, &Record)> {
        let records = if self.under_way == 0 { &[] } else { &self.records[..] };
        (0..).zip(records).filter(|(_, record)| !record.is_over())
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
