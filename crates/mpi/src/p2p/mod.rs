//! Point-to-point communication.

mod buffered;
mod deferred;
mod probe;
mod sendrecv;
pub mod type_names;

pub(crate) use deferred::{deferred_receive, deferred_send};
pub use probe::{Message, improbe, imrecv, iprobe, mprobe, mrecv, probe};
pub use sendrecv::{Sendrecv, sendrecv, sendrecv_replace};

use crate::arg::{ANY_SOURCE, ANY_TAG, PROC_NULL};
use crate::buffer::{Buffer, Data};
use crate::comm::Comm;
use crate::endpoint::EndpointId;
use crate::progress::{overlap, shared_core, wait_for};
use crate::request::{self, Work};
use crate::{Error, Handle, Result, Status, lock, recovery, task};
use tutti_engine::{Envelope, Process, SendMode, Transfer};
use tutti_sys::arc::BiasedArc;

/// How often a blocking receive looks at its senders' links before it is posted.
const DIRECT_LOOKS: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
    /// Sent as a standard one: knowing that the receive is posted would save nothing.
    Ready,
    /// A standard send as the checker makes it: synchronous, and from a copy.
    Withheld,
}

/// A send whose arguments have been checked.
struct Send {
    buffer: Buffer,
    /// `None` for `MPI_PROC_NULL`.
    peer: Option<Process>,
    envelope: Envelope,
}

/// The endpoint that carries the message.
#[inline(always)]
fn endpoint_of(envelope: Envelope) -> EndpointId {
    EndpointId::new(envelope.context.endpoint())
}

impl Send {
    #[inline(always)]
    fn new(data: Data, dest: i32, tag: i32, comm: &Comm) -> Result<Self> {
        let buffer = check_data(data)?;
        let peer = match comm.peer(dest) {
            None if dest != PROC_NULL => return Err(comm.no_such_peer("dest", dest)),
            peer => peer,
        };
        check_tag("tag", tag)?;
        Ok(Self { buffer, peer, envelope: Envelope::new(comm.context_of(tag), comm.rank() as i32, tag) })
    }

    #[inline(always)]
    fn endpoint(&self) -> EndpointId {
        endpoint_of(self.envelope)
    }

    #[inline(always)]
    fn transfer(&self, mode: SendMode) -> Option<Transfer> {
        let peer = self.peer?;
        self.endpoint().get().with(
            #[inline(always)]
            |engine| engine.send(peer, self.envelope, &self.buffer, mode),
        )
    }

    #[inline(always)]
    fn start(&self, mode: Mode, is_blocking: bool, comm: &Comm) -> Result<Option<Transfer>> {
        recovery::poll_if_due();
        if mode == Mode::Buffered {
            return lock::hold(|| buffered::send(self, comm)).map(|()| None);
        }
        let is_leaving = !is_blocking && overlap::will_leave(self.endpoint(), self.buffer.len());
        let standard = SendMode { is_blocking, is_leaving, ..SendMode::BLOCKING };
        if mode == Mode::Withheld && crate::observer::get().withholds_sends() {
            let copy = Self { buffer: self.buffer.to_scratch()?, ..*self };
            return Ok(copy.transfer(SendMode { is_synchronous: true, ..standard }));
        }
        let transfer = self.transfer(SendMode { is_synchronous: mode == Mode::Synchronous, ..standard });
        if transfer.is_some() && !is_blocking {
            overlap::note_transfer(self.endpoint(), self.buffer.len());
        }
        Ok(transfer)
    }

    #[inline(always)]
    fn work(&self, mode: Mode, comm: &Comm) -> Result<Work> {
        Ok(self.start(mode, false, comm)?.map_or_else(|| Work::Sent, Work::Transfer))
    }
}

/// MPICH lets a message of no elements go without a datatype, and programs rely on that.
#[inline(always)]
fn check_data(data: Data) -> Result<Buffer> {
    if data.count.value == 0 && data.datatype.value == Handle::NULL {
        Ok(Buffer::EMPTY)
    } else {
        data.check()
    }
}

#[inline(always)]
pub(crate) fn check_tag(name: &str, tag: i32) -> Result {
    if tag < 0 { Err(bad_tag(name, tag)) } else { Ok(()) }
}

#[cold]
fn bad_tag(name: &str, tag: i32) -> Error {
    match tag {
        ANY_TAG => error!(Tag, "{name} is MPI_ANY_TAG, which only a receive or a probe may use"),
        _ => error!(Tag, "{name} is {tag}, but must be from 0 to {}", i32::MAX),
    }
}

/// The messages that a receive or probe accepts.
#[derive(Clone, Copy)]
struct Pattern {
    envelope: Envelope,
    /// The sender, if it is one process.
    peer: Option<Process>,
}

