//! Communicators.

use crate::entry::{Call, arg, calls, exact};
use crate::error::Result;
use crate::runtime::Runtime;
use crate::tags::Tags;
use std::fmt;
use std::sync::Arc;
use tutti_mpi::arg::UNDEFINED;
use tutti_mpi::comm::{Comm as Inner, CommRef};
use tutti_mpi::comm_create::{self, SplitType};
use tutti_mpi::{Handle, error, world};
use tutti_sys::lock::RawLock;

/// A group of ranks that exchange messages. Dropping it frees it, and waits for nobody.
///
/// Threads may share it. All ranks must call its collectives in the same order, so a collective is an error while another thread
/// is in one on the same communicator. Give each thread a [`dup`](Self::dup) for those.
pub struct Comm {
    pub(crate) handle: Handle,
    rank: usize,
    size: usize,
    /// How many neighbours its topology has to receive from, and to send to.
    pub(crate) degrees: (usize, usize),
    /// Held during a collective. An atomic flag would wait for the last frame that was sent.
    collective: Box<RawLock>,
    pub(crate) tags: Box<Tags>,
    pub(crate) runtime: Arc<Runtime>,
}

impl Comm {
    fn new(handle: Handle, rank: usize, size: usize, runtime: Arc<Runtime>) -> Self {
        Self {
            handle,
            rank,
            size,
            degrees: (0, 0),
            collective: Box::default(),
            tags: Box::default(),
            runtime,
        }
    }

    pub(crate) fn world(runtime: Arc<Runtime>) -> Self {
        Self::new(Inner::WORLD, world::process() as usize, world::size(), runtime)
    }

    /// For use within a call.
    #[inline(always)]
    pub(crate) fn inner(&self) -> tutti_mpi::Result<CommRef> {
        Inner::get(arg("comm", self.handle))
    }

    /// Makes a collective call. The library relies on there being one at a time.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn collectively<T: Send>(
        &self,
        call: Call,
        work: impl FnOnce(&CommRef) -> tutti_mpi::Result<T>,
    ) -> Result<T> {
        call.run(|| {
            let comm = self.inner()?;
            let _turn = self.collective.try_lock().ok_or_else(|| {
                error!(Comm, "another thread is in a collective on comm: give each thread a dup of its own")
            })?;
            work(&comm)
        })
    }

    /// Makes a communicator, of which this rank need not be a member.
    #[track_caller]
    pub(crate) fn derive(
        &self,
        call: Call,
        degrees: (usize, usize),
        make: impl FnOnce(&CommRef) -> tutti_mpi::Result<Handle>,
    ) -> Result<Option<Self>> {
        self.collectively(call, |comm| {
            Ok(Inner::find(make(comm)?).map(|made| {
                let mut made = Self::new(made.handle(), made.rank(), made.size(), self.runtime.clone());
                made.degrees = degrees;
                made
            }))
        })
    }

    /// The same for one that all ranks are members of.
    #[track_caller]
    pub(crate) fn derive_for_all(
        &self,
        call: Call,
        degrees: (usize, usize),
        make: impl FnOnce(&CommRef) -> tutti_mpi::Result<Handle>,
    ) -> Result<Self> {
        Ok(self.derive(call, degrees, make)?.expect("every rank is a member"))
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The same ranks and topology, with messages that never meet this one's. It is collective.
    #[track_caller]
    pub fn dup(&self) -> Result<Self> {
        self.derive_for_all(calls::MPI_COMM_DUP, self.degrees, |comm| comm_create::dup(comm))
    }

    /// The ranks that give the same `color`, ordered by `key` and then by rank. Neither may exceed `i32::MAX`. It is collective.
    #[track_caller]
    pub fn split(&self, color: usize, key: usize) -> Result<Self> {
        self.derive_for_all(calls::MPI_COMM_SPLIT, (0, 0), |comm| {
            comm_create::split(comm, exact("color", color)?, exact("key", key)?)
        })
    }

    /// The ranks for which `is_member` holds, in their order. The others get `None`. It is collective.
    #[track_caller]
    pub fn subset(&self, is_member: bool) -> Result<Option<Self>> {
        let color = if is_member { 0 } else { UNDEFINED };
        self.derive(calls::MPI_COMM_SPLIT, (0, 0), |comm| comm_create::split(comm, color, 0))
    }

    /// The ranks that can share memory with this one, which are those of its host. It is collective.
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Self> {
        self.derive_for_all(calls::MPI_COMM_SPLIT_TYPE, (0, 0), |comm| {
            comm_create::split_type(comm, SplitType::Shared, 0, None)
        })
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if self.handle != Inner::WORLD {
            _ = calls::MPI_COMM_FREE.run(|| Inner::free(arg("comm", &mut self.handle)));
        }
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}
