//! The constructors of derived datatypes, but for those of arrays. `large` says that the call was the `_c` form.

use super::Datatype;
use super::recipe::{Built, Combiner, Number, register};
use crate::{Handle, Object, Result};
use smallvec::SmallVec;
use std::rc::Rc;
use std::slice::from_ref;
use tutti_datatype::TypeMap;

/// What a constructor's strides and displacements count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Extents,
    Bytes,
}

impl Unit {
    /// Registers an indexed type, which has a form for each unit. `counts` are the arguments before the arrays.
    #[inline(always)]
    fn register(
        self,
        map: Built,
        forms: [Combiner; 2],
        counts: &[i64],
        (lengths, places): (&[impl Number], &[impl Number]),
        old: &Rc<Datatype>,
        large: bool,
    ) -> Result<Handle> {
        let are_implied = map.as_ref().is_ok_and(|map| map.implies_blocks());
        register(map, forms[self as usize], large, from_ref(old), |recipe| match are_implied {
            true => recipe.counts(counts).omit_blocks(),
            false => recipe.counts(counts).blocks(lengths, places),
        })
    }
}

#[inline]
fn check_length(blocklength: i64) -> Result<usize> {
    ensure!(blocklength >= 0, Arg, "blocklength is {blocklength}, but must not be negative");
    Ok(blocklength as usize)
}

/// Pairs each length with its displacement.
#[inline(always)]
fn blocks<L: Number, P: Number>(
    lengths: &[L],
    places: &[P],
) -> Result<impl Iterator<Item = (usize, isize)> + Clone> {
    let numbers = || lengths.iter().map(|&length| length.into());
    // A loop that cannot end early takes many at a time.
    if lengths.iter().fold(L::default(), |bits, &length| bits | length).into() < 0
        && let Some((i, length)) = numbers().enumerate().find(|&(_, length)| length < 0)
    {
        return Err(error!(Arg, "array_of_blocklengths[{i}] is {length}, but must not be negative"));
    }
    Ok(lengths.iter().zip(places).map(|(&length, &place)| (length.into() as usize, place.into() as isize)))
}

pub fn contiguous(count: usize, old: &Rc<Datatype>, large: bool) -> Result<Handle> {
    let map = TypeMap::contiguous(count, &old.map);
    register(map, Combiner::Contiguous, large, from_ref(old), |recipe| recipe.counts(&[count as i64]))
}

pub fn vector(
    count: usize,
    length: i64,
    stride: i64,
    unit: Unit,
    old: &Rc<Datatype>,
    large: bool,
) -> Result<Handle> {
    let map = match unit {
        Unit::Extents => TypeMap::vector(count, check_length(length)?, stride as isize, &old.map),
        Unit::Bytes => TypeMap::hvector(count, check_length(length)?, stride as isize, &old.map),
    };
    let combiner = [Combiner::Vector, Combiner::Hvector][unit as usize];
    register(
        map,
        combiner,
        large,
        from_ref(old),
        #[inline(always)]
        |recipe| match unit {
            Unit::Extents => recipe.counts(&[count as i64, length, stride]),
            Unit::Bytes => recipe.counts(&[count as i64, length]).addresses(&[stride]),
        },
    )
}

pub fn indexed(
    lengths: &[impl Number],
    places: &[impl Number],
    unit: Unit,
    old: &Rc<Datatype>,
    large: bool,
) -> Result<Handle> {
    let map = match unit {
        Unit::Extents => TypeMap::indexed(blocks(lengths, places)?, &old.map),
        Unit::Bytes => TypeMap::hindexed(blocks(lengths, places)?, &old.map),
    };
    let forms = [Combiner::Indexed, Combiner::Hindexed];
    unit.register(map, forms, &[places.len() as i64], (lengths, places), old, large)
}

pub fn indexed_block(
    length: i64,
    places: &[impl Number],
    unit: Unit,
    old: &Rc<Datatype>,
    large: bool,
) -> Result<Handle> {
    let displacements = places.iter().map(|&place| place.into() as isize);
    let map = match unit {
        Unit::Extents => TypeMap::indexed_block(check_length(length)?, displacements, &old.map),
        Unit::Bytes => TypeMap::hindexed_block(check_length(length)?, displacements, &old.map),
    };
    let forms = [Combiner::IndexedBlock, Combiner::HindexedBlock];
    unit.register(map, forms, &[places.len() as i64, length], (&places[..0], places), old, large)
}

#[inline(never)]
fn members(types: &[Handle]) -> Result<Vec<Rc<Datatype>>> {
    let (datatypes, mut olds) = (Datatype::registry().borrow(), Vec::with_capacity(types.len()));
    for (i, &handle) in types.iter().enumerate() {
        match datatypes.find(handle) {
            Some(old) => olds.push(old.clone()),
            None => return Err(datatypes.explain(&format!("array_of_types[{}]", { i }), handle)),
        }
    }
    Ok(olds)
}

pub fn structure(
    lengths: &[impl Number],
    places: &[impl Number],
    types: &[Handle],
    large: bool,
) -> Result<Handle> {
    let olds = members(types)?;
    let blocks = blocks(lengths, places)?;
    // Members of one type are an indexed type, unless they have no data, which makes a struct one of bytes.
    let are_alike = !types.is_empty() && types.iter().all(|&handle| handle == types[0]);
    let map = match are_alike.then(|| TypeMap::hindexed(blocks.clone(), &olds[0].map)) {
        Some(Ok(map)) if map.size() > 0 => Ok(map),
        _ => TypeMap::structure(blocks.zip(&olds).map(|((length, place), old)| (length, place, &*old.map))),
    };
    register(map, Combiner::Struct, large, &[], |recipe| {
        recipe.datatypes = SmallVec::from_vec(olds);
        recipe.counts(&[types.len() as i64]).blocks(lengths, places)
    })
}

pub fn resized(old: &Rc<Datatype>, lb: i64, extent: i64, large: bool) -> Result<Handle> {
    let map = TypeMap::resized(lb as isize, extent as isize, &old.map);
    register(map, Combiner::Resized, large, from_ref(old), |recipe| recipe.addresses(&[lb, extent]))
}
