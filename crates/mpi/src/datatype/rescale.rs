//! A datatype as it lies in a file whose basic types have other sizes than in memory.
//!
//! The constructors run again on the new sizes, so what they count in extents is scaled and what they count in bytes is not.

use super::recipe::{Arguments, Combiner, Integer, Recipe, register};
use super::{Datatype, Distribution, Grid, Named, Order, Unit};
use crate::{Handle, Object, Result};
use hashbrown::HashMap;
use std::rc::Rc;
use tutti_datatype::{Class, TypeMap};

/// Unregisters the types that stand in for others.
#[derive(Default)]
struct StandIns(HashMap<*const Datatype, Handle>);

impl Drop for StandIns {
    fn drop(&mut self) {
        self.0.values_mut().for_each(Datatype::unregister);
    }
}

impl Datatype {
    /// `size_of` gives a basic type's size in the file, where nothing is aligned.
    pub fn rescaled(&self, size_of: &dyn Fn(Named) -> Result<usize>) -> Result<Rc<TypeMap>> {
        let (mut done, mut pending) = (StandIns::default(), vec![self]);
        while let Some(&datatype) = pending.last() {
            let olds = if datatype.permanent.is_some() { &[][..] } else { &datatype.recipe.datatypes };
            let waiting = pending.len();
            pending
                .extend(olds.iter().filter(|old| !done.0.contains_key(&Rc::as_ptr(old))).map(|old| &**old));
            if pending.len() > waiting
                || done.0.contains_key(&std::ptr::from_ref(pending.remove(waiting - 1)))
            {
                continue;
            }
            let olds: Vec<_> = olds.iter().map(|old| done.0[&Rc::as_ptr(old)]).collect();
            let handle = match datatype.map.uniform().filter(|_| datatype.permanent.is_some()) {
                Some(named) => basic(named, size_of)?,
                None => replay(&datatype.whole_recipe(), &olds)?,
            };
            done.0.insert(datatype, handle);
        }
        Ok(stand_in(done.0[&std::ptr::from_ref(self)]).map.clone())
    }
}

fn stand_in(handle: Handle) -> Rc<Datatype> {
    Datatype::find(handle).expect("it has just been made")
}

fn basic(named: Named, size_of: &dyn Fn(Named) -> Result<usize>) -> Result<Handle> {
    let bytes = |len| TypeMap::contiguous(len, &TypeMap::named(Named::Byte));
    let map = match named.class() {
        _ if named.size() == 0 => Ok(TypeMap::named(named)),
        Class::Pair(value, index) => bytes(size_of(value)? + size_of(index)?),
        _ => bytes(size_of(named)?),
    };
    register(map, Combiner::Named, false, &[], |recipe| recipe)
}

fn replay(recipe: &Recipe, olds: &[Handle]) -> Result<Handle> {
    use Combiner as C;
    let mut arguments = Arguments::of(recipe);
    let old = &olds.first().map_or_else(|| stand_in(Datatype::predefined(Named::Byte)), |&old| stand_in(old));
    let in_bytes = recipe.is_in_bytes();
    let unit = if in_bytes { Unit::Bytes } else { Unit::Extents };
    let places = if in_bytes { Arguments::addresses } else { Arguments::counts };
    match recipe.combiner {
        C::Contiguous => super::contiguous(arguments.counts(1)[0] as usize, old, true),
        C::Vector | C::Hvector => {
            let counts = arguments.counts(2);
            super::vector(counts[0] as usize, counts[1], places(&mut arguments, 1)[0], unit, old, true)
        }
        C::Indexed | C::Hindexed | C::Struct => {
            let count = arguments.counts(1)[0] as usize;
            let (lengths, places) = (arguments.counts(count), places(&mut arguments, count));
            match recipe.combiner {
                C::Struct => super::structure(&lengths, &places, olds, true),
                _ => super::indexed(&lengths, &places, unit, old, true),
            }
        }
        C::IndexedBlock | C::HindexedBlock => {
            let counts = arguments.counts(2);
            super::indexed_block(counts[1], &places(&mut arguments, counts[0] as usize), unit, old, true)
        }
        C::Resized => {
            let bounds = arguments.addresses(2);
            super::resized(old, bounds[0], bounds[1], true)
        }
        C::Subarray => {
            let ndims = arguments.numbers(1)[0] as usize;
            let [sizes, subsizes, starts] = [ndims; 3].map(|ndims| arguments.counts(ndims));
            super::subarray(&sizes, &subsizes, &starts, order(arguments), old, true)
        }
        C::Darray => replay_darray(arguments, old),
        _ => old.twin(Recipe::new(C::Dup, false)).register(),
    }
}

fn replay_darray(mut arguments: Arguments, old: &Rc<Datatype>) -> Result<Handle> {
    let head = arguments.numbers(3);
    let ndims = head[2] as usize;
    let gsizes = arguments.counts(ndims);
    let distribution = |integer: &Integer| match *integer {
        Integer::Distribution(distribution) => distribution,
        _ => Distribution::None,
    };
    let distribs: Vec<_> = arguments.integers(ndims).iter().map(distribution).collect();
    let dargs: Vec<_> = arguments.integers(ndims).iter().map(|darg| darg.plain()).collect();
    let psizes = arguments.numbers(ndims);
    let grid = Grid { size: head[0], rank: head[1], distribs: &distribs, dargs: &dargs, psizes: &psizes };
    super::darray(grid, &gsizes, order(arguments), old, true)
}

fn order(mut arguments: Arguments) -> Order {
    if arguments.integers(1) == [Integer::Order(Order::C)] { Order::C } else { Order::Fortran }
}
