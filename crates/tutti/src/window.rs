//! One-sided communication.

use crate::buffer::{Lent, Plain};
use crate::comm::Comm;
use crate::entry::{arg, calls, int, without_unwinding};
use crate::error::Result;
use crate::op::{self, Predefined};
use crate::runtime::Runtime;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use tutti_mpi::buffer::Data;
use tutti_mpi::errhandler::Errhandler;
use tutti_mpi::rma::{Assertions, At, LockType, Win, at};
use tutti_mpi::{Address, Handle, Object, memory};

/// Makes a call on the window with that handle, or on the checker's stand-in for it.
macro_rules! on {
    ($handle:expr, $call:ident, |$win:ident| $expression:expr) => {
        calls::$call.run(|| {
            let $win = &<Win as Object>::get(arg("win", $handle))?;
            if tutti_tools::check::is_on() {
                let $win = tutti_tools::check::rma::Win($win);
                $expression
            } else {
                $expression
            }
        })
    };
}

/// Items on each rank of a communicator, which all of its ranks can read and write.
///
/// They are reached only within an [`Epoch`], also on their own rank. No reference to them exists, since another rank may write
/// at any time. Accesses that conflict leave unspecified items, and `mpirun --check` finds them.
///
/// Dropping a window is not collective, so that an error can be returned on one rank alone. One that is dropped without
/// [`free`](Self::free) keeps its memory until the process exits.
///
/// ```
/// # use tutti::{Lock, Window, op::Sum};
/// # tutti::run(|world| {
/// let mut counter = Window::new(world, &[0u64])?;
/// let ticket = counter.lock(0, Lock::Shared, |epoch| epoch.fetch_and_op(1, Sum, 0, 0))?;
/// assert!(ticket < world.size() as u64);
/// counter.free()?;
/// # Ok(()) });
/// ```
///
/// What a [`get`](Epoch::get) fills cannot be read before the epoch has ended.
///
/// ```compile_fail,E0503
/// fn peek(window: &mut tutti::Window<u8>, items: &mut [u8]) -> tutti::Result<u8> {
///     window.fence(|epoch| {
///         epoch.get(items, 0, 0)?;
///         Ok(items[0])
///     })
/// }
/// ```
#[must_use = "a window must be freed"]
pub struct Window<T> {
    handle: Handle,
    /// The exposed address of this rank's items.
    base: usize,
    _runtime: Arc<Runtime>,
    _items: PhantomData<T>,
}

/// Whether other ranks may hold the same lock.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Lock {
    /// Those may that also take it shared.
    Shared,
    /// None may.
    Exclusive,
}

/// The time in which a [`Window`] is accessed. Its operations have all ended when it ends, and borrow their buffers until then.
/// Each names a rank, and the index of the first item there.
pub struct Epoch<'env, T> {
    handle: Handle,
    /// The cell keeps `'env` from being shortened, and the epoch on its thread.
    _buffers: PhantomData<Cell<&'env mut [T]>>,
}

/// An [`Epoch`] under a lock, in which operations can also be waited for.
pub struct PassiveEpoch<'env, T>(Epoch<'env, T>);

fn no_assertions() -> tutti_mpi::Result<Assertions> {
    Assertions::decode(0, [0; _])
}

fn address(base: usize) -> tutti_mpi::Arg<Address> {
    // SAFETY: the library has allocated the memory, and nothing else refers to it.
    arg("base", unsafe { Address::new(std::ptr::with_exposed_provenance_mut(base)) })
}

fn place(rank: usize, index: usize) -> (i32, i64) {
    (int(rank), index.try_into().unwrap_or(i64::MAX))
}

/// As many items as `data` has, from `index` on.
fn target(data: Data, rank: usize, index: usize) -> At {
    let (rank, index) = place(rank, index);
    at(rank, index, data.count, data.datatype)
}

impl<T: Plain> Window<T> {
    /// Makes a window in which this rank has a copy of `items`. It is collective, and is `MPI_Win_create` to C ranks.
    #[track_caller]
    pub fn new(comm: &Comm, items: &[T]) -> Result<Self> {
        let size = size_of_val(items);
        let base = calls::MPI_ALLOC_MEM.run(|| {
            let base = memory::allocate(size.max(1) as i64, None)?;
            // SAFETY: the memory is new, and at least that long.
            unsafe { base.copy_from_nonoverlapping(items.as_ptr().cast(), size) };
            Ok(base.expose_provenance())
        })?;
        let handle = comm.collectively(calls::MPI_WIN_CREATE, |comm| {
            let made =
                checked!(rma => rma::create(address(base), size as i64, size_of::<T>() as i64, None, comm));
            let handle = made.inspect_err(|_| _ = memory::free(address(base)))?;
            <Win as Object>::get(arg("win", handle))?
                .errhandler
                .set(Errhandler::get(arg("errhandler", Errhandler::RETURN))?);
            Ok(handle)
        })?;
        Ok(Self { handle, base, _runtime: comm.runtime.clone(), _items: PhantomData })
    }

    fn epoch<'env>(&self) -> Epoch<'env, T> {
        Epoch { handle: self.handle, _buffers: PhantomData }
    }

