//! One-sided communication.
//!
//! A window whose ranks can all map each other's memory is *mapped*: an origin does the work itself, with loads, stores
//! and atomics. In any other window the origin sends active messages (`channel`), and the target does the work (`serve`).

mod access;
mod active;
mod arguments;
mod assertions;
mod attached;
mod bulk;
mod channel;
mod control;
mod create;
mod device;
mod direct;
mod epoch;
mod faults;
mod fence;
mod hints;
mod lock_queue;
mod lock_tree;
mod parts;
mod passive;
mod pieces;
mod place;
mod progress_thread;
mod queries;
mod rdma;
mod serve;
mod update;
mod wire;

pub use access::Issued;
pub use access::ONE;
pub use assertions::Assertions;
pub(crate) use bulk::landed;
pub use control::LockType;
pub use create::{allocate, allocate_shared, create, create_dynamic};
pub use place::{At, at};
pub use progress_thread::frames_served;
pub(crate) use serve::serve;

use crate::arg::PROC_NULL;
use crate::attr::{Attributes, Keyval, Value};
use crate::endpoint::node;
use crate::group::{Group, Process};
use crate::hold::Held;
use crate::sparse::Sparse;
use crate::table::Registry;
use crate::{Handle, Object, Result, errhandler, world};
use attached::Attached;
use channel::LastFrames;
use control::{Control, Guards};
use epoch::{Epoch, Permit};
use fence::Fences;
use lock_queue::LockQueue;
use parts::{Parts, Trait};
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{CStr, CString};
use std::rc::Rc;
use tutti_engine::Context;
use tutti_sys::segment::Mapping;
use tutti_transport::{Common, Need, RdmaAddress, Region};

static WINDOWS: Registry<Win> = registry!(Win);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flavor {
    Create,
    Allocate,
    Dynamic,
    Shared,
}

pub struct Win {
    handle: Handle,
    flavor: Flavor,
    group: Rc<Group>,
    rank: usize,
    base: Cell<*mut u8>,
    /// This rank's lines of [`Control`], if others could map them.
    control: Cell<*mut u8>,
    size: i64,
    /// Not yet known while the window is being made, when it may have to serve others already.
    members: OnceCell<Members>,
    /// Each is made on first use.
    targets: Sparse<Target>,
    blocks: RefCell<Vec<crate::memory::Block>>,
    /// The memory of a shared window: this rank's view of all of it, and in the first rank its place in the segment.
    shared: OnceCell<(Mapping, Option<Common>)>,
    attached: Attached,
    /// Where a fabric finds this rank's memory, once an origin has asked.
    rdma_start: OnceCell<Option<RdmaAddress>>,

    epoch: Cell<Epoch>,
    fences: Fences,
    /// The ranks in the group of `MPI_Win_start`, or those that `MPI_Win_lock_all` has locked so far.
    opened: RefCell<Vec<usize>>,
    /// The ranks in the group of `MPI_Win_post` that have yet to complete, while that epoch is open.
    exposed: RefCell<Option<Vec<usize>>>,
    /// The ranks that may not have carried out all that was sent to them.
    unsettled: RefCell<Vec<usize>>,
    /// This rank's lock, if the window is not mapped.
    queue: RefCell<LockQueue>,

    /// Only if the job tolerates failures.
    seat: OnceCell<crate::recovery::Seat>,
    name: RefCell<CString>,
    /// The displacement unit, the flavour and the model, where an attribute's value can point.
    attribute_values: [Cell<i32>; 3],
    pub hints: hints::Hints,
    pub errhandler: errhandler::Slot,
    pub attributes: Attributes,
}

struct Members {
    context: Context,
    is_mapped: bool,
    parts: Parts,
    /// In a shared window, where the first part starts, and the multiple at which each does.
    layout: Option<(*mut u8, usize)>,
}

/// One rank's part of the window, as an origin sees it.
struct Target {
    rank: usize,
    process: Process,
    /// Its handle for the window.
    window: Handle,
    size: usize,
    unit: i64,
    /// The process whose memory `region` describes: this one in a shared window, which it maps whole.
    holder: Process,
    /// Only this process's own memory has an address here.
    region: Region,
    control: Region,
    /// With the address, once the target has been asked for it.
    located: OnceCell<Option<Region>>,
    is_on_device: bool,
    /// What opens its memory, if that is on a GPU of this host.
    ipc_handle: OnceCell<Box<tutti_gpu::IpcHandle>>,
    mapped: Cell<Option<Mapped>>,
    permit: Cell<Permit>,
    frames: LastFrames,
    rdma: rdma::Rdma,
}

/// How far operations must have got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completion {
    /// The origin's buffers may be used.
    Local,
    /// The target has carried them out.
    Remote,
}

/// A target's memory in this process's address space.
#[derive(Clone, Copy)]
struct Mapped {
    base: *mut u8,
    guards: Guards,
}

impl Object for Win {
    #[inline(always)]
    fn registry() -> &'static Registry<Self> {
        &WINDOWS
    }
}

/// Ends the job, since a window is served where no error can be returned.
#[cold]
fn cannot_locate<T>(error: tutti_engine::Error) -> T {
    crate::report::fail_inside(&error.into())
}

impl Members {
    /// Where a part of a shared window starts.
    fn base_of(&self, rank: usize) -> Option<*mut u8> {
        let (start, step) = self.layout?;
        let is_null = step > 1 && self.parts.of(rank).size == 0;
        Some(if is_null { std::ptr::null_mut() } else { start.wrapping_add(self.parts.total(rank, step)) })
    }
}

impl Target {
    /// The addresses of its memory and of its `Control`.
    fn addresses(&self, need: Need) -> Option<(*mut u8, *mut u8)> {
        let base = node()
            .map(self.holder, self.region, self.size, need)
            .or((self.size == 0).then(std::ptr::null_mut));
        base.zip(node().map(self.process, self.control, Guards::bytes_for(self.size), need))
    }

