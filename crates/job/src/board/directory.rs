//! The directory, which follows the lines of the status board: where each rank runs, and its address on the network.
//!
//! Every host has a copy in its segment, so a rank keeps nothing of its own about the others.

pub use super::slot::LONGEST_ADDRESS;
use super::slot::Slot;
use super::{Job, JobId};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};
use tutti_sys::hash::stable_hash;
use tutti_sys::{futex, host};

pub const MOST_RANKS: usize = 1 << 24;
/// The network ids from here on are those of spawned jobs.
pub const FIRST_SPAWNED_ID: u32 = 1 << 31;

/// Padded with NULs. DNS allows 253 bytes.
type Name = [u8; 256];

/// A job and all that descend from it by spawning are a family, whose ranks can reach each other over the network.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(C)]
pub struct Lineage {
    /// The random number of the first job.
    pub family: u64,
    /// What every connection proves that it knows.
    pub secret: [u8; 32],
    /// On the network a rank is known by its *network id*, which is this plus its rank.
    pub first_net_id: u32,
}

/// What all hosts of a job know of it before it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub id: JobId,
    pub lineage: Lineage,
    pub host_names: Vec<String>,
    /// For each rank, which of the names is its host's.
    pub hosts: Vec<u32>,
    /// For each rank, its `:` group. They ascend.
    pub apps: Vec<u32>,
    /// Empty unless the job is spawned.
    pub parent_port: String,
}

impl JobSpec {
    /// A new job with all its ranks on this host.
    pub fn new(apps: Vec<u32>) -> io::Result<Self> {
        let birth = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let id = JobId { birth, random: host::random()?.max(1) };
        // At random, so that the ids of two jobs that connect are unlikely to overlap.
        let first_net_id = (id.random % (u64::from(FIRST_SPAWNED_ID) - MOST_RANKS as u64)) as u32;
        Ok(Self {
            id,
            lineage: Lineage { family: id.random, secret: host::random_bytes()?, first_net_id },
            host_names: vec![String::from_utf8_lossy(&host::name()).into()],
            hosts: vec![0; apps.len()],
            apps,
            parent_port: String::new(),
        })
    }
}

/// Identifies the node. It is the same for processes that can share memory: one user's, which see each other and each
/// other's sockets.
pub fn node_id() -> u64 {
    let namespaces = ["net", "pid"].map(|kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    stable_hash((
        std::fs::read("/proc/sys/kernel/random/boot_id").ok(),
        host::name(),
        namespaces,
        tutti_sys::socket::user(),
    ))
}

/// The part of the directory whose length is fixed. It lies in the board's header.
#[repr(C)]
pub(crate) struct Index {
    lineage: Lineage,
    ranks: usize,
    local_ranks: usize,
    /// How many ranks the fullest host has.
    most_ranks: usize,
    hosts: usize,
    here: usize,
}

/// The offsets of the tables. The first, of this host's ranks, is at 0.
impl Index {
    pub(crate) fn of(job_spec: &JobSpec, here: usize) -> Self {
        let (ranks, hosts) = (job_spec.hosts.len(), job_spec.host_names.len());
        let mut counts = vec![0; hosts];
        job_spec.hosts.iter().for_each(|&host| counts[host as usize] += 1);
        let (local_ranks, most_ranks) =
            (counts.get(here).map_or(0, |&it| it), counts.into_iter().fold(1, usize::max));
        Self { lineage: job_spec.lineage, ranks, local_ranks, most_ranks, hosts, here }
    }

    fn hosts_at(&self) -> usize {
        self.local_ranks * size_of::<usize>()
    }

    fn apps_at(&self) -> usize {
        self.hosts_at() + self.ranks * size_of::<u32>()
    }

    fn names_at(&self) -> usize {
        self.apps_at() + self.ranks * size_of::<u32>()
    }

    fn slots_at(&self) -> usize {
        self.names_at() + self.hosts * size_of::<Name>()
    }

    pub(crate) fn end(&self) -> usize {
        self.slots_at() + self.ranks * size_of::<Slot>()
    }
}

pub(crate) fn padded(text: &str) -> Name {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().filter(|_| at < 255).unwrap_or(0))
}

pub(crate) fn unpadded(name: &Name) -> &str {
    std::ffi::CStr::from_bytes_until_nul(name).ok().and_then(|name| name.to_str().ok()).unwrap_or_default()
}

