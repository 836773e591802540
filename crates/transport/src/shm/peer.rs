//! Ways into the memory of another process of this node: mappings of its heap, and copies by the kernel.

use super::chunks::{Need, View, Views};
use super::job::{JobMemory, PeerCache};
use super::layout::ControlBlock;
use super::multicast::MulticastBuffers;
use crate::{Bytes, bytes_at, start_of};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tutti_sys::remote::{self, Direction};

/// Memory of one process, as another can find it.
#[derive(Clone, Copy)]
pub struct Region {
    pub address: usize,
    pub heap_offset: Option<usize>,
}

impl Region {
    pub fn to_words(self) -> [u64; 2] {
        [self.address as u64, self.heap_offset.map_or(0, |offset| offset as u64 + 1)]
    }

    pub fn from_words([address, heap_offset]: [u64; 2]) -> Self {
        Self { address: address as usize, heap_offset: (heap_offset as usize).checked_sub(1) }
    }

    pub fn is_in_heap(self) -> bool {
        self.heap_offset.is_some()
    }

    /// The same memory, as only the kernel can find it.
    pub fn outside_heap(self) -> Self {
        Self { heap_offset: None, ..self }
    }
}

/// Bytes of a peer's that this process can read and write.
#[derive(Clone)]
pub struct RemoteBuffer {
    access: Access,
    /// The offset in the view, or the address in the peer.
    start: usize,
    len: usize,
}

#[derive(Clone)]
enum Access {
    Mapped(Arc<View>),
    Kernel { pid: i32 },
}

impl RemoteBuffer {
    /// The bytes themselves, if they are in this address space.
    #[inline]
    pub fn mapped(&self) -> Option<&Bytes> {
        let Access::Mapped(view) = &self.access else { return None };
        // SAFETY: `Views::find` has checked that they lie in the view, which this value keeps.
        Some(unsafe { bytes_at(view.mapping.start().add(self.start), self.len) })
    }

    /// Fills `into` with the bytes from `at` on.
    pub fn read(&self, at: usize, into: &Bytes) -> io::Result<()> {
        self.copy(Direction::Read, at, into)
    }

    pub fn write(&self, at: usize, from: &Bytes) -> io::Result<()> {
        self.copy(Direction::Write, at, from)
    }

    fn copy(&self, direction: Direction, at: usize, local: &Bytes) -> io::Result<()> {
        let (local, len) = (start_of(local), local.len());
        at.checked_add(len).filter(|&end| end <= self.len).ok_or(io::ErrorKind::InvalidInput)?;
        let at = self.start.wrapping_add(at);
        // SAFETY: both ranges have that length, and the kernel checks the peer's addresses.
        unsafe {
            match (&self.access, direction) {
                (Access::Mapped(view), Direction::Read) => local.copy_from(view.mapping.start().add(at), len),
                (Access::Mapped(view), Direction::Write) => local.copy_to(view.mapping.start().add(at), len),
                (&Access::Kernel { pid }, _) => remote::copy(direction, pid, local, at, len)?,
            }
        }
        Ok(())
    }
}

pub struct PeerMemory {
    pub(super) job: Arc<JobMemory>,
    place: usize,
    cache: Arc<PeerCache>,
}

impl PeerMemory {
    /// Endpoint 0 shares its mappings with the callers that have no endpoint. The others have their own, and so never
    /// write to the same memory.
    pub fn new(job: Arc<JobMemory>, place: usize, endpoint: usize) -> Self {
        let cache =
            if endpoint == 0 { job.caches[place].get_or_init(Arc::default).clone() } else { Arc::default() };
        Self { job, place, cache }
    }

    #[inline]
    pub(super) fn control(&self) -> &ControlBlock {
        self.job.control(self.place)
    }

    /// Opens `len` bytes of a region that the peer has described, if there is a way.
    pub fn open(&self, region: Region, len: usize) -> Option<RemoteBuffer> {
        if let Some((view, start)) = self.find(region, len, Need::Optional) {
            return Some(RemoteBuffer { access: Access::Mapped(view), start, len });
        }
        // Until it has joined, the peer has not said what it allows.
        let pid = Some(self.control().pid.get()).filter(|&pid| pid != 0)?;
        let is_allowed = *self.cache.allows_kernel_copies.get_or_init(|| self.try_kernel_copy(pid));
        is_allowed.then_some(RemoteBuffer { access: Access::Kernel { pid }, start: region.address, len })
    }

    /// Where a region of the peer's heap lies in this process, until the peer frees it.
    pub fn map(&self, region: Region, len: usize, need: Need) -> Option<*mut u8> {
        self.find(region, len, need).map(|(view, at)| view.mapping.start().wrapping_add(at))
    }

    fn find(&self, region: Region, len: usize, need: Need) -> Option<(Arc<View>, usize)> {
        let (offset, segment) = (region.heap_offset?, self.job.segment());
        let mut views = self.cache.heap_views.lock().expect("nobody panics with the views");
        if views.is_none() {
            *views = Views::open(segment, self.job.layout.chunk_table(self.place)).ok();
        }
        views.as_mut()?.find(segment, offset, len, need)
    }

    fn try_kernel_copy(&self, pid: i32) -> bool {
        let control = self.control();
        let (address, mut identity) = (control.identity_address.load(Relaxed), 0u64);
        address != 0
            && self.job.options.kernel_copy
            // SAFETY: the destination is a local variable of that length.
            && unsafe { remote::copy(Direction::Read, pid, (&raw mut identity).cast(), address, 8) }.is_ok()
            && identity == control.identity.load(Relaxed)
    }

    pub(super) fn multicast_buffers(&self) -> &MulticastBuffers {
        let fail = |cause| (self.job.options.fail)(&format!("another rank's data cannot be mapped: {cause}"));
        self.cache
            .multicast_buffers
            .get_or_init(|| self.job.map_multicast_buffers(self.place).unwrap_or_else(fail))
    }
}
