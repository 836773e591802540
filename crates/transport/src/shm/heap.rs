//! An allocator for memory that the other processes of the host can map.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use tutti_sys::segment::{GRANULE, Mapping, Segment};

/// Blocks never share a cache line, nor the pair of lines that some processors fetch together.
const UNIT: usize = 128;
/// Freed pages are kept for reuse, since faulting them in again is slow, until this many bytes have been freed.
const KEEP_FREED: usize = 64 << 20;

pub struct Heap {
    segment: &'static Segment,
    segment_offset: usize,
    mapping: Mapping,
    blocks: RefCell<Blocks>,
}

/// Offsets and lengths. The bookkeeping is private, so an overrun in a block cannot damage it.
#[derive(Default)]
struct Blocks {
    used: BTreeMap<usize, usize>,
    free: BTreeMap<usize, usize>,
    free_by_len: BTreeSet<(usize, usize)>,
    freed_bytes: usize,
    keeps_pages: bool,
}

impl Blocks {
    fn add_free(&mut self, at: usize, len: usize) {
        if len > 0 {
            self.free.insert(at, len);
            self.free_by_len.insert((len, at));
        }
    }

    fn take_free(&mut self, at: usize) -> usize {
        let len = self.free.remove(&at).unwrap_or(0);
        self.free_by_len.remove(&(len, at));
        len
    }
}

impl Heap {
    pub(super) fn open(segment: &'static Segment, segment_offset: usize, len: usize) -> io::Result<Self> {
        let mapping = segment.map(segment_offset, len)?;
        segment.unshare_in_children(&mapping, segment_offset);
        let mut blocks = Blocks::default();
        blocks.add_free(0, len);
        Ok(Self { segment, segment_offset, mapping, blocks: RefCell::new(blocks) })
    }

    /// A network card may go on using the old pages of a block that was once registered, so none may be replaced.
    pub fn keep_pages(&self) {
        self.blocks.borrow_mut().keeps_pages = true;
    }

    /// The best fit for `len` bytes. `alignment` is a power of two.
    pub fn allocate(&self, len: usize, alignment: usize) -> Option<*mut u8> {
        let blocks = &mut *self.blocks.borrow_mut();
        let (len, alignment) = (len.max(1).checked_next_multiple_of(UNIT)?, alignment.max(UNIT));
        let &(room, at) = blocks.free_by_len.range((len.checked_add(alignment - UNIT)?, 0)..).next()?;
        let start = at + self.mapping.start().wrapping_add(at).align_offset(alignment);
        blocks.take_free(at);
        blocks.add_free(at, start - at);
        blocks.add_free(start + len, at + room - start - len);
        blocks.used.insert(start, len);
        blocks.freed_bytes = blocks.freed_bytes.saturating_sub(len);
        Some(self.mapping.start().wrapping_add(start))
    }

    /// Frees the block that starts at `start`, if there is one.
    pub fn free(&self, start: *mut u8) -> bool {
        let blocks = &mut *self.blocks.borrow_mut();
        let at = start.addr().wrapping_sub(self.mapping.start().addr());
        let Some(len) = blocks.used.remove(&at) else { return false };
        let before = blocks.free.range(..at).next_back().filter(|&(before, len)| before + len == at);
        let first = before.map_or(at, |(&before, _)| before);
        let merged = blocks.take_free(first) + len + blocks.take_free(at + len);
        blocks.add_free(first, merged);
        blocks.freed_bytes += len;
        if blocks.freed_bytes > KEEP_FREED && !blocks.keeps_pages {
            blocks.freed_bytes = 0;
            for &(len, at) in blocks.free_by_len.range((GRANULE, 0)..) {
                // Should the kernel refuse, the pages merely stay.
                self.segment.discard(self.segment_offset + at, len).ok();
            }
        }
        true
    }

    #[inline]
    pub(super) fn offset_of(&self, start: *mut u8, len: usize) -> Option<usize> {
        let at = start.addr().wrapping_sub(self.mapping.start().addr());
        (at.checked_add(len)? <= self.mapping.size()).then_some(at)
    }
}
