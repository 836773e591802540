//! Arguments as the language faces hand them over: in no ABI's terms, and with their names for error messages.

use crate::Result;
use smallvec::SmallVec;

pub use tutti_engine::{ANY_SOURCE, ANY_TAG};

pub const PROC_NULL: i32 = tutti_engine::Status::PROC_NULL.source;
pub const ROOT: i32 = -3;

pub const UNDEFINED: i32 = -32766;

/// An argument that has not been checked yet.
#[derive(Clone, Copy)]
pub struct Arg<T> {
    pub name: &'static str,
    pub value: T,
}

/// What stands where the standard has a choice buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(*mut u8);

impl Address {
    pub const BOTTOM: Self = Self(std::ptr::null_mut());
    pub const IN_PLACE: Self = Self(-1isize as *mut u8);
    pub const AUTOMATIC: Self = Self(-2isize as *mut u8);

    /// # Safety
    /// The memory that the call's other arguments describe at `pointer` is the user's, and is lent to MPI for as long
    /// as the standard says.
    #[inline]
    pub const unsafe fn new(pointer: *mut u8) -> Self {
        Self(pointer)
    }

    #[inline]
    pub fn pointer(self) -> *mut u8 {
        self.0
    }
}

/// A short list stays off the heap.
pub type List<T> = SmallVec<[T; 8]>;

/// An array that the user passed in.
pub trait Input<T> {
    fn name(&self) -> &'static str;

    /// The first `len` items. Fails if there should be some and the pointer is null.
    fn read(&self, len: usize) -> Result<List<T>>;

    /// Fails where [`Self::read`] would for lack of items.
    fn expect(&self, len: usize) -> Result;

    /// One of the items that the latest call of [`Self::expect`] has asked for.
    fn item(&self, index: usize) -> Result<T>;
}

/// An array that the user gave to be filled.
pub trait Output<T> {
    /// Fails unless `len` items can be written: call it before doing what cannot be undone.
    fn expect(&self, len: usize) -> Result;

    /// Whether the user passed a constant such as `MPI_STATUSES_IGNORE`, so that writes have no effect.
    fn is_ignored(&self) -> bool;

    /// Fails if the pointer is null or the item does not fit the user's type.
    fn set(&mut self, index: usize, item: T) -> Result;
}

impl<T> dyn Output<T> + '_ {
    pub fn fill(&mut self, items: impl IntoIterator<Item = T>) -> Result {
        items.into_iter().enumerate().try_for_each(|(index, item)| self.set(index, item))
    }
}

#[inline(always)]
pub fn check_count(count: Arg<i64>) -> Result<usize> {
    usize::try_from(count.value).map_err(|_| negative_count(count.name, count.value))
}

#[cold]
fn negative_count(name: &str, value: i64) -> crate::Error {
    error!(Count, "{name} is {value}, but must not be negative")
}