    #[cold]
    fn map(&self) -> Result<Mapped> {
        let (base, control) = self.addresses(Need::Required).ok_or_else(|| {
            let limit = crate::memory::limit_in_words();
            error!(NoMem, "there is no address space for the window of rank {}{limit}", self.rank)
        })?;
        // SAFETY: the target made them there, and keeps them until every rank has freed the window.
        let mapped = Mapped { base, guards: unsafe { Guards::at(control.cast::<Control>(), self.size) } };
        self.mapped.set(Some(mapped));
        Ok(mapped)
    }
}

impl Win {
    #[inline(always)]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn group(&self) -> &Rc<Group> {
        &self.group
    }

    /// The null handle has a name too.
    pub fn name_of(win: Option<&Rc<Self>>) -> CString {
        win.map_or(c"MPI_WIN_NULL".into(), |win| win.name.borrow().clone())
    }

    pub fn set_name(&self, name: &CStr) {
        self.name.replace(name.into());
    }

    #[inline(always)]
    fn members(&self) -> &Members {
        self.members.get().expect("the user has the handle only once the window is made")
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn target(&self, name: &str, rank: i32) -> Result<Option<&Target>> {
        match self.targets.get(rank as u32 as usize) {
            None => self.first_use(name, rank),
            known => Ok(known),
        }
    }

    #[cold]
    fn first_use(&self, name: &str, rank: i32) -> Result<Option<&Target>> {
        if rank == PROC_NULL {
            return Ok(None);
        }
        let last = self.group.size() - 1;
        ensure!(
            rank as u32 as usize <= last,
            Rank,
            "{name} is {rank}, but the window has the ranks 0 to {last}"
        );
        Ok(Some(self.target_at(rank as usize)))
    }

    #[inline(always)]
    fn target_at(&self, rank: usize) -> &Target {
        #[cold]
        fn add(win: &Win, rank: usize) -> &Target {
            win.targets.insert(rank, win.new_target(win.members(), rank))
        }
        self.targets.get(rank).unwrap_or_else(|| add(self, rank))
    }

    fn new_target(&self, members: &Members, rank: usize) -> Target {
        let (part, process, is_own) = (members.parts.of(rank), self.group.process(rank), rank == self.rank);
        let [region, control] = part.heap_offsets.map(|heap_offset| Region { address: 0, heap_offset });
        let base = members.base_of(rank).or(is_own.then(|| self.base.get()));
        let here = |start: *mut u8| Region { address: start.expose_provenance(), heap_offset: None };
        let unshared = Mapped { base: self.base.get(), guards: Guards::unshared() };
        Target {
            rank,
            process,
            window: part.window,
            size: if self.flavor == Flavor::Dynamic { isize::MAX as usize } else { part.size },
            unit: part.unit,
            holder: if base.is_some() { world::process() } else { process },
            region: base.map_or(region, here),
            control: if is_own { here(self.control.get()) } else { control },
            located: OnceCell::new(),
            is_on_device: part.has(Trait::OnDevice),
            ipc_handle: OnceCell::new(),
            mapped: Cell::new((is_own && !members.is_mapped).then_some(unshared)),
            permit: Cell::new(Permit::None),
            frames: Default::default(),
            rdma: rdma::Rdma::new(self.flavor, process, part.has(Trait::OnDevice)),
        }
    }

    /// The target's memory, or `None` if it is reached by messages.
    #[inline(always)]
    fn mapped(&self, target: &Target) -> Result<Option<Mapped>> {
        match target.mapped.get() {
            None if self.members().is_mapped => target.map().map(Some),
            mapped => Ok(mapped),
        }
    }

    /// The size, displacement unit and address of a rank's memory. The size is 0 if it cannot be mapped.
    pub fn shared_query(&self, rank: i32) -> Result<(usize, i64, *mut u8)> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "win is dynamic, and has no memory to share");
        let first_with_memory = || self.target_at(self.members().parts.first_with_memory().unwrap_or(0));
        let target = self.target("rank", rank)?.unwrap_or_else(first_with_memory);
        let base = match self.mapped(target)? {
            Some(mapped) => Some(mapped.base),
            None => node()
                .map(target.holder, target.region, target.size, Need::Required)
                .inspect(|_| self.note_queried(target)),
        };
        Ok((base.map_or(0, |_| target.size), target.unit, base.unwrap_or_default()))
    }

    /// `flavors` (created, allocated, dynamic, shared) and `unified` are the ABI's values.
    pub fn attribute(&self, key: &Rc<Keyval>, flavors: [i32; 4], unified: i32) -> Result<Option<Value>> {
        let show = |index: usize, value: i32| {
            self.attribute_values[index].set(value);
            Value {
                pointer: self.attribute_values[index].as_ptr().expose_provenance(),
                integer: Some(value.into()),
            }
        };
        Ok(Some(match key.handle() {
            Keyval::WIN_BASE => Value::pointer(self.base.get().expose_provenance()),
            Keyval::WIN_SIZE => {
                Value { pointer: (&raw const self.size).expose_provenance(), integer: Some(self.size) }
            }
            Keyval::WIN_DISP_UNIT => {
                let unit = self.members().parts.of(self.rank).unit;
                let too_large =
                    |_| error!(ValueTooLarge, "the displacement unit is {unit}, more than an int holds");
                show(0, unit.try_into().map_err(too_large)?)
            }
            Keyval::WIN_CREATE_FLAVOR => show(1, flavors[self.flavor as usize]),
            Keyval::WIN_MODEL => show(2, unified),
            _ => return self.attributes.get(self.handle, key),
        }))
    }
}
