//! A process's multicast buffers, in which it writes a payload once for several peers to read.
//!
//! Each reader counts what it has released in a line of its own, so readers never wait for each other. The owner counts what it
//! has posted in its private memory, and a buffer is free when the two agree.

use crate::{Bytes, ENDPOINTS, LONGEST_PAYLOAD, bytes_at};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};
use tutti_sys::arch::LINES_APART;
use tutti_sys::lock::Lock;
use tutti_sys::segment::{GRANULE, Mapping};
use tutti_sys::sync::AtomicU8;

const BUFFERS: usize = 32;
/// The readers' lines come first. Each has a count for each buffer.
pub(super) const LINE_LEN: usize = LINES_APART;
/// Readers beyond so many, and those of other jobs, share lines. That costs only time, since the counts add up.
pub(super) const LINES: usize = GRANULE / LINE_LEN;
pub const MAPPING_LEN: usize = GRANULE + BUFFERS * LONGEST_PAYLOAD;

pub struct MulticastBuffers(pub Mapping);

impl MulticastBuffers {
    pub fn payload(&self, place: u8, len: usize) -> &Bytes {
        assert!(usize::from(place) < BUFFERS && len <= LONGEST_PAYLOAD);
        // SAFETY: the range lies in the mapping.
        unsafe { bytes_at(self.0.start().add(GRANULE + place as usize * LONGEST_PAYLOAD), len) }
    }

    /// `reader` is the number by which the owner knows this process.
    pub fn release(&self, place: u8, reader: usize) {
        // Pairs with the load in `OwnBuffers::take`.
        self.released(place, reader % LINES).fetch_add(1, Release);
    }

    fn released(&self, place: u8, line: usize) -> &AtomicU8 {
        assert!(usize::from(place) < BUFFERS && line < LINES);
        // SAFETY: the lines lie in the mapping's first granule.
        unsafe { &*self.0.start().cast::<AtomicU8>().add(line * LINE_LEN + usize::from(place)) }
    }
}

/// What the owner has posted of one buffer.
#[derive(Default)]
struct Posts {
    /// By line. They wrap round, like the readers' counts.
    counts: Vec<u8>,
    /// The lines that have not been seen to agree.
    awaited: Vec<usize>,
}

/// The buffers, as their owner has them.
pub struct OwnBuffers {
    buffers: MulticastBuffers,
    /// A buffer's are with its [`Multicast`] while there is one.
    posts: Lock<[Option<Box<Posts>>; BUFFERS]>,
}

impl OwnBuffers {
    pub fn new(buffers: MulticastBuffers) -> Self {
        Self { buffers, posts: Lock::new(std::array::from_fn(|_| Some(Box::default()))) }
    }

    /// Takes the first free buffer, so that few pages are ever touched. Each endpoint starts at a different one.
    pub fn take(&'static self, endpoint: usize, len: usize) -> Option<Multicast> {
        let mut all = self.posts.lock();
        let mut places = (0..BUFFERS).map(|step| ((step + endpoint * BUFFERS / ENDPOINTS) % BUFFERS) as u8);
        places.find_map(|place| {
            let posts = all[usize::from(place)].take_if(|posts| {
                let Posts { counts, awaited } = &mut **posts;
                // Pairs with the addition in `release`. The frames that name the buffer publish the payload.
                let agrees =
                    |line: &mut usize| self.buffers.released(place, *line).load(Acquire) == counts[*line];
                while awaited.pop_if(agrees).is_some() {}
                awaited.is_empty()
            });
            posts.is_some().then(|| Multicast(Storage::Shared { owner: self, place, len, posts }))
        })
    }
}

/// A payload for several peers. Its buffer is free again once this is dropped, and they have released their frames.
pub struct Multicast(Storage);

enum Storage {
    Shared { owner: &'static OwnBuffers, place: u8, len: usize, posts: Option<Box<Posts>> },
    Private(Box<Bytes>),
}

impl Multicast {
    pub(crate) fn private(len: usize) -> Self {
        Self(Storage::Private(vec![Cell::new(0); len].into()))
    }

    #[expect(clippy::len_without_is_empty, reason = "an empty payload is no special case")]
    pub fn len(&self) -> usize {
        self.bytes().len()
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        match self.0 {
            Storage::Shared { owner, place, len, .. } => owner.buffers.payload(place, len),
            Storage::Private(ref bytes) => bytes,
        }
    }

    pub(crate) fn place(&self) -> Option<u8> {
        if let Storage::Shared { place, .. } = self.0 { Some(place) } else { None }
    }

    /// Notes that it has been posted to the reader with this number, who will release it.
    pub(crate) fn count_reader(&mut self, reader: usize) {
        if let Storage::Shared { posts: Some(posts), .. } = &mut self.0 {
            let line = reader % LINES;
            posts.counts.resize(posts.counts.len().max(line + 1), 0);
            posts.counts[line] = posts.counts[line].wrapping_add(1);
            posts.awaited.push(line);
        }
    }
}

impl Drop for Multicast {
    fn drop(&mut self) {
        if let Storage::Shared { owner, place, posts, .. } = &mut self.0 {
            owner.posts.lock()[usize::from(*place)] = posts.take();
        }
    }
}
