//! Finding out where a buffer is.

use crate::context::Context;
use crate::driver::{self, Address, Attribute, Driver, Handle, output};
use crate::gdrcopy::GdrCopy;
use crate::ipc::Exports;
use crate::memory::Memory;
use crate::{Error, Options, Result};
use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use tutti_datatype::Plan;

/// No page holds memory of both kinds.
const PAGE: usize = 4096;
/// The least that the driver takes of the address space at a time.
const GRANULE: usize = 2 << 20;
/// So many runs are looked up one by one, as a structure of several variables has.
const FEW_RUNS: usize = 16;

/// What all contexts use.
pub struct Shared {
    pub driver: Driver,
    pub gdrcopy: GdrCopy,
    pub(crate) exports: RefCell<Exports>,
    pub options: Options,
}

/// The devices that the program uses. None is started that it has not started itself.
pub struct Gpus {
    shared: &'static Shared,
    contexts: RefCell<Vec<Rc<Context>>>,
}

#[derive(Clone)]
pub struct Allocation {
    pub range: Range<Address>,
    /// No other allocation of this process ever has it.
    pub id: usize,
    /// From `cuMemAlloc`: neither managed, nor of a pool, nor mapped by the program. Only that is shared or pinned.
    pub is_plain: bool,
}

impl Allocation {
    pub fn at(driver: &Driver, address: Address) -> Result<Self> {
        use Attribute::*;
        let [start, len, id, is_managed, is_shareable] =
            driver.attributes([RangeStart, RangeSize, BufferId, IsManaged, IsLegacyIpcCapable], address)?;
        Ok(Self { range: start..start + len, id, is_plain: is_managed == 0 && is_shareable != 0 })
    }

    fn holds(&self, span: &Range<Address>) -> bool {
        self.range.start <= span.start && span.end <= self.range.end
    }

    #[cold]
    fn overrun(&self, span: &Range<Address>) -> Error {
        let (Range { start, end }, len) = (span, self.range.len());
        Error::Layout(format!(
            "covers {start:#x} to {end:#x}, but its allocation on the GPU has only {len} bytes, at {:#x}",
            self.range.start
        ))
    }
}

impl Gpus {
    /// `None` if the library at `path` is too old. `warn` gets what the user should hear of.
    pub fn new(path: &Path, options: Options, warn: fn(&str)) -> Option<Self> {
        let (driver, gdrcopy) =
            (Driver::open(path.as_os_str()).ok()?, GdrCopy::new(options.gdrcopy.clone(), warn));
        Some(Self {
            shared: Box::leak(Box::new(Shared { driver, gdrcopy, exports: RefCell::default(), options })),
            contexts: RefCell::default(),
        })
    }

    /// The `len` packed bytes at `base`, all within `span`, unless they are the host's. Pinned memory is the host's.
    ///
    /// # Safety
    /// The memory is lent for as long as the result is used.
    pub unsafe fn locate(
        &self,
        base: Address,
        len: usize,
        plan: Option<&Rc<Plan>>,
        span: Range<Address>,
    ) -> Result<Option<Memory>> {
        let (first, last) = (span.start, span.end.wrapping_sub(1));
        // SAFETY: the caller's contract.
        let by_runs = |plan| unsafe { self.locate_runs(base, plan, 0..len) };
        if !self.is_on_device(first)? {
            let Some(plan) = plan.filter(|_| first / PAGE != last / PAGE) else { return Ok(None) };
            let may_enclose = span.len() > GRANULE && plan.runs(0, len).nth(FEW_RUNS).is_none();
            return if may_enclose || self.is_on_device(last)? { by_runs(plan) } else { Ok(None) };
        }
        let allocation = Allocation::at(&self.shared.driver, first)?;
        let is_whole = allocation.holds(&span);
        match plan {
            Some(plan) if !is_whole => by_runs(plan),
            // A program that maps memory itself may put allocations end to end.
            None if !is_whole && (allocation.is_plain || !self.is_on_device(last)?) => {
                Err(allocation.overrun(&span))
            }
            _ => {
                let (context, allocation) = (self.context_of(first)?, is_whole.then_some(allocation));
                Ok(Some(Memory::new(context, base, len, plan.cloned(), allocation)))
            }
        }
    }

