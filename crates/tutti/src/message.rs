//! Point-to-point communication.

use crate::buffer::{Buffer, BufferMut, Lent, Owned, Plain};
use crate::comm::Comm;
use crate::entry::{Call, arg, calls};
use crate::envelope::{Source, Status, Tag, TagPattern, peer};
use crate::error::Result;
use crate::request::{Operation, Request, unless_started};
use tutti_mpi::Handle;
use tutti_mpi::p2p::Mode;

/// Messages. A destination is a rank, or an `Option` of one, in which `None` is `MPI_PROC_NULL`. A [`Tag`] carries one type.
impl Comm {
    /// Sends the buffer's items. It may wait until they are received.
    #[track_caller]
    pub fn send(&self, buffer: &(impl Buffer + ?Sized), dest: impl Into<Option<usize>>, tag: Tag) -> Result {
        self.send_in(calls::MPI_SEND, Mode::Standard, buffer, peer(dest), tag)
    }

    /// Sends the buffer's items, and waits until their receive has begun.
    #[track_caller]
    pub fn ssend(&self, buffer: &(impl Buffer + ?Sized), dest: impl Into<Option<usize>>, tag: Tag) -> Result {
        self.send_in(calls::MPI_SSEND, Mode::Synchronous, buffer, peer(dest), tag)
    }

    #[inline(always)]
    #[track_caller]
    fn send_in<B: Buffer + ?Sized>(&self, call: Call, mode: Mode, buffer: &B, dest: i32, tag: Tag) -> Result {
        call.run(|| {
            let (buffer, comm) = (Lent::to_read("buf", buffer)?, &self.inner()?);
            self.tags.before_send::<B::Item>(self.handle, dest, tag)?;
            steered!(p2p => p2p::send(mode, buffer.data(), dest, tag, comm))
        })
    }

    /// Receives a message into the start of the buffer. A longer one is [`Class::Truncate`](crate::Class::Truncate).
    #[track_caller]
    pub fn recv<B: BufferMut + ?Sized>(
        &self,
        buffer: &mut B,
        source: impl Into<Source>,
        tag: impl Into<TagPattern>,
    ) -> Result<Status> {
        let (Source(source), TagPattern(tag)) = (source.into(), tag.into());
        calls::MPI_RECV.run(|| {
            let (buffer, comm, mut status) = (Lent::to_write("buf", buffer)?, &self.inner()?, None);
            let result = steered!(p2p => p2p::recv(buffer.data(), source, tag, comm, &mut status));
            self.tags.after_receive::<B::Item>(self.handle, result, status)
        })
    }

