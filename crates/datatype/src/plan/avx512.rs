//! Copying with AVX-512's byte masks, under the contract in `kernels`.
//!
//! A window is 64 bytes of the user's buffer and a mask of those that hold data. One masked load, one
//! compression or expansion and one masked store copy it, however many runs it has. Bytes outside the mask
//! are neither read nor written.

use std::arch::x86_64::*;

use super::stretch::Stretch;
use super::table::windows::{WINDOW, Windows, first, span};

/// Each byte holds its own index.
const NUMBERS: __m512i = {
    let (mut numbers, mut index) = ([0u8; WINDOW], 0);
    while index < WINDOW {
        numbers[index] = index as u8;
        index += 1;
    }
    // SAFETY: any 64 bytes are a vector.
    unsafe { std::mem::transmute(numbers) }
};

/// Copies a stretch whose first repetition is at `memory`, unless the processor or the shape is unsuited.
#[inline(always)]
pub(super) unsafe fn transfer<const PACK: bool>(stretch: &Stretch, memory: *mut u8, packed: *mut u8) -> bool {
    let several_fit = (stretch.unit as isize..=WINDOW as isize / 2).contains(&stretch.stride);
    let supported = || is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("bmi2");
    // SAFETY: the caller's contract. Every processor with VBMI2 has the other features used.
    unsafe {
        match stretch.table {
            None if several_fit && supported() => {
                periodic::<PACK>(first(stretch.unit), stretch, memory, packed)
            }
            Some(table) if supported() => match table.windows(stretch.len) {
                Some(Windows { masks, .. }) if masks.len() == 1 => {
                    periodic::<PACK>(masks[0].1, stretch, memory, packed)
                }
                Some(windows) => listed::<PACK>(windows, stretch, memory, packed),
                None => return false,
            },
            _ => return false,
        }
    }
    true
}

/// Moves the bytes of `mask` to the front if `PACK`, and back otherwise.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi2")]
fn rearranged<const PACK: bool>(mask: u64, bytes: __m512i) -> __m512i {
    if PACK { _mm512_maskz_compress_epi8(mask, bytes) } else { _mm512_maskz_expand_epi8(mask, bytes) }
}

/// Copies the bytes of `mask`. `rearrange` does to them what [`rearranged`] does.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
unsafe fn copy<const PACK: bool>(
    mask: u64,
    memory: *mut u8,
    packed: *mut u8,
    rearrange: impl FnOnce(__m512i) -> __m512i,
) {
    let (spread, front) = ((memory, mask), (packed, _pext_u64(mask, mask)));
    let (from, to) = if PACK { (spread, front) } else { (front, spread) };
    // SAFETY: the caller's contract covers the bytes in the masks, and the others are not accessed.
    unsafe {
        let bytes = _mm512_maskz_loadu_epi8(from.1, from.0.cast());
        _mm512_mask_storeu_epi8(to.0.cast(), to.1, rearrange(bytes));
    }
}

/// Copies the bytes of `mask`, and gives their number.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
unsafe fn window<const PACK: bool>(mask: u64, memory: *mut u8, packed: *mut u8) -> usize {
    // SAFETY: the caller's contract.
    unsafe { copy::<PACK>(mask, memory, packed, |bytes| rearranged::<PACK>(mask, bytes)) };
    mask.count_ones() as usize
}

/// The bytes of `mask` after the first `skip`, and no more than `len` of them.
#[inline]
#[target_feature(enable = "bmi2")]
fn clipped(mask: u64, skip: usize, len: usize) -> u64 {
    _pdep_u64(first(len.min(WINDOW)) << skip, mask)
}

/// Copies repetitions of one window, as many at a time as fit in one.
#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
unsafe fn periodic<const PACK: bool>(one: u64, stretch: &Stretch, mut memory: *mut u8, packed: *mut u8) {
    let &Stretch { stride, skip, len, .. } = stretch;
    let (mut mask, mut step) = (one, stride);
    if stride >= span(one) as isize {
        while step <= (WINDOW - span(one)) as isize {
            mask |= one << step;
            step += stride;
        }
    }
    let bytes = mask.count_ones() as usize;
    // A permutation is over twice as fast as a compression, so that is done only once, to the bytes' numbers.
    let order = rearranged::<PACK>(mask, NUMBERS);
    // SAFETY: the caller's contract; the first and last masks are clipped to the stretch.
    unsafe {
        let mut done = window::<PACK>(clipped(mask, skip, len), memory, packed);
        while done + bytes <= len {
            memory = memory.wrapping_offset(step);
            copy::<PACK>(mask, memory, packed.add(done), |bytes| _mm512_permutexvar_epi8(order, bytes));
            done += bytes;
        }
        if done < len {
            window::<PACK>(clipped(mask, 0, len - done), memory.wrapping_offset(step), packed.add(done));
        }
    }
}

#[target_feature(enable = "avx512bw,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
unsafe fn listed<const PACK: bool>(
    windows: &Windows,
    stretch: &Stretch,
    mut memory: *mut u8,
    packed: *mut u8,
) {
    let &Stretch { stride, skip, len, .. } = stretch;
    let (index, skip) = windows.locate(skip);
    let (offset, mask) = windows.masks[index];
    let mask = clipped(mask, skip, len);
    // SAFETY: the caller's contract; every mask that could pass the stretch's end is clipped to it.
    unsafe {
        let mut done = window::<PACK>(mask, memory.wrapping_offset(offset), packed);
        let mut masks = &windows.masks[index + 1..];
        loop {
            for &(offset, mut mask) in masks {
                if done + WINDOW > len {
                    if done == len {
                        return;
                    }
                    mask = clipped(mask, 0, len - done);
                }
                done += window::<PACK>(mask, memory.wrapping_offset(offset), packed.add(done));
            }
            (memory, masks) = (memory.wrapping_offset(stride), &windows.masks);
        }
    }
}
