//! Nonblocking operations that own their buffers.
//!
//! Waits are inlined, and a status is passed field by field, because a wide copy of what has just been stored stalls the processor.

use crate::abandoned;
use crate::buffer::Plain;
use crate::comm::Comm;
use crate::entry::{Call, arg, calls, fail};
use crate::envelope::{Status, Tag};
use crate::error::Result;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};
use tutti_mpi::Handle;

/// Takes a receive's outcome, source, tag and bytes, and gives its number of items.
type Conclude = fn(&Comm, tutti_mpi::Result, i32, Tag, usize) -> tutti_mpi::Result<usize>;

/// Passes on the error of a call that starts an operation, unless it may have lacked a handle. Such an operation goes on with no
/// way to wait for it, so its buffer could never be freed.
#[cold]
pub(crate) fn unless_started(error: tutti_mpi::Error) -> tutti_mpi::Error {
    if error.class() == tutti_mpi::Class::NoMem { fail(error.cause()) } else { error }
}

/// An operation that is under way, without its buffer.
pub(crate) struct Operation<'c> {
    /// Null once the operation has ended, and its buffer is free.
    handle: Handle,
    comm: &'c Comm,
    /// Only a receive has it.
    conclude: Option<Conclude>,
    /// Errors name the line that has started it, since an executor's line would tell nothing.
    location: &'static Location<'static>,
}

impl<'c> Operation<'c> {
    #[inline]
    #[track_caller]
    pub fn new(handle: Handle, comm: &'c Comm) -> Self {
        Self { handle, comm, conclude: None, location: Location::caller() }
    }

    #[inline]
    #[track_caller]
    pub fn receiving<T: Plain>(handle: Handle, comm: &'c Comm) -> Self {
        let conclude: Conclude = |comm, result, source, tag, bytes| {
            let status = tutti_mpi::Status { source, tag, bytes, ..tutti_mpi::Status::EMPTY };
            Ok(comm.tags.after_receive::<T>(comm.handle, result, Some(status))?.len)
        };
        Self { conclude: Some(conclude), ..Self::new(handle, comm) }
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.handle == Handle::NULL
    }

    /// `complete` tells whether there is an outcome.
    #[inline(always)]
    fn complete(
        &mut self,
        call: Call,
        complete: impl FnOnce(&mut Handle, &mut bool, &mut Option<tutti_mpi::Status>) -> tutti_mpi::Result,
    ) -> Result<Option<Status>> {
        let (mut is_over, mut told) = (false, Status::default());
        call.run_for(
            self.location,
            #[inline(always)]
            || {
                let mut status = None;
                let result = complete(&mut self.handle, &mut is_over, &mut status);
                let Some(conclude) = self.conclude.filter(|_| is_over) else { return result };
                let &tutti_mpi::Status { source, tag, bytes, .. } =
                    status.as_ref().unwrap_or(&tutti_mpi::Status::EMPTY);
                told = Status::new(source, tag, conclude(self.comm, result, source, tag, bytes)?);
                Ok(())
            },
        )?;
        Ok(is_over.then_some(told))
    }

    #[inline(always)]
    pub fn wait(&mut self) -> Result<Status> {
        #[inline(never)]
        fn wait(handle: &mut Handle, status: &mut Option<tutti_mpi::Status>) -> tutti_mpi::Result {
            checked!(request => request::wait(arg("request", handle), status))
        }
        let status = self.complete(calls::MPI_WAIT, |handle, is_over, status| {
            *is_over = true;
            wait(handle, status)
        });
        status.map(Option::unwrap_or_default)
    }

    pub fn poll(&mut self, context: &Context) -> Poll<Result<Status>> {
        let status = self.complete(calls::MPI_TEST, |handle, is_over, status| {
            steered!(request => request::test(arg("request", handle), is_over, status))
        });
        status.transpose().map_or_else(
            || {
                // Nothing but another test advances the operation.
                context.waker().wake_by_ref();
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    /// Withdraws a receive that no message has matched.
    pub fn cancel_receive(&self) {
        if self.conclude.is_some() && !self.has_ended() {
            _ = calls::MPI_CANCEL.run(|| steered!(request => request::cancel(arg("request", self.handle))));
        }
    }
}

/// A nonblocking operation that is under way. It owns its buffer, and gives it back as a part of `T` when it has ended.
///
/// Call [`wait`](Self::wait), or await it on any executor. As a future it asks to be polled again at once, so only `wait` lets
/// the thread sleep and takes part in finding deadlocks.
///
/// If it is dropped, a receive is cancelled, and any other operation goes on. The buffer is freed some time after the operation
/// has ended. If it is forgotten, the buffer leaks.
///
/// ```
/// # tutti::run(|world| {
/// let receiving = world.irecv(vec![0; 8], tutti::Any, 0)?;
/// let sending = world.isend(vec![1, 2, 3], world.rank(), 0)?;
/// let (items, status) = receiving.wait()?;
/// assert_eq!(items[..status.len], sending.wait()?);
/// # Ok(()) });
/// ```
///
/// The buffer is out of reach meanwhile.
///
/// ```compile_fail,E0382
/// fn receive(comm: &tutti::Comm, items: Vec<u8>) -> u8 {
///     let receiving = comm.irecv(items, 0, 0);
///     items[0]
/// }
/// ```
#[must_use = "a receive that is dropped is cancelled"]
pub struct Request<'c, T: Send + 'static> {
    operation: Operation<'c>,
    /// It holds the buffer until the operation has ended.
    output: Option<T>,
    note: fn(&mut T, Option<usize>, Tag, usize),
}

impl<'c, T: Send + 'static> Request<'c, T> {
    /// The operation uses only memory that `output` owns, and that stays in place when it moves.
    #[inline]
    pub(crate) fn new(operation: Operation<'c>, output: T) -> Self {
        Self { operation, output: Some(output), note: |_, _, _, _| {} }
    }

    /// Blocks until the operation has ended.
    #[inline(always)]
    pub fn wait(mut self) -> Result<T> {
        let status = self.operation.wait()?;
        Ok(self.finish(status))
    }

    #[inline(always)]
    fn finish(&mut self, Status { source, tag, len }: Status) -> T {
        assert!(self.operation.has_ended());
        (self.note)(
            self.output.as_mut().expect("a request is not polled after it has ended"),
            source,
            tag,
            len,
        );
        self.output.take().expect("it is there")
    }
}

impl<'c, B: Send + 'static> Request<'c, (B, Status)> {
    /// The same for a receive.
    #[inline]
    pub(crate) fn with_status(operation: Operation<'c>, buffer: B) -> Self {
        Self {
            operation,
            output: Some((buffer, Status::default())),
            note: |output, source, tag, len| output.1 = Status { source, tag, len },
        }
    }
}

/// Nothing points into it.
impl<T: Send + 'static> Unpin for Request<'_, T> {}

impl<T: Send + 'static> Future for Request<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        self.operation.poll(context).map_ok(|status| self.finish(status))
    }
}

impl<T: Send + 'static> Drop for Request<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn abandon(operation: Operation, output: impl Send + 'static) {
            operation.cancel_receive();
            abandoned::keep(operation.handle, Box::new(output));
        }
        if !self.operation.has_ended() {
            abandon(Operation { ..self.operation }, self.output.take());
        }
    }
}
