//! Partitioned communication.
//!
//! A pair is matched once: the sender's greeting meets the receive that the receiver has posted for it, in a lane of
//! their own, and names a context that only this pair uses. From then on the sender writes runs of bytes there, each
//! with its offset, so the two sides may be partitioned differently and neither waits for the other to start.

mod receiver;
mod sender;

pub use {receiver::recv_init, sender::send_init};

use crate::arg::{ANY_SOURCE, ANY_TAG, PROC_NULL};
use crate::buffer::{Buffer, Data, check_count, copy_bytes};
use crate::comm::Comm;
use crate::endpoint::EndpointId;
use crate::group::Process;
use crate::lock::{self, Guarded};
use crate::progress;
use crate::request::{self, Persistent, Work};
use crate::status::Outcome;
use crate::task::Task;
use crate::{Arg, Handle, Result, p2p};
use receiver::Receiver;
use sender::Sender;
use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use tutti_engine::{Context, Envelope, Lane};
use tutti_transport::Bytes;

/// The checked arguments of either side.
struct Side {
    buffer: Buffer,
    partitions: usize,
    partition_len: usize,
    /// `None` for `MPI_PROC_NULL`.
    peer: Option<Process>,
    /// The communicator's.
    context: Context,
}

impl Side {
    fn new(
        mut data: Data,
        partitions: usize,
        (name, rank): (&str, i32),
        tag: i32,
        comm: &Comm,
    ) -> Result<Self> {
        let count = check_count(data.count)?;
        // An array section's datatype spans all partitions.
        let repeats = if crate::datatype::is_of_section(data.datatype.value) { 1 } else { partitions };
        data.count.value =
            count.checked_mul(repeats).and_then(|all| all.try_into().ok()).ok_or_else(|| {
                error!(Count, "{partitions} partitions of {count} elements are more than any memory holds")
            })?;
        let buffer = data.check()?;
        ensure!(rank != ANY_SOURCE, Rank, "{name} is MPI_ANY_SOURCE, but must be one rank here");
        ensure!(tag != ANY_TAG, Tag, "tag is MPI_ANY_TAG, but must be one tag here");
        p2p::check_tag("tag", tag)?;
        let peer = comm.peer(rank);
        if peer.is_none() && rank != PROC_NULL {
            return Err(comm.no_such_peer(name, rank));
        }
        Ok(Self {
            partition_len: buffer.len() / partitions.max(1),
            buffer,
            partitions,
            peer,
            context: comm.context(),
        })
    }

    fn check_partition(&self, name: impl std::fmt::Display, partition: i32) -> Result<usize> {
        let count = self.partitions;
        let valid = usize::try_from(partition).ok().filter(|&partition| partition < count);
        valid.ok_or_else(|| {
            error!(Arg, "{name} is {partition}, but the request has {count} partitions, numbered from 0")
        })
    }
}

/// The greeting is two words: the pair's context, and the length of the message.
fn greeting(comm: &Comm, sender: Process, tag: i32) -> Envelope {
    Envelope::new(comm.context().lane(Lane::Partitioned), sender as i32, tag)
}

/// The context that a pair has to itself, and its sender.
#[derive(Clone, Copy)]
struct Channel(Context, Process);

impl Channel {
    /// Frames of runs. Each run is a header and, unless it is long, its bytes.
    fn frames(self) -> Envelope {
        Envelope::new(self.0.lane(Lane::Partitioned), self.1 as i32, 0)
    }

    /// The bytes of long runs, as messages in the order of their headers.
    fn long_runs(self) -> Envelope {
        Envelope::new(self.0.lane(Lane::Partitioned), self.1 as i32, 1)
    }
}

struct Run {
    bytes: Range<usize>,
    is_long: bool,
}

impl Run {
    const HEADER: usize = 2 * size_of::<u64>();

    /// How many of its bytes are in the frame.
    fn inline_len(&self) -> usize {
        if self.is_long { 0 } else { self.bytes.len() }
    }

