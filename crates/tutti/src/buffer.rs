//! What can be sent, and its description for the library.

use crate::entry::arg;
use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use tutti_datatype::Named;
use tutti_mpi::buffer::Data;
use tutti_mpi::datatype::{self, Datatype, Unit};
use tutti_mpi::{Address, Handle, Object, lock};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A type that is nothing but its bytes, so that no message can make an invalid value of it.
///
/// The integers and floats are plain, and match the C types of their size. A struct of plain fields without padding is
/// made plain with `zerocopy`'s derives, and travels as `MPI_BYTE`.
///
/// ```
/// use tutti::zerocopy::{FromBytes, Immutable, IntoBytes};
///
/// #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
/// #[zerocopy(crate = "tutti::zerocopy")]
/// #[repr(C)]
/// struct Particle {
///     place: [f64; 3],
///     id: u64,
/// }
///
/// impl tutti::Plain for Particle {}
/// ```
///
/// A type that has invalid values, or points to other memory, is not plain.
///
/// ```compile_fail,E0277
/// fn receive(comm: &tutti::Comm, flag: &mut bool) {
///     comm.recv(flag, 0, 0);
/// }
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Name(&'static str);
/// impl tutti::Plain for Name {}
/// ```
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static {}

macro_rules! numbers {
    ($($number:ty: $named:ident),*) => {
        $(impl Plain for $number {})*

        /// The predefined datatype that a `T` is made of, and how many of it.
        #[inline(always)]
        pub(crate) fn units<T: Plain>() -> (Handle, usize) {
            const { assert!(size_of::<T>() > 0, "a type without bytes cannot be sent") };
            $(if TypeId::of::<T>() == TypeId::of::<$number>() {
                return (Datatype::predefined(Named::$named), 1);
            })*
            (Datatype::predefined(Named::Byte), size_of::<T>())
        }
    };
}

// Tutti runs only where a `long` has 64 bits.
numbers! {
    f64: Double, f32: Float, i8: SignedChar, u8: UnsignedChar, i16: Short, u16: UnsignedShort, i32: Int, u32: Unsigned,
    i64: Long, u64: UnsignedLong, isize: Long, usize: UnsignedLong
}

/// Items to send: one [`Plain`] value, a slice, an array, a `Vec`, or a [`Strided`] view. A container of the program's own
/// may implement it.
pub trait Buffer {
    /// The type of its items.
    type Item: Plain;

    /// The memory that holds them.
    fn items(&self) -> &[Self::Item];

    #[doc(hidden)]
    fn stride(&self) -> Option<Stride> {
        None
    }
}

/// A [`Buffer`] that can receive.
pub trait BufferMut: Buffer {
    /// The memory that holds the items.
    fn items_mut(&mut self) -> &mut [Self::Item];
}

/// A [`Buffer`] that a [`Request`](crate::Request) can own, because its items stay in place when it moves: a `Vec`, an
/// `Arc<[T]>`, or a [`Strided`] view of a `Vec`.
///
/// ```compile_fail,E0277
/// fn receive(comm: &tutti::Comm) {
///     comm.irecv([0; 4], 0, 0);
/// }
/// ```
pub trait Owned: Buffer + Send + 'static + Sealed {}

/// Nobody outside can name it.
pub trait Sealed {}

impl<T: Plain> Sealed for Vec<T> {}
impl<T: Plain> Sealed for Arc<[T]> {}
impl<T: Plain> Sealed for Strided<Vec<T>> {}
impl<B: Buffer + Send + 'static + Sealed> Owned for B {}

impl<T: Plain> Buffer for T {
    type Item = T;

    fn items(&self) -> &[T] {
        std::slice::from_ref(self)
    }
}

impl<T: Plain> BufferMut for T {
    fn items_mut(&mut self) -> &mut [T] {
        std::slice::from_mut(self)
    }
}

macro_rules! slices {
    ($($slice:ty $(, const $len:ident)? $(=> $items_mut:ident)?;)*) => {$(
        impl<T: Plain $(, const $len: usize)?> Buffer for $slice {
            type Item = T;

            fn items(&self) -> &[T] {
                self
            }
        }

        slices!(@mutable [$($len)?] $slice $(=> $items_mut)?);
    )*};
    (@mutable [$($len:ident)?] $slice:ty) => {};
    (@mutable [$($len:ident)?] $slice:ty => $items_mut:ident) => {
        impl<T: Plain $(, const $len: usize)?> BufferMut for $slice {
            fn $items_mut(&mut self) -> &mut [T] {
                self
            }
        }
    };
}

slices! {
    [T] => items_mut;
    [T; N], const N => items_mut;
    Vec<T> => items_mut;
    Box<[T]> => items_mut;
    Arc<[T]>;
}

/// Blocks of items at equal distances, such as a column of a matrix. They are sent and received in place.
///
/// ```
/// # use tutti::Strided;
/// # tutti::run(|world| {
/// let (matrix, mut column) = ([1, 2, 3, 4, 5, 6], [0; 2]);
/// let me = world.rank();
/// world.sendrecv(&Strided::new(&matrix[1..], 1, 3), me, &mut column, me, 0)?;
/// assert_eq!(column, [2, 5]);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Strided<S> {
    slice: S,
    stride: Stride,
}

