//! `MPI_Alloc_mem`: memory that the host's other ranks can map, so that a message from it takes one plain copy.

use crate::endpoint::node;
use crate::info::Info;
use crate::lock::Guarded;
use crate::{Address, Arg, Result};
use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use tutti_sys::arch::CACHE_LINE;
use tutti_sys::segment::address_limit;

/// For when the library is loaded. A forked child then has its own copy of this memory, and can free it.
pub fn install_fork_handlers() {
    tutti_sys::fork::install_handlers();
    crate::lock::hold_during_forks();
}

/// The blocks that came from the ordinary allocator because the shared heap had no room.
static PRIVATE: Guarded<RefCell<BTreeMap<usize, Layout>>> = guarded!(RefCell::new(BTreeMap::new()));

static OF_WINDOWS: Guarded<RefCell<BTreeSet<usize>>> = guarded!(RefCell::new(BTreeSet::new()));

/// Memory that goes with a window, and that the user cannot free.
pub(crate) struct Block(*mut u8);

impl Block {
    pub fn new(size: i64, info: Option<&Rc<Info>>) -> Result<Self> {
        allocate(size, info).inspect(|start| _ = OF_WINDOWS.borrow_mut().insert(start.addr())).map(Self)
    }

    pub fn start(&self) -> *mut u8 {
        self.0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        OF_WINDOWS.borrow_mut().remove(&self.0.addr());
        release(self.0);
    }
}

pub fn allocate(size: i64, info: Option<&Rc<Info>>) -> Result<*mut u8> {
    let len = usize::try_from(size).map_err(|_| error!(Size, "size is {size}, but must not be negative"))?;
    let alignment = alignment(info);
    let shared = node().heap().allocate(len, alignment);
    shared
        .or_else(|| allocate_private(len, alignment))
        .ok_or_else(|| error!(NoMem, "there is no memory for {len} bytes{}", limit_in_words()))
}

/// The end of a sentence that says that memory has run out.
pub(crate) fn limit_in_words() -> String {
    address_limit().map_or(String::new(), |limit| format!("; `ulimit -v` allows {} KiB in all", limit >> 10))
}

pub(crate) fn alignment(info: Option<&Rc<Info>>) -> usize {
    let asked = info.and_then(|info| info.get("mpi_minimum_memory_alignment")?.trim().parse::<usize>().ok());
    asked.filter(|asked| asked.is_power_of_two()).unwrap_or(0).max(CACHE_LINE)
}

fn allocate_private(len: usize, alignment: usize) -> Option<*mut u8> {
    let layout = Layout::from_size_align(len.max(1), alignment).ok()?;
    // SAFETY: the size is not 0.
    let start = Some(tutti_sys::memory::fallibly(|| unsafe { std::alloc::alloc(layout) }))
        .filter(|start| !start.is_null())?;
    PRIVATE.borrow_mut().insert(start.addr(), layout);
    Some(start)
}

pub fn free(base: Arg<Address>) -> Result {
    let start = base.value.pointer();
    let is_windows = OF_WINDOWS.borrow().contains(&start.addr());
    ensure!(!is_windows, Base, "base is {start:p}, the memory of a window, which only MPI_Win_free frees");
    let is_freed = start.is_null() || release(start);
    ensure!(is_freed, Base, "base is {start:p}, which MPI_Alloc_mem did not return, or which has been freed");
    Ok(())
}

/// Frees the block that starts at `start`, if there is one.
fn release(start: *mut u8) -> bool {
    let Some(layout) = PRIVATE.borrow_mut().remove(&start.addr()) else {
        return node().heap().free(start);
    };
    // SAFETY: `allocate_private` made this block with this layout.
    unsafe { std::alloc::dealloc(start, layout) };
    true
}
