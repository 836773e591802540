//! Fortran's array sections. MPI sees a section as if its elements lay side by side, and applies a datatype to that.

use crate::map::Built;
use crate::{Named, TypeMap};

#[derive(Clone, Copy, Default, Debug)]
#[repr(C)]
pub struct Dimension {
    pub extent: usize,
    /// In bytes.
    pub stride: isize,
}

/// Where the elements are, from the first. Neither they nor a dimension are empty.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Section<'a> {
    /// The bytes of one element.
    pub element: usize,
    /// The one that varies fastest comes first.
    pub dimensions: &'a [Dimension],
}

impl Section<'_> {
    pub fn bytes(self) -> usize {
        self.element * self.dimensions.iter().map(|dimension| dimension.extent).product::<usize>()
    }

    /// Whether `count` items of `map` lie within the section.
    pub fn holds(self, count: usize, map: &TypeMap) -> bool {
        let last = (count as i128 - 1) * map.extent() as i128;
        let (lowest, extent) = (map.true_lb() as i128, map.true_extent() as i128);
        lowest + last.min(0) >= 0 && lowest + extent + last.max(0) <= self.bytes() as i128
    }

    /// Where `count` items of `map` really are, given that the section [`holds`](Self::holds) them.
    pub fn select(self, count: usize, map: &TypeMap) -> Built {
        let extent = map.extent();
        let is_whole = extent > 0 && map.true_lb() >= 0 && map.true_lb() + map.true_extent() <= extent;
        if is_whole && self.element.is_multiple_of(extent as usize) {
            self.first_items(count, map)
        } else {
            self.follow_runs(count, map)
        }
    }

    /// For items that fill the elements. The result is as small as the section's description.
    fn first_items(self, mut count: usize, item: &TypeMap) -> Built {
        let within = Dimension { extent: self.element / item.extent() as usize, stride: item.extent() };
        let dimensions = || [&within].into_iter().chain(self.dimensions);
        // A layer is one step along a dimension, and comes with the number of its items.
        let mut layers = vec![(TypeMap::contiguous(1, item)?, 1)];
        for dimension in dimensions().take(self.dimensions.len()) {
            let (layer, items) = &layers[layers.len() - 1];
            layers.push((
                TypeMap::hvector(dimension.extent, 1, dimension.stride, layer)?,
                items * dimension.extent,
            ));
        }
        let (mut parts, mut offset) = (Vec::new(), 0);
        for ((layer, items), dimension) in layers.iter().rev().zip(dimensions().rev()) {
            let steps = count / items;
            if steps > 0 {
                parts.push((offset, TypeMap::hvector(steps, 1, dimension.stride, layer)?));
            }
            count %= items;
            offset += steps as isize * dimension.stride;
        }
        match &parts[..] {
            [(_, only)] => Ok(only.clone()),
            _ => TypeMap::structure(parts.iter().map(|(offset, part)| (1, *offset, &**part))),
        }
    }

    /// For any items: cuts each of their runs of bytes where an element ends.
    fn follow_runs(self, count: usize, map: &TypeMap) -> Built {
        let mut pieces = Vec::new();
        for (start, len) in map.plan().runs(0, count * map.size()) {
            let (mut at, end) = (start as usize, start as usize + len);
            while at < end {
                let len = (end - at).min(self.element - at % self.element);
                pieces.push((len, self.locate(at)));
                at += len;
            }
        }
        // The signature stays that of the items, even where an element ends inside a number.
        map.derive(Some(TypeMap::hindexed(pieces.iter().copied(), &TypeMap::named(Named::Byte))?.layout()))
    }

    /// The offset of the byte that MPI sees at `at`.
    fn locate(self, at: usize) -> isize {
        let (mut index, mut offset) = (at / self.element, (at % self.element) as isize);
        for dimension in self.dimensions {
            offset += (index % dimension.extent) as isize * dimension.stride;
            index /= dimension.extent;
        }
        offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn offsets(count: usize, map: &TypeMap) -> Vec<isize> {
        map.plan().runs(0, count * map.size()).flat_map(|(start, len)| start..start + len as isize).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_selection_has_the_bytes_of_a_dense_copy(
            shape in prop::collection::vec((1..5usize, -200..200isize), 1..4),
            element in 1..13usize,
            (blocks, length, stride) in (1..3usize, 1..3usize, 1..4isize),
            count in 1..20usize,
        ) {
            let dimensions: Vec<_> = shape.iter().map(|&(extent, stride)| Dimension { extent, stride }).collect();
            let section = Section { element, dimensions: &dimensions };
            let mut dense: Vec<_> = (0..element as isize).collect();
            for (extent, stride) in shape {
                dense = (0..extent as isize).flat_map(|step| dense.iter().map(move |at| at + step * stride)).collect();
            }
            let map = TypeMap::vector(blocks, length, stride, &TypeMap::named(Named::Short)).unwrap();
            let wanted: Option<Vec<_>> = offsets(count, &map).iter().map(|&at| dense.get(at as usize).copied()).collect();
            let selected = section.holds(count, &map).then(|| section.select(count, &map).unwrap());
            prop_assert!(selected.iter().all(|selected| selected.uniform() == Some(Named::Short)));
            prop_assert_eq!(selected.map(|selected| offsets(1, &selected)), wanted);
        }
    }
}
