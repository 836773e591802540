//! The other jobs that this process is connected to.
//!
//! A job's ranks get the next free process numbers when it is first met, and no other job ever gets those. So a number
//! means something in this process alone, unless it is a rank of `MPI_COMM_WORLD` and goes to another such rank.

use super::{Engine, Peer};
use crate::group::Process;
use crate::world;
use std::io;
use std::ops::Range;
use tutti_job::Job;
use tutti_transport::{Bridge, Host, Keeper, Link};

pub struct Neighbor {
    pub processes: Range<Process>,
    job: &'static Job,
    bridge: &'static Bridge,
}

impl Neighbor {
    pub fn job(&self) -> &Job {
        self.job
    }
}

/// # Safety
/// The value came from `Box::leak`, and nothing refers to it any more.
unsafe fn reclaim<T>(leaked: *const T) {
    // SAFETY: the caller's contract.
    drop(unsafe { Box::from_raw(leaked.cast_mut()) });
}

impl Engine {
    #[inline]
    pub fn neighbors(&self) -> &[Neighbor] {
        &self.neighbors
    }

    pub fn neighbor_of(&self, process: Process) -> Option<&Neighbor> {
        self.neighbors.iter().find(|neighbor| neighbor.processes.contains(&process))
    }

    /// Makes a job reachable that is not yet, and gives the number of its rank 0.
    pub fn add_neighbor(&mut self, own: &Job, job: Job) -> io::Result<Process> {
        let (job, first) = (&*Box::leak(Box::new(job)), self.peers.len());
        // The younger job keeps the rings. So a job that serves one short-lived job after another accumulates nothing.
        let keeper = match own.id() > job.id() {
            true => Keeper::Here { guest: job.id().random },
            false => Keeper::There { guest: own.id().random },
        };
        let bridge = Host::visit(job.segment(), job.free_offset(), super::start::members_of(job))
            .and_then(|there| Bridge::open(self.host(), there, first, keeper))
            // SAFETY: all that was made from the job has been dropped.
            .inspect_err(|_| unsafe { reclaim(job) })?;
        self.peers.resize_with(first + job.size(), Peer::default);
        let processes = first as Process..self.peers.len() as Process;
        self.neighbors.push(Neighbor { processes, job, bridge: Box::leak(Box::new(bridge)) });
        self.looks_outside = true;
        Ok(first as Process)
    }

    /// Lets go of a job that has ended, unless its frames are still to be read or written.
    pub fn remove_neighbor(&mut self, processes: &Range<Process>) {
        self.answer_neighbors();
        let is_theirs = |link: &Link| processes.contains(&(link.peer() as Process));
        if self.links.iter().any(|link| is_theirs(link) && link.has_frame())
            || self.backlogged.iter().any(|peer| processes.contains(peer))
        {
            return;
        }
        let Some(at) = self.neighbors.iter().position(|it| it.processes == *processes) else { return };
        let Neighbor { job, bridge, .. } = self.neighbors.swap_remove(at);
        self.links.retain(|link| !is_theirs(link));
        self.first_link = 0;
        let peers = &mut self.peers[processes.start as usize..processes.end as usize];
        // SAFETY: only the engine keeps links beyond a borrow of it, only they refer to the bridge, and only that to the job.
        unsafe {
            peers.iter_mut().filter_map(|peer| std::mem::take(peer).link).for_each(|link| reclaim(link));
            reclaim(bridge);
            reclaim(job);
        }
    }

    pub(super) fn open_link_to(&self, peer: Process) -> io::Result<Link> {
        let place = |job: &Job, rank| {
            job.local_index(rank).ok_or_else(|| io::Error::other("it is of another job, and on another host"))
        };
        let number = peer as usize;
        match self.neighbor_of(peer) {
            Some(Neighbor { processes, job, bridge }) => {
                let rank = number - processes.start as usize;
                bridge.connect(place(job, rank)?, rank)
            }
            None if let Some(network) = self.network().filter(|_| self.is_far(peer)) => {
                Ok(network.connect(number))
            }
            None if number < world::size() => self.host().connect(place(world::job(), number)?, number),
            None => Err(io::Error::other("its job has ended")),
        }
    }

    /// Opens the links that processes of other jobs have asked for.
    pub(super) fn answer_neighbors(&mut self) {
        for at in 0..self.neighbors.len() {
            while let Some(caller) = self.neighbors[at].bridge.next_caller() {
                let Neighbor { processes, job, .. } = &self.neighbors[at];
                self.link(processes.start + job.local_ranks()[caller] as Process);
            }
        }
    }
}
