//! Copying a stretch, on any processor.
//!
//! Every function here copies between a user's buffer (`memory`) and a packed one: from the first to the
//! second if `PACK`, and back otherwise. Their common contract is that the bytes named on both sides are valid
//! for that and do not overlap. They touch no others.

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;
use tutti_sys::copy::copy;

use super::stretch::Stretch;
use super::table::{Table, Word, with_words};
use crate::arch::{keep_turns_apart, vectorised};

/// From this length on, the C library's `memcpy` repays its call.
const LONG_RUN: usize = 512;

#[inline(always)]
pub(super) unsafe fn transfer<const PACK: bool>(stretch: &Stretch, base: *mut u8, packed: *mut u8) {
    let memory = base.wrapping_offset(stretch.offset);
    // SAFETY: the module's contract.
    unsafe {
        if stretch.table.is_none() && stretch.len <= stretch.unit - stretch.skip {
            return any_length::<PACK>(memory.wrapping_add(stretch.skip), packed, stretch.len);
        }
        #[cfg(target_arch = "x86_64")]
        if super::avx512::transfer::<PACK>(stretch, memory, packed) {
            return;
        }
        by_runs::<PACK>(stretch, memory, packed);
    }
}

vectorised! {
    /// Copies the end of one repetition, then whole ones, then the start of another.
    pub(super) unsafe fn by_runs<const PACK: bool>(stretch: &Stretch, memory: *mut u8, packed: *mut u8) {
        let &Stretch { table, unit, stride, skip, mut len, .. } = stretch;
        let (mut memory, mut packed) = (memory, packed);
        // SAFETY: the module's contract; the three steps cover the stretch.
        unsafe {
            if skip > 0 {
                let head = len.min(unit - skip);
                part_of_body::<PACK>(table, memory, skip, packed, head);
                (memory, packed, len) = (memory.wrapping_offset(stride), packed.add(head), len - head);
            }
            let (count, tail) = (len / unit, len % unit);
            match table {
                None => evenly_spaced::<PACK>(unit, count, memory, stride, packed, unit),
                Some(table) => whole_tables::<PACK>(table, count, memory, stride, packed),
            }
            if tail > 0 {
                let memory = memory.wrapping_offset(stride.wrapping_mul(count as isize));
                part_of_body::<PACK>(table, memory, 0, packed.add(len - tail), tail);
            }
        }
    }
}

/// Copies bytes `at..at + len` of one repetition.
unsafe fn part_of_body<const PACK: bool>(
    table: Option<&Table>,
    memory: *mut u8,
    at: usize,
    packed: *mut u8,
    len: usize,
) {
    // SAFETY: the module's contract; the three steps cover the range.
    unsafe {
        let Some(table) = table else { return any_length::<PACK>(memory.wrapping_add(at), packed, len) };
        let (first, skip) = table.locate(at);
        let (offset, length) = table.run(first);
        let head = len.min(length - skip);
        any_length::<PACK>(memory.wrapping_offset(offset).wrapping_add(skip), packed, head);
        if head < len {
            let (last, tail) = table.locate(at + len);
            listed::<PACK>(table, first + 1, last, memory, packed.add(head));
            if tail > 0 {
                any_length::<PACK>(memory.wrapping_offset(table.run(last).0), packed.add(len - tail), tail);
            }
        }
    }
}

/// Copies many repetitions of a short table one column at a time, since a column has a fixed width.
#[inline(always)]
unsafe fn whole_tables<const PACK: bool>(
    table: &Table,
    count: usize,
    memory: *mut u8,
    stride: isize,
    packed: *mut u8,
) {
    /// The bytes of a batch of repetitions, which stays in the first-level cache from column to column.
    const BATCH: usize = 4096;
    let unit = table.size();
    let batch = (BATCH / unit.max(stride.unsigned_abs().min(256))).max(1);
    for done in (0..count).step_by(batch) {
        let rows = batch.min(count - done);
        let memory = memory.wrapping_offset(stride.wrapping_mul(done as isize));
        // SAFETY: the module's contract; either way each run of each row is copied once.
        unsafe {
            let packed = packed.add(done * unit);
            if rows < table.len() {
                for row in 0..rows {
                    let memory = memory.wrapping_offset(stride.wrapping_mul(row as isize));
                    listed::<PACK>(table, 0, table.len(), memory, packed.add(row * unit));
                }
            } else {
                for column in 0..table.len() {
                    let (offset, width) = table.run(column);
                    let (memory, packed) = (memory.wrapping_offset(offset), packed.add(table.start(column)));
                    evenly_spaced::<PACK>(width, rows, memory, stride, packed, unit);
                }
            }
        }
    }
}

