//! Random nested types against the standard's definition: a plain list of entries.

use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::kernels;
use crate::{Class, Distribution, Error, Named, Order, Plan, Share, Slice, TypeMap, copy, external32};

/// The most entries that a random type may have.
const LIMIT: usize = 3000;
const GAP: u8 = 0xfe;

/// A type, built both ways.
#[derive(Clone)]
struct Model {
    map: Rc<TypeMap>,
    recipe: String,
    /// Basic types and markers, with their displacements.
    entries: Vec<(Named, isize)>,
    /// Where the padding of the type or one of its parts ends.
    padded_to: Option<isize>,
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.recipe)
    }
}

impl Model {
    fn named(named: Named) -> Self {
        let entries = match named.class() {
            Class::Pair(value, index) => vec![(value, 0), (index, value.size().max(index.size()) as isize)],
            _ => vec![(named, 0)],
        };
        Self { map: TypeMap::named(named), recipe: format!("{named:?}"), entries, padded_to: None }
    }

    /// Copies of other types, at displacements in bytes.
    fn of(map: Result<Rc<TypeMap>, Error>, recipe: String, copies: Vec<(&Model, isize)>) -> Self {
        let (mut entries, mut padded_to) = (Vec::new(), None);
        for (old, at) in copies.iter().filter(|(old, _)| !old.entries.is_empty()) {
            entries.extend(old.entries.iter().map(|&(named, offset)| (named, offset + at)));
            if entries.len() > LIMIT {
                return (*old).clone();
            }
            padded_to = padded_to.max(Some(old.map.ub() + at));
        }
        Self { map: map.unwrap(), recipe, entries, padded_to }
    }

    fn marked(mut self, lb: isize, extent: isize) -> Self {
        self.entries.retain(|(named, _)| named.size() > 0);
        self.entries.extend([(Named::Lb, lb), (Named::Ub, lb + extent)]);
        self
    }

    fn block(&self, length: usize, at: isize) -> impl Iterator<Item = (&Model, isize)> {
        (0..length as isize).map(move |i| (self, at + i * self.map.extent()))
    }

    /// The part of an array whose index in each dimension is among those listed for it.
    fn array(
        &self,
        map: Result<Rc<TypeMap>, Error>,
        recipe: String,
        mut picks: Vec<(usize, Vec<usize>)>,
        order: Order,
    ) -> Self {
        if order == Order::Fortran {
            picks.reverse();
        }
        let cells = picks.iter().fold(vec![0], |cells, (size, indices)| {
            cells.iter().flat_map(|cell| indices.iter().map(move |index| cell * size + index)).collect()
        });
        if cells.len() * self.entries.len() > LIMIT {
            return self.clone();
        }
        let (all, extent) = (picks.iter().map(|(size, _)| size).product::<usize>(), self.map.extent());
        let copies = cells.iter().map(|&cell| (self, cell as isize * extent)).collect();
        Self::of(map, recipe, copies).marked(0, all as isize * extent)
    }

    fn bounds(&self) -> (isize, isize) {
        let markers =
            |marker| self.entries.iter().filter(move |entry| entry.0 == marker).map(|entry| entry.1);
        let lb = markers(Named::Lb).min().or(self.entries.iter().map(|entry| entry.1).min()).unwrap_or(0);
        let end = self.entries.iter().map(|(named, at)| at + named.size() as isize).max().max(self.padded_to);
        let alignment = self.entries.iter().map(|(named, _)| named.scalar().size()).max().unwrap_or(1);
        let padded = || lb + ((end.unwrap_or(0) - lb) as usize).next_multiple_of(alignment) as isize;
        (lb, markers(Named::Ub).max().unwrap_or_else(padded))
    }

    fn data(&self, count: usize) -> Vec<(Named, isize)> {
        let element = |(_, at)| self.entries.iter().map(move |&(named, offset)| (named, at + offset));
        self.block(count, 0).flat_map(element).filter(|(named, _)| named.size() > 0).collect()
    }

    /// The offset of each byte of the stream.
    fn offsets(&self, count: usize) -> Vec<isize> {
        self.data(count).into_iter().flat_map(|(named, at)| at..at + named.size() as isize).collect()
    }
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 6 => Just(1), 8 => 2..5usize, 4 => 5..70usize]
}

