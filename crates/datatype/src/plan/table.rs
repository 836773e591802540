//! Runs at irregular offsets.

/// The offsets count from the first run.
pub(super) struct Table {
    pub offsets: Vec<isize>,
    pub lengths: Lengths,
    /// The same bytes for processors with byte masks, if that suits them. Built on first use.
    #[cfg(target_arch = "x86_64")]
    pub windows: std::cell::OnceCell<Option<super::windows::Windows>>,
}

pub(super) enum Lengths {
    Equal(usize),
    /// The packed position of each run, and then the size of them all.
    Starts(Vec<usize>),
}

impl Table {
    pub fn new(runs: &[(isize, usize)]) -> Self {
        let size: usize = runs.iter().map(|&(_, len)| len).sum();
        let shortest = runs.iter().map(|&(_, len)| len).min().unwrap_or(1);
        let relative = runs.iter().map(|&(offset, len)| (offset.wrapping_sub(runs[0].0), len));
        // Equal blocks that happen to touch were merged. Cutting them apart again allows a kernel of fixed width.
        let equal = size / shortest <= 2 * runs.len()
            && runs.iter().all(|&(_, len)| len == shortest || len % shortest == 0);
        let mut offsets = Vec::with_capacity(if equal { size / shortest } else { runs.len() });
        let lengths = if equal {
            for (mut offset, mut len) in relative {
                while len > 0 {
                    offsets.push(offset);
                    (offset, len) = (offset.wrapping_add_unsigned(shortest), len - shortest);
                }
            }
            Lengths::Equal(shortest)
        } else {
            offsets.extend(relative.map(|(offset, _)| offset));
            let mut end = 0;
            let ends = runs.iter().map(|&(_, len)| {
                end += len;
                end
            });
            Lengths::Starts([0].into_iter().chain(ends).collect())
        };
        Self {
            offsets,
            lengths,
            #[cfg(target_arch = "x86_64")]
            windows: std::cell::OnceCell::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.start(self.len())
    }

    /// The packed position of a run.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        match &self.lengths {
            Lengths::Equal(width) => index * width,
            Lengths::Starts(starts) => starts[index],
        }
    }

    #[inline]
    pub fn run(&self, index: usize) -> (isize, usize) {
        (self.offsets[index], self.start(index + 1) - self.start(index))
    }

    /// The run that holds a packed position, and how far into it that is.
    #[inline]
    pub fn locate(&self, at: usize) -> (usize, usize) {
        let index = match &self.lengths {
            Lengths::Equal(width) => at / width,
            Lengths::Starts(starts) => starts.partition_point(|&start| start <= at) - 1,
        };
        (index, at - self.start(index))
    }
}