    /// Runs `body` between two fences. It is collective, and every rank's operations have ended when it returns.
    #[track_caller]
    pub fn fence<'env, R>(&mut self, body: impl FnOnce(&Epoch<'env, T>) -> Result<R>) -> Result<R> {
        on!(self.handle, MPI_WIN_FENCE, |win| win.fence(no_assertions()?))?;
        let result = without_unwinding(|| body(&self.epoch()));
        first_error(result, on!(self.handle, MPI_WIN_FENCE, |win| win.fence(no_assertions()?)))
    }

    /// Runs `body` with a lock on the items of one rank, which takes no part.
    #[track_caller]
    pub fn lock<'env, R>(
        &mut self,
        rank: usize,
        lock: Lock,
        body: impl FnOnce(&PassiveEpoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        let lock = if lock == Lock::Shared { LockType::Shared } else { LockType::Exclusive };
        on!(self.handle, MPI_WIN_LOCK, |win| win.lock(lock, int(rank), no_assertions()?))?;
        let result = without_unwinding(|| body(&PassiveEpoch(self.epoch())));
        first_error(result, on!(self.handle, MPI_WIN_UNLOCK, |win| win.unlock(int(rank))))
    }

    /// Runs `body` with a shared lock on the items of every rank.
    #[track_caller]
    pub fn lock_all<'env, R>(&mut self, body: impl FnOnce(&PassiveEpoch<'env, T>) -> Result<R>) -> Result<R> {
        on!(self.handle, MPI_WIN_LOCK_ALL, |win| win.lock_all(no_assertions()?))?;
        let result = without_unwinding(|| body(&PassiveEpoch(self.epoch())));
        first_error(result, on!(self.handle, MPI_WIN_UNLOCK_ALL, |win| win.unlock_all()))
    }

    /// Frees the window. It is collective.
    #[track_caller]
    pub fn free(mut self) -> Result {
        calls::MPI_WIN_FREE.run(|| checked!(rma => rma::Win::free(arg("win", &mut self.handle))))?;
        calls::MPI_FREE_MEM.run(|| memory::free(address(self.base)))
    }
}

/// A synchronisation that fails has still waited for every answer that can come, so the epoch's buffers are free.
fn first_error<R>(of_body: Result<R>, of_end: Result) -> Result<R> {
    of_body.and_then(|value| of_end.map(|()| value))
}

impl<'env, T: Plain> Epoch<'env, T> {
    /// Writes `items` to a rank.
    #[track_caller]
    pub fn put(&self, items: &'env [T], rank: usize, index: usize) -> Result {
        on!(self.handle, MPI_PUT, |win| {
            let data = Lent::to_read("origin_addr", items)?.data();
            win.put(data, target(data, rank, index)).map(drop)
        })
    }

    /// Reads from a rank into `items`.
    #[track_caller]
    pub fn get(&self, items: &'env mut [T], rank: usize, index: usize) -> Result {
        on!(self.handle, MPI_GET, |win| {
            let data = Lent::to_write("origin_addr", items)?.data();
            win.get(data, target(data, rank, index)).map(drop)
        })
    }

    /// Combines a rank's items with `items`, each atomically.
    #[track_caller]
    pub fn accumulate(&self, items: &'env [T], op: impl Predefined<T>, rank: usize, index: usize) -> Result {
        let op = &op::inner(op);
        on!(self.handle, MPI_ACCUMULATE, |win| {
            let data = Lent::to_read("origin_addr", items)?.data();
            win.accumulate(data, None, target(data, rank, index), op).map(drop)
        })
    }
}

impl<T: Plain> PassiveEpoch<'_, T> {
    /// Waits until the operations on a rank have taken effect there.
    #[track_caller]
    pub fn flush(&self, rank: usize) -> Result {
        on!(self.handle, MPI_WIN_FLUSH, |win| win.flush(int(rank)))
    }

    /// Reads from a rank into `items`, and waits for them.
    #[track_caller]
    pub fn read(&self, items: &mut [T], rank: usize, index: usize) -> Result {
        Epoch { handle: self.handle, _buffers: PhantomData }.get(items, rank, index)?;
        self.flush(rank)
    }

    /// Combines one item of a rank's with `value` atomically, and gives what it was before.
    #[track_caller]
    pub fn fetch_and_op(&self, value: T, op: impl Predefined<T>, rank: usize, index: usize) -> Result<T> {
        let (op, mut old) = (&op::inner(op), value);
        on!(self.handle, MPI_FETCH_AND_OP, |win| {
            let (value, old) = (
                Lent::to_read("origin_addr", &value)?.data(),
                Lent::to_write("result_addr", &mut old)?.data(),
            );
            win.fetch_and_op([value.address, old.address], value.datatype, place(rank, index), op)
        })?;
        self.flush(rank)?;
        Ok(old)
    }

    /// Sets one integer of a rank's to `new` if it is `current`, atomically, and gives what it was before.
    #[track_caller]
    pub fn compare_and_swap(&self, current: T, new: T, rank: usize, index: usize) -> Result<T>
    where
        op::BitOr: Predefined<T>,
    {
        let mut old = current;
        on!(self.handle, MPI_COMPARE_AND_SWAP, |win| {
            let (new, current) =
                (Lent::to_read("origin_addr", &new)?.data(), Lent::to_read("compare_addr", &current)?.data());
            let old = Lent::to_write("result_addr", &mut old)?.data();
            win.compare_and_swap(
                [new.address, current.address, old.address],
                new.datatype,
                place(rank, index),
            )
        })?;
        self.flush(rank)?;
        Ok(old)
    }
}

impl<'env, T> Deref for PassiveEpoch<'env, T> {
    type Target = Epoch<'env, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
