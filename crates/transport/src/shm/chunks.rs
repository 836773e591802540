//! How a process tells the others which parts of the segment its heap is made of, and their views of those chunks.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use tutti_sys::segment::{GRANULE, Mapping, Segment, address_limit};
use tutti_sys::sync::{self, fence};

pub const MOST_CHUNKS: usize = GRANULE / size_of::<[AtomicUsize; 2]>();
const CHUNK_BITS: u32 = 48;
/// Most heaps have no more, and are spared an index for [`MOST_CHUNKS`].
const FEW_CHUNKS: usize = 16;

/// Under `ulimit -v`, views that only make things faster get this fraction of it. The rest is the program's.
const VIEWS_FRACTION: usize = 8;
/// The bytes in all of this process's views. It guards no other data.
static VIEWED: AtomicUsize = AtomicUsize::new(0);

/// The offset in a heap of the byte `at` of a chunk. Chunks lie far apart, so free blocks of two never merge.
#[inline]
pub fn heap_offset(chunk: usize, at: usize) -> usize {
    chunk << CHUNK_BITS | at
}

#[inline]
pub fn chunk_and_byte(heap_offset: usize) -> (usize, usize) {
    (heap_offset >> CHUNK_BITS, heap_offset % (1 << CHUNK_BITS))
}

/// The offset in the segment and the length of each chunk of one heap, or zeros.
///
/// The frame that describes a region publishes its chunk's entry, which stays as it is while any block there is in use.
pub struct Table(pub Mapping);

impl Table {
    pub fn set(&self, chunk: usize, place: [usize; 2]) {
        self.entry(chunk).iter().zip(place).for_each(|(word, value)| word.store(value, Relaxed));
    }

    fn get(&self, chunk: usize) -> [usize; 2] {
        self.entry(chunk).each_ref().map(|word| word.load(Relaxed))
    }

    fn entry(&self, chunk: usize) -> &[AtomicUsize; 2] {
        assert!(chunk < MOST_CHUNKS);
        // SAFETY: the mapping is a granule of these, and zeros are a valid one.
        unsafe { &*self.0.start().cast::<[AtomicUsize; 2]>().add(chunk) }
    }
}

/// This process's own chunks, sorted by address. It is a seqlock, so a look-up writes nothing.
#[derive(Default)]
pub struct AddressIndex {
    /// Odd while the entries are being written.
    version: sync::AtomicUsize,
    count: sync::AtomicUsize,
    /// The address of a chunk, and the offset of its end in the heap. The count tells which of the two has them.
    few: [[sync::AtomicUsize; 2]; FEW_CHUNKS],
    many: OnceLock<Box<[[sync::AtomicUsize; 2]]>>,
}

impl AddressIndex {
    /// One thread at a time may call it.
    pub fn replace(&self, chunks: &BTreeMap<usize, usize>) {
        if chunks.len() > FEW_CHUNKS {
            self.many.get_or_init(|| (0..MOST_CHUNKS).map(|_| Default::default()).collect());
        }
        self.version.fetch_add(1, Relaxed);
        // Pairs with the fence in `offset_of`.
        fence(Release);
        for (entry, (&address, &end)) in self.entries(chunks.len()).iter().zip(chunks) {
            entry[0].store(address, Relaxed);
            entry[1].store(end, Relaxed);
        }
        self.count.store(chunks.len(), Relaxed);
        // Pairs with the first load in `offset_of`.
        self.version.fetch_add(1, Release);
    }

    /// Only a look-up that a change has overtaken can miss the longer list, and that one is repeated.
    #[inline]
    fn entries(&self, count: usize) -> &[[sync::AtomicUsize; 2]] {
        self.few.get(..count).or_else(|| self.many.get()?.get(..count)).unwrap_or_default()
    }

    #[inline]
    pub fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let mut found = None;
        sync::spin_until(|| {
            // Pairs with the last update in `replace`.
            let version = self.version.load(Acquire);
            let entries = self.entries(self.count.load(Relaxed));
            let before = &entries[..entries.partition_point(|entry| entry[0].load(Relaxed) <= address)];
            found = before.last().map(|entry| entry.each_ref().map(|word| word.load(Relaxed)));
            // Pairs with the fence in `replace`.
            fence(Acquire);
            version.is_multiple_of(2) && self.version.load(Relaxed) == version
        });
        let [start, end] = found?;
        let (at, (chunk, chunk_len)) = (address - start, chunk_and_byte(end));
        (at.checked_add(len)? <= chunk_len).then_some(heap_offset(chunk, at))
    }
}

/// Why a process wants a peer's memory in its own address space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// There is a slower way.
    Optional,
    Required,
}

pub struct View {
    place: [usize; 2],
    pub mapping: Mapping,
}

impl Drop for View {
    fn drop(&mut self) {
        VIEWED.fetch_sub(self.mapping.size(), Relaxed);
    }
}

/// The chunks of one peer's heap that this process has mapped.
pub struct Views {
    table: Table,
    views: Vec<Option<Arc<View>>>,
}

impl Views {
    pub fn open(segment: &Segment, table_at: usize) -> io::Result<Self> {
        Ok(Self { table: Table(segment.map(table_at, GRANULE)?), views: Vec::new() })
    }

    /// The view that holds `len` bytes of the heap, and their offset in it. It stays mapped until the peer frees them.
    pub fn find(
        &mut self,
        segment: &Segment,
        heap_offset: usize,
        len: usize,
        need: Need,
    ) -> Option<(Arc<View>, usize)> {
        let (chunk, at) = chunk_and_byte(heap_offset);
        let place = (chunk < MOST_CHUNKS).then(|| self.table.get(chunk))?;
        let view = match self.views.get(chunk) {
            Some(Some(view)) if view.place == place => view,
            _ => self.map(segment, chunk, need)?,
        };
        (at.checked_add(len)? <= view.mapping.size()).then(|| (view.clone(), at))
    }

    #[cold]
    fn map(&mut self, segment: &Segment, chunk: usize, need: Need) -> Option<&Arc<View>> {
        let place @ [offset, len] = self.table.get(chunk);
        // Nothing points into a chunk that the peer has given up.
        for (chunk, view) in self.views.iter_mut().enumerate() {
            view.take_if(|view| view.place != self.table.get(chunk));
        }
        let is_too_much = |limit| VIEWED.load(Relaxed) + len > limit / VIEWS_FRACTION;
        if len == 0 || need == Need::Optional && address_limit().is_some_and(is_too_much) {
            return None;
        }
        let mapping = segment.map(offset, len).ok()?;
        VIEWED.fetch_add(len, Relaxed);
        self.views.resize_with(self.views.len().max(chunk + 1), || None);
        Some(self.views[chunk].insert(Arc::new(View { place, mapping })))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_index_finds_every_chunk_and_is_long_only_for_many() {
        let (index, address_of) = (AddressIndex::default(), |chunk: usize| (chunk + 1) << 20);
        for (step, count) in [0, 1, FEW_CHUNKS, FEW_CHUNKS + 1, MOST_CHUNKS, 2, 0].into_iter().enumerate() {
            index.replace(&(0..count).map(|chunk| (address_of(chunk), heap_offset(chunk, 4096))).collect());
            assert_eq!(index.many.get().is_some(), step >= 3);
            for chunk in 0..MOST_CHUNKS {
                let expected = (chunk < count).then_some(heap_offset(chunk, 96));
                assert_eq!(index.offset_of(address_of(chunk) + 96, 4000), expected);
                assert_eq!(index.offset_of(address_of(chunk) + 96, 4001), None);
            }
        }
    }
}
