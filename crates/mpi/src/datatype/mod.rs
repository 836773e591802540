//! Datatypes as objects: a type map with a handle, a name, attributes and the record of how it was made.

mod array;
mod committed;
mod construct;
mod predefined;
mod recipe;
mod rescale;
mod section;

use crate::arg::{UNDEFINED, check_count};
use crate::attr::Attributes;
use crate::handle::Kind;
use crate::table::Registry;
use crate::{Arg, Handle, Object, Result, Status};
use recipe::Recipe;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString};
use std::rc::Rc;
use tutti_datatype::{TypeMap, unlink};

pub use array::{Grid, darray, subarray};
pub use committed::{Committed, Planned};
pub use construct::*;
pub(crate) use predefined::init;
pub use predefined::{TypeClass, f90_complex, f90_integer, f90_real, match_size, value_index};
pub use recipe::{Combiner, Envelope, Integer, Number, Room};
pub use section::{is_of_section, of_section};
pub use tutti_datatype::{Named, Order};

static DATATYPES: Registry<Datatype> = registry!(Datatype);

pub struct Datatype {
    map: Rc<TypeMap>,
    committed: Cell<bool>,
    /// The handle of a predefined type, which cannot be freed.
    permanent: Option<Handle>,
    recipe: Recipe,
    /// The name that the user gave it.
    name: RefCell<Option<CString>>,
    pub attributes: Attributes,
}

impl Object for Datatype {
    #[inline(always)]
    fn registry() -> &'static Registry<Self> {
        &DATATYPES
    }

    #[inline(always)]
    fn note_removal(handle: Handle) {
        committed::CACHE.remove(handle);
    }
}

impl Drop for Datatype {
    #[inline]
    fn drop(&mut self) {
        if self.recipe.datatypes.iter().all(|old| old.permanent.is_some()) {
            return;
        }
        unlink(self, Rc::into_inner, |datatype, orphans| {
            while let Some(old) = datatype.recipe.datatypes.pop() {
                if Rc::strong_count(&old) == 1 {
                    orphans.push(old);
                }
            }
        });
    }
}

impl Datatype {
    #[inline(always)]
    fn new(map: Rc<TypeMap>, recipe: Recipe) -> Self {
        let (name, attributes) = Default::default();
        Self { map, committed: Cell::new(false), permanent: None, recipe, name, attributes }
    }

    /// Another object for the same type, without its name and attributes.
    fn twin(&self, recipe: Recipe) -> Rc<Self> {
        let twin = Self::new(self.map.clone(), recipe);
        twin.committed.set(self.committed.get());
        Rc::new(twin)
    }

    pub const fn predefined(named: Named) -> Handle {
        Handle::predefined(Kind::Datatype, named as u32)
    }

    #[inline(always)]
    pub fn is_predefined(&self) -> bool {
        self.permanent.is_some()
    }

    /// Which named predefined type it is, if any.
    pub fn named(&self) -> Option<Named> {
        Named::ALL.get(self.permanent?.index()).copied()
    }

    #[inline(always)]
    pub fn map(&self) -> &Rc<TypeMap> {
        &self.map
    }

    #[inline(always)]
    pub fn ensure_committed(&self, name: &'static str) -> Result {
        #[cold]
        fn uncommitted(name: &str) -> crate::Error {
            error!(Type, "{name} has not been committed with MPI_Type_commit")
        }
        if self.committed.get() { Ok(()) } else { Err(uncommitted(name)) }
    }

    /// The constructor has made the plan already, so this only allows the type in communication.
    #[inline]
    pub fn commit(datatype: Arg<Handle>) -> Result {
        DATATYPES.borrow().get(datatype)?.committed.set(true);
        Ok(())
    }

    #[inline(always)]
    pub fn free(datatype: Arg<&mut Handle>) -> Result {
        let this = Self::get(datatype.peek())?;
        ensure!(
            this.permanent.is_none(),
            Type,
            "{} is {}, which is predefined and cannot be freed",
            datatype.name,
            this.named().map_or("a Fortran 90 type", Named::name)
        );
        this.attributes.clear(*datatype.value)?;
        Self::unregister(datatype.value);
        Ok(())
    }

    pub fn dup(oldtype: Arg<Handle>) -> Result<Handle> {
        let old = Self::get(oldtype)?;
        let mut recipe = Recipe::new(Combiner::Dup, false);
        recipe.datatypes.push(old.clone());
        let new = old.twin(recipe);
        let mut handle = new.clone().register()?;
        old.attributes.copy_to(oldtype.value, &new.attributes).inspect_err(|_| {
            // The copy's failure is the one to report.
            _ = new.attributes.clear(handle);
            Self::unregister(&mut handle);
        })?;
        Ok(handle)
    }

    pub fn name(&self) -> CString {
        let default = || CString::new(self.named().map_or("", Named::name)).unwrap_or_default();
        self.name.borrow().clone().unwrap_or_else(default)
    }

    pub fn set_name(&self, name: &CStr) {
        self.name.replace(Some(name.into()));
    }

    /// The lower bound and the extent.
    pub fn bounds(&self) -> (isize, isize) {
        (self.map.lb(), self.map.extent())
    }

    pub fn true_bounds(&self) -> (isize, isize) {
        (self.map.true_lb(), self.map.true_extent())
    }

    /// How many whole elements of this type a status tells of.
    #[inline]
    pub fn count(&self, status: Status) -> i64 {
        let size = self.map.size();
        or_undefined(status.bytes.is_multiple_of(size).then(|| status.bytes / size.max(1)))
    }

    /// How many basic elements a status tells of.
    pub fn elements(&self, status: Status) -> i64 {
        or_undefined(self.map.elements_in(status.bytes))
    }

    pub fn set_elements(&self, status: &mut Status, count: i64) -> Result {
        let count = check_count(Arg { name: "count", value: count })?;
        let bytes = self.map.bytes_in(count).filter(|&bytes| isize::try_from(bytes).is_ok());
        status.bytes = bytes.ok_or_else(|| {
            error!(Count, "count is {count}, more elements than any message of datatype holds")
        })?;
        Ok(())
    }
}

/// `MPI_UNDEFINED` stands for no answer, and for one that does not fit an `MPI_Count`.
#[inline]
pub(crate) fn or_undefined(answer: Option<usize>) -> i64 {
    answer.and_then(|answer| answer.try_into().ok()).unwrap_or(UNDEFINED.into())
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Distribution {
    Block,
    Cyclic,
    None,
}