/// The block is at least 1 and at most the distance. Only [`Strided::new`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Stride {
    block: usize,
    distance: usize,
}

impl<S> Strided<S> {
    /// The first `block` items of every `stride` items, for as long as a whole block fits into `slice`.
    ///
    /// # Panics
    /// If `block` is 0 or greater than `stride`.
    #[track_caller]
    pub fn new(slice: S, block: usize, stride: usize) -> Self {
        assert!(
            (1..=stride).contains(&block),
            "block is {block}, but must be from 1 to {stride}, the stride"
        );
        Self { slice, stride: Stride { block, distance: stride } }
    }

    /// Gives back the slice or the `Vec`.
    pub fn into_inner(self) -> S {
        self.slice
    }
}

impl<T: Plain, S: Deref<Target = [T]>> Buffer for Strided<S> {
    type Item = T;

    fn items(&self) -> &[T] {
        &self.slice
    }

    fn stride(&self) -> Option<Stride> {
        Some(self.stride)
    }
}

impl<T: Plain, S: DerefMut<Target = [T]>> BufferMut for Strided<S> {
    fn items_mut(&mut self) -> &mut [T] {
        &mut self.slice
    }
}

/// A committed datatype, for the length of a call. An operation that goes on keeps what it needs of it.
pub(crate) struct Derived(pub Handle);

impl Derived {
    #[inline(never)]
    pub fn new(
        unit: Handle,
        make: impl FnOnce(&std::rc::Rc<Datatype>) -> tutti_mpi::Result<Handle> + Send,
    ) -> tutti_mpi::Result<Self> {
        lock::hold(|| {
            let made = Self(make(&Datatype::get(arg("datatype", unit))?)?);
            Datatype::commit(arg("datatype", made.0)).map(|()| made)
        })
    }
}

impl Drop for Derived {
    #[inline(always)]
    fn drop(&mut self) {
        // It takes a copy, so that what holds the handle can stay in registers.
        #[inline(never)]
        fn free(mut handle: Handle) {
            lock::hold(|| _ = Datatype::free(arg("datatype", &mut handle)));
        }
        free(self.0)
    }
}

/// A buffer as the library's arguments, which are made within a call.
///
/// Whoever uses [`Lent::data`] ends the operation within `'a`, or else keeps the buffer untouched until it has ended. Only what
/// comes from [`Lent::to_write`] may be written.
pub(crate) struct Lent<'a> {
    name: &'static str,
    address: Address,
    count: usize,
    datatype: Handle,
    _derived: Option<Derived>,
    _buffer: PhantomData<&'a ()>,
}

impl<'a> Lent<'a> {
    #[inline(always)]
    pub fn to_read<B: Buffer + ?Sized>(name: &'static str, buffer: &'a B) -> tutti_mpi::Result<Self> {
        let stride = buffer.stride();
        Self::new(name, std::ptr::from_ref(buffer.items()).cast_mut(), stride)
    }

    #[inline(always)]
    pub fn to_write<B: BufferMut + ?Sized>(name: &'static str, buffer: &'a mut B) -> tutti_mpi::Result<Self> {
        let stride = buffer.stride();
        Self::new(name, buffer.items_mut(), stride)
    }

    #[inline(always)]
    fn new<T: Plain>(name: &'static str, items: *mut [T], stride: Option<Stride>) -> tutti_mpi::Result<Self> {
        let ((unit, units), len) = (units::<T>(), items.len());
        let (count, derived) = match stride {
            None => (len * units, None),
            Some(Stride { block, .. }) if block > len => (0, None),
            Some(Stride { block, distance }) => {
                let blocks = (len - block) / distance + 1;
                let [block, distance] = [block, distance.min(len)].map(|items| (items * units) as i64);
                (
                    1,
                    Some(Derived::new(unit, |it| {
                        datatype::vector(blocks, block, distance, Unit::Extents, it, true)
                    })?),
                )
            }
        };
        // SAFETY: the count and the datatype describe only memory of the slice. This type's contract covers for how long.
        let address = unsafe { Address::new(items.cast()) };
        let datatype = derived.as_ref().map_or(unit, |it| it.0);
        Ok(Self { name, address, count, datatype, _derived: derived, _buffer: PhantomData })
    }

    /// They are made where they are used, since those for the checker would otherwise be written to the stack in every call.
    #[inline(always)]
    pub fn data(&self) -> Data {
        let &Self { name, address, count, datatype, .. } = self;
        tutti_mpi::data(arg(name, address), arg("count", count as i64), arg("datatype", datatype))
    }
}
