//! What one pass over a list of blocks tells: enough for its bounds, and for the form and size of its table.

use crate::arch::vectorised;

/// So few blocks do not repay the choice of a vector loop, and its start.
const FEW_BLOCKS: usize = 16;

/// Lengths and offsets are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    pub count: usize,
    pub size: usize,
    pub shortest: usize,
    pub longest: usize,
    /// The bits that are set in any length.
    pub length_bits: usize,
    /// The first byte of data, and the one past the last.
    pub start: isize,
    pub end: isize,
    /// How many blocks start where the one before ends.
    pub touching: usize,
    /// Whether the blocks are surely too small for any of these to have overflowed.
    pub is_exact: bool,
}

impl Survey {
    /// Each block is a length in `width`s and an offset in `unit`s.
    #[inline(always)]
    pub fn of(blocks: impl Iterator<Item = (usize, isize)> + Clone, width: usize, unit: isize) -> Self {
        let mut survey = match blocks.size_hint().0 <= FEW_BLOCKS {
            true => survey(blocks.clone(), width, unit),
            false => survey_many(blocks.clone(), width, unit),
        };
        if survey.shortest == 0 && survey.is_exact {
            (survey.start, survey.end) = (isize::MAX, isize::MIN);
            for (length, place) in blocks.filter(|&(length, _)| length > 0) {
                survey.start = survey.start.min(place * unit);
                survey.end = survey.end.max(place * unit + (length * width) as isize);
            }
        }
        survey
    }

    /// Each run is an offset and a length.
    #[inline(always)]
    pub fn of_slice(runs: &[(isize, usize)]) -> Self {
        Self::of(runs.iter().map(|&(offset, len)| (len, offset)), 1, 1)
    }

    #[inline]
    pub fn are_equal(&self) -> bool {
        self.shortest == self.longest
    }
}

vectorised! {
    fn survey_many<I: Iterator<Item = (usize, isize)>>(blocks: I, width: usize, unit: isize) -> Survey {
        survey(blocks, width, unit)
    }
}

/// The loop has no branch, so that it can take many blocks at a time.
#[inline(always)]
fn survey(blocks: impl Iterator<Item = (usize, isize)>, width: usize, unit: isize) -> Survey {
    let (mut count, mut size, mut shortest, mut longest) = (0usize, 0usize, usize::MAX, 0);
    let (mut start, mut end, mut last_end, mut touching) = (isize::MAX, isize::MIN, isize::MIN, 0);
    let (mut length_bits, mut place_bits) = (0, 0);
    for (length, place) in blocks {
        let (len, offset) = (length.wrapping_mul(width), place.wrapping_mul(unit));
        (count, size) = (count + 1, size.wrapping_add(len));
        (shortest, longest) = (shortest.min(length), longest.max(length));
        (length_bits, place_bits) = (length_bits | len, place_bits | place.unsigned_abs());
        touching += usize::from(offset == last_end);
        last_end = offset.wrapping_add_unsigned(len);
        (start, end) = (start.min(offset), end.max(last_end));
    }
    let (shortest, longest) = (shortest.saturating_mul(width), longest.saturating_mul(width));
    let reach = place_bits.saturating_mul(unit.unsigned_abs()).saturating_add(longest.saturating_mul(count));
    let is_exact = reach <= isize::MAX as usize;
    Survey { count, size, shortest, longest, length_bits, start, end, touching, is_exact }
}
