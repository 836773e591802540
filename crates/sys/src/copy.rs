//! Copies of plain bytes, for the cases in which the C library's are slow.

use std::ops::Range;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// The C library copies longer ranges with `rep movsb`.
const LONGEST_WITH_VECTORS: usize = 2048;
/// If the destination lies so far after the source within a page, some x86 processors run that instruction at a thirtieth of its
/// speed. They take the two for ranges that overlap. It is just how a long block from `malloc` lies after a page of shared memory.
const ALIASING: Range<usize> = 1..32;

#[inline(always)]
fn is_aliased(from: *const u8, to: *mut u8, len: usize) -> bool {
    cfg!(target_arch = "x86_64")
        && len > LONGEST_WITH_VECTORS
        && ALIASING.contains(&(to.addr().wrapping_sub(from.addr()) % PAGE))
        && to.addr().abs_diff(from.addr()) >= len
        // MemorySanitizer follows only the C library's copies.
        && !crate::sanitizer::tracks_definedness()
}

/// `memmove`, at the same speed wherever the ranges lie.
///
/// # Safety
/// Both ranges are valid.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's contract, and aliased ranges are apart.
    unsafe {
        if is_aliased(from, to, len) { by_lines::<false>(from, to, len) } else { from.copy_to(to, len) }
    }
}

/// Copies straight to memory, if the processor can.
///
/// # Safety
/// Both ranges are valid, and they are apart.
pub unsafe fn copy_past_caches(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe { by_lines::<true>(from, to, len) }
}

/// # Safety
/// Both ranges are valid, and they are apart.
#[inline(never)]
unsafe fn by_lines<const PAST_CACHES: bool>(from: *const u8, to: *mut u8, len: usize) {
    let head = if cfg!(target_arch = "x86_64") { to.align_offset(LINE).min(len) } else { len };
    let tail = head + (len - head) / LINE * LINE;
    // SAFETY: the three parts cover the ranges, and the middle one is aligned.
    unsafe {
        from.copy_to_nonoverlapping(to, head);
        #[cfg(target_arch = "x86_64")]
        x86::whole_lines::<PAST_CACHES>(from.add(head), to.add(head), tail - head);
        from.add(tail).copy_to_nonoverlapping(to.add(tail), len - tail);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::LINE;
    use crate::arch::prefetch_to_read;
    use std::arch::x86_64::*;
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

    const BYTES_AHEAD: usize = 4096;

    macro_rules! with_vectors {
        ($name:ident, $feature:literal, $vector:ty, $stream:ident) => {
            /// # Safety
            /// As for [`whole_lines`], and the processor has the feature.
            #[target_feature(enable = $feature)]
            unsafe fn $name<const PAST_CACHES: bool>(from: *const u8, to: *mut u8, len: usize) {
                for at in (0..len / LINE).map(|line| line * LINE) {
                    for at in (0..LINE / size_of::<$vector>()).map(|part| at + part * size_of::<$vector>()) {
                        // SAFETY: the caller's contract.
                        unsafe {
                            let vector = from.add(at).cast::<$vector>().read_unaligned();
                            let place = to.add(at).cast::<$vector>();
                            if PAST_CACHES { $stream(place, vector) } else { place.write(vector) }
                        }
                    }
                    if PAST_CACHES {
                        prefetch_to_read(from.wrapping_add(at + BYTES_AHEAD));
                    }
                    // It pairs with nothing, and only keeps the compiler from making the loop a call to `memcpy`.
                    compiler_fence(SeqCst);
                }
            }
        };
    }
    with_vectors!(with_sse2, "sse2", __m128i, _mm_stream_si128);
    with_vectors!(with_avx, "avx", __m256i, _mm256_stream_si256);
    with_vectors!(with_avx512, "avx512f", __m512i, _mm512_stream_si512);

    /// # Safety
    /// Both ranges are valid and apart, and `to` has whole cache lines.
    pub(super) unsafe fn whole_lines<const PAST_CACHES: bool>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's contract. The fence orders stores past the caches as ordinary ones are.
        unsafe {
            match () {
                // A store that fills a whole line leaves for memory at once. Otherwise it would only lower some processors' clocks.
                _ if PAST_CACHES && is_x86_feature_detected!("avx512f") => with_avx512::<true>(from, to, len),
                _ if is_x86_feature_detected!("avx") => with_avx::<PAST_CACHES>(from, to, len),
                _ => with_sse2::<PAST_CACHES>(from, to, len),
            }
            if PAST_CACHES {
                _mm_sfence();
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 1024, ..Default::default() })]

        #[test]
        fn a_copy_changes_its_range_alone_wherever_that_lies(
            from in 3 * PAGE..4 * PAGE,
            pages in 0..6usize,
            distance in 0..2 * ALIASING.end,
            len in 0..3 * PAGE,
            is_past_caches: bool,
        ) {
            let to = from - 3 * PAGE + pages * PAGE + distance;
            let mut memory = Vec::from_iter((0..10 * PAGE).map(|at| (at % 251) as u8));
            let mut expected = memory.clone();
            expected.copy_within(from..from + len, to);
            let (start, are_apart) = (memory.as_mut_ptr(), to.abs_diff(from) >= len);
            let function = if is_past_caches && are_apart { copy_past_caches } else { copy };
            // SAFETY: both ranges lie in the memory.
            unsafe { function(start.add(from), start.add(to), len) };
            prop_assert!(memory == expected);
        }
    }
}
