//! Copy plans: where the bytes of a type lie, in a form that is quick to seek in and to copy.
//!
//! Positions (`at`) count bytes in the packed stream of endlessly repeated elements. Offsets count bytes
//! from the buffer's base, which may be null (`MPI_BOTTOM`), so all address arithmetic wraps.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod cursor;
mod description;
mod kernels;
mod stretch;
mod strided;
mod strided_run;
mod survey;
mod table;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use cursor::Cursor;
pub use cursor::Runs;
pub(crate) use strided::{Joiner, Strided, append};
pub use strided_run::StridedRun;
pub(crate) use survey::Survey;

/// A clone shares the tables, so it costs the same for any type.
#[derive(Clone)]
pub struct Plan {
    size: usize,
    extent: isize,
    /// The most elements that form one run.
    dense_count: usize,
    /// What the length of any message for this type is a multiple of.
    grain: u8,
    element: Strided,
    /// The element repeated without end, built when a second element is first needed.
    stream: OnceLock<Strided>,
}

impl Plan {
    #[inline(always)]
    pub(crate) fn new(element: Strided, extent: isize, grain: u8) -> Self {
        let size = element.size();
        let dense_count = match element.is_run() {
            true if size == 0 || extent == size as isize => usize::MAX,
            true => 1,
            false => 0,
        };
        Self { size, extent, dense_count, grain, element, stream: OnceLock::new() }
    }

    /// Whether a message of `len` bytes is sure to end inside a basic element.
    #[inline]
    pub fn splits_element(&self, len: usize) -> bool {
        len & (usize::from(self.grain) - 1) != 0
    }

    #[inline]
    pub(crate) fn element(&self) -> &Strided {
        &self.element
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// The offset of the first byte, if `count` elements are one ascending run without gaps.
    #[inline]
    pub fn dense(&self, count: usize) -> Option<isize> {
        (count <= self.dense_count).then_some(self.element.offset)
    }

    /// The offset of the stream's first byte. The type is not empty.
    #[inline(never)]
    pub fn first_offset(&self) -> isize {
        self.runs(0, 1).next().map_or(0, |(offset, _)| offset)
    }

    /// Like [`Self::dense`], for the first `len` bytes.
    #[inline]
    fn dense_bytes(&self, len: usize) -> Option<isize> {
        self.dense(if len <= self.size { 1 } else { 2 })
    }

    #[inline]
    fn cursor(&self, at: usize, len: usize) -> Cursor<'_> {
        if at + len <= self.size || self.size == 0 {
            return Cursor::new(&self.element, at, len.min(self.size));
        }
        let endless = || self.element.clone().repeated(usize::MAX / self.size, self.extent);
        Cursor::new(self.stream.get_or_init(endless), at, len)
    }

    /// The offset and length of each maximal run that holds bytes `at..at + len` of the stream, in order.
    pub fn runs(&self, at: usize, len: usize) -> Runs<'_> {
        Runs::new(self.cursor(at, len))
    }

    /// Bytes `at..at + len` of the stream, in order. Evenly spaced runs come as one item, however many they are.
    pub fn strided_runs(&self, at: usize, len: usize) -> impl Iterator<Item = StridedRun> {
        let mut runs = self.runs(at, len);
        std::iter::from_fn(move || runs.next_strided_run())
    }

    /// Copies bytes `at..at + len` of the stream from the buffer at `base` to `out`.
    ///
    /// # Safety
    /// Those bytes of the buffer are readable, and `out` is writable for `len` bytes apart from them.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, at: usize, out: *mut u8, len: usize) {
        // SAFETY: the caller's contract. Packing only reads through `base`.
        unsafe { self.transfer::<true>(base.cast_mut(), at, out, len) }
    }

    /// Copies `len` bytes at `from` to bytes `at..at + len` of the stream in the buffer at `base`.
    ///
    /// # Safety
    /// Those bytes of the buffer are writable, and `from` is readable for `len` bytes apart from them.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, at: usize, from: *const u8, len: usize) {
        // SAFETY: the caller's contract. Unpacking only reads through `from`.
        unsafe { self.transfer::<false>(base, at, from.cast_mut(), len) }
    }

    /// Packs if `PACK`, and unpacks otherwise, under the contract of that function.
    unsafe fn transfer<const PACK: bool>(&self, base: *mut u8, at: usize, mut packed: *mut u8, len: usize) {
        for stretch in self.cursor(at, len) {
            // SAFETY: the stretches are the bytes that the caller vouches for, and their lengths add up to `len`.
            unsafe {
                kernels::transfer::<PACK>(&stretch, base, packed);
                packed = packed.add(stretch.len);
            }
        }
    }
}

/// Copies the first `len` bytes of one buffer's stream to the other's.
///
/// # Safety
/// Those bytes are readable in the one and writable in the other, and the two sets do not overlap.
pub unsafe fn copy(to: &Plan, to_base: *mut u8, from: &Plan, from_base: *const u8, len: usize) {
    /// Small enough to stay in the first-level cache, where the second copy costs little.
    const BOUNCE_BYTES: usize = 8192;
    // SAFETY: the caller's contract; each piece of the bounce buffer is written before it is read.
    unsafe {
        if let Some(offset) = to.dense_bytes(len) {
            from.pack(from_base, 0, to_base.wrapping_offset(offset), len);
        } else if let Some(offset) = from.dense_bytes(len) {
            to.unpack(to_base, 0, from_base.wrapping_offset(offset), len);
        } else {
            let mut bounce = MaybeUninit::<[u8; BOUNCE_BYTES]>::uninit();
            for at in (0..len).step_by(BOUNCE_BYTES) {
                let piece = BOUNCE_BYTES.min(len - at);
                from.pack(from_base, at, bounce.as_mut_ptr().cast(), piece);
                to.unpack(to_base, at, bounce.as_ptr().cast(), piece);
            }
        }
    }
}
