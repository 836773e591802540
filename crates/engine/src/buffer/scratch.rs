//! Temporary memory.

use super::copy::copy_bytes;
use crate::error::{Error, ErrorKind, Result};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::ops::RangeInclusive;
use tutti_sys::memory::fallibly;
use tutti_transport::{Bytes, bytes_at};

type Memory = SmallVec<[Cell<MaybeUninit<u128>>; 8]>;

/// `malloc` may give blocks of these lengths back to the system at once, and their page faults cost more than the collective
/// that uses them. So a thread keeps the latest few.
const SPARE_LENS: RangeInclusive<usize> = 32 << 10..=256 << 10;
const SPARES: usize = 2;

thread_local!(static KEPT: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) });

/// Temporary memory, aligned for any predefined type, to be written before it is read. A little needs no allocation.
pub struct Scratch {
    memory: Memory,
    len: usize,
}

impl Scratch {
    #[inline]
    pub fn new(len: usize) -> Result<Self> {
        let items = len.div_ceil(size_of::<u128>());
        let mut memory = if SPARE_LENS.contains(&len) { take_spare(items) } else { Memory::new() };
        if items > memory.inline_size() && fallibly(|| memory.try_reserve_exact(items)).is_err() {
            return Err(Error::new(
                ErrorKind::NoMemory,
                format_args!("there is no memory for a temporary buffer of {len} bytes"),
            ));
        }
        Ok(Self { memory, len })
    }

    pub fn copy_of(bytes: &Bytes) -> Result<Self> {
        let copy = Self::new(bytes.len())?;
        copy_bytes(&copy, bytes);
        Ok(copy)
    }
}

#[inline(never)]
fn take_spare(items: usize) -> Memory {
    let take =
        |kept: &RefCell<Vec<Memory>>| kept.borrow_mut().extract_if(.., |it| it.capacity() >= items).next();
    KEPT.try_with(take).ok().flatten().unwrap_or_default()
}

#[inline(never)]
fn keep_spare(memory: &mut Memory) {
    let keep = |kept: &RefCell<Vec<Memory>>| {
        let kept = &mut *kept.borrow_mut();
        kept.insert(0, std::mem::take(memory));
        kept.truncate(SPARES);
    };
    // A thread that is ending keeps none.
    KEPT.try_with(keep).ok();
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if SPARE_LENS.contains(&self.len) {
            keep_spare(&mut self.memory);
        }
    }
}

impl std::ops::Deref for Scratch {
    type Target = Bytes;

    #[inline]
    fn deref(&self) -> &Bytes {
        let start = self.memory.as_ptr().cast_mut().cast::<u8>();
        // SAFETY: that many bytes are reserved, and are cells. For all that the compiler knows, the assembly has written them, so a
        // read that comes too early gives stale bytes and is not undefined.
        unsafe {
            std::arch::asm!("/* {} */", in(reg) start, options(nostack, preserves_flags));
            bytes_at(start, self.len)
        }
    }
}
