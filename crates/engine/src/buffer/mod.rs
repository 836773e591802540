//! Memory that is safe to read and write as a stream of packed bytes, wherever it is and whatever gaps it has.

mod copy;
pub mod device;
mod kernel;
mod scratch;
pub mod tenants;

pub use copy::{BEYOND_CACHES, copy_bytes, copy_past_caches, pieces};
pub use kernel::Kernel;
pub use scratch::Scratch;

pub(crate) use copy::boxed;

use crate::error::Result;
use bytemuck::Pod;
use copy::{copy, pack_in_cache};
use device::OnDevice;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use tutti_datatype::Plan;
use tutti_gpu::Memory;
use tutti_sys::arc::BiasedArc;
use tutti_transport::{Bytes, Span, bytes_at, start_of};

/// Scratch memory that only buffers reach, through their pointers.
struct Owned(Scratch);

// SAFETY: nothing is done through a shared reference to it.
unsafe impl Sync for Owned {}

#[derive(Clone, Default)]
enum Shape {
    #[default]
    Dense,
    /// Dense, in the library's own memory.
    Owned(BiasedArc<Owned>),
    Scattered(BiasedArc<Plan>),
    /// The processor cannot touch it, so it counts as having gaps even if it has none.
    Device(Arc<OnDevice>),
}

/// Memory that holds `len` packed bytes, perhaps with gaps between them. A clone is the same memory.
pub struct Buffer {
    base: *mut u8,
    len: usize,
    shape: ManuallyDrop<Shape>,
}

// SAFETY: the memory is lent to the library, not to a thread. Its bytes are only ever copied or combined, never trusted, as
// those of memory that other processes write: two threads that use them at once get wrong numbers and nothing worse.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

// Nearly every buffer is dense. For those, these two are one test, and take no address.
impl Clone for Buffer {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: self.shape(), ..*self }
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn drop_shape(_: Shape) {}
        if !matches!(*self.shape, Shape::Dense) {
            drop_shape(std::mem::take(&mut self.shape));
        }
    }
}

impl Buffer {
    #[inline(always)]
    const fn new(base: *mut u8, len: usize, shape: Shape) -> Self {
        Self { base, len, shape: ManuallyDrop::new(shape) }
    }

    #[inline(always)]
    fn shape(&self) -> ManuallyDrop<Shape> {
        #[inline(never)]
        fn clone(shape: ManuallyDrop<Shape>) -> ManuallyDrop<Shape> {
            shape.clone()
        }
        // SAFETY: the copy is not dropped, and does not outlive this buffer.
        let copy = unsafe { std::ptr::read(&self.shape) };
        if matches!(*copy, Shape::Dense) { copy } else { clone(copy) }
    }

    pub const EMPTY: Self = Self::new(std::ptr::dangling_mut(), 0, Shape::Dense);

    #[inline(always)]
    fn on_device(device: Arc<OnDevice>) -> Self {
        let (base, len) = device.memory.place();
        Self::new(std::ptr::without_provenance_mut(base), len, Shape::Device(device))
    }

    /// Memory of the library's own, to be written before it is read.
    pub fn scratch(len: usize) -> Result<Self> {
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        let memory = BiasedArc::new(Owned(Scratch::new(len)?));
        Ok(Self::new(start_of(&memory.0), len, Shape::Owned(memory)))
    }

    /// A copy of the library's own numbers, for a message.
    pub fn of_items<T: Pod>(items: &[T]) -> Result<Self> {
        let buffer = Self::scratch(size_of_val(items))?;
        // SAFETY: both have that length, and the new memory is apart from any other.
        unsafe { buffer.base.copy_from_nonoverlapping(items.as_ptr().cast(), buffer.len) };
        Ok(buffer)
    }

    /// One of the numbers in a dense buffer that has been written.
    #[inline]
    pub fn item<T: Pod>(&self, index: usize) -> T {
        // SAFETY: the slice has a `T`'s bytes, and any bytes are a `T`.
        unsafe {
            start_of(&self.bytes()[index * size_of::<T>()..][..size_of::<T>()]).cast::<T>().read_unaligned()
        }
    }

