//! The ways in which an array is passed. The contract of `parameter`'s unsafe functions holds here too.

use crate::kind::{Integer, Kind, Serves, natural};
use smallvec::SmallVec;
use std::borrow::Cow;
use tutti_mpi::arg::List;
use tutti_mpi::buffer;
use tutti_mpi::{Class, Input, Output, Result, error};

/// An array of up to this many items is converted on the stack.
const SHORT: usize = 128;

/// An array whose length the core knows.
pub struct Array<A, K: Kind<A>> {
    name: &'static str,
    /// `None` if the user passed a constant such as `MPI_STATUSES_IGNORE`.
    start: Option<*mut K::C>,
}

impl<A, K: Kind<A>> Array<A, K> {
    #[inline(always)]
    pub unsafe fn new(name: &'static str, pointer: *mut K::C) -> Self {
        Self { name, start: K::locate(pointer) }
    }

    pub fn unless_ignored(&self) -> Option<&dyn Input<K::Item>> {
        self.start.map(|_| self as _)
    }

    #[inline(always)]
    fn read_into<const N: usize>(&self, items: &mut SmallVec<[K::Item; N]>, len: usize) -> Result {
        let start = self.start.unwrap_or_default();
        ensure_items(self.name, start.addr(), len)?;
        if len > N && tutti_mpi::fallibly(|| items.try_reserve_exact(len)).is_err() {
            return Err(error!(NoMem, "there is no memory to read the {len} items of {}", self.name));
        }
        let to = items.as_mut_ptr();
        // SAFETY: the user's array has as many items as the call says, and `items` has room for them.
        unsafe {
            for index in 0..len {
                to.add(index).write(K::import(self.name, start.add(index).read_unaligned())?);
            }
            items.set_len(len);
        }
        Ok(())
    }

    /// The items as C has them. They are copied only if they are not aligned.
    #[inline(always)]
    pub fn lend(&self, len_name: &str, len: impl Integer) -> Result<Cow<'_, [K::C]>> {
        let (start, len) = (self.start.unwrap_or_default(), natural(Class::Count, len_name, len)?);
        ensure_items(self.name, start.addr(), len)?;
        // SAFETY: the user's array has as many items as the call says, and does not change during the call.
        Ok(unsafe {
            match len > 0 && start.is_aligned() {
                true => Cow::Borrowed(std::slice::from_raw_parts(start, len)),
                false => (0..len).map(|index| start.add(index).read_unaligned()).collect(),
            }
        })
    }

    /// [`Output::set`] for each item.
    pub fn fill<V: Serves<A, K>>(&mut self, items: impl IntoIterator<Item = V>) -> Result {
        (self as &mut dyn Output<V>).fill(items)
    }
}

#[inline(always)]
fn ensure_items(name: &str, address: usize, len: usize) -> Result {
    #[cold]
    #[inline(never)]
    fn look(name: &str, address: usize, len: usize) -> Result {
        let items = if len == 1 { "item" } else { "items" };
        match address {
            0 => Err(error!(Arg, "{name} is a null pointer, but should hold {len} {items}")),
            _ => buffer::ensure_on_host(name, address),
        }
    }
    if buffer::device::is_doubtful(address) && len > 0 { look(name, address, len) } else { Ok(()) }
}

impl<A, K: Kind<A>> Input<K::Item> for Array<A, K> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn read(&self, len: usize) -> Result<List<K::Item>> {
        Input::expect(self, len)?;
        let mut items = List::new();
        self.read_into(&mut items, len)?;
        Ok(items)
    }

    fn expect(&self, len: usize) -> Result {
        let address = self.start.unwrap_or_default().addr();
        if address == 0 || len == 0 {
            return ensure_items(self.name, address, len);
        }
        buffer::ensure_on_host(self.name, address)
    }

    fn item(&self, index: usize) -> Result<K::Item> {
        // SAFETY: the pointer is not null, and the user's array has as many items as the call says.
        unsafe { K::import(self.name, self.start.unwrap_or_default().add(index).read_unaligned()) }
    }
}

impl<A, K: Kind<A>, V: Serves<A, K>> Output<V> for Array<A, K> {
    #[inline]
    fn expect(&self, len: usize) -> Result {
        self.start.map_or(Ok(()), |start| ensure_items(self.name, start.addr(), len))
    }

    #[inline]
    fn is_ignored(&self) -> bool {
        self.start.is_none()
    }

    #[inline]
    fn set(&mut self, index: usize, item: V) -> Result {
        Output::<V>::expect(self, index + 1)?;
        self.start.inspect(|start| crate::parameter::define(start.wrapping_add(index)));
        // SAFETY: the pointer is not null, and the core writes only as many items as the call says that there are.
        self.start.map_or(Ok(()), |start| unsafe { item.store(self.name, start.add(index)) })
    }
}

/// An array whose length is another argument.
pub struct InArray<A, K: Kind<A>> {
    array: Array<A, K>,
    items: SmallVec<[K::Item; SHORT]>,
}

impl<A, K: Kind<A>> InArray<A, K> {
    /// Reading is a step of its own, so that the items are never moved.
    #[inline(always)]
    pub unsafe fn new(name: &'static str, pointer: *mut K::C) -> Self {
        // SAFETY: the module's contract.
        Self { array: unsafe { Array::new(name, pointer) }, items: SmallVec::new() }
    }

    #[inline(always)]
    pub fn load(&mut self, len_name: &str, len: impl Integer) -> Result<&mut [K::Item]> {
        self.array.read_into(&mut self.items, natural(Class::Count, len_name, len)?)?;
        Ok(&mut self.items)
    }
}

/// The same, written back however the call ends.
pub struct InOutArray<A, K: Kind<A, Item: Serves<A, K>>>(InArray<A, K>);

impl<A, K: Kind<A, Item: Serves<A, K>>> InOutArray<A, K> {
    #[inline(always)]
    pub unsafe fn new(name: &'static str, pointer: *mut K::C) -> Self {
        // SAFETY: the module's contract.
        Self(unsafe { InArray::new(name, pointer) })
    }

    #[inline(always)]
    pub fn load(&mut self, len_name: &str, len: impl Integer) -> Result<&mut [K::Item]> {
        self.0.load(len_name, len)
    }
}

impl<A, K: Kind<A, Item: Serves<A, K>>> Drop for InOutArray<A, K> {
    #[inline(always)]
    fn drop(&mut self) {
        let InArray { array, items } = &self.0;
        let start = array.start.unwrap_or_default();
        for (index, &item) in items.iter().enumerate() {
            // SAFETY: each item was read from this place.
            unsafe { item.store(array.name, start.add(index)) }.expect("a handle fits where one was");
        }
    }
}