impl Job {
    /// # Safety
    /// The directory has a table of `len` such items at the offset.
    unsafe fn table<T>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: the caller's contract. Only the slots change once the board is shared, and they are cells.
        unsafe { std::slice::from_raw_parts(self.directory_start().add(offset).cast(), len) }
    }

    /// # Safety
    /// The board was made from this spec, and is not yet shared.
    pub(crate) unsafe fn write_directory(&self, job_spec: &JobSpec) {
        let (index, start) = (self.index(), self.directory_start());
        let local: Vec<_> =
            (0..index.ranks).filter(|&it| job_spec.hosts[it] as usize == index.here).collect();
        let names: Vec<_> = job_spec.host_names.iter().map(|name| padded(name)).collect();
        // SAFETY: the index has made room for exactly these tables.
        unsafe {
            start.cast::<usize>().copy_from(local.as_ptr(), local.len());
            start.add(index.hosts_at()).cast::<u32>().copy_from(job_spec.hosts.as_ptr(), index.ranks);
            // Pages of zeros take no memory until they are written.
            for (rank, &app) in job_spec.apps.iter().enumerate().take(index.ranks).filter(|it| *it.1 != 0) {
                start.add(index.apps_at()).cast::<u32>().add(rank).write(app);
            }
            start.add(index.names_at()).cast::<Name>().copy_from(names.as_ptr(), names.len());
        }
    }

    #[inline]
    pub fn hosts(&self) -> usize {
        self.index().hosts
    }

    pub fn most_ranks_on_a_host(&self) -> usize {
        self.index().most_ranks
    }

    fn apps(&self) -> &[u32] {
        // SAFETY: the index says so.
        unsafe { self.table(self.index().apps_at(), self.size()) }
    }

    /// Which of the command line's `:` groups a rank belongs to.
    pub fn app_number(&self, rank: usize) -> usize {
        self.apps()[rank] as usize
    }

    /// An app's ranks are consecutive, so this reads only a few of them.
    pub fn app_ranks(&self, app_number: usize) -> std::ops::Range<usize> {
        let before = |number| self.apps().partition_point(|&app| (app as usize) < number);
        before(app_number)..before(app_number + 1)
    }

    /// The number of this host.
    #[inline]
    pub fn here(&self) -> usize {
        self.index().here
    }

    #[inline]
    pub fn host_of(&self, rank: usize) -> usize {
        // SAFETY: the index says so.
        unsafe { self.table::<u32>(self.index().hosts_at(), self.size())[rank] as usize }
    }

    /// The name by which the user or the batch system knows a host.
    pub fn host_name(&self, host: usize) -> &str {
        // SAFETY: the index says so.
        unpadded(unsafe { &self.table::<Name>(self.index().names_at(), self.hosts())[host] })
    }

    /// Such as "rank 2", or "rank 2 on n7" in a job of several hosts.
    pub fn rank_name(&self, rank: usize) -> String {
        match self.hosts() {
            1 if !self.is_copy() => format!("rank {rank}"),
            _ => format!("rank {rank} on {}", self.host_name(self.host_of(rank))),
        }
    }

    /// This host's ranks, ascending. They need not be consecutive, and only their lines of the board are live.
    #[inline]
    pub fn local_ranks(&self) -> &[usize] {
        // SAFETY: the index says so.
        unsafe { self.table(0, self.index().local_ranks) }
    }

    /// Where a rank is in [`Self::local_ranks`].
    #[inline]
    pub fn local_index(&self, rank: usize) -> Option<usize> {
        self.local_ranks().binary_search(&rank).ok()
    }

    /// What every connection between the job's ranks proves that it knows.
    pub fn secret(&self) -> &[u8; 32] {
        &self.lineage().secret
    }

    pub fn lineage(&self) -> &Lineage {
        &self.index().lineage
    }

    fn slot(&self, rank: usize) -> &Slot {
        // SAFETY: the index says so, and zeros are a valid slot.
        unsafe { &self.table(self.index().slots_at(), self.size())[rank] }
    }

    /// Enters an address in this host's directory alone. A rank's first one stands.
    pub fn record_address(&self, rank: usize, address: &[u8]) -> io::Result<()> {
        if address.len() > LONGEST_ADDRESS {
            return Err(io::Error::other(format!("rank {rank} has an address of {} bytes", address.len())));
        }
        let slot = self.slot(rank);
        if slot.fill(address) {
            futex::wake_all(&slot.state);
        }
        Ok(())
    }

    /// For when no process uses the directory.
    pub(super) fn forget_address(&self, rank: usize) {
        self.slot(rank).clear();
    }

    /// A rank's address, if it has reached this host.
    pub fn known_address(&self, rank: usize) -> Option<&[u8]> {
        self.slot(rank).address()
    }

    pub(crate) fn await_address(&self, rank: usize) -> &[u8] {
        loop {
            let state = &self.slot(rank).state;
            // Relaxed: `known_address` looks again.
            let seen = state.load(Relaxed);
            match self.known_address(rank) {
                Some(address) => return address,
                None if self.has_died(rank) => return &[],
                // A death does not wake it.
                None => futex::wait(state, seen, Duration::from_millis(100)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_knows_its_ranks_and_every_address() {
        let host_names = ["a", "b.test"].map(String::from).into();
        let job_spec =
            JobSpec { host_names, hosts: vec![0, 1, 0, 1, 1], ..JobSpec::new(vec![0; 5]).unwrap() };
        let job = Job::create_part(&job_spec, 1).unwrap();
        assert_eq!((job.hosts(), job.host_of(2), job.host_name(1)), (2, 0, "b.test"));
        assert_eq!(
            (job.local_ranks(), job.local_index(3), job.local_index(2)),
            (&[1, 3, 4][..], Some(1), None)
        );
        assert_eq!(job.secret(), &job_spec.lineage.secret);
        assert!(job.record_address(0, &[7; LONGEST_ADDRESS + 1]).is_err());
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| job.await_address(4));
            job.record_address(4, &[7; LONGEST_ADDRESS]).unwrap();
            assert_eq!(waiter.join().unwrap(), [7; LONGEST_ADDRESS]);
        });
    }
}
