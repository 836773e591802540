//! The record of a constructor's arguments, which `MPI_Type_get_envelope` and `MPI_Type_get_contents` give back.

use super::{Datatype, Distribution, Order};
use crate::{Handle, Object, Output, Result};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::BitOr;
use std::rc::Rc;
use tutti_datatype::{TypeMap, counted};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
    ValueIndex,
}

/// An item of `array_of_integers`. Some are constants, whose values depend on the ABI.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Integer {
    Plain(i32),
    Order(Order),
    Distribution(Distribution),
    DefaultBlock,
}

/// An item of a constructor's array, in either of its widths.
pub trait Number: Copy + Default + BitOr<Output = Self> + Into<i64> {}
impl Number for i32 {}
impl Number for i64 {}

#[derive(Clone)]
pub(super) struct Recipe {
    pub combiner: Combiner,
    /// Whether the constructor was a large-count one.
    large: bool,
    /// In the type of an array section, the user's handle of its items. Otherwise null.
    pub section_item: Handle,
    integers: SmallVec<[Integer; 3]>,
    /// The integers that follow those, if they are a list of blocks.
    listed: Box<[i32]>,
    /// Whether the list of blocks is left out, since the type map tells it.
    omits_blocks: bool,
    /// The large counts if `large`, and otherwise the addresses.
    wide: SmallVec<[i64; 3]>,
    pub datatypes: SmallVec<[Rc<Datatype>; 2]>,
}

impl Recipe {
    #[inline(always)]
    pub fn new(combiner: Combiner, large: bool) -> Self {
        Self {
            combiner,
            large,
            section_item: Handle::NULL,
            integers: SmallVec::new(),
            listed: Box::default(),
            omits_blocks: false,
            wide: SmallVec::new(),
            datatypes: SmallVec::new(),
        }
    }

    /// Records arguments that are `int` in both forms.
    #[inline(always)]
    pub fn integers(&mut self, values: impl IntoIterator<Item = Integer>) -> &mut Self {
        values.into_iter().for_each(|value| self.integers.push(value));
        self
    }

    /// Records arguments that are `int`, or `MPI_Count` in the large-count form.
    #[inline(always)]
    pub fn counts(&mut self, values: &[i64]) -> &mut Self {
        match self.large {
            true => self.addresses(values),
            false => self.integers(values.iter().map(|&value| Integer::Plain(value as i32))),
        }
    }

    /// Records arguments that are `MPI_Aint`, or `MPI_Count` in the large-count form.
    #[inline(always)]
    pub fn addresses(&mut self, values: &[i64]) -> &mut Self {
        values.iter().for_each(|&value| self.wide.push(value));
        self
    }

    /// Records the arrays of an indexed type or a struct, which come last.
    #[inline]
    pub fn blocks(&mut self, lengths: &[impl Number], places: &[impl Number]) -> &mut Self {
        let [narrow, wide] = self.widths(lengths.len(), places.len());
        let (lengths, places) = (lengths.iter().map(|&it| it.into()), places.iter().map(|&it| it.into()));
        let (mut listed, mut wides) =
            (Vec::with_capacity(narrow), Vec::with_capacity(self.wide.len() + wide));
        self.wide.iter().for_each(|&count| wides.push(count));
        if self.large {
            wides.extend(lengths)
        } else {
            listed.extend(lengths.map(|it| it as i32))
        }
        if wide > 0 {
            wides.extend(places)
        } else {
            listed.extend(places.map(|it| it as i32))
        }
        (self.listed, self.wide) = (listed.into(), SmallVec::from_vec(wides));
        self
    }

    /// Stands for [`Self::blocks`] if the type map implies them.
    pub fn omit_blocks(&mut self) -> &mut Self {
        self.omits_blocks = true;
        self
    }

    /// Whether the constructor's strides or displacements count bytes.
    pub fn is_in_bytes(&self) -> bool {
        use Combiner::*;
        matches!(self.combiner, Hvector | Hindexed | HindexedBlock | Struct)
    }

    /// How many items of arrays of these lengths are integers, and how many are wider.
    fn widths(&self, lengths: usize, places: usize) -> [usize; 2] {
        match (self.large, self.is_in_bytes()) {
            (true, _) => [0, lengths + places],
            (false, true) => [lengths, places],
            (false, false) => [lengths + places, 0],
        }
    }

    /// The numbers of lengths and of displacements that are left out.
    fn omitted(&self) -> (usize, usize) {
        let count = if self.omits_blocks { Arguments::of(self).counts(1)[0] as usize } else { 0 };
        (if matches!(self.combiner, Combiner::Indexed | Combiner::Hindexed) { count } else { 0 }, count)
    }
}

pub(super) type Built = std::result::Result<Rc<TypeMap>, tutti_datatype::Error>;

/// Gives a handle to a type made from `olds`. `record` writes the other arguments straight into the new object.
#[inline(always)]
pub(super) fn register(
    map: Built,
    combiner: Combiner,
    large: bool,
    olds: &[Rc<Datatype>],
    record: impl FnOnce(&mut Recipe) -> &mut Recipe,
) -> Result<Handle> {
    let map = map.map_err(|cause| error!(Arg, "{cause}"))?;
    let mut datatype = counted(
        #[inline(always)]
        || Datatype::new(map, Recipe::new(combiner, large)),
    );
    let recipe = &mut Rc::get_mut(&mut datatype).expect("it is new").recipe;
    olds.iter().for_each(|old| recipe.datatypes.push(old.clone()));
    record(recipe);
    datatype.register()
}