    fn write_header(&self, frame: &Bytes) {
        let word =
            (self.bytes.start as u128) << 64 | (self.bytes.len() as u128) << 1 | u128::from(self.is_long);
        copy_bytes(&frame[..Self::HEADER], Cell::from_mut(&mut word.to_le_bytes()[..]).as_slice_of_cells());
    }

    fn read_header(frame: &Bytes) -> Self {
        let header: &[_; Self::HEADER] = frame.first_chunk().expect("a run starts with its header");
        let word = u128::from_le_bytes(header.each_ref().map(Cell::get));
        let (start, len) = ((word >> 64) as usize, word as u64 as usize >> 1);
        Self { bytes: start..start + len, is_long: word & 1 != 0 }
    }
}

/// A sender or a receiver, and what makes the steps of one message. Both work on the primary endpoint, under the object lock.
struct End<T, F>(Guarded<(Rc<T>, F)>);

impl<T: Any, F, W> Persistent for End<T, F>
where
    F: Fn(Rc<T>) -> W + 'static,
    W: Future<Output = Outcome> + 'static,
{
    fn start(&self) -> Result<Work> {
        lock::hold(|| {
            crate::recovery::poll_if_due();
            let (end, run) = &*self.0;
            Ok(Work::Partitioned(Task::spawn(run(end.clone()))))
        })
    }

    #[inline]
    fn partitioned_end(&self) -> Option<Rc<dyn Any>> {
        Some(self.0.0.clone())
    }
}

fn publish<T: Any, W>(end: T, run: impl Fn(Rc<T>) -> W + 'static, comm: &Comm) -> Result<Handle>
where
    W: Future<Output = Outcome> + 'static,
{
    request::publish_persistent(EndpointId::PRIMARY, End(Guarded::new((Rc::new(end), run))), comm.handle())
}

#[inline]
fn with_sender(request: Arg<Handle>, act: impl FnOnce(&Sender) -> Result) -> Result {
    crate::buffer::await_copies();
    request::with_partitioned(request, |end| match end.map(|end| end.downcast_ref()) {
        Some(Some(sender)) => act(sender),
        Some(None) => Err(error!(Request, "request does not come from MPI_Psend_init")),
        None => Err(error!(Request, "request is not active: call MPI_Start first")),
    })
}

pub fn ready(partition: i32, request: Arg<Handle>) -> Result {
    with_sender(request, |sender| {
        let partition = sender.side.check_partition("partition", partition)?;
        sender.mark(partition..partition + 1)
    })
}

pub fn ready_range(low: i32, high: i32, request: Arg<Handle>) -> Result {
    with_sender(request, |sender| {
        let first = sender.side.check_partition("partition_low", low)?;
        let last = sender.side.check_partition("partition_high", high)?;
        ensure!(first <= last, Arg, "partition_low is {low}, but must not be above partition_high, {high}");
        sender.mark(first..last + 1)
    })
}

pub fn ready_list(partitions: &[i32], request: Arg<Handle>) -> Result {
    with_sender(request, |sender| {
        partitions.iter().enumerate().try_for_each(|(index, &partition)| {
            let partition =
                sender.side.check_partition(format_args!("array_of_partitions[{index}]"), partition)?;
            sender.mark(partition..partition + 1)
        })
    })
}

/// True for a null or inactive request.
pub fn has_arrived(request: Arg<Handle>, partition: i32) -> Result<bool> {
    if request.value == Handle::NULL {
        return Ok(true);
    }
    request::with_partitioned(request, |end| match end.map(|end| end.downcast_ref::<Receiver>()) {
        Some(Some(receiver)) => {
            let partition = receiver.side.check_partition("partition", partition)?;
            Ok(progress::test(|| receiver.has(partition).then_some(())).is_some())
        }
        Some(None) => Err(error!(Request, "request does not come from MPI_Precv_init")),
        None => Ok(true),
    })
}
