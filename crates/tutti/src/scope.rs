//! Nonblocking messages that borrow their buffers.

use crate::buffer::{Buffer, BufferMut};
use crate::comm::Comm;
use crate::entry::without_unwinding;
use crate::envelope::{Source, Status, Tag, TagPattern, peer};
use crate::error::Result;
use crate::request::Operation;
use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Starts messages on borrowed buffers. [`Comm::scope`] makes one, and ends them all before it returns.
///
/// ```
/// # tutti::run(|world| {
/// let mut cells = [0.0, 1.0, 2.0];
/// let (halo, inner) = cells.split_at_mut(1);
/// world.scope(|scope| {
///     scope.irecv(halo, world.rank(), 0)?;
///     scope.isend(&inner[1], world.rank(), 0)?;
///     Ok(())
/// })?;
/// assert_eq!(cells[0], 2.0);
/// # Ok(()) });
/// ```
///
/// A buffer is borrowed until the scope ends, whatever becomes of its request.
///
/// ```compile_fail,E0499
/// fn receive(comm: &tutti::Comm, items: &mut [u8]) -> tutti::Result {
///     comm.scope(|scope| {
///         std::mem::forget(scope.irecv(items, 0, 0)?);
///         scope.irecv(items, 1, 0).map(drop)
///     })
/// }
/// ```
///
/// So it must outlive the scope.
///
/// ```compile_fail,E0597
/// fn send(comm: &tutti::Comm) -> tutti::Result {
///     comm.scope(|scope| {
///         let items = vec![1, 2];
///         scope.isend(&items, 0, 0).map(drop)
///     })
/// }
/// ```
pub struct Scope<'env> {
    comm: &'env Comm,
    /// The cell also keeps `'env` from being shortened.
    operations: RefCell<Vec<Operation<'env>>>,
}

/// An operation of a [`Scope`], to wait for or to await before the scope ends. Dropping it changes nothing.
pub struct ScopedRequest<'scope, 'env> {
    scope: &'scope Scope<'env>,
    index: usize,
}

impl Comm {
    /// Runs `body`, and then waits for every operation that it has started in the [`Scope`].
    ///
    /// After an error, in `body` or in an operation, the receives that are left are cancelled. The sends are still waited for.
    pub fn scope<'env, T>(&'env self, body: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
        let scope = Scope { comm: self, operations: RefCell::default() };
        without_unwinding(|| {
            let result = body(&scope);
            let operations = &mut *scope.operations.borrow_mut();
            let mut pending = operations.iter_mut().filter(|it| !it.has_ended());
            let waited = if result.is_ok() { pending.try_for_each(|it| it.wait().map(drop)) } else { Ok(()) };
            operations.iter().for_each(Operation::cancel_receive);
            for operation in operations {
                // A rank's death may interrupt a wait.
                while !operation.has_ended() {
                    _ = operation.wait();
                }
            }
            result.and_then(|value| waited.map(|()| value))
        })
    }
}

impl<'env> Scope<'env> {
    #[inline]
    fn add(&self, operation: Operation<'env>) -> ScopedRequest<'_, 'env> {
        let mut operations = self.operations.borrow_mut();
        operations.push(operation);
        ScopedRequest { scope: self, index: operations.len() - 1 }
    }

    /// Starts a [`Comm::send`].
    #[track_caller]
    pub fn isend(
        &self,
        buffer: &'env (impl Buffer + ?Sized),
        dest: impl Into<Option<usize>>,
        tag: Tag,
    ) -> Result<ScopedRequest<'_, 'env>> {
        // SAFETY: the buffer is borrowed for `'env`, and the scope ends the operation before that is over.
        let handle = unsafe { self.comm.start_send(buffer, peer(dest), tag) }?;
        Ok(self.add(Operation::new(handle, self.comm)))
    }

    /// Starts a [`Comm::recv`].
    #[track_caller]
    pub fn irecv<B: BufferMut + ?Sized>(
        &self,
        buffer: &'env mut B,
        source: impl Into<Source>,
        tag: impl Into<TagPattern>,
    ) -> Result<ScopedRequest<'_, 'env>> {
        // SAFETY: as for a send.
        let handle = unsafe { self.comm.start_receive(buffer, source.into(), tag.into()) }?;
        Ok(self.add(Operation::receiving::<B::Item>(handle, self.comm)))
    }
}

impl ScopedRequest<'_, '_> {
    /// Blocks until the operation has ended. Only a receive's status tells anything.
    pub fn wait(self) -> Result<Status> {
        self.scope.operations.borrow_mut()[self.index].wait()
    }
}

impl Future for ScopedRequest<'_, '_> {
    type Output = Result<Status>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<Status>> {
        self.scope.operations.borrow_mut()[self.index].poll(context)
    }
}
