//! What all endpoints of a process share: its node's shared memory, where its peers are, and the other jobs that it has met.

mod monitor;
mod network;
mod other_jobs;

pub use network::reach;
pub use other_jobs::OtherJob;

use other_jobs::OtherJobs;
use std::io;
use std::sync::{Arc, OnceLock, RwLock};
use tutti_job::{Job, Settings};
use tutti_sys::segment::{Mapping, Segment};
use tutti_transport::doorbell::Doorbell;
use tutti_transport::net::{Address, Gateway, GuestSecrets};
use tutti_transport::shm::{JobMemory, Members, Options, PeerMemory, SharedMemory};
use tutti_transport::{Heap, Need, Process, Region, RemoteBuffer, Transport};

/// What goes up to the layer above. Each gets a sentence for the user, on any thread.
#[derive(Clone, Copy)]
pub struct Callbacks {
    /// Ends the job, since shared memory that is in use cannot be mapped.
    pub fail: fn(&str) -> !,
    /// Ends the job, since a peer cannot be reached any more or the ranks are deadlocked. No endpoint is held.
    pub lose_peer: fn(&str),
    /// TCP is used although there is a fabric.
    pub warn_of_tcp: fn(&str),
}

pub struct Node {
    job: &'static Job,
    rank: usize,
    settings: Settings,
    callbacks: Callbacks,
    memory: &'static SharedMemory,
    is_crowded: bool,
    /// Whether the network serves this host's other ranks too.
    is_forced: bool,
    /// Once the network is open: this process's address, and the way there for its endpoints.
    network: OnceLock<(Address, Gateway)>,
    guest_secrets: GuestSecrets,
    other_jobs: RwLock<OtherJobs>,
}

/// Keeps the segment of another job open.
struct SegmentOf(Arc<Job>);

impl AsRef<Segment> for SegmentOf {
    fn as_ref(&self) -> &Segment {
        self.0.segment()
    }
}

fn members_of(job: &Job, job_start: Process) -> Members {
    let processes = job.local_ranks().iter().map(|&rank| job_start + rank as Process).collect();
    Members { processes, job_start, most: job.most_ranks_on_a_host(), offset: job.free_offset() }
}

fn options(job: &Job, settings: &Settings, callbacks: Callbacks) -> Options {
    let Settings { kernel_copy, fast_box, bounce_buffers, rings, .. } = *settings;
    // Where ranks outnumber cores, the peer is not running during a pause.
    let pause = settings.poll_pause.0.or((job.local_ranks().len() > job.cores()).then_some(0));
    Options { pause, kernel_copy, fast_box, bounce_buffers, rings, fail: callbacks.fail }
}

/// The kernel takes milliseconds to part ranks that spin on one core. This binds nothing, so a failure costs only that time.
fn move_to_own_core(job: &Job, rank: usize) {
    let count = job.local_ranks().len();
    if let Some(place) = job.local_index(rank).filter(|_| count > 1) {
        // Ranks that must share a core share it with their neighbours.
        let core = place * job.cores().min(count) / count;
        tutti_sys::cpus::start_on(job.first_core() + core).ok();
    }
}

impl Node {
    /// Joins the job's shared memory. A process does that once.
    pub fn new(
        job: &'static Job,
        rank: usize,
        settings: &Settings,
        callbacks: Callbacks,
    ) -> io::Result<Self> {
        let (count, place) =
            (job.local_ranks().len(), job.local_index(rank).expect("a rank is on its own host"));
        if count > 1 && settings.kernel_copy {
            tutti_sys::remote::admit_descendants_of(job.launcher_pid());
        }
        // Ranks start on their launcher's core.
        move_to_own_core(job, rank);
        let memory =
            SharedMemory::join(job.segment(), members_of(job, 0), place, options(job, settings, callbacks))
                .map_err(|cause| {
                io::Error::other(format!("the job's shared memory cannot be set up: {cause}"))
            })?;
        Ok(Self {
            job,
            rank,
            settings: settings.clone(),
            callbacks,
            memory,
            is_crowded: count > job.cores(),
            is_forced: settings.transport != tutti_job::settings::Transport::Auto && job.size() > 1,
            network: OnceLock::new(),
            guest_secrets: GuestSecrets::default(),
            other_jobs: RwLock::default(),
        })
    }

    /// Makes an endpoint's transport, once for each. That of endpoint 0 opens the network if the job needs one, and only
    /// that can fail. The others reach only this job's ranks on this host, until [`Self::add_network`].
    pub fn transport(&self, endpoint: usize) -> io::Result<Transport> {
        let (mut transport, job) = (Transport::new(self.memory, endpoint), self.job);
        if endpoint == 0 && self.has_several_nodes() {
            self.join_network(&mut transport).map_err(|cause| {
                io::Error::other(format!(
                    "the network cannot be set up on {}: {cause}",
                    job.host_name(job.here())
                ))
            })?;
        }
        Ok(transport)
    }