    /// Receives a message of any length.
    #[track_caller]
    pub fn recv_vec<T: Plain>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagPattern>,
    ) -> Result<(Vec<T>, Status)> {
        let (Source(source), TagPattern(tag), mut status) = (source.into(), tag.into(), None);
        let mut message = calls::MPI_MPROBE.run(|| {
            let comm = &self.inner()?;
            steered!(p2p => p2p::mprobe(source, tag, comm, &mut status))
        })?;
        let mut items = vec![T::new_zeroed(); status.map_or(0, |it| it.bytes.div_ceil(size_of::<T>()))];
        let status = calls::MPI_MRECV.run(|| {
            let buffer = Lent::to_write("buf", &mut items)?;
            let result =
                checked!(p2p => p2p::mrecv(buffer.data(), arg("message", &mut message), &mut status));
            self.tags.after_receive::<T>(self.handle, result, status)
        })?;
        Ok((items, status))
    }

    /// Sends and receives at once, both with `tag`, so that a ring of such calls cannot deadlock.
    #[track_caller]
    pub fn sendrecv<S: Buffer + ?Sized, R: BufferMut + ?Sized>(
        &self,
        sent: &S,
        dest: impl Into<Option<usize>>,
        received: &mut R,
        source: impl Into<Source>,
        tag: Tag,
    ) -> Result<Status> {
        let (to, from) = ((peer(dest), tag), (source.into().0, tag));
        calls::MPI_SENDRECV.run(|| {
            let (sent, received) = (Lent::to_read("sendbuf", sent)?, Lent::to_write("recvbuf", received)?);
            let (comm, mut status) = (&self.inner()?, None);
            self.tags.before_send::<S::Item>(self.handle, to.0, tag)?;
            let result =
                steered!(p2p => p2p::sendrecv(sent.data(), to, received.data(), from, comm)?.run(&mut status));
            self.tags.after_receive::<R::Item>(self.handle, result, status)
        })
    }

    /// Waits for a message, and leaves it to be received. The status has its length in bytes.
    #[track_caller]
    pub fn probe(&self, source: impl Into<Source>, tag: impl Into<TagPattern>) -> Result<Status> {
        let (Source(source), TagPattern(tag), mut status) = (source.into(), tag.into(), None);
        calls::MPI_PROBE.run(|| {
            let comm = &self.inner()?;
            steered!(p2p => p2p::probe(source, tag, comm, &mut status))?;
            Status::of::<u8>(status.unwrap_or(tutti_mpi::Status::EMPTY))
        })
    }

    /// The same without waiting.
    #[track_caller]
    pub fn iprobe(&self, source: impl Into<Source>, tag: impl Into<TagPattern>) -> Result<Option<Status>> {
        let (Source(source), TagPattern(tag), mut status) = (source.into(), tag.into(), None);
        calls::MPI_IPROBE.run(|| {
            let comm = &self.inner()?;
            let is_found = steered!(p2p => p2p::iprobe(source, tag, comm, &mut status))?;
            status.filter(|_| is_found).map(Status::of::<u8>).transpose()
        })
    }

    /// Starts a [`send`](Self::send). The request gives the buffer back.
    #[inline(always)]
    #[track_caller]
    pub fn isend<B: Owned>(
        &self,
        buffer: B,
        dest: impl Into<Option<usize>>,
        tag: Tag,
    ) -> Result<Request<'_, B>> {
        // SAFETY: the request owns the buffer, whose items stay in place.
        let handle = unsafe { self.start_send(&buffer, peer(dest), tag) }?;
        Ok(Request::new(Operation::new(handle, self), buffer))
    }

    /// Starts a [`recv`](Self::recv). The request gives the buffer back, with the status.
    #[inline(always)]
    #[track_caller]
    pub fn irecv<B: Owned + BufferMut>(
        &self,
        mut buffer: B,
        source: impl Into<Source>,
        tag: impl Into<TagPattern>,
    ) -> Result<Request<'_, (B, Status)>> {
        // SAFETY: the request owns the buffer, whose items stay in place.
        let handle = unsafe { self.start_receive(&mut buffer, source.into(), tag.into()) }?;
        Ok(Request::with_status(Operation::receiving::<B::Item>(handle, self), buffer))
    }

    /// # Safety
    /// The items are neither written nor freed until the operation has ended.
    #[track_caller]
    pub(crate) unsafe fn start_send<B: Buffer + ?Sized>(
        &self,
        buffer: &B,
        dest: i32,
        tag: Tag,
    ) -> Result<Handle> {
        calls::MPI_ISEND.run(|| {
            let (buffer, comm) = (Lent::to_read("buf", buffer)?, &self.inner()?);
            self.tags.before_send::<B::Item>(self.handle, dest, tag)?;
            steered!(p2p => p2p::isend(Mode::Standard, buffer.data(), dest, tag, comm))
                .map_err(unless_started)
        })
    }

    /// # Safety
    /// The items are neither used nor freed until the operation has ended.
    #[track_caller]
    pub(crate) unsafe fn start_receive<B: BufferMut + ?Sized>(
        &self,
        buffer: &mut B,
        Source(source): Source,
        TagPattern(tag): TagPattern,
    ) -> Result<Handle> {
        calls::MPI_IRECV.run(|| {
            let (buffer, comm) = (Lent::to_write("buf", buffer)?, &self.inner()?);
            steered!(p2p => p2p::irecv(buffer.data(), source, tag, comm)).map_err(unless_started)
        })
    }
}