impl Pattern {
    #[inline(always)]
    fn endpoint(pattern: Option<Self>) -> EndpointId {
        pattern.map_or(EndpointId::PRIMARY, |pattern| endpoint_of(pattern.envelope))
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn new(source: i32, tag: i32, comm: &Comm) -> Result<Option<Self>> {
        if tag != ANY_TAG {
            check_tag("tag", tag)?;
        } else if comm.spreads_tags() && source != PROC_NULL {
            return Err(error!(
                Tag,
                "tag is MPI_ANY_TAG, but comm was made with the hint mpi_assert_no_any_tag"
            ));
        }
        let envelope = Envelope::new(comm.context_of(tag), source, tag);
        match comm.peer(source) {
            None if source == PROC_NULL => Ok(None),
            None if source != ANY_SOURCE => Err(comm.no_such_peer("source", source)),
            peer => Ok(Some(Self { envelope, peer })),
        }
    }
}

/// A receive whose arguments have been checked.
#[derive(Clone)]
struct Receive {
    buffer: Buffer,
    pattern: Option<Pattern>,
}

impl Receive {
    #[inline(always)]
    fn new(data: Data, source: i32, tag: i32, comm: &Comm) -> Result<Self> {
        Ok(Self { buffer: check_data(data)?, pattern: Pattern::new(source, tag, comm)? })
    }

    #[inline(always)]
    fn transfer(self) -> Option<Transfer> {
        let Pattern { envelope, peer } = self.pattern?;
        Some(endpoint_of(envelope).get().with(
            #[inline(always)]
            |engine| engine.receive(peer, envelope, self.buffer),
        ))
    }

    /// For a call that returns without waiting.
    #[inline(always)]
    fn start(self) -> Option<Transfer> {
        let (endpoint, len) = (Pattern::endpoint(self.pattern), self.buffer.len());
        // Afterwards, since a copy within this call is no absence.
        self.transfer().inspect(|_| overlap::note_transfer(endpoint, len))
    }

    #[inline(always)]
    fn work(self) -> Work {
        self.start().map_or_else(|| Work::ProcNull, Work::Transfer)
    }

    #[inline(always)]
    fn run(self, status: &mut Option<Status>) -> Result {
        let Some(Pattern { envelope, peer }) = self.pattern else {
            *status = Some(Status::PROC_NULL);
            return Ok(());
        };
        let id = endpoint_of(envelope);
        if !task::are_running(id) {
            // The endpoint is held meanwhile, so it must be nobody else's turn, nor that of a thread that needs this core.
            let endpoint = id.get();
            let takes_turns =
                endpoint.config().is_crowded || endpoint.is_shared() || shared_core::is_shared(id);
            let looks = if takes_turns { 0 } else { DIRECT_LOOKS };
            *status = endpoint.inspect(
                #[inline(always)]
                |engine| engine.receive_directly(peer, envelope, &self.buffer, looks),
            );
            if status.is_some() {
                return Ok(());
            }
        }
        post_and_wait(peer, envelope, self.buffer, status)
    }
}

#[inline(never)]
fn post_and_wait(
    peer: Option<Process>,
    pattern: Envelope,
    buffer: Buffer,
    status: &mut Option<Status>,
) -> Result {
    let transfer = endpoint_of(pattern).get().with(|engine| engine.receive(peer, pattern, buffer));
    wait_for(endpoint_of(pattern), transfer).deliver(status)
}

#[inline(never)]
fn wait_for_send(endpoint: EndpointId, transfer: Transfer) -> Result {
    wait_for(endpoint, transfer).deliver(&mut None)
}

#[inline(always)]
pub fn send(mode: Mode, data: Data, dest: i32, tag: i32, comm: &Comm) -> Result {
    let send = Send::new(data, dest, tag, comm)?;
    if send.peer.is_none() {
        return comm.ensure_not_revoked();
    }
    send.start(mode, true, comm)?.map_or(Ok(()), |transfer| wait_for_send(send.endpoint(), transfer))
}

#[inline(always)]
pub fn isend(mode: Mode, data: Data, dest: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let send = Send::new(data, dest, tag, comm)?;
    request::publish_send(send.endpoint(), send.start(mode, false, comm)?, comm.handle())
}

pub fn send_init(mode: Mode, data: Data, dest: i32, tag: i32, comm: &BiasedArc<Comm>) -> Result<Handle> {
    let (send, kept) = (Send::new(data, dest, tag, comm)?, comm.clone());
    request::publish_persistent(send.endpoint(), move || send.work(mode, &kept), comm.handle())
}

#[inline(always)]
pub fn recv(data: Data, source: i32, tag: i32, comm: &Comm, status: &mut Option<Status>) -> Result {
    let receive = Receive::new(data, source, tag, comm)?;
    if receive.pattern.is_none() {
        comm.ensure_not_revoked()?;
    }
    receive.run(status)
}

#[inline(always)]
pub fn irecv(data: Data, source: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let receive = Receive::new(data, source, tag, comm)?;
    request::publish_transfer(
        Pattern::endpoint(receive.pattern),
        receive.start(),
        || Work::ProcNull,
        comm.handle(),
    )
}

pub fn recv_init(data: Data, source: i32, tag: i32, comm: &Comm) -> Result<Handle> {
    let receive = Receive::new(data, source, tag, comm)?;
    if let (Some(steer), Some(pattern)) = (crate::observer::get().steering(), receive.pattern) {
        let ranks = comm.peer_count();
        let start = move || {
            let pattern = Some(Pattern { envelope: steer(pattern.envelope, ranks), ..pattern });
            Ok(Receive { pattern, ..receive.clone() }.work())
        };
        return request::publish_persistent(endpoint_of(pattern.envelope), start, comm.handle());
    }
    request::publish_persistent(
        Pattern::endpoint(receive.pattern),
        move || Ok(receive.clone().work()),
        comm.handle(),
    )
}