fn vectors(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (old, length(), length(), -6..8isize, 0..3).prop_map(|(old, count, length, slack, kind)| {
        let (stride, extent) = (length as isize + slack, old.map.extent());
        let (map, bytes) = match kind {
            0 => (TypeMap::vector(count, length, stride, &old.map), stride * extent),
            1 => (TypeMap::contiguous(count * length, &old.map), length as isize * extent),
            _ => {
                (TypeMap::hvector(count, length, stride * extent + slack, &old.map), stride * extent + slack)
            }
        };
        let copies = (0..count as isize).flat_map(|i| old.block(length, i * bytes)).collect();
        Model::of(map, format!("hvector({count}, {length}, {bytes}, {old:?})"), copies)
    })
}

fn indexed(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    let steps = length()
        .prop_flat_map(|count| vec((length(), prop_oneof![9 => 0..4isize, 1 => -40..40isize]), count));
    (old, steps, proptest::option::of(length())).prop_map(|(old, steps, equal)| {
        let mut end = 0;
        let place = |(length, gap): (usize, isize)| {
            let length = equal.unwrap_or(length);
            end += gap + length as isize;
            (length, end - length as isize)
        };
        let blocks: Vec<_> = steps.into_iter().map(place).collect();
        let map = match equal {
            Some(length) => TypeMap::indexed_block(length, blocks.iter().map(|block| block.1), &old.map),
            None => TypeMap::indexed(blocks.iter().copied(), &old.map),
        };
        if let Some(map) = map.as_ref().ok().filter(|map| map.implies_blocks()) {
            let in_bytes = blocks.iter().map(|&(length, at)| (length, at * old.map.extent()));
            assert!(map.implied_blocks(blocks.len(), &old.map).eq(in_bytes), "{blocks:?} of {old:?}");
        }
        let copies =
            blocks.iter().flat_map(|&(length, at)| old.block(length, at * old.map.extent())).collect();
        Model::of(map, format!("indexed({blocks:?}, {old:?})"), copies)
    })
}

fn structs(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    vec((length(), prop_oneof![Just(0), -30..30isize], old), 0..5).prop_map(|mut members| {
        let mut end = 0;
        for (length, at, old) in &mut members {
            *at += end;
            end = *at + *length as isize * old.map.extent();
        }
        let map = TypeMap::structure(members.iter().map(|(length, at, old)| (*length, *at, &*old.map)));
        let copies = members.iter().flat_map(|(length, at, old)| old.block(*length, *at)).collect();
        Model::of(map, format!("struct({members:?})"), copies)
    })
}

fn resized(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (old, -9..9isize, -40..40isize, -1..2isize).prop_map(|(old, lb, slack, scale)| {
        let extent = scale * old.map.extent() + slack;
        let map = TypeMap::resized(lb, extent, &old.map).unwrap();
        Model { map, recipe: format!("resized({lb}, {extent}, {old:?})"), ..old }.marked(lb, extent)
    })
}

fn arrays(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    let dimensions = vec((1..12usize, 0..12usize, 0..12usize, 0..5), 1..4);
    (old, dimensions, select(&[Order::C, Order::Fortran]), any::<bool>()).prop_map(
        |(old, dimensions, order, darray)| {
            if !darray {
                let slice =
                    |&(size, a, b, _)| Slice { size, start: a % size, length: 1 + b % (size - a % size) };
                let slices: Vec<_> = dimensions.iter().map(slice).collect();
                let picks =
                    slices.iter().map(|s| (s.size, (s.start..s.start + s.length).collect())).collect();
                let recipe = format!("subarray({slices:?}, {order:?}, {old:?})");
                return old.array(TypeMap::subarray(&slices, order, &old.map), recipe, picks, order);
            }
            let share = |&(size, a, b, kind): &(usize, usize, usize, i32)| {
                let processes = if kind == 0 { 1 } else { 1 + a % 3 };
                let (distribution, block) = match (kind, size.div_ceil(processes)) {
                    (0, _) => (Distribution::None, size),
                    (1, least) => (Distribution::Block(None), least),
                    (2, least) => (Distribution::Block(Some(least + a / 3)), least + a / 3),
                    (3, _) => (Distribution::Cyclic(None), 1),
                    _ => (Distribution::Cyclic(Some(1 + a / 3)), 1 + a / 3),
                };
                let mine = (0..size).filter(|index| index / block % processes == b % processes).collect();
                (Share { size, distribution, processes, coordinate: b % processes }, (size, mine))
            };
            let (shares, picks): (Vec<_>, _) = dimensions.iter().map(share).unzip();
            let recipe = format!("darray({shares:?}, {order:?}, {old:?})");
            old.array(TypeMap::darray(&shares, order, &old.map), recipe, picks, order)
        },
    )
}

