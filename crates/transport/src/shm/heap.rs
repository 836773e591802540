//! An allocator for memory that the other processes of the host can map. It grows and shrinks by chunks of the segment.

use super::chunks::{AddressIndex, MOST_CHUNKS, Table, chunk_and_byte, heap_offset};
use super::free_list::FreeList;
use super::job::JobMemory;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use tutti_sys::arch::LINES_APART;
use tutti_sys::fork::{self, CopiedOnFork};
use tutti_sys::segment::{GRANULE, Mapping, Segment, address_limit, host_memory};

/// Blocks never share a cache line, nor the pair of lines that some processors fetch together.
const UNIT: usize = LINES_APART;
/// Freed pages are kept for reuse, since faulting them in again is slow, until this many bytes have been freed.
const KEEP_FREED: usize = 64 << 20;
/// Under `ulimit -v`, no more than this fraction of it is kept.
const KEPT_FRACTION: usize = 64;
/// A chunk for short blocks adds this fraction to the heap, so there are few chunks and little is mapped in vain.
const GROWTH_FRACTION: usize = 8;

pub struct Heap {
    segment: &'static Segment,
    job: Arc<JobMemory>,
    table_at: usize,
    index: AddressIndex,
    blocks: Mutex<Blocks>,
}

struct Chunk {
    offset: usize,
    mapping: CopiedOnFork,
    blocks: usize,
}

/// The bookkeeping is private, so an overrun in a block cannot damage it.
#[derive(Default)]
struct Blocks {
    table: Option<Table>,
    /// What the heap has taken of the segment and does not use now.
    idle: FreeList,
    keeps_pages: bool,
    chunks: Vec<Option<Chunk>>,
    /// The offset in the heap of the end of the chunk that starts at each address.
    chunks_by_address: BTreeMap<usize, usize>,
    /// Offsets in the heap, and lengths.
    used: BTreeMap<usize, usize>,
    free: FreeList,
    freed_bytes: usize,
    most_freed_bytes: usize,
}

impl Blocks {
    fn chunk(&mut self, number: usize) -> &mut Chunk {
        self.chunks[number].as_mut().expect("a chunk outlives its blocks")
    }
}

/// A part of the segment that is in no heap's chunks, for several processes to map as one. Dropping it frees its pages.
pub struct Common {
    heap: &'static Heap,
    pub offset: usize,
    len: usize,
}

impl Common {
    pub fn map(&self, alignment: usize) -> io::Result<Mapping> {
        self.heap.segment.map_aligned(self.offset, self.len, alignment)
    }
}

impl Drop for Common {
    fn drop(&mut self) {
        self.heap.give_back(&mut self.heap.blocks().idle, self.offset, self.len);
    }
}

impl Heap {
    pub(super) fn new(segment: &'static Segment, job: Arc<JobMemory>, table_at: usize) -> Self {
        Self { segment, job, table_at, index: AddressIndex::default(), blocks: Mutex::default() }
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().expect("nobody panics in the allocator")
    }

    /// A network card may go on using the old pages of a block that was once registered, so they may go only with their
    /// mapping, as those of `malloc` do.
    pub fn keep_pages(&self) {
        self.blocks().keeps_pages = true;
    }

    pub fn common(&'static self, len: usize) -> Option<Common> {
        let len = len.max(1).checked_next_multiple_of(GRANULE)?;
        Some(Common { heap: self, offset: self.take(&mut self.blocks().idle, len)?, len })
    }

    /// The best fit for `len` bytes. `alignment` is a power of two.
    pub fn allocate(&self, len: usize, alignment: usize) -> Option<*mut u8> {
        let blocks = &mut *self.blocks();
        let (len, alignment) = (len.max(1).checked_next_multiple_of(UNIT)?, alignment.max(UNIT));
        let needed = len.checked_add(alignment - UNIT)?;
        let (at, room) = blocks.free.take(needed).or_else(|| self.grow(blocks, needed))?;
        let (number, byte) = chunk_and_byte(at);
        let chunk = blocks.chunk(number);
        let start = chunk.mapping.start().wrapping_add(byte);
        let gap = start.align_offset(alignment);
        chunk.blocks += 1;
        blocks.free.add(at, gap);
        blocks.free.add(at + gap + len, room - gap - len);
        blocks.used.insert(at + gap, len);
        blocks.freed_bytes = blocks.freed_bytes.saturating_sub(len);
        Some(start.wrapping_add(gap))
    }

