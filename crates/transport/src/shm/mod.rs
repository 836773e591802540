//! The shared memory of one node: a control block, a FIFO, multicast buffers and a heap for each process, and rings for busy pairs.
//!
//! All of it lies in one sparse segment. A part is mapped when it is first used, and costs memory only where touched.

mod chunks;
mod free_list;
mod heap;
mod job;
mod layout;
mod link;
mod mesh;
mod multicast;
mod peer;
mod table;

pub use chunks::Need;
pub use heap::{Common, Heap};
pub use job::{JobMemory, Members};
pub use link::Direct;
pub use mesh::Keeper;
pub use multicast::Multicast;
pub use peer::{PeerMemory, Region, RemoteBuffer};
pub(crate) use {layout::EndpointBlock, mesh::Mesh};

use crate::doorbell::Doorbell;
use multicast::OwnBuffers;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tutti_sys::segment::Segment;

/// What this process uses to send. It receives whatever its peers use.
#[derive(Clone, Copy)]
pub struct Options {
    pub kernel_copy: bool,
    pub fast_box: bool,
    pub bounce_buffers: bool,
    /// How many peers an endpoint may have rings with.
    pub rings: u32,
    /// Pins the pause before the first look for an answer.
    pub pause: Option<u8>,
    /// Ends the job, where a frame cannot be read and nobody can be told.
    pub fail: fn(&str) -> !,
}

/// This process's own part, which all its endpoints share. It lasts as long as the process.
pub struct SharedMemory {
    job: Arc<JobMemory>,
    place: usize,
    identity: u64,
    /// A bit for each endpoint that has a transport. It guards no other data.
    endpoints: AtomicU32,
    multicast_buffers: OnceLock<Option<Box<OwnBuffers>>>,
    heap: Heap,
}

impl SharedMemory {
    /// Joins the processes that share the segment. Each place is taken once.
    pub fn join(
        segment: &'static Segment,
        members: Members,
        place: usize,
        options: Options,
    ) -> io::Result<&'static Self> {
        let (job, pid) = (JobMemory::open(segment, members, options)?, std::process::id());
        segment.ensure_len(job.layout.end())?;
        let heap = Heap::new(segment, job.clone(), job.layout.chunk_table(place));
        let (identity, (endpoints, multicast_buffers)) =
            (u64::from(pid) << 32 | place as u64, Default::default());
        let own = &*Box::leak(Box::new(Self { job, place, identity, endpoints, multicast_buffers, heap }));
        let control = own.job.control(place);
        if options.kernel_copy {
            control.identity.store(own.identity, Relaxed);
            control.identity_address.store((&raw const own.identity).expose_provenance(), Relaxed);
        }
        control.pid.set(pid as i32);
        Ok(own)
    }

    pub fn job(&self) -> &Arc<JobMemory> {
        &self.job
    }

    /// The longest payload of a frame. A ring holds eight of them.
    #[inline]
    pub fn max_payload(&self) -> usize {
        self.job.layout.buffer_len / 8
    }

    /// The frames of every endpoint ring it.
    #[inline]
    pub fn bell(&self) -> &Doorbell {
        &self.job.control(self.place).bell
    }

    /// The bell of the thread that stands in while the process is busy elsewhere. No frame rings it.
    pub fn progress_bell(&self) -> &Doorbell {
        &self.job.control(self.place).progress_bell
    }

    /// Memory that every process of the node can reach with plain loads and stores.
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// Describes `len` bytes of this process's memory to its peers.
    #[inline]
    pub fn region(&self, start: *mut u8, len: usize) -> Region {
        Region { address: start.addr(), heap_offset: self.heap.offset_of(start, len) }
    }

    pub(crate) fn fail(&self, cause: &str) -> ! {
        (self.job.options.fail)(cause)
    }

    pub(crate) fn take_endpoint(&self, endpoint: usize) -> &EndpointBlock {
        let block = &self.job.control(self.place).endpoints[endpoint];
        assert!(
            self.endpoints.fetch_or(1 << endpoint, Relaxed) >> endpoint & 1 == 0,
            "an endpoint has one transport"
        );
        block
    }

    pub(crate) fn multicast(&'static self, endpoint: usize, len: usize) -> Option<Multicast> {
        let map = || Some(Box::new(OwnBuffers::new(self.job.map_multicast_buffers(self.place).ok()?)));
        self.multicast_buffers.get_or_init(map).as_ref()?.take(endpoint, len)
    }
}