fn models() -> impl Strategy<Value = Model> {
    let common =
        &[Named::Byte, Named::Short, Named::Int, Named::Double, Named::ShortInt, Named::Lb, Named::Ub];
    let named = prop_oneof![select(Named::ALL), select(common)].prop_map(Model::named);
    let nested = named.prop_recursive(4, 256, 2, |old| {
        prop_oneof![
            vectors(old.clone()),
            indexed(old.clone()),
            structs(old.clone()),
            resized(old.clone()),
            arrays(old)
        ]
    });
    nested.prop_filter("too wide", |model| model.map.extent().abs() + model.map.true_extent() < 1 << 18)
}

/// Memory that covers some offsets, with a margin.
struct Memory {
    bytes: Vec<u8>,
    first: isize,
}

impl Memory {
    fn new(offsets: &[isize]) -> Self {
        let (first, last) =
            (offsets.iter().min().unwrap_or(&0) - 64, offsets.iter().max().unwrap_or(&0) + 64);
        Self { bytes: vec![GAP; (last - first) as usize], first }
    }

    /// A value that depends on the offset alone, so that overlapping entries agree.
    fn value(offset: isize) -> u8 {
        offset.rem_euclid(251) as u8
    }

    fn filled(offsets: &[isize]) -> Self {
        let mut memory = Self::new(offsets);
        for &offset in offsets {
            memory.bytes[(offset - memory.first) as usize] = Self::value(offset);
        }
        memory
    }

    fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.first)
    }
}

/// Has the tables of a range build their windows, as if they had been used often.
fn hasten_windows(plan: &Plan, at: usize, len: usize) {
    for _table in plan.cursor(at, len).filter_map(|stretch| stretch.table) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("bmi2") {
            // SAFETY: every processor with BMI2 can count bits too.
            unsafe { _table.windows(usize::MAX) };
        }
    }
}