    /// Frees the block that starts at `start`, if there is one.
    pub fn free(&self, start: *mut u8) -> bool {
        let Some(at) = self.offset_of(start, 1) else { return false };
        let blocks = &mut *self.blocks();
        let Some(len) = blocks.used.remove(&at) else { return false };
        blocks.chunk(chunk_and_byte(at).0).blocks -= 1;
        blocks.free.add(at, len);
        blocks.freed_bytes += len;
        // In a forked child the segment is still the parent's.
        if blocks.freed_bytes > blocks.most_freed_bytes && !fork::has_copies() {
            blocks.freed_bytes = 0;
            self.drop_empty_chunks(blocks);
            for (at, len) in blocks.free.at_least(GRANULE).filter(|_| !blocks.keeps_pages) {
                let (number, byte) = chunk_and_byte(at);
                blocks.chunks[number]
                    .as_ref()
                    .inspect(|chunk| self.segment.discard(chunk.offset + byte, len));
            }
        }
        true
    }

    #[inline]
    pub(super) fn offset_of(&self, start: *mut u8, len: usize) -> Option<usize> {
        self.index.offset_of(start.addr(), len)
    }

    /// Adds a chunk of at least `needed` bytes, and gives its offset in the heap and its length.
    fn grow(&self, blocks: &mut Blocks, needed: usize) -> Option<(usize, usize)> {
        if fork::has_copies() {
            return None;
        }
        if blocks.table.is_none() {
            blocks.table = Some(Table(self.segment.map(self.table_at, GRANULE).ok()?));
        }
        self.drop_empty_chunks(blocks);
        blocks.most_freed_bytes =
            address_limit().map_or(KEEP_FREED, |limit| KEEP_FREED.min(limit / KEPT_FRACTION));
        let number = blocks.chunks.iter().position(Option::is_none).unwrap_or(blocks.chunks.len());
        let total: usize = blocks.chunks.iter().flatten().map(|chunk| chunk.mapping.size()).sum();
        let len = needed.max((total / GROWTH_FRACTION).min(blocks.most_freed_bytes));
        let len = len.checked_next_multiple_of(GRANULE).filter(|_| number < MOST_CHUNKS)?;
        let offset = self.take(&mut blocks.idle, len)?;
        let mapping = CopiedOnFork::map(self.segment, offset, len)
            .inspect_err(|_| self.give_back(&mut blocks.idle, offset, len))
            .ok()?;
        blocks.table.as_ref()?.set(number, [offset, len]);
        blocks.chunks_by_address.insert(mapping.start().addr(), heap_offset(number, len));
        self.index.replace(&blocks.chunks_by_address);
        blocks.chunks.resize_with(blocks.chunks.len().max(number + 1), || None);
        blocks.chunks[number] = Some(Chunk { offset, mapping, blocks: 0 });
        Some((heap_offset(number, 0), len))
    }

    fn drop_empty_chunks(&self, blocks: &mut Blocks) {
        for (number, chunk) in blocks.chunks.iter_mut().enumerate() {
            let Some(Chunk { offset, mapping, .. }) = chunk.take_if(|chunk| chunk.blocks == 0) else {
                continue;
            };
            blocks.chunks_by_address.remove(&mapping.start().addr());
            self.index.replace(&blocks.chunks_by_address);
            blocks.table.as_ref().inspect(|table| table.set(number, [0; 2]));
            drop(mapping);
            self.give_back(&mut blocks.idle, offset, blocks.free.remove(heap_offset(number, 0)));
        }
    }

    /// An offset in the segment. The kernel would promise any length, and kill the process that touches it.
    fn take(&self, idle: &mut FreeList, len: usize) -> Option<usize> {
        if len > host_memory().next_power_of_two() {
            return None;
        }
        let Some((offset, room)) = idle.take(len) else { return self.job.allot(len).ok() };
        idle.add(offset + len, room - len);
        Some(offset)
    }

    fn give_back(&self, idle: &mut FreeList, offset: usize, len: usize) {
        if !fork::has_copies() {
            self.segment.discard(offset, len);
            idle.add(offset, len);
        }
    }
}