    pub fn items<T: Pod>(&self) -> Vec<T> {
        // SAFETY: each chunk has a `T`'s bytes, and any bytes are a `T`.
        let read = |bytes| unsafe { start_of(bytes).cast::<T>().read_unaligned() };
        self.bytes().chunks_exact(size_of::<T>()).map(read).collect()
    }

    /// # Safety
    /// The bytes stay valid, and no Rust reference to them is used, for as long as the buffer, a clone or a transfer of it is in use.
    #[inline]
    pub unsafe fn from_raw(base: *mut u8, len: usize) -> Self {
        Self::new(base, len, Shape::Dense)
    }

    /// The first `len` packed bytes of the data at `base`, which has no gaps unless there is a plan.
    ///
    /// # Safety
    /// As for [`Self::from_raw`].
    #[inline(always)]
    pub unsafe fn from_plan(base: *mut u8, len: usize, plan: Option<BiasedArc<Plan>>) -> Self {
        Self::new(base, len, plan.map_or(Shape::Dense, Shape::Scattered))
    }

    /// Finds out whether the bytes `part` of a buffer from [`Self::from_plan`] are on a GPU. No others may then be used.
    #[inline(always)]
    pub fn located(self, part: Range<usize>) -> Result<Self> {
        if device::alarm() == 0 {
            return Ok(self);
        }
        let plan = if let Shape::Scattered(plan) = &*self.shape { Some(plan) } else { None };
        Ok(device::locate_part(self.base.expose_provenance(), plan, part)?.map_or(self, Self::on_device))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether a message of `len` bytes fits. One that would end inside an element cannot be of this datatype, but is let
    /// pass where there are no gaps, because programs that send bytes rely on it.
    #[inline(always)]
    pub fn admits(&self, len: usize) -> bool {
        len == self.len || len < self.len && !self.plan().is_some_and(|plan| plan.splits_element(len))
    }

    /// `None` if there are no gaps, wherever the memory is.
    #[inline]
    pub fn plan(&self) -> Option<&Plan> {
        match &*self.shape {
            Shape::Dense | Shape::Owned(_) => None,
            Shape::Scattered(plan) => Some(plan),
            Shape::Device(device) => device.memory.plan(),
        }
    }

    #[inline]
    pub fn device(&self) -> Option<&Memory> {
        if let Shape::Device(device) = &*self.shape { Some(&device.memory) } else { None }
    }

    /// The first byte, if there are no gaps and the memory is the host's.
    #[inline]
    pub fn dense(&self) -> Option<*mut u8> {
        matches!(*self.shape, Shape::Dense | Shape::Owned(_)).then_some(self.base)
    }

    /// The memory of a dense buffer.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        // SAFETY: a dense buffer is `len` bytes that its constructor vouches for.
        unsafe { bytes_at(self.dense().expect("the buffer is dense"), self.len) }
    }

    /// The same, for a transport that goes on using it.
    pub fn span(&self) -> Span {
        let owner =
            if let Shape::Owned(memory) = &*self.shape { Some(Arc::new(memory.clone()) as _) } else { None };
        // SAFETY: the memory is the owner's, or else the constructor vouches for it while any transfer of it is under way.
        unsafe { Span::new(start_of(self.bytes()), self.len, owner) }
    }

    pub(crate) fn is_scratch(&self) -> bool {
        matches!(*self.shape, Shape::Owned(_))
    }

    /// Lets go of the datatype and of memory that the buffer owns.
    #[inline(always)]
    pub fn release(&mut self) {
        if !matches!(*self.shape, Shape::Dense) {
            *self = Self::EMPTY;
        }
    }

    /// Whether both have the same first byte. Their bases say nothing: with `MPI_BOTTOM` all are null.
    #[inline]
    pub fn aliases(&self, other: &Self) -> bool {
        self.len > 0 && other.len > 0 && self.first_byte() == other.first_byte()
    }

