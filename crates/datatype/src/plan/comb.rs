//! A range of a plan as plain numbers, which another thread or process can use.

use super::cursor::Stretch;
use super::{Plan, Runs, kernels};

/// `count` runs of `width` bytes, the first at `offset` and each `stride` after the one before. Neither number is 0.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Comb {
    pub offset: isize,
    pub width: usize,
    pub stride: isize,
    pub count: usize,
}

impl Comb {
    #[inline]
    pub fn run(offset: isize, width: usize) -> Self {
        Self { offset, width, stride: 0, count: 1 }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.width * self.count
    }

    /// The offset of one of the runs.
    #[inline]
    pub fn tooth(&self, index: usize) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(index as isize))
    }

    /// The offset that follows the last run.
    #[inline]
    pub fn end(&self) -> isize {
        self.tooth(self.count - 1).wrapping_add_unsigned(self.width)
    }

    /// Like [`Plan::pack`] if `PACK`, and like [`Plan::unpack`] otherwise.
    ///
    /// # Safety
    /// The contract of that function. The bytes lie in the comb.
    #[inline]
    pub unsafe fn transfer<const PACK: bool>(&self, base: *mut u8, at: usize, packed: *mut u8, len: usize) {
        let (index, skip) = if at == 0 { (0, 0) } else { (at / self.width, at % self.width) };
        let stretch = Stretch {
            table: None,
            unit: self.width,
            stride: self.stride,
            offset: self.tooth(index),
            skip,
            len,
        };
        // SAFETY: the caller's contract.
        unsafe { kernels::transfer::<PACK>(&stretch, base, packed) }
    }
}

impl Plan {
    /// Bytes `at..at + len` of the stream, in order. Evenly spaced runs come as one comb, however many they are.
    pub fn combs(&self, at: usize, len: usize) -> impl Iterator<Item = Comb> {
        let mut runs = Runs::new(self.cursor(at, len));
        std::iter::from_fn(move || runs.next_comb())
    }
}
