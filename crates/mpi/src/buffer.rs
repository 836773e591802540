//! The arguments that describe a buffer, and their checks.

pub use crate::arg::check_count;
pub use tutti_engine::buffer::{Buffer, Scratch, copy_bytes, device, pieces};

use crate::datatype::{Committed, Datatype, Named, Planned};
use crate::{Address, Arg, Handle, Object, Result, lock};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tutti_datatype::{Plan, TypeMap};
use tutti_sys::arc::BiasedArc;
use tutti_transport::start_of;

/// No data can lie below this address, so a buffer that starts there came from a null pointer.
pub const NULL_PAGE: usize = 4096;

/// Whether a thread serves calls that are enqueued on streams, and takes the object lock for the tools' sake. Relaxed: it is set
/// before any stream waits for that thread.
pub(crate) static STREAMS_NEED_LOCK: AtomicBool = AtomicBool::new(false);

/// The three arguments that describe a buffer, not yet checked: they may be insignificant on this rank.
#[derive(Clone, Copy)]
pub struct Data {
    pub address: Arg<Address>,
    pub count: Arg<i64>,
    pub datatype: Arg<Handle>,
}

#[inline(always)]
pub fn data(address: Arg<Address>, count: Arg<i64>, datatype: Arg<Handle>) -> Data {
    Data { address, count, datatype }
}

impl Data {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.address.value == Address::IN_PLACE
    }

    #[inline(always)]
    pub fn check(self) -> Result<Buffer> {
        let count = check_count(self.count)?;
        of_type(self.address, 0, count, &Committed::get(self.datatype)?)
    }
}

/// The type map of a datatype that may be used in communication.
#[inline(always)]
pub fn committed_map(datatype: Arg<Handle>) -> Result<Rc<TypeMap>> {
    let object = Datatype::get(datatype)?;
    object.ensure_committed(datatype.name)?;
    Ok(object.map().clone())
}

/// `count` elements that start `offset` bytes after `address`.
#[inline(always)]
pub fn of_type(address: Arg<Address>, offset: isize, count: usize, datatype: &Committed) -> Result<Buffer> {
    let (named, len) = match datatype {
        Committed::Planned(it) => return of_plan(address, offset, count, &it.plan, &it.true_bounds),
        &Committed::Plain(named, size) => (named, count.saturating_mul(size)),
    };
    if len == 0 {
        return Ok(Buffer::EMPTY);
    }
    if is_unusual(address.value, len)
        && let Some(on_device) = check_unusual_of(named, address.name, address.value, offset, count)?
    {
        return Ok(*on_device);
    }
    // SAFETY: the contract of `Address`.
    Ok(unsafe { Buffer::from_raw(address.value.pointer().wrapping_offset(offset), len) })
}

/// The same for a type that need not be committed.
pub fn of_map(address: Arg<Address>, offset: isize, count: usize, map: &TypeMap) -> Result<Buffer> {
    of_plan(address, offset, count, map.plan(), &map.true_bounds())
}

#[inline(always)]
fn of_plan(
    address: Arg<Address>,
    offset: isize,
    count: usize,
    plan: &BiasedArc<Plan>,
    true_bounds: &Range<isize>,
) -> Result<Buffer> {
    let len = count.saturating_mul(plan.size());
    if len == 0 {
        return Ok(Buffer::EMPTY);
    }
    let base = address.value.pointer().wrapping_offset(offset);
    if is_unusual(address.value, len)
        && let Some(on_device) = check_unusual(address.name, address.value, offset, count, plan, true_bounds)?
    {
        return Ok(*on_device);
    }
    // SAFETY: the contract of `Address`.
    Ok(unsafe {
        match plan.dense(count) {
            Some(first) => Buffer::from_raw(base.wrapping_offset(first), len),
            None => Buffer::from_plan(base, len, Some(plan.clone())),
        }
    })
}

/// The special addresses are the last two and 0, so one compare finds them and the null page. The other finds a length that is
/// too great, and a process that may have a GPU.
#[inline(always)]
fn is_unusual(address: Address, len: usize) -> bool {
    address.pointer().addr().wrapping_add(2) < NULL_PAGE + 2 || (len | device::alarm()) > isize::MAX as usize
}

#[cold]
#[inline(never)]
fn check_unusual_of(
    named: Named,
    name: &str,
    address: Address,
    offset: isize,
    count: usize,
) -> Result<Option<Box<Buffer>>> {
    let datatype = Planned::get(Arg { name: "datatype", value: Datatype::predefined(named) })?;
    check_unusual(name, address, offset, count, &datatype.plan, &datatype.true_bounds)
}