    fn join_network(&self, transport: &mut Transport) -> io::Result<()> {
        let address = self.open_network(transport)?;
        if self.job.hosts() > 1 && tutti_job::foreign::is_in_use() {
            monitor::start(self.job, self.rank, reach(&self.settings), self.callbacks.lose_peer)?;
        }
        self.job.publish_address(self.rank, &address)
    }

    /// The longest payload of a frame. All ranks of a job agree on it.
    #[inline]
    pub fn max_payload(&self) -> usize {
        self.memory.max_payload()
    }

    /// Whether ranks outnumber cores.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// Moves this thread to the core that the rank has started on.
    pub fn move_to_own_core(&self) {
        move_to_own_core(self.job, self.rank);
    }

    /// Whether frames between some of this job's ranks take the network. All of them agree on it.
    pub fn has_several_nodes(&self) -> bool {
        self.is_forced || self.job.size() > self.job.local_ranks().len()
    }

    /// A number that the ranks of this job have in common if they exchange frames through shared memory.
    #[inline]
    pub fn node_of(&self, rank: Process) -> usize {
        if self.is_forced { rank as usize } else { self.job.host_of(rank as usize) }
    }

    /// Whether frames to `peer` take the network.
    #[inline]
    pub fn is_remote(&self, peer: Process) -> bool {
        match (peer as usize) < self.job.size() {
            true => self.has_network() && self.node_of(peer) != self.node_of(self.rank as Process),
            false => self.guest_has_fabric(peer).is_some(),
        }
    }

    /// Whether each of the two can map the other's heap, as they can even if `TUTTI_TRANSPORT` forces the network.
    pub fn is_on_host(&self, peer: Process) -> bool {
        self.locate(peer).is_some()
    }

    /// The frames of every endpoint ring it.
    #[inline]
    pub fn bell(&self) -> &'static Doorbell {
        self.memory.bell()
    }

    pub fn progress_bell(&self) -> &'static Doorbell {
        self.memory.progress_bell()
    }

    pub fn heap(&self) -> &'static Heap {
        self.memory.heap()
    }

    /// Describes `len` bytes of this process's memory to its peers.
    #[inline]
    pub fn region(&self, start: *mut u8, len: usize) -> Region {
        self.memory.region(start, len)
    }

    /// The memory of the job of a peer on this host, and the peer's place there.
    fn locate(&self, peer: Process) -> Option<(Arc<JobMemory>, usize)> {
        match (peer as usize) < self.job.size() {
            true => self.job.local_index(peer as usize).map(|place| (self.memory.job().clone(), place)),
            false => self.locate_in_other_job(peer),
        }
    }

    fn memory_of(&self, peer: Process) -> Option<PeerMemory> {
        self.locate(peer).map(|(job, place)| PeerMemory::new(job, place, 0))
    }

    /// Opens `len` bytes of a region of another process that is not remote, if there is a way.
    pub fn open(&self, peer: Process, region: Region, len: usize) -> Option<RemoteBuffer> {
        self.memory_of(peer).filter(|_| !self.is_remote(peer))?.open(region, len)
    }

    /// Where a region of this process, or of the heap of a peer on this host, lies here until its owner frees it.
    pub fn map(&self, peer: Process, region: Region, len: usize, need: Need) -> Option<*mut u8> {
        if peer as usize == self.rank {
            return Some(std::ptr::with_exposed_provenance_mut(region.address));
        }
        self.memory_of(peer)?.map(region, len, need)
    }

    /// Maps the [`Common`](tutti_transport::Common) at `offset` of a peer on this host.
    pub fn map_common(
        &self,
        peer: Process,
        offset: usize,
        len: usize,
        alignment: usize,
    ) -> io::Result<Mapping> {
        self.locate(peer).ok_or(io::ErrorKind::OutOfMemory)?.0.segment().map_aligned(offset, len, alignment)
    }

    /// Wakes a peer on this host that waits for something other than a frame.
    pub fn wake(&self, peer: Process) {
        self.locate(peer).inspect(|(job, place)| job.wake(*place));
    }

    /// A remote peer has its progress thread woken by the frames themselves.
    pub fn wake_progress_thread_of(&self, peer: Process) {
        self.locate(peer)
            .filter(|_| !self.is_remote(peer))
            .inspect(|(job, place)| job.wake_progress_thread(*place));
    }
}
