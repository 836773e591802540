//! Copying with AVX-512's byte masks, under the contract in `kernels`.
//!
//! A window is 64 bytes of the user's buffer and a mask of those that hold data. One masked load, one
//! compression or expansion and one masked store copy it, however many runs it has. Bytes outside the mask
//! are neither read nor written.

use std::arch::x86_64::*;

use super::cursor::Stretch;
use super::strided::FEW_RUNS;
use super::table::{Lengths, Table};

const WINDOW: usize = 64;

/// A table's bytes, as windows.
pub(super) struct Windows {
    /// The offset and mask of each.
    masks: Vec<(isize, u64)>,
    /// The packed position of each.
    starts: Vec<usize>,
}

/// A mask of the first `count` bytes, for a `count` from 1 to 64.
#[inline(always)]
fn first(count: usize) -> u64 {
    u64::MAX >> (WINDOW - count)
}

impl Windows {
    /// `None` if copying run by run is as good.
    fn new(table: &Table) -> Option<Self> {
        if table.size() > 4 * WINDOW * table.len() {
            return None;
        }
        let mut windows = Self { masks: Vec::new(), starts: Vec::new() };
        let mut at = 0;
        for (mut offset, mut len) in (0..table.len()).map(|index| table.run(index)) {
            while len > 0 {
                let piece = len.min(WINDOW);
                windows.add(offset, piece, at);
                (offset, len, at) = (offset.wrapping_add_unsigned(piece), len - piece, at + piece);
            }
        }
        // A window costs about as much as three runs of a width that the processor can predict.
        let unpredictable = matches!(table.lengths, Lengths::Starts(_)) && table.len() > FEW_RUNS;
        let count = windows.masks.len();
        (count == 1 || 3 * count <= table.len() || unpredictable).then_some(windows)
    }

    /// Puts a run in the last window if it fits after the bytes there, and otherwise in a new one.
    fn add(&mut self, offset: isize, len: usize, at: usize) {
        if let Some((start, mask)) = self.masks.last_mut()
            && let shift = offset.wrapping_sub(*start) as usize
            && (span(*mask)..=WINDOW - len).contains(&shift)
        {
            *mask |= first(len) << shift;
        } else {
            self.masks.push((offset, first(len)));
            self.starts.push(at);
        }
    }
}

/// The bytes up to the last one in a mask.
#[inline(always)]
fn span(mask: u64) -> usize {
    WINDOW - mask.leading_zeros() as usize
}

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
            Some(table) if supported() => match table.windows.get_or_init(|| Windows::new(table)) {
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

/// Copies the bytes of `mask`, and gives their number.
#[inline]
#[target_feature(enable = "avx512bw,avx512vbmi2,bmi2,popcnt")]
unsafe fn window<const PACK: bool>(mask: u64, memory: *mut u8, packed: *mut u8) -> usize {
    let front = _pext_u64(mask, mask);
    // SAFETY: the caller's contract covers the bytes in the masks, and the others are not accessed.
    unsafe {
        if PACK {
            let bytes = _mm512_maskz_loadu_epi8(mask, memory.cast());
            _mm512_mask_storeu_epi8(packed.cast(), front, _mm512_maskz_compress_epi8(mask, bytes));
        } else {
            let bytes = _mm512_maskz_loadu_epi8(front, packed.cast());
            _mm512_mask_storeu_epi8(memory.cast(), mask, _mm512_maskz_expand_epi8(mask, bytes));
        }
    }
    mask.count_ones() as usize
}

/// The bytes of `mask` after the first `skip`, and no more than `len` of them.
#[inline]
#[target_feature(enable = "bmi2")]
fn clipped(mask: u64, skip: usize, len: usize) -> u64 {
    _pdep_u64(first(len.min(WINDOW)) << skip, mask)
}

/// Copies repetitions of one window, as many at a time as fit in one.
#[target_feature(enable = "avx512bw,avx512vbmi2,bmi2,popcnt")]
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
    // SAFETY: the caller's contract; the first and last masks are clipped to the stretch.
    unsafe {
        let mut done = window::<PACK>(clipped(mask, skip, len), memory, packed);
        while done + bytes <= len {
            memory = memory.wrapping_offset(step);
            done += window::<PACK>(mask, memory, packed.add(done));
        }
        if done < len {
            window::<PACK>(clipped(mask, 0, len - done), memory.wrapping_offset(step), packed.add(done));
        }
    }
}

#[target_feature(enable = "avx512bw,avx512vbmi2,bmi2,popcnt")]
unsafe fn listed<const PACK: bool>(
    windows: &Windows,
    stretch: &Stretch,
    mut memory: *mut u8,
    packed: *mut u8,
) {
    let &Stretch { stride, skip, len, .. } = stretch;
    let index = if skip == 0 { 0 } else { windows.starts.partition_point(|&start| start <= skip) - 1 };
    let (offset, mask) = windows.masks[index];
    let mask = clipped(mask, skip - windows.starts[index], len);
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