fn check_range(model: &Model, offsets: &[isize], at: usize) {
    let (plan, len) = (model.map.plan(), offsets.len());
    let mut runs = Vec::<(isize, usize)>::new();
    for &offset in offsets {
        match runs.last_mut() {
            Some((start, len)) if *start + *len as isize == offset => *len += 1,
            _ => runs.push((offset, 1)),
        }
    }
    assert_eq!(plan.runs(at, len).collect::<Vec<_>>(), runs);
    assert_eq!(Plan::from_description(plan.describe().into_iter()).runs(at, len).collect::<Vec<_>>(), runs);

    let stream: Vec<u8> = offsets.iter().map(|&offset| Memory::value(offset)).chain([GAP; 64]).collect();
    let mut full = Memory::filled(offsets);
    // The portable kernels are also called directly, since this processor may have better ones.
    for portable in [false, true] {
        let (mut packed, mut memory) = (vec![GAP; len + 64], Memory::new(offsets));
        // SAFETY: both memories cover the range's offsets, and `packed` holds its bytes.
        unsafe {
            if portable {
                let mut to = packed.as_mut_ptr();
                for stretch in plan.cursor(at, len) {
                    kernels::by_runs::<true>(&stretch, full.base().wrapping_offset(stretch.offset), to);
                    kernels::by_runs::<false>(&stretch, memory.base().wrapping_offset(stretch.offset), to);
                    to = to.add(stretch.len);
                }
            } else {
                hasten_windows(plan, at, len);
                plan.pack(full.base(), at, packed.as_mut_ptr(), len);
                plan.unpack(memory.base(), at, stream.as_ptr(), len);
            }
        }
        assert!(packed == stream, "packing {len} bytes at {at}, portable: {portable}");
        assert!(memory.bytes == full.bytes, "unpacking {len} bytes at {at}, portable: {portable}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn sizes_and_bounds(model in models()) {
        let (map, offsets) = (&model.map, model.offsets(1));
        let (first, end) = (offsets.iter().min().map_or(0, |&at| at), offsets.iter().max().map_or(0, |at| at + 1));
        assert_eq!(map.size(), offsets.len());
        assert_eq!((map.lb(), map.ub()), model.bounds());
        assert_eq!((map.true_lb(), map.true_extent()), (first, end - first));
        for count in 1..3 {
            let offsets = model.offsets(count);
            let dense = offsets.windows(2).all(|pair| pair[1] == pair[0] + 1);
            assert_eq!(map.plan().dense(count), dense.then_some(first));
        }
    }

    #[test]
    fn any_range_is_copied(model in models(), count in length(), cuts in vec(0.0..1.0f64, 0..5)) {
        let count = count.min(1 + 20_000 / (1 + model.map.size() + model.map.extent().unsigned_abs()));
        let offsets = model.offsets(count + 1);
        let mut cuts: Vec<_> = cuts.iter().chain(&[0.0, 1.0]).map(|cut| (cut * offsets.len() as f64) as usize).collect();
        cuts.sort();
        for cut in cuts.windows(2) {
            check_range(&model, &offsets[cut[0]..cut[1]], cut[0]);
        }
    }

    #[test]
    fn one_type_is_copied_to_another(model in models(), width in 1..40usize, gap in 0..3isize) {
        let offsets = model.offsets(2);
        let stride = width as isize + gap;
        let bytes = TypeMap::contiguous(width, &TypeMap::named(Named::Byte)).unwrap();
        let other = TypeMap::resized(0, stride, &bytes).unwrap();
        let (mut from, mut back) = (Memory::filled(&offsets), Memory::new(&offsets));
        let mut between = vec![GAP; 3 * offsets.len()];
        // SAFETY: each buffer covers the first `offsets.len()` bytes of its type's stream.
        unsafe {
            copy(other.plan(), between.as_mut_ptr(), model.map.plan(), from.base(), offsets.len());
            copy(model.map.plan(), back.base(), other.plan(), between.as_ptr(), offsets.len());
        }
        let stream = between.chunks(stride as usize).flat_map(|chunk| chunk.iter().take(width));
        assert!(stream.zip(&offsets).all(|(&byte, &offset)| byte == Memory::value(offset)));
        assert!(back.bytes == from.bytes);
    }

    #[test]
    fn elements_are_counted(model in models()) {
        let mut bytes = 0;
        for (elements, (named, _)) in model.data(2).into_iter().enumerate() {
            assert_eq!((model.map.elements_in(bytes), model.map.bytes_in(elements)), (Some(elements), Some(bytes)));
            assert_eq!(model.map.elements_in(bytes + 1), (named.size() == 1).then_some(elements + 1));
            bytes += named.size();
        }
    }

    #[test]
    fn external32_follows_the_entries(model in models(), chunk in 32..6000usize) {
        let offsets = model.offsets(2);
        let mut memory = Memory::filled(&offsets);
        let mut expected = Vec::new();
        for (named, at) in model.data(2) {
            let (basic, start) = (TypeMap::named(named), expected.len());
            expected.resize(start + external32::size(&basic), 0);
            // SAFETY: the memory covers every entry.
            unsafe { external32::Converter::new(&basic).pack(memory.base().wrapping_offset(at), &mut expected[start..]) };
        }
        assert_eq!(2 * external32::size(&model.map), expected.len());
        let (mut converter, mut packed, mut done) = (external32::Converter::new(&model.map), vec![0; expected.len()], 0);
        while done < expected.len() {
            // SAFETY: the memory covers both elements.
            done += unsafe { converter.pack(memory.base(), &mut packed[done..expected.len().min(done + chunk)]) };
        }
        assert!(packed == expected);
        assert_eq!(converter.position(), offsets.len());
    }
}

#[test]
fn every_width_and_stride() {
    let byte = Model::named(Named::Byte);
    for width in (1..=130).chain([255, 256, 257, 511, 512, 513]) {
        for stride in [width as isize + 1, 2 * width as isize, -(width as isize) - 3] {
            let count = 3 + 150 / width;
            let copies = (0..count as isize).flat_map(|i| byte.block(width, i * stride)).collect();
            let model = Model::of(TypeMap::hvector(count, width, stride, &byte.map), String::new(), copies);
            check_range(&model, &model.offsets(1)[1..], 1);
        }
    }
}

#[test]
fn long_lists_of_blocks() {
    let short = Model::named(Named::Short);
    // Equal lengths, multiples of one, any, and some of more than a window; with gaps that may be none, short or long.
    for (lengths, gaps) in [1, 2, 7, 50].into_iter().flat_map(|it| [(it, 0..3), (it, 1..4), (it, 30..40)]) {
        let mut end = 0;
        let block = |i: usize| {
            let length = 1 + i * i % 11 * i % lengths;
            end += gaps.start + i * i % 13 % gaps.len() + length;
            (length, 2 * (end - length) as isize)
        };
        let blocks: Vec<_> = (0..300).map(block).collect();
        let map = TypeMap::hindexed(blocks.iter().copied(), &short.map).unwrap();
        assert_eq!(map.implies_blocks(), lengths == 1 || gaps.start > 0);
        assert!(!map.implies_blocks() || map.implied_blocks(300, &short.map).eq(blocks.iter().copied()));
        let copies = blocks.iter().flat_map(|&(length, at)| short.block(length, at));
        let model =
            Model { map, entries: copies.map(|(_, at)| (Named::Short, at)).collect(), ..short.clone() };
        let offsets = model.offsets(2);
        for at in (0..offsets.len() / 2).step_by(offsets.len() / 29) {
            check_range(&model, &offsets[at..at + offsets.len() / 2], at);
        }
    }
}

#[test]
fn lists_of_elements_with_gaps() {
    let byte = Model::named(Named::Byte);
    let element = |runs: &[(usize, isize)], extent| {
        let copies = runs.iter().flat_map(|&(len, at)| byte.block(len, at)).collect();
        let plain =
            Model::of(TypeMap::hindexed(runs.iter().copied(), &byte.map), format!("{runs:?}"), copies);
        Model { map: TypeMap::resized(0, extent, &plain.map).unwrap(), ..plain }.marked(0, extent)
    };
    let evenly = |count| (0..count).map(|i| (2, 3 * i)).collect::<Vec<_>>();
    // One run, equal ones and unequal ones; elements that touch, that lie apart and that reach into each other.
    let elements = [
        element(&[(3, 1)], 5),
        element(&[(3, 1)], 2),
        element(&evenly(2), 5),
        element(&evenly(3), 2),
        element(&evenly(20), 61),
        element(&[(1, 2), (7, 4), (5, 13)], 16),
        element(&[(1, 2), (7, 4), (5, 13)], 19),
        element(&[(7, 9), (2, -1)], 17),
    ];
    for old in &elements {
        for (lengths, gaps) in [0..2, 1..2, 0..4, 1..7].into_iter().flat_map(|it| [(it.clone(), 1), (it, 3)])
        {
            let mut end = -4;
            let block = |i: usize| {
                let length = lengths.start + i * i % 11 % lengths.len();
                end += (i * i % 7 % gaps + length) as isize;
                (length, end - length as isize)
            };
            let blocks: Vec<_> = (0..19).map(block).collect();
            let copies = blocks.iter().flat_map(|&(length, at)| old.block(length, at * old.map.extent()));
            let entries = copies
                .flat_map(|(_, at)| old.entries.iter().map(move |&(named, offset)| (named, at + offset)));
            let map = TypeMap::indexed(blocks.iter().copied(), &old.map).unwrap();
            let model = Model { map, entries: entries.collect(), ..old.clone() };
            let offsets = model.offsets(2);
            assert_eq!(2 * model.map.size(), offsets.len());
            for at in [0, offsets.len() / 3] {
                check_range(&model, &offsets[at..], at);
            }
        }
    }
    let far = TypeMap::hindexed([(2, 0), (1, 1 << 40)], &elements[0].map).unwrap();
    assert_eq!(far.plan().runs(0, 9).collect::<Vec<_>>(), [(1, 3), (6, 3), ((1 << 40) + 1, 3)]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn windows_are_built_only_for_a_table_that_is_used_again() {
    let map = TypeMap::hindexed_block(1, [0, 3, 10], &TypeMap::named(Named::Byte)).unwrap();
    let table = map.plan().cursor(0, 3).find_map(|stretch| stretch.table).unwrap();
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: every processor with BMI2 can count bits too.
        let has_windows = || unsafe { table.windows(3) }.is_some();
        assert!(!has_windows() && (0..100).any(|_| has_windows()) && has_windows());
    }
}

#[test]
fn tables_hold_offsets_and_sizes_beyond_32_bits() {
    let byte = TypeMap::named(Named::Byte);
    for far in [(1 << 31) - 9, (1 << 31) - 1, 1 << 31, 1 << 40] {
        for runs in [
            [(0, 1), (far, 1), (3, 1)],
            [(0, 2), (-far - 1, 7), (5, 3)],
            [(0, far as usize / 2), (1, far as usize / 2), (2, 9)],
        ] {
            let map = TypeMap::hindexed(runs.map(|(at, len)| (len, at)), &byte).unwrap();
            assert_eq!(map.plan().runs(0, map.size()).collect::<Vec<_>>(), runs);
            assert_eq!(
                map.plan().runs(map.size() - 1, 1).next(),
                Some((runs[2].0 + runs[2].1 as isize - 1, 1))
            );
        }
    }
    let (near, far) = ([5u8, 6, 7], vec![8u8; 4]);
    let blocks = [(1, near.as_ptr()), (4, far.as_ptr()), (3, near.as_ptr())];
    let map =
        TypeMap::hindexed(blocks.map(|(len, at)| (len, at.expose_provenance() as isize)), &byte).unwrap();
    let mut packed = [0; 8];
    // SAFETY: the blocks lie in the stack's array and in the heap's, and have 8 bytes.
    unsafe { map.plan().pack(std::ptr::null(), 0, packed.as_mut_ptr(), 8) };
    assert_eq!(packed, [5, 8, 8, 8, 8, 5, 6, 7]);
}

#[test]
fn deep_nesting_needs_no_deep_stack() {
    const DEPTH: usize = 50_000;
    let (byte, short) = (TypeMap::named(Named::Byte), TypeMap::named(Named::Short));
    let mut map = byte.clone();
    for level in 1..=DEPTH as isize {
        map = TypeMap::structure([(1, 0, &*map), (1, 4 * level, &*short)]).unwrap();
    }
    assert_eq!(map.plan().runs(0, map.size()).count(), DEPTH + 1);
    assert_eq!(map.elements_in(3), Some(2));
}

#[test]
fn huge_types_cost_nothing_and_overflow_is_refused() {
    let (byte, int) = (TypeMap::named(Named::Byte), TypeMap::named(Named::Int));
    let mut map = byte.clone();
    for _ in 0..38 {
        map = TypeMap::structure([(1, 0, &*map), (1, 2 * map.extent(), &*map)]).unwrap();
    }
    assert_eq!(map.plan().runs((1 << 38) - 1, 1).collect::<Vec<_>>(), [(3isize.pow(38) - 1, 1)]);
    assert_eq!(TypeMap::contiguous(9, &map).err(), Some(Error::Overflow));
    assert_eq!(TypeMap::hvector(1 << 62, 1, 0, &int).err(), Some(Error::Overflow));
    assert_eq!(TypeMap::hindexed_block(1, [isize::MIN, 0], &byte).err(), Some(Error::Overflow));
    assert_eq!(TypeMap::resized(1, isize::MAX, &byte).err(), Some(Error::Overflow));
}

#[test]
fn threads_share_a_plan_and_its_clones() {
    let map = TypeMap::hindexed_block(1, [0, 3, 10], &TypeMap::named(Named::Byte)).unwrap();
    let runs = |plan: &Plan| plan.runs(1, 3).collect::<Vec<_>>();
    let (shared, own) = (&**map.plan(), Plan::clone(map.plan()));
    let threads = std::thread::scope(|scope| {
        [scope.spawn(move || runs(shared)), scope.spawn(move || runs(&own))].map(|it| it.join().unwrap())
    });
    assert_eq!(threads, [[(3, 1), (10, 2)]; 2]);
}
