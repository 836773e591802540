//! The constructors of derived datatypes, but for those of arrays. `large` says that the call was the `_c` form.

use super::Datatype;
use super::recipe::{Built, Combiner, register};
use crate::arg::List;
use crate::{Handle, Object, Result};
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
    /// Registers the result of a constructor that has a form for each unit.
    #[inline(always)]
    fn register(
        self,
        map: Built,
        forms: [Combiner; 2],
        counts: [&[i64]; 2],
        places: &[i64],
        old: &Rc<Datatype>,
        large: bool,
    ) -> Result<Handle> {
        register(
            map,
            forms[self as usize],
            large,
            from_ref(old),
            #[inline(always)]
            |recipe| {
                recipe.counts(counts[0]).counts(counts[1]);
                match self {
                    Self::Extents => recipe.counts(places),
                    Self::Bytes => recipe.addresses(places),
                }
            },
        )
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
    let forms = [Combiner::Vector, Combiner::Hvector];
    unit.register(map, forms, [&[count as i64], &[length]], &[stride], old, large)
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
    unit.register(map, forms, [&[places.len() as i64], lengths], places, old, large)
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
    unit.register(map, forms, [&[places.len() as i64], &[length]], places, old, large)
}

pub fn structure(lengths: &[i64], places: &[i64], types: &[Handle], large: bool) -> Result<Handle> {
    let find = |(i, &handle)| {
        let explain = || Datatype::registry().borrow().explain(&format!("array_of_types[{i}]"), handle);
        Datatype::find(handle).ok_or_else(explain)
    };
    let olds = types.iter().enumerate().map(find).collect::<Result<List<_>>>()?;
    let members = blocks(lengths, places)?.zip(&olds);
    let map = TypeMap::structure(members.map(|((length, place), old)| (length, place, &*old.map)));
    register(map, Combiner::Struct, large, &olds, |recipe| {
        recipe.counts(&[types.len() as i64]).counts(lengths).addresses(places)
    })
}

pub fn resized(old: &Rc<Datatype>, lb: i64, extent: i64, large: bool) -> Result<Handle> {
    let map = TypeMap::resized(lb as isize, extent as isize, &old.map);
    register(map, Combiner::Resized, large, from_ref(old), |recipe| recipe.addresses(&[lb, extent]))
}