vectorised! {
    unsafe fn evenly_spaced<const PACK: bool>(
        width: usize,
        count: usize,
        memory: *mut u8,
        stride: isize,
        packed: *mut u8,
        packed_stride: usize,
    ) {
        // SAFETY: the module's contract.
        unsafe { equal_blocks::<PACK>(width, count, memory, stride, packed, packed_stride) }
    }
}

vectorised! {
    /// Copies the runs `first..end` of a table.
    unsafe fn listed<const PACK: bool>(table: &Table, first: usize, end: usize, memory: *mut u8, packed: *mut u8) {
        // SAFETY: the module's contract.
        with_words!(table, |words| unsafe {
            let offsets = &words[first..end];
            match table.width {
                Some(width) => equal_blocks::<PACK>(width, offsets.len(), memory, offsets, packed, width),
                None => {
                    let starts = &words[table.len()..][first..=end];
                    for i in 0..offsets.len() {
                        let (start, len) = (starts[i] - starts[0], starts[i + 1] - starts[i]);
                        let memory = memory.wrapping_offset(offsets[i].get());
                        any_length::<PACK>(memory, packed.offset(start.get()), len as usize);
                    }
                }
            }
        })
    }
}

/// Where blocks lie: at multiples of a stride, or at listed offsets. It is not a closure, because one that is
/// written in a `vectorised` function is not inlined.
trait Spacing: Copy {
    fn offset(self, block: usize) -> isize;
}

impl Spacing for isize {
    #[inline(always)]
    fn offset(self, block: usize) -> isize {
        self.wrapping_mul(block as isize)
    }
}

impl<W: Word> Spacing for &[W] {
    #[inline(always)]
    fn offset(self, block: usize) -> isize {
        self[block].get()
    }
}

/// Chooses the moves for a width once, and then runs a loop of only those.
#[inline(always)]
unsafe fn equal_blocks<const PACK: bool>(
    width: usize,
    count: usize,
    memory: *mut u8,
    spacing: impl Spacing,
    packed: *mut u8,
    packed_stride: usize,
) {
    macro_rules! each {
        ($copy:expr) => {
            for i in 0..count {
                $copy(memory.wrapping_offset(spacing.offset(i)), packed.add(i * packed_stride), width);
                keep_turns_apart();
            }
        };
    }
    // SAFETY: the module's contract, and each arm's widths are those that its function accepts.
    unsafe {
        match width {
            1 => each!(one_move::<PACK, 1>),
            2 => each!(one_move::<PACK, 2>),
            3 => each!(two_moves::<PACK, 2>),
            4 => each!(one_move::<PACK, 4>),
            5..8 => each!(two_moves::<PACK, 4>),
            8 => each!(one_move::<PACK, 8>),
            9..16 => each!(two_moves::<PACK, 8>),
            16 => each!(one_move::<PACK, 16>),
            17..32 => each!(two_moves::<PACK, 16>),
            32 => each!(one_move::<PACK, 32>),
            33..64 => each!(two_moves::<PACK, 32>),
            64 => each!(one_move::<PACK, 64>),
            65..=128 => each!(two_moves::<PACK, 64>),
            _ => each!(any_length::<PACK>),
        }
    }
}

#[inline(always)]
unsafe fn any_length<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: the module's contract, and each arm's lengths are those that its function accepts.
    unsafe {
        match len {
            0 => {}
            1 => one_move::<PACK, 1>(memory, packed, len),
            2..4 => two_moves::<PACK, 2>(memory, packed, len),
            4..8 => two_moves::<PACK, 4>(memory, packed, len),
            8..16 => two_moves::<PACK, 8>(memory, packed, len),
            16..32 => two_moves::<PACK, 16>(memory, packed, len),
            32..64 => two_moves::<PACK, 32>(memory, packed, len),
            64..=128 => two_moves::<PACK, 64>(memory, packed, len),
            129..=256 => two_moves::<PACK, 128>(memory, packed, len),
            257..LONG_RUN => two_moves::<PACK, 256>(memory, packed, len),
            _ if PACK => copy(memory, packed, len),
            _ => copy(packed, memory, len),
        }
    }
}

/// Copies `N` bytes.
#[inline(always)]
unsafe fn one_move<const PACK: bool, const N: usize>(memory: *mut u8, packed: *mut u8, _len: usize) {
    let (to, from) = if PACK { (packed, memory) } else { (memory, packed) };
    // SAFETY: the module's contract.
    unsafe { copy_nonoverlapping(from.cast::<MaybeUninit<[u8; N]>>(), to.cast(), 1) }
}

/// Copies from `N` to `2 * N` bytes, as the first `N` and the last `N`.
#[inline(always)]
unsafe fn two_moves<const PACK: bool, const N: usize>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: the module's contract; both moves lie within `len`.
    unsafe {
        one_move::<PACK, N>(memory, packed, N);
        one_move::<PACK, N>(memory.add(len - N), packed.add(len - N), N);
    }
}
