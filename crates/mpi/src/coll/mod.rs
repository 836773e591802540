//! Collective operations. Each is one `async` text, which serves the blocking, nonblocking and persistent call.
//!
//! The functions here check arguments and return a [`Call`]. The algorithms are methods of [`Team`].

mod algorithm;
mod blocks;
mod movement;
mod neighbor;
mod reduction;
mod team;

pub use blocks::{Layout, even, typed, varied};
pub use movement::{allgather, alltoall, barrier, bcast, exchange, gather, scatter};
pub use neighbor::{neighbor_allgather, neighbor_alltoall};
pub use reduction::{Shares, allreduce, reduce, reduce_local, reduce_scatter, scan};
pub use team::Team;
pub(crate) use team::pieces;

use crate::comm::Comm;
use crate::progress::{Task, block_on};
use crate::request::{self, Work};
use crate::{Handle, Result};
use std::rc::Rc;

/// What a collective does, with its arguments checked.
pub trait Plan: AsyncFn(&Team) -> Result + 'static {}

impl<P: AsyncFn(&Team) -> Result + 'static> Plan for P {}

pub struct Call<'a, P> {
    comm: &'a Rc<Comm>,
    plan: P,
}

#[inline(always)]
fn call<P: AsyncFn(&Team) -> Result>(comm: &Rc<Comm>, plan: P) -> Result<Call<'_, P>> {
    Ok(Call { comm, plan })
}

impl<P: Plan> Call<'_, P> {
    #[inline(always)]
    pub fn run(self) -> Result {
        block_on((self.plan)(&Team::blocking(self.comm)))
    }

    #[inline]
    pub fn start(self) -> Result<Handle> {
        let (comm, tag, plan) = (self.comm.clone(), self.comm.next_collective(), self.plan);
        request::spawn(async move { plan(&Team::new(&comm, tag)).await.into() }, self.comm.handle())
    }

    /// Every run has the tag given here, because ranks may start their persistent collectives in different orders.
    pub fn persist(self) -> Result<Handle> {
        let (tag, kept) = (self.comm.next_persistent_collective(), Rc::new((self.comm.clone(), self.plan)));
        let start = move || {
            let kept = kept.clone();
            Ok(Work::Task(Task::spawn(async move { (kept.1)(&Team::new(&kept.0, tag)).await.into() })))
        };
        request::publish_persistent(start, self.comm.handle())
    }
}

/// This rank's part in a collective that has a root.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Root,
    /// With the root's rank, which on an intercommunicator is in the remote group.
    Member(usize),
    /// Another rank of the root's group, on an intercommunicator.
    Bystander,
}

impl Role {
    #[inline(always)]
    fn of(root: i32, comm: &Comm) -> Result<Self> {
        match root {
            crate::arg::ROOT if comm.is_inter() => Ok(Self::Root),
            crate::arg::PROC_NULL if comm.is_inter() => Ok(Self::Bystander),
            _ if comm.peer(root).is_none() => {
                Err(error!(Root, "{}", comm.no_such_peer("root", root).cause()))
            }
            _ if root as usize == comm.rank() && !comm.is_inter() => Ok(Self::Root),
            _ => Ok(Self::Member(root as usize)),
        }
    }
}