/// Gives the buffer if it is on a GPU. The box keeps the caller's own buffer in registers.
#[cold]
#[inline(never)]
fn check_unusual(
    name: &str,
    address: Address,
    offset: isize,
    count: usize,
    plan: &BiasedArc<Plan>,
    true_bounds: &Range<isize>,
) -> Result<Option<Box<Buffer>>> {
    let (size, first) = (plan.size(), offset.wrapping_add(true_bounds.start) as usize);
    let fits = count.saturating_mul(size) <= isize::MAX as usize;
    ensure!(fits, Count, "{name} would hold {count} elements of {size} bytes, more than any memory");
    ensure!(address != Address::IN_PLACE, Buffer, "{name} is MPI_IN_PLACE, which is not allowed here");
    ensure!(
        address != Address::AUTOMATIC,
        Buffer,
        "{name} is MPI_BUFFER_AUTOMATIC, which is not allowed here"
    );
    ensure!(
        address != Address::BOTTOM || first >= NULL_PAGE,
        Buffer,
        "{name} is a null pointer, but should hold {} bytes",
        count * size
    );
    let number = address.pointer().addr();
    ensure!(
        number >= NULL_PAGE || first.wrapping_add(number) >= NULL_PAGE,
        Buffer,
        "{name} is the number {number}, where a pointer is needed: pass the variable's address"
    );
    let (base, reach) =
        (address.pointer().wrapping_offset(offset).expose_provenance(), reach(count, plan, true_bounds));
    let span = base.wrapping_add_signed(reach.start)..base.wrapping_add_signed(reach.end);
    let is_absolute = address == Address::BOTTOM;
    // SAFETY: the contract of `Address`.
    Ok(beside_streams(|| unsafe { device::locate(name, base, is_absolute, count, plan, span) })?
        .map(Box::new))
}

/// For work that may wait for the GPU's default stream, and so for a call that is enqueued there.
#[cold]
fn beside_streams<R>(work: impl FnOnce() -> R + Send) -> R {
    if STREAMS_NEED_LOCK.load(Relaxed) { lock::unlocked(work) } else { work() }
}

/// For a call that sets a persistent request's buffers to work: the program may have copied to them since it named them.
#[inline(always)]
pub(crate) fn await_copies() {
    if tutti_gpu::watch::has_found_driver() {
        beside_streams(device::await_copies);
    }
}

/// The offsets that the data of `count` elements lies between. There is at least one.
fn reach(count: usize, plan: &Plan, true_bounds: &Range<isize>) -> Range<isize> {
    let last = plan.extent().saturating_mul(count as isize - 1);
    true_bounds.start.saturating_add(last.min(0))..true_bounds.end.saturating_add(last.max(0))
}

/// One value of the user's that comes with no datatype.
pub fn of_value(address: Arg<Address>, len: usize) -> Result<Buffer> {
    let is_special = [Address::BOTTOM, Address::IN_PLACE, Address::AUTOMATIC].contains(&address.value);
    ensure!(
        !is_special,
        Arg,
        "{} is a null pointer or a constant, but should hold {len} bytes",
        address.name
    );
    ensure_on_host(address.name, address.value.pointer().addr())?;
    // SAFETY: the contract of `Address`.
    Ok(unsafe { Buffer::from_raw(address.value.pointer(), len) })
}

/// For an argument that only the processor reads or writes.
#[inline(always)]
pub fn ensure_on_host(name: &str, address: usize) -> Result {
    ensure!(!device::is_out_of_reach(name, address)?, Arg, "{name} is on a GPU, but must be on the host");
    Ok(())
}

/// Temporary memory of the host for elements with their gaps, aligned as the user's own buffers are.
pub struct Image {
    pub base: *mut u8,
    pub buffer: Buffer,
    _memory: Box<Scratch>,
}

impl Image {
    /// There is at least one element.
    pub fn new(count: usize, map: &TypeMap) -> Result<Self> {
        let Range { start, end } = reach(count, map.plan(), &map.true_bounds());
        let lowest = start & !(align_of::<u128>() as isize - 1);
        let memory = Box::new(Scratch::new((end - lowest) as usize)?);
        let (base, plan) = (start_of(&memory).wrapping_offset(-lowest), Some(map.plan().clone()));
        // SAFETY: every element lies in `memory`, which is kept with the buffer.
        let buffer = unsafe { Buffer::from_plan(base, count * map.size(), plan) };
        Ok(Self { base, buffer, _memory: memory })
    }
}
