//! Where everything lies in the segment. Every process computes the same from the number of processes.

use super::multicast;
use crate::doorbell::Doorbell;
use crate::ring::Slot;
use crate::{ENDPOINTS, LONGEST_PAYLOAD};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use tutti_sys::arch::{LINES_APART, LineAligned, OwnLines};
use tutti_sys::published::Published;
use tutti_sys::segment::GRANULE;

pub const SLOTS: usize = 256;
/// A ring starts with its credit, on cache lines of its own. Only the first ring of a pair uses the next place.
pub const FAST_BOX_AT: usize = 256;
pub const SLOTS_AT: usize = FAST_BOX_AT + LINES_APART;
pub const BUFFER_AT: usize = (SLOTS_AT + SLOTS * size_of::<Slot>()).next_multiple_of(4096);

/// The least that takes a frame of any job.
pub const FIFO_BUFFER: usize = 2 * LONGEST_PAYLOAD;

/// Rings are shorter on a fuller node, whose processes have less of its caches each: this over their number.
const BUFFERS_BUDGET: usize = 16 << 20;
const SMALLEST_BUFFER: usize = 64 << 10;
pub const LARGEST_BUFFER: usize = 8 * LONGEST_PAYLOAD;

/// What a process shows to the others. It starts as zeros.
#[repr(C)]
pub struct ControlBlock {
    pub bell: Doorbell,
    pub progress_bell: Doorbell,
    /// It publishes the next two.
    pub pid: Published<AtomicI32>,
    /// A word in its address space and that word's value, or zeros if it allows no copies by the kernel. A peer reads the
    /// word through the kernel, to learn that it may and that the process id means the same to both.
    pub identity_address: AtomicUsize,
    pub identity: AtomicU64,
    /// In the first block, how much of the segment has been taken beyond the layout.
    pub allotted: AtomicUsize,
    pub endpoints: [EndpointBlock; ENDPOINTS],
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct EndpointBlock {
    _line: LineAligned,
    /// Asks senders to hold long messages back. It is advice, and publishes nothing.
    pub is_congested: AtomicBool,
    /// In the first block, the offset of the endpoint's mesh table once it has been used.
    pub mesh_table: AtomicUsize,
}

/// Two rings, and then the bounce buffers. Each end starts with as many as its ring's payload buffer would hold, so in an
/// exchange it runs out of both at once, and waits for the peer's frames, which bring more.
pub fn pair_len(buffer_len: usize) -> usize {
    (2 * (BUFFER_AT + buffer_len) + 2 * buffer_len).next_multiple_of(GRANULE)
}

/// Counts the pairs of processes, including those of a process with itself.
pub fn pair_index(a: usize, b: usize) -> usize {
    a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
}

/// The start of a FIFO.
#[repr(C)]
pub struct FifoHeader {
    /// A writer needs both, so they share a cache line.
    pub latest: AtomicU64,
    pub credit: AtomicU64,
    /// How many peers its reader has rings with.
    pub rings: AtomicU32,
    /// The part of a message to its reader that either side may copy.
    pub claim: OwnLines<AtomicU64>,
    pub overtaken: [AtomicU64; SLOTS],
}

/// Only a pair that wants rings, or shares a GPU, touches them.
#[repr(C)]
pub struct PairWords {
    /// That of the rings, once they have been used.
    pub offset: AtomicUsize,
    pub lease: AtomicU32,
    /// How many of the numbered requests between the two have been claimed.
    pub claimed: AtomicU32,
}

/// Where the parts of a mesh table for `count` processes lie: the FIFOs, and then the words of the pairs.
#[derive(Clone, Copy)]
pub struct TableLayout {
    pub count: usize,
}

impl TableLayout {
    /// This and the next two count from the start of a FIFO, which has two bitmaps of writers.
    pub fn bitmap(self, index: usize) -> usize {
        size_of::<FifoHeader>() + index * self.count.div_ceil(8).next_multiple_of(align_of::<FifoHeader>())
    }

    pub fn slots(self) -> usize {
        self.bitmap(2)
    }

    pub fn buffer(self) -> usize {
        (self.slots() + SLOTS * size_of::<Slot>()).next_multiple_of(4096)
    }

    pub fn fifo(self, index: usize) -> usize {
        index * (self.buffer() + FIFO_BUFFER)
    }

    pub fn pairs(self) -> usize {
        self.fifo(self.count)
    }

    pub fn end(self) -> usize {
        (self.pairs() + pair_index(0, self.count) * size_of::<PairWords>()).next_multiple_of(GRANULE)
    }
}

pub struct Layout {
    pub size: usize,
    pub buffer_len: usize,
    pub start: usize,
}

impl Layout {
    pub fn new(start: usize, size: usize, most: usize) -> Self {
        Self {
            size,
            buffer_len: 1 << (BUFFERS_BUDGET / most).clamp(SMALLEST_BUFFER, LARGEST_BUFFER).ilog2(),
            start,
        }
    }

    pub fn control_blocks_len(&self) -> usize {
        (self.size * size_of::<ControlBlock>()).next_multiple_of(GRANULE)
    }

    /// That of endpoint 0. Those of the other endpoints, and all rings, lie beyond the layout.
    pub fn mesh_table(&self) -> usize {
        self.start + self.control_blocks_len()
    }

    pub fn multicast_buffers(&self, place: usize) -> usize {
        self.mesh_table() + TableLayout { count: self.size }.end() + place * multicast::MAPPING_LEN
    }

    pub fn chunk_table(&self, place: usize) -> usize {
        self.multicast_buffers(self.size) + place * GRANULE
    }

    pub fn guest_directory(&self) -> usize {
        self.chunk_table(self.size)
    }

    pub fn end(&self) -> usize {
        self.guest_directory() + GRANULE
    }
}