/// Reads a recipe's arguments back, in the order in which they were recorded.
pub(super) struct Arguments<'a> {
    large: bool,
    integers: &'a [Integer],
    listed: &'a [i32],
    wide: &'a [i64],
}

impl<'a> Arguments<'a> {
    pub fn of(recipe: &'a Recipe) -> Self {
        Self { large: recipe.large, integers: &recipe.integers, listed: &recipe.listed, wide: &recipe.wide }
    }

    pub fn integers(&mut self, len: usize) -> &'a [Integer] {
        self.integers.split_off(..len).expect("they were recorded")
    }

    pub fn numbers(&mut self, len: usize) -> Vec<i32> {
        if self.integers.is_empty() {
            return self.listed.split_off(..len).expect("they were recorded").into();
        }
        self.integers(len).iter().filter_map(|integer| integer.plain()).collect()
    }

    pub fn counts(&mut self, len: usize) -> Vec<i64> {
        if self.large { self.addresses(len) } else { self.numbers(len).into_iter().map(i64::from).collect() }
    }

    pub fn addresses(&mut self, len: usize) -> Vec<i64> {
        self.wide.split_off(..len).expect("they were recorded").into()
    }
}

impl Integer {
    pub(super) fn plain(self) -> Option<i32> {
        if let Self::Plain(number) = self { Some(number) } else { None }
    }
}

/// The numbers of integers, addresses, large counts and datatypes, and the combiner.
pub type Envelope = (usize, usize, usize, usize, Combiner);

/// One of the arrays of `MPI_Type_get_contents`, and how many items the user says it holds.
pub type Room<'a, T> = (i64, &'a mut dyn Output<T>);

fn ensure_room<T>((max, array): &Room<T>, len: usize, what: &str) -> Result {
    ensure!(
        *max >= len as i64,
        Arg,
        "max_{what} is {max}, but must be at least {len}, as MPI_Type_get_envelope says"
    );
    array.expect(len)
}

impl Datatype {
    /// The recipe, with nothing left out.
    pub(super) fn whole_recipe(&self) -> Cow<'_, Recipe> {
        let (lengths, count @ 1..) = self.recipe.omitted() else { return Cow::Borrowed(&self.recipe) };
        let mut recipe = Recipe { omits_blocks: false, ..self.recipe.clone() };
        let old = &self.recipe.datatypes[0].map;
        let unit = if recipe.is_in_bytes() { 1 } else { old.extent() };
        let blocks =
            self.map.implied_blocks(count, old).map(|(length, at)| (length as i64, (at / unit) as i64));
        let blocks: (Vec<_>, Vec<_>) = blocks.unzip();
        recipe.blocks(&blocks.0[..lengths], &blocks.1);
        Cow::Owned(recipe)
    }

    pub fn large_envelope(&self) -> Envelope {
        let Recipe { combiner, large, integers, listed, wide, datatypes, .. } = &self.recipe;
        let (lengths, places) = self.recipe.omitted();
        let omitted = self.recipe.widths(lengths, places);
        let (integers, wide) = (integers.len() + listed.len() + omitted[0], wide.len() + omitted[1]);
        let (addresses, large_counts) = if *large { (0, wide) } else { (wide, 0) };
        (integers, addresses, large_counts, datatypes.len(), *combiner)
    }

    /// The envelope without its large counts.
    pub fn envelope(&self) -> Result<(usize, usize, usize, Combiner)> {
        let (integers, addresses, large_counts, datatypes, combiner) = self.large_envelope();
        ensure!(
            large_counts == 0,
            Type,
            "datatype was made by a large-count constructor, so only the _c form of this call can decode it"
        );
        Ok((integers, addresses, datatypes, combiner))
    }

    /// Each derived type among the arguments comes back as a new object, which the user frees.
    pub fn contents<'a>(
        &self,
        integers: Room<Integer>,
        addresses: Room<'a, i64>,
        large_counts: Option<Room<'a, i64>>,
        datatypes: Room<Handle>,
    ) -> Result {
        let recipe = self.whole_recipe();
        if let Some(named) = self.named() {
            return Err(error!(
                Type,
                "datatype is {}, which is predefined and has no contents",
                named.name()
            ));
        }
        let (wide, what) = match large_counts {
            Some(large_counts) if recipe.large => (large_counts, "large_counts"),
            Some(_) => (addresses, "addresses"),
            None => self.envelope().map(|_| (addresses, "addresses"))?,
        };
        ensure_room(&integers, recipe.integers.len() + recipe.listed.len(), "integers")?;
        ensure_room(&wide, recipe.wide.len(), what)?;
        ensure_room(&datatypes, recipe.datatypes.len(), "datatypes")?;
        integers
            .1
            .fill(recipe.integers.iter().copied().chain(recipe.listed.iter().copied().map(Integer::Plain)))?;
        wide.1.fill(recipe.wide.iter().copied())?;
        recipe
            .datatypes
            .iter()
            .enumerate()
            .try_for_each(|(index, old)| datatypes.1.set(index, old.publish()?))
    }

    /// A handle for the user: of this type if it is predefined, and otherwise of a copy, which the user frees.
    pub fn publish(&self) -> Result<Handle> {
        self.permanent.map_or_else(|| self.twin(self.recipe.clone()).register(), Ok)
    }
}
