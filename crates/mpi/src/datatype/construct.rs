//! The constructors of derived datatypes, but for those of arrays. `large` says that the call was the `_c` form.

use super::Datatype;
use super::recipe::{Combiner, Recipe};
use crate::{Handle, Object, Result};
use std::rc::Rc;
use tutti_datatype::TypeMap;

/// What a constructor's strides and displacements count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Extents,
    Bytes,
}

impl Unit {
    /// Starts the recipe of a constructor that has a form for each unit, and ends with its displacements.
    #[inline]
    fn recipe(
        self,
        forms: [Combiner; 2],
        counts: &[&[i64]],
        places: &[i64],
        old: &Rc<Datatype>,
        large: bool,
    ) -> Recipe {
        let mut recipe = Recipe::new(forms[self as usize], large, old);
        for counts in counts {
            recipe.counts(counts);
        }
        match self {
            Self::Extents => recipe.counts(places),
            Self::Bytes => recipe.addresses(places),
        };
        recipe
    }
}

#[inline]
fn check_length(blocklength: i64) -> Result<usize> {
    ensure!(blocklength >= 0, Arg, "blocklength is {blocklength}, but must not be negative");
    Ok(blocklength as usize)
}

/// Pairs each length with its displacement.
fn blocks<'a>(
    lengths: &'a [i64],
    places: &'a [i64],
) -> Result<impl Iterator<Item = (usize, isize)> + Clone + 'a> {
    if let Some(i) = lengths.iter().position(|&length| length < 0) {
        return Err(error!(Arg, "array_of_blocklengths[{i}] is {}, but must not be negative", lengths[i]));
    }
    Ok(lengths.iter().zip(places).map(|(&length, &place)| (length as usize, place as isize)))
}

pub fn contiguous(count: usize, old: &Rc<Datatype>, large: bool) -> Result<Handle> {
    let mut recipe = Recipe::new(Combiner::Contiguous, large, old);
    recipe.counts(&[count as i64]);
    recipe.register(TypeMap::contiguous(count, &old.map))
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
    let forms = [Combiner::Vector, Combiner::Hvector];
    unit.recipe(forms, &[&[count as i64, length]], &[stride], old, large).register(map)
}

pub fn indexed(
    lengths: &[i64],
    places: &[i64],
    unit: Unit,
    old: &Rc<Datatype>,
    large: bool,
) -> Result<Handle> {
    let map = match unit {
        Unit::Extents => TypeMap::indexed(blocks(lengths, places)?, &old.map),
        Unit::Bytes => TypeMap::hindexed(blocks(lengths, places)?, &old.map),
    };
    let forms = [Combiner::Indexed, Combiner::Hindexed];
    unit.recipe(forms, &[&[places.len() as i64], lengths], places, old, large).register(map)
}

pub fn indexed_block(
    length: i64,
    places: &[i64],
    unit: Unit,
    old: &Rc<Datatype>,
    large: bool,
) -> Result<Handle> {
    let displacements = places.iter().map(|&place| place as isize);
    let map = match unit {
        Unit::Extents => TypeMap::indexed_block(check_length(length)?, displacements, &old.map),
        Unit::Bytes => TypeMap::hindexed_block(check_length(length)?, displacements, &old.map),
    };
    let forms = [Combiner::IndexedBlock, Combiner::HindexedBlock];
    unit.recipe(forms, &[&[places.len() as i64, length]], places, old, large).register(map)
}

pub fn structure(lengths: &[i64], places: &[i64], types: &[Handle], large: bool) -> Result<Handle> {
    let mut recipe = Recipe::bare(Combiner::Struct, large);
    recipe.counts(&[types.len() as i64]).counts(lengths).addresses(places);
    for (i, &handle) in types.iter().enumerate() {
        let explain = || Datatype::registry().borrow().explain(&format!("array_of_types[{i}]"), handle);
        recipe.datatypes.push(Datatype::find(handle).ok_or_else(explain)?);
    }
    let members = blocks(lengths, places)?.zip(&recipe.datatypes);
    let map = TypeMap::structure(members.map(|((length, place), old)| (length, place, &*old.map)));
    recipe.register(map)
}

pub fn resized(old: &Rc<Datatype>, lb: i64, extent: i64, large: bool) -> Result<Handle> {
    let mut recipe = Recipe::new(Combiner::Resized, large, old);
    recipe.addresses(&[lb, extent]);
    recipe.register(TypeMap::resized(lb as isize, extent as isize, &old.map))
}
