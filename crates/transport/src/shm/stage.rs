//! A process's stage: places where it writes a payload once for several peers to read.

use crate::{Bytes, bytes_at};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use tutti_sys::segment::{GRANULE, Mapping};

const PLACES: u8 = 32;
pub const PLACE_LEN: usize = 64 << 10;
/// The counts of readers come first, a pair of cache lines apart.
const COUNT_LEN: usize = 128;
pub const SPAN: usize = GRANULE + PLACES as usize * PLACE_LEN;

pub struct Stage(Mapping);

/// A payload on this process's stage.
pub struct Staged {
    pub(crate) place: u8,
    pub len: usize,
}

impl Stage {
    pub fn new(mapping: Mapping) -> Self {
        Self(mapping)
    }

    /// Takes the lowest free place, so that few pages are ever touched.
    pub fn put(&self, len: usize, readers: usize, fill: impl FnOnce(&Bytes)) -> Option<Staged> {
        // Pairs with the subtraction in `release`.
        let place = (0..PLACES).find(|&place| self.readers(place).load(Acquire) == 0)?;
        // The frames that name the place publish the count and the payload.
        self.readers(place).store(readers as u32, Relaxed);
        fill(self.payload(place, len));
        Some(Staged { place, len })
    }

    pub fn payload(&self, place: u8, len: usize) -> &Bytes {
        assert!(place < PLACES && len <= PLACE_LEN);
        // SAFETY: the range lies in the mapping.
        unsafe { bytes_at(self.0.start().add(GRANULE + place as usize * PLACE_LEN), len) }
    }

    pub fn release(&self, place: u8) {
        // Pairs with the load in `put`.
        self.readers(place).fetch_sub(1, Release);
    }

    fn readers(&self, place: u8) -> &AtomicU32 {
        // SAFETY: the counts of all possible places lie in the mapping's first granule.
        unsafe { &*self.0.start().add(place as usize * COUNT_LEN).cast() }
    }
}
