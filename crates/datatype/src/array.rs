//! Parts of multidimensional arrays: subarrays and distributed arrays.

use crate::map::{Built, Layout};
use crate::{Error, TypeMap};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Order {
    /// The last dimension varies fastest.
    C,
    Fortran,
}

/// One dimension of a subarray: `length` of its `size` indices, from `start`.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub size: usize,
    pub start: usize,
    pub length: usize,
}

/// How a dimension is dealt out, with the block length if it is not the default.
#[derive(Clone, Copy, Debug)]
pub enum Distribution {
    Block(Option<usize>),
    Cyclic(Option<usize>),
    None,
}

/// One dimension of a distributed array: what process `coordinate` of `processes` gets of its `size` indices.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub size: usize,
    pub distribution: Distribution,
    pub processes: usize,
    pub coordinate: usize,
}

fn times(index: usize, step: isize) -> Option<isize> {
    isize::try_from(index).ok()?.checked_mul(step)
}

impl Share {
    /// Every distribution is cyclic with some block length: whole blocks, then perhaps a short one.
    fn select(&self, row: Layout, step: isize) -> Option<Layout> {
        let block = match self.distribution {
            Distribution::Block(length) => length.unwrap_or(self.size.div_ceil(self.processes)),
            Distribution::Cyclic(length) => length.unwrap_or(1),
            Distribution::None => self.size,
        };
        let block = block.min(self.size).max(1);
        let first = block.saturating_mul(self.coordinate).min(self.size);
        let cycle = block.saturating_mul(self.processes).min(self.size).max(1);
        let (cycles, rest) = ((self.size - first) / cycle, (self.size - first) % cycle);
        let (whole, short) = if rest >= block { (cycles + 1, 0) } else { (cycles, rest) };
        let blocks = row.clone().repeated(0, block, step)?;
        Layout::join([
            blocks.repeated(times(first, step)?, whole, times(cycle, step)?),
            row.repeated(times(self.size - short, step)?, short, step),
        ])
    }
}

impl TypeMap {
    pub fn subarray(dimensions: &[Slice], order: Order, old: &Self) -> Built {
        let outside = |slice: &Slice| slice.length > slice.size || slice.start > slice.size - slice.length;
        Self::array(dimensions, order, old, outside, |slice, row, step| {
            Some((row.repeated(times(slice.start, step)?, slice.length, step)?, slice.size))
        })
    }

    pub fn darray(dimensions: &[Share], order: Order, old: &Self) -> Built {
        let outside = |share: &Share| share.coordinate >= share.processes;
        Self::array(dimensions, order, old, outside, |share, row, step| {
            Some((share.select(row, step)?, share.size))
        })
    }

    /// Works from the fastest dimension outwards. `select` picks among rows that lie a step apart, and gives
    /// the dimension's size too.
    fn array<D>(
        dimensions: &[D],
        order: Order,
        old: &Self,
        outside: impl Fn(&D) -> bool,
        select: impl Fn(&D, Layout, isize) -> Option<(Layout, usize)>,
    ) -> Built {
        if let Some(dimension) = dimensions.iter().position(outside) {
            return Err(Error::OutsideArray { dimension });
        }
        let widen = |(row, step), dimension| {
            let (rows, size) = select(dimension, row, step)?;
            Some((rows, times(size, step)?))
        };
        let element = (old.layout(), old.extent());
        let whole = match order {
            Order::C => dimensions.iter().try_rfold(element, widen),
            Order::Fortran => dimensions.iter().try_fold(element, widen),
        };
        old.derive(whole.and_then(|(layout, extent)| layout.resized(0, extent)))
    }
}
