//! Runs at irregular offsets.

pub(super) mod copies;
#[cfg(target_arch = "x86_64")]
pub(super) mod windows;

use super::survey::Survey;

/// A piece with no more runs than this is spelt out in a table rather than nested. The limit keeps a plan
/// linear in its type's description, and spreads the cursor's work on a nested piece over many runs.
pub(super) const FEW_RUNS: usize = 32;

pub(super) struct Table {
    len: usize,
    size: usize,
    /// The length of every run, if they are equal.
    pub width: Option<usize>,
    pub words: Words,
    /// The same bytes for processors with byte masks, if that suits them.
    #[cfg(target_arch = "x86_64")]
    windows: windows::Lazy,
}

/// Each run's offset from the first. Unless the runs are equal, the packed position of each follows, and then their size.
pub(super) enum Words {
    Narrow(Vec<i32>),
    Wide(Vec<isize>),
}

/// Evaluates an expression for either kind of [`Words`].
macro_rules! with_words {
    ($table:expr, |$words:ident| $body:expr) => {
        match &$table.words {
            $crate::plan::table::Words::Narrow($words) => $body,
            $crate::plan::table::Words::Wide($words) => $body,
        }
    };
}
pub(super) use with_words;

pub(super) trait Word: Copy {
    fn new(value: isize) -> Self;
    fn get(self) -> isize;
}

macro_rules! words {
    ($($word:ty)*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn new(value: isize) -> Self {
                value as Self
            }

            #[inline(always)]
            fn get(self) -> isize {
                self as isize
            }
        }
    )*};
}

words!(i32 isize);

/// The words of `len` runs, each of `width` bytes if that is given.
#[inline(always)]
fn words<W: Word>(
    runs: impl Iterator<Item = (isize, usize)> + Clone,
    survey: &Survey,
    len: usize,
    width: Option<usize>,
) -> Vec<W> {
    let first = runs.clone().next().map_or(0, |(offset, _)| offset);
    let runs = runs.map(move |(offset, len)| (offset.wrapping_sub(first), len));
    let mut words = Vec::with_capacity(if width.is_some() { len } else { 2 * len } + 1);
    match width {
        Some(width) if !survey.are_equal() => {
            // A second piece is written whether or not there is one, since a branch on that would be mispredicted.
            let (slots, mut index) = (words.spare_capacity_mut(), 0);
            for (offset, len) in runs {
                let piece = |at| W::new(offset.wrapping_add_unsigned(at));
                slots[index + 1].write(piece(width));
                slots[index].write(piece(0));
                index += 1 + usize::from(len > width);
                let mut at = 2 * width;
                while at < len {
                    slots[index].write(piece(at));
                    (index, at) = (index + 1, at + width);
                }
            }
            // SAFETY: the index has passed only slots that are written.
            unsafe { words.set_len(index) };
        }
        Some(_) => words.extend(runs.map(|(offset, _)| W::new(offset))),
        None => {
            let (offsets, starts) = words.spare_capacity_mut()[..2 * len + 1].split_at_mut(len);
            let (mut written, mut end) = (0, 0);
            starts[0].write(W::new(0));
            for (((offset, len), to), next) in runs.zip(offsets).zip(&mut starts[1..]) {
                (written, end) = (written + 1, end + len);
                to.write(W::new(offset));
                next.write(W::new(end as isize));
            }
            assert!(written == len);
            // SAFETY: that many offsets are written, and one start more.
            unsafe { words.set_len(2 * len + 1) };
        }
    }
    words
}

impl Table {
    /// There are runs, and none is empty.
    #[inline(always)]
    pub fn new(runs: impl Iterator<Item = (isize, usize)> + Clone, survey: &Survey) -> Self {
        let &Survey { count, size, shortest, .. } = survey;
        let are_multiples = || match shortest.is_power_of_two() {
            true => survey.length_bits & (shortest - 1) == 0,
            false => runs.clone().all(|(_, len)| len == shortest || len % shortest == 0),
        };
        // Equal blocks that happen to touch were merged. Cutting them apart again allows a kernel of fixed width.
        let (len, width) = match survey.are_equal() {
            true => (count, Some(shortest)),
            false if size / shortest <= 2 * count && are_multiples() => (size / shortest, Some(shortest)),
            false => (count, None),
        };
        let is_narrow = survey.is_exact && survey.end.abs_diff(survey.start).max(size) <= i32::MAX as usize;
        let words = match is_narrow {
            true => Words::Narrow(words(runs, survey, len, width)),
            false => Words::Wide(words(runs, survey, len, width)),
        };
        Self::of_words(len, size, width, words)
    }

    #[inline(always)]
    fn of_words(len: usize, size: usize, width: Option<usize>, words: Words) -> Self {
        Self {
            len,
            size,
            width,
            words,
            #[cfg(target_arch = "x86_64")]
            windows: windows::Lazy::default(),
        }
    }

    pub fn of_slice(runs: &[(isize, usize)]) -> Self {
        Self::new(runs.iter().copied(), &Survey::of_slice(runs))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The packed position of a run.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        match self.width {
            Some(width) => index * width,
            None => with_words!(self, |words| words[self.len + index].get() as usize),
        }
    }

    #[inline(always)]
    pub fn run(&self, index: usize) -> (isize, usize) {
        with_words!(self, |words| {
            let start = |index| Word::get(words[self.len + index]);
            (
                words[index].get(),
                self.width.unwrap_or_else(|| (start(index + 1usize) - start(index)) as usize),
            )
        })
    }

    /// The run that holds a packed position, and how far into it that is.
    #[inline]
    pub fn locate(&self, at: usize) -> (usize, usize) {
        let index = match self.width {
            Some(width) => at / width,
            None => {
                with_words!(self, |words| words[self.len..].partition_point(|it| it.get() as usize <= at)) - 1
            }
        };
        (index, at - self.start(index))
    }
}
