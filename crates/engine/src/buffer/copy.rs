//! Copies of plain bytes, and the pieces that long ones are made in.

use std::mem::MaybeUninit;
use std::ops::Range;
use tutti_datatype::Plan;
use tutti_transport::{Bytes, start_of};

/// So many bytes would not stay in the caches anyway, and are written without reading the old ones first.
pub const BEYOND_CACHES: usize = 16 << 20;

/// Packs by way of a block that stays in the first-level cache. `to` is usually a ring, whose lines another core holds:
/// a kernel's narrow stores would have to fetch each one, and `memcpy` overwrites them unread, three times as fast.
///
/// # Safety
/// As for [`Plan::pack`].
#[inline(never)]
pub(super) unsafe fn pack_in_cache(plan: &Plan, base: *const u8, at: usize, to: *mut u8, len: usize) {
    const BLOCK: usize = 16 << 10;
    #[repr(align(64))]
    struct Block([u8; BLOCK]);
    let mut block = MaybeUninit::<Block>::uninit();
    for done in (0..len).step_by(BLOCK) {
        let part = BLOCK.min(len - done);
        // SAFETY: the caller's contract, and a part fits the block.
        unsafe {
            let block = (&raw mut (*block.as_mut_ptr()).0).cast();
            plan.pack(base, at + done, block, part);
            tutti_sys::copy::copy(block, to.add(done), part);
        }
    }
}

#[inline(always)]
pub fn copy_bytes(to: &Bytes, from: &Bytes) {
    assert!(to.len() == from.len());
    // SAFETY: both are slices of that length.
    unsafe { copy(start_of(from), start_of(to), to.len()) }
}

pub(crate) fn boxed(bytes: &Bytes) -> Box<Bytes> {
    let mut copy = Box::<Bytes>::new_uninit_slice(bytes.len());
    // SAFETY: the new slice has that length, and is written whole.
    unsafe {
        tutti_sys::copy::copy(start_of(bytes), copy.as_mut_ptr().cast(), bytes.len());
        copy.assume_init()
    }
}

/// For two ranges that are apart.
pub fn copy_past_caches(to: &Bytes, from: &Bytes) {
    assert!(to.len() == from.len() && start_of(to).addr().abs_diff(start_of(from).addr()) >= to.len());
    // SAFETY: both are slices of that length, and they are apart.
    unsafe { tutti_sys::copy::copy_past_caches(start_of(from), start_of(to), to.len()) }
}

/// `memmove`, without the call for the commonest messages.
///
/// # Safety
/// Both ranges are valid.
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Two moves that overlap cover every length from one `T` to two.
    ///
    /// # Safety
    /// Both ranges are valid, and have such a length.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both moves lie in the first `len` bytes.
        unsafe {
            let head = from.cast::<MaybeUninit<T>>().read_unaligned();
            let tail = from.add(last).cast::<MaybeUninit<T>>().read_unaligned();
            to.cast::<MaybeUninit<T>>().write_unaligned(head);
            to.add(last).cast::<MaybeUninit<T>>().write_unaligned(tail);
        }
    }
    // SAFETY: the caller's contract.
    unsafe {
        match len {
            8..=16 => ends::<u64>(from, to, len),
            4..8 => ends::<u32>(from, to, len),
            17..=32 => ends::<u128>(from, to, len),
            0 => {}
            _ => tutti_sys::copy::copy(from, to, len),
        }
    }
}
/// The pieces of `len` bytes. There is one even for no bytes, so that it can serve as a signal.
#[inline(always)]
pub fn pieces(len: usize, piece: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |at: usize| at..len.min(at + piece);
    std::iter::successors(Some(from(0)), move |last| (last.end < len).then(|| from(last.end)))
}
