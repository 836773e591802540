//! The table of an indexed type whose elements have gaps.
//!
//! Each block's runs are the first few of the longest block's, moved to its place. So they are written a vector at a time.

use super::{Table, Words};

const LANES: usize = 8;

/// An element, and how it is repeated. The data's size and all distances within it fit 32 bits.
pub(in crate::plan) struct Copies<R> {
    /// The element's runs, from the first one's offset.
    pub runs: R,
    /// The length of every run, if they are equal.
    pub width: Option<usize>,
    pub size: usize,
    pub extent: isize,
    /// How many elements there are in all, and in the longest block.
    pub total: usize,
    pub longest: usize,
}

impl<R: ExactSizeIterator<Item = (isize, usize)> + Clone> Copies<R> {
    /// Each block is a number of elements, and an offset from the first block that has some.
    #[inline(always)]
    pub fn table(self, blocks: impl Iterator<Item = (usize, isize)> + Clone) -> Table {
        let Self { runs, width, size, extent, total, longest } = self;
        // Runs of one width are worth more than fewer runs.
        let reaches_next = |(offset, len): (isize, usize)| offset + len as isize == extent;
        let shared = usize::from(width.is_none() && runs.clone().last().is_some_and(reaches_next));
        let own = runs.len() - shared;
        let runs_of = move |length: usize| length * own + shared.min(length);
        let len =
            total * own + if shared > 0 { blocks.clone().filter(|block| block.0 > 0).count() } else { 0 };

        let mut pattern = Vec::with_capacity(runs_of(longest) + LANES);
        for copy in 0..longest {
            let runs = runs.clone().skip(shared.min(copy));
            pattern.extend(runs.map(|(offset, _)| (offset + copy as isize * extent) as i32));
        }
        let mut words = Vec::with_capacity(if width.is_some() { len } else { 2 * len } + LANES);
        append(&mut words, &mut pattern, blocks.clone().map(|(length, at)| (runs_of(length), at as i32)));
        if width.is_none() {
            pattern.clear();
            let mut start = 0;
            for copy in 0..longest {
                for (index, (_, len)) in runs.clone().enumerate() {
                    if index >= shared.min(copy) {
                        pattern.push(start as i32);
                    }
                    start += len;
                }
            }
            let starts = blocks.scan(0, |end, (length, _)| {
                Some((runs_of(length), std::mem::replace(end, *end + length * size) as i32))
            });
            append(&mut words, &mut pattern, starts);
            words.push((total * size) as i32);
        }
        Table::of_words(len, total * size, width, Words::Narrow(words))
    }
}

/// For each count and addend, appends that many words from the start of `pattern`, with the addend added. `words` has room for
/// a vector more than that.
#[inline(always)]
fn append(words: &mut Vec<i32>, pattern: &mut Vec<i32>, blocks: impl Iterator<Item = (usize, i32)>) {
    pattern.extend_from_slice(&[0; LANES]);
    let (vectors, slots, mut end) = (pattern.as_chunks::<LANES>().0, words.spare_capacity_mut(), 0);
    for (count, addend) in blocks {
        // Whole vectors are written, and the next block overwrites what is too much.
        for index in 0..count.div_ceil(LANES) {
            let vector = vectors[index].map(|word| word.wrapping_add(addend));
            slots[end + index * LANES..][..LANES].write_copy_of_slice(&vector);
        }
        end += count;
    }
    // SAFETY: each block has written at least its count of slots, from where the one before ends.
    unsafe { words.set_len(words.len() + end) };
}