    /// The same for data that may be anywhere, of which only `part` will be used. Each run is looked at.
    ///
    /// # Safety
    /// As for [`Self::locate`].
    pub unsafe fn locate_runs(
        &self,
        base: Address,
        plan: &Rc<Plan>,
        part: Range<usize>,
    ) -> Result<Option<Memory>> {
        let (mut found, mut is_whole, mut host_page) = (None::<(Allocation, _)>, true, None);
        let runs = || {
            plan.runs(part.start, part.len()).map(|(offset, len)| {
                let start = base.wrapping_add_signed(offset);
                start..start.saturating_add(len)
            })
        };
        for run @ Range { start, .. } in runs() {
            if found.as_ref().is_some_and(|(allocation, _)| allocation.holds(&run)) {
                continue;
            }
            if Some(start / PAGE) == host_page || !self.is_on_device(start)? {
                host_page = Some(start / PAGE);
                continue;
            }
            let allocation = Allocation::at(&self.shared.driver, start)?;
            // Blocks of two allocations that lie end to end make one run.
            if !allocation.holds(&run) && !self.is_on_device(run.end - 1)? {
                return Err(allocation.overrun(&run));
            }
            is_whole &= found.is_none() && allocation.holds(&run);
            found = Some((allocation, self.context_of(start)?));
        }
        let Some((allocation, context)) = found else { return Ok(None) };
        // The driver takes whatever it does not know for the host's memory, and would fault on it.
        if host_page.is_some() {
            for run in runs() {
                if !self.is_on_device(run.start)? && !is_readable(run.start) {
                    return Err(allocation.overrun(&run));
                }
            }
        }
        let allocation = (is_whole && host_page.is_none()).then_some(allocation);
        Ok(Some(Memory::new(context, base, part.end, Some(plan.clone()), allocation)))
    }

    fn is_on_device(&self, address: Address) -> Result<bool> {
        match self.shared.driver.attributes([Attribute::MemoryType, Attribute::IsManaged], address) {
            Ok([kind, is_managed]) => Ok(kind == driver::MEMORYTYPE_DEVICE || is_managed != 0),
            // A driver that is broken, or is shutting down, must not stop a program that uses only the host.
            Err(_) if is_readable(address) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether the processor would fault on it. Managed memory is on a device, and yet within reach.
    pub fn is_out_of_reach(&self, address: Address) -> Result<bool> {
        Ok(self.is_on_device(address)? && !is_readable(address))
    }

    /// Gives up the pinned pages, and the memory of other processes, which may free it from then on.
    pub fn unmap_all(&self) {
        self.shared.gdrcopy.unpin_all();
        for context in self.contexts.borrow().iter().filter(|context| context.is_alive()) {
            context.unmap(|_| true);
        }
    }

    /// Also waits for `cudaMemcpy` and `cudaMemset`, which programs take to have ended when they return.
    fn context_of(&self, address: Address) -> Result<Rc<Context>> {
        use Attribute::*;
        let driver = &self.shared.driver;
        let [handle, ordinal, is_synchronous] =
            driver.attributes([Context, DeviceOrdinal, SyncMemops], address)?;
        let context = self.context(if handle == 0 { self.handle_for(ordinal as c_int)? } else { handle })?;
        if is_synchronous == 0 {
            // SAFETY: the attribute is an unsigned integer. Memory that the program has mapped does not take it.
            context.enter(|driver| unsafe {
                let marked = driver.cuPointerSetAttribute(&1, SyncMemops, address);
                marked.or_else(|_| driver.cuStreamSynchronize(driver::STREAM_LEGACY))
            })?;
        }
        Ok(context)
    }

    /// For memory that belongs to a device and to no context: the thread's if that is on the device, or the primary one.
    fn handle_for(&self, ordinal: c_int) -> Result<Handle> {
        let driver = &self.shared.driver;
        // SAFETY: each call writes one value.
        unsafe {
            let device = output(|device| driver.cuDeviceGet(device, ordinal))?;
            let current = output(|context| driver.cuCtxGetCurrent(context))?;
            if current != 0 && output(|device| driver.cuCtxGetDevice(device)).is_ok_and(|it| it == device) {
                return Ok(current);
            }
            output(|context| driver.cuDevicePrimaryCtxRetain(context, device))
        }
    }

    fn context(&self, handle: Handle) -> Result<Rc<Context>> {
        let mut contexts = self.contexts.borrow_mut();
        contexts.retain(|context| context.handle != handle || context.is_alive());
        match contexts.iter().find(|context| context.handle == handle) {
            Some(context) => Ok(context.clone()),
            None => Ok(contexts.push_mut(Context::new(self.shared, handle)?).clone()),
        }
    }
}

/// The kernel reads the new signal mask before it looks at what to do with it.
fn is_readable(address: Address) -> bool {
    // SAFETY: there is no action -1, so the call changes nothing.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address & !7, 0usize, 8usize) };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