    #[inline(always)]
    fn first_byte(&self) -> *mut u8 {
        self.base.wrapping_offset(self.plan().map_or(0, Plan::first_offset))
    }

    /// A part of a buffer without gaps.
    #[inline(always)]
    pub fn slice(&self, at: usize, len: usize) -> Self {
        if let Shape::Device(device) = &*self.shape {
            return Self::on_device(device.slice(at..at + len));
        }
        assert!(self.dense().is_some() && at + len <= self.len);
        Self { base: self.base.wrapping_add(at), len, shape: self.shape() }
    }

    #[inline]
    pub fn part(&self, range: Range<usize>) -> Self {
        self.slice(range.start, range.len())
    }

    /// A dense copy on the host.
    pub fn to_scratch(&self) -> Result<Self> {
        let copy = Self::scratch(self.len)?;
        copy.copy_from(self, self.len);
        Ok(copy)
    }

    /// Packs the bytes from `at` on into `out`.
    #[inline(always)]
    pub fn read(&self, at: usize, out: &Bytes) {
        assert!(at + out.len() <= self.len);
        let (to, len) = (start_of(out), out.len());
        // SAFETY: the range lies in the buffer, whose memory its constructor vouches for.
        unsafe {
            match &*self.shape {
                Shape::Scattered(plan) => pack_in_cache(plan, self.base, at, to, len),
                Shape::Device(device) => device.read(at, out),
                _ => copy(self.base.add(at), to, len),
            }
        }
    }

    /// Unpacks `bytes` to their places, from `at` on.
    #[inline(always)]
    pub fn write(&self, at: usize, bytes: &Bytes) {
        assert!(at + bytes.len() <= self.len);
        // SAFETY: as in `read`.
        unsafe {
            match &*self.shape {
                Shape::Scattered(plan) => plan.unpack(self.base, at, start_of(bytes), bytes.len()),
                Shape::Device(device) => device.write(at, bytes),
                _ => copy(start_of(bytes), self.base.add(at), bytes.len()),
            }
        }
    }

    /// [`write`](Self::write), for one of the parts that add up to `whole` bytes.
    #[inline]
    pub fn write_part(&self, whole: usize, at: usize, bytes: &Bytes) {
        match self.dense().filter(|_| whole >= BEYOND_CACHES) {
            Some(_) => copy_past_caches(&self.bytes()[at..at + bytes.len()], bytes),
            None => self.write(at, bytes),
        }
    }

    /// Copies the first `len` packed bytes of `from`.
    #[inline(always)]
    pub fn copy_from(&self, from: &Self, len: usize) {
        assert!(len <= self.len && len <= from.len);
        match (self.dense(), from.dense()) {
            (Some(to), Some(from)) if to == from => {}
            // SAFETY: as in `read`, for both buffers.
            (Some(to), Some(from)) => unsafe { copy(from, to, len) },
            // The clones let the callers' buffers stay in registers.
            _ => self.clone().copy_with_gaps(from.clone(), len),
        }
    }

    /// The same where at least one has gaps or is on a GPU, and both hold `len` bytes.
    #[inline(never)]
    fn copy_with_gaps(self, from: Self, len: usize) {
        // SAFETY: as in `read`, for both buffers.
        unsafe {
            match (&*self.shape, &*from.shape) {
                (Shape::Device(_), _) | (_, Shape::Device(_)) => device::copy(self, from, len),
                (Shape::Scattered(to), Shape::Scattered(plan))
                    if self.base == from.base && BiasedArc::ptr_eq(to, plan) => {}
                (Shape::Scattered(to), Shape::Scattered(plan)) => {
                    tutti_datatype::copy(to, self.base, plan, from.base, len)
                }
                (Shape::Scattered(to), _) => to.unpack(self.base, 0, from.base, len),
                (_, Shape::Scattered(plan)) => plan.pack(from.base, 0, self.base, len),
                _ => unreachable!("one of them is not dense"),
            }
        }
    }
}
