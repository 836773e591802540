//! A table's bytes as windows: 64 bytes of the user's buffer and a mask of those that hold data. `avx512` copies them.

use std::hint::select_unpredictable;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{FEW_RUNS, Table};

pub const WINDOW: usize = 64;
/// The packed position of one window in so many is kept.
const GROUP: usize = 16;
/// So many runs show whether it is worth looking at the rest.
const SAMPLE: usize = 4 * FEW_RUNS;

/// Building a table's windows costs about as much as copying its runs so many times, and then so many runs more.
const COST_IN_PASSES: usize = 4;
const COST_IN_RUNS: usize = 64;

/// Windows that are built once the table has been used enough, since many types serve only one message.
#[derive(Default)]
pub(super) struct Lazy {
    windows: OnceLock<Option<Windows>>,
    /// The bytes that have been copied without them. Relaxed: a lost update only delays them.
    copied: AtomicUsize,
}

impl Table {
    /// The windows for a copy of `len` bytes, unless it should go run by run.
    #[inline]
    #[target_feature(enable = "bmi2,popcnt")]
    pub fn windows(&self, len: usize) -> Option<&Windows> {
        let Lazy { windows, copied } = &self.windows;
        if let Some(windows) = windows.get() {
            return windows.as_ref();
        }
        let bytes = copied.load(Relaxed).saturating_add(len);
        let cost = COST_IN_PASSES * self.len() + COST_IN_RUNS;
        if bytes.saturating_mul(self.len()) < self.size().saturating_mul(cost) {
            copied.store(bytes, Relaxed);
            return None;
        }
        windows.get_or_init(|| Windows::new(self)).as_ref()
    }
}

/// A table's bytes, as windows.
pub struct Windows {
    /// The offset and mask of each.
    pub masks: Vec<(isize, u64)>,
    /// The packed position of each group but the first.
    starts: Vec<usize>,
}

/// A mask of the first `count` bytes, for a `count` from 1 to 64.
#[inline(always)]
pub fn first(count: usize) -> u64 {
    u64::MAX >> (WINDOW - count)
}

impl Windows {
    /// `None` if copying run by run is as good.
    #[target_feature(enable = "bmi2,popcnt")]
    fn new(table: &Table) -> Option<Self> {
        if table.size() > 4 * WINDOW * table.len() {
            return None;
        }
        // A window costs about as much as three runs of a width that the processor can predict.
        let unpredictable = table.width.is_none() && table.len() > FEW_RUNS;
        let pay = |windows, runs| windows == 1 || 3 * windows <= runs || unpredictable;
        if table.len() > SAMPLE && !unpredictable && !pay(masks(table, SAMPLE).len(), SAMPLE + SAMPLE / 4) {
            return None;
        }
        let mut masks = masks(table, table.len());
        if !pay(masks.len(), table.len()) {
            return None;
        }
        masks.shrink_to_fit();
        let (mut starts, mut at) = (Vec::with_capacity((masks.len() - 1) / GROUP), 0);
        for group in masks[..masks.len() - 1].as_chunks::<GROUP>().0 {
            at += group.iter().map(|(_, mask)| mask.count_ones() as usize).sum::<usize>();
            starts.push(at);
        }
        Some(Self { masks, starts })
    }

    /// The window that holds a packed position, and how many of its bytes come earlier.
    #[inline(always)]
    pub fn locate(&self, at: usize) -> (usize, usize) {
        let group = if at == 0 { 0 } else { self.starts.partition_point(|&start| start <= at) };
        let (mut index, mut skip) = (group * GROUP, at - self.starts[..group].last().unwrap_or(&0));
        while let Some(rest) = skip.checked_sub(self.masks[index].1.count_ones() as usize) {
            (index, skip) = (index + 1, rest);
        }
        (index, skip)
    }
}

/// The windows of the first `count` runs.
#[target_feature(enable = "bmi2,popcnt")]
fn masks(table: &Table, count: usize) -> Vec<(isize, u64)> {
    let mut masks = Vec::with_capacity(count + table.start(count) / WINDOW);
    let slots = masks.spare_capacity_mut();
    // The last window's index, offset and mask, and the bytes up to its last one.
    let (mut last, mut start, mut mask, mut used) = (0, 0isize, 0, 0);
    // A piece goes in that window if it fits after the bytes there, and otherwise in a new one.
    let mut add = |offset: isize, len| {
        let shift = offset.wrapping_sub(start) as usize;
        let fits = (used <= shift) & (shift <= WINDOW - len);
        last += usize::from(!fits);
        let shift = select_unpredictable(fits, shift, 0);
        (start, used) = (select_unpredictable(fits, start, offset), shift + len);
        mask = select_unpredictable(fits, mask, 0) | first(len) << shift;
        slots[last].write((start, mask));
    };
    for index in 0..count {
        let (mut offset, mut len) = table.run(index);
        while len > WINDOW {
            add(offset, WINDOW);
            (offset, len) = (offset.wrapping_add_unsigned(WINDOW), len - WINDOW);
        }
        add(offset, len);
    }
    // SAFETY: the first run is at 0, so it fits window 0, and each later window is written when it is begun.
    unsafe { masks.set_len(last + 1) };
    masks
}

/// The bytes up to the last one in a mask.
#[inline(always)]
pub fn span(mask: u64) -> usize {
    WINDOW - mask.leading_zeros() as usize
}
