//! Copies straight to and from the device memory of another process on this host.

use crate::Result;
use crate::context::Context;
use crate::driver::{self, Address, Driver, IpcHandle, output};
use crate::memory::{Direction, Memory};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

/// Memory that its owner has freed stays taken while it is mapped. So a mapping goes once its owner has freed this much
/// since the mapping was last used, which is therefore the most that is held in vain.
const FREED_LIMIT: usize = 256 << 20;

/// The allocation's start, length and id, the data's offset in it, [`Exports::freed`], and the driver's handle.
pub type Ticket = [usize; 13];

/// The allocations that this process has opened to others.
#[derive(Default)]
pub(crate) struct Exports {
    by_id: BTreeMap<usize, (Range<Address>, IpcHandle)>,
    /// The bytes of all that have been found to be freed.
    freed: usize,
}

impl Exports {
    /// A program frees in order to allocate again, so a new allocation is the time to look for those that are gone.
    fn forget_freed(&mut self, driver: &Driver) {
        let gone = self.by_id.extract_if(.., |&id, (range, _)| !driver.still_has(id, range.start));
        self.freed += gone.map(|(_, (range, _))| range.len()).sum::<usize>();
    }
}

/// The allocation of the current context that holds `address`, and what opens it.
pub(crate) fn share(driver: &Driver, address: Address) -> Result<(Range<Address>, IpcHandle)> {
    let (mut start, mut len, mut handle) = (0, 0, IpcHandle([0; _]));
    // SAFETY: each call writes values of those types.
    unsafe {
        driver.cuMemGetAddressRange_v2(&mut start, &mut len, address)?;
        driver.cuIpcGetMemHandle(&mut handle, start)?;
    }
    Ok((start..start + len, handle))
}

/// Data that another process can fetch for as long as this is kept.
pub struct Export {
    pub ticket: Ticket,
    _memory: Memory,
}

pub(crate) struct Mapping {
    owner: u32,
    id: usize,
    /// Where the allocation is in its owner.
    range: Range<Address>,
    /// Where it is here, unless the driver has refused it.
    start: Option<Address>,
    /// What its owner had freed when it was last used.
    freed: usize,
}

/// The one that was used last comes last.
pub(crate) type Mappings = RefCell<Vec<Mapping>>;

impl Memory {
    /// The data where it lies if the driver can share that, and otherwise a packed copy.
    pub fn export(&self) -> Option<Export> {
        self.context.shared.options.shares_memory.then_some(())?;
        let memory = if self.is_shareable()? { self.clone() } else { self.to_scratch(self.len)? };
        Some(Export { ticket: memory.ticket()?, _memory: memory })
    }

    /// `None` if it lies in several allocations.
    fn is_shareable(&self) -> Option<bool> {
        Some(self.allocation.as_ref()?.is_plain && self.plan().is_none())
    }

    /// What opens the data to other processes where it lies, if the driver can share it.
    pub fn ticket(&self) -> Option<Ticket> {
        (self.context.shared.options.shares_memory && self.is_shareable()?).then_some(())?;
        let (shared, id) = (self.context.shared, self.allocation.as_ref()?.id);
        let exports = &mut *shared.exports.borrow_mut();
        if !exports.by_id.contains_key(&id) {
            exports.forget_freed(&shared.driver);
            exports.by_id.insert(id, self.context.enter(|driver| share(driver, self.base)).ok()?);
        }
        let ((range, handle), mut ticket) = (&exports.by_id[&id], Ticket::default());
        ticket[..5].copy_from_slice(&[range.start, range.len(), id, self.base - range.start, exports.freed]);
        bytemuck::cast_slice_mut(&mut ticket[5..]).copy_from_slice(&handle.0);
        Some(ticket)
    }

    /// Packs this memory into the bytes `part` of what the process `owner` has shared, or unpacks those into it, and
    /// tells whether that worked.
    ///
    /// # Safety
    /// The owner has shared that much, and lends it until this returns.
    pub unsafe fn copy_with(
        &self,
        direction: Direction,
        owner: u32,
        ticket: &Ticket,
        part: Range<usize>,
    ) -> bool {
        let (context, &[_, _, _, offset, ..]) = (&self.context, ticket);
        let start = context.shared.options.shares_memory.then(|| context.map(owner, ticket)).flatten();
        let worked = start.is_some_and(|start| {
            // SAFETY: the caller's contract, and the mapping is this context's.
            unsafe { self.transfer(direction, start + offset + part.start, part.len()) }.is_ok()
        });
        let mut excess = context.mappings.borrow().len().saturating_sub(context.shared.options.kept_mappings);
        context.unmap(|_| excess.checked_sub(1).inspect(|&fewer| excess = fewer).is_some());
        worked
    }
}

impl Context {
    fn map(&self, owner: u32, &[start, len, id, _, freed, ref handle @ ..]: &Ticket) -> Option<Address> {
        let known = self.mappings.borrow().iter().position(|it| (it.owner, it.id) == (owner, id));
        if let Some(index) = known {
            let mut mappings = self.mappings.borrow_mut();
            mappings[index..].rotate_left(1);
            let mapping = mappings.last_mut()?;
            mapping.freed = mapping.freed.max(freed);
            return mapping.start;
        }
        // What lay at these addresses has been freed, and the driver will not map them twice.
        let range = start..start + len;
        let overlaps = |it: &Mapping| it.range.start < range.end && range.start < it.range.end;
        self.unmap(|it| it.owner == owner && (overlaps(it) || it.freed + FREED_LIMIT <= freed));
        let (handle, flags) = (IpcHandle(bytemuck::cast(*handle)), driver::IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        let open = || {
            // SAFETY: the call writes one word.
            self.enter(|driver| output(|start| unsafe { driver.cuIpcOpenMemHandle_v2(start, handle, flags) }))
        };
        // The driver maps more than the allocation, so a stale neighbour may be in the way too.
        let reopen = |_| {
            self.unmap(|it| it.owner == owner && it.start.is_some());
            open()
        };
        let start = open().or_else(reopen).ok();
        self.mappings.borrow_mut().push(Mapping { owner, id, range, start, freed });
        start
    }

    pub(crate) fn unmap(&self, mut is_chosen: impl FnMut(&Mapping) -> bool) {
        for start in self.mappings.borrow_mut().extract_if(.., |it| is_chosen(it)).filter_map(|it| it.start) {
            // SAFETY: it is open, and no work uses it. A failure costs only address space.
            self.enter(|driver| unsafe { driver.cuIpcCloseMemHandle(start) }).ok();
        }
    }
}
