//! Copies straight to and from the device memory of another process on this host.

use crate::context::Context;
use crate::driver::{self, Address, IpcHandle, output};
use crate::memory::{Direction, Memory};
use std::cell::RefCell;
use std::ops::Range;

/// The allocation's start, length and id, the data's offset in it, and the driver's handle.
pub type Ticket = [usize; 12];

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
        let (mut start, mut len, mut handle) = (0, 0, IpcHandle([0; _]));
        // SAFETY: each call writes values of those types.
        let exported = self.context.enter(|driver| unsafe {
            driver.cuMemGetAddressRange_v2(&mut start, &mut len, self.base)?;
            driver.cuIpcGetMemHandle(&mut handle, start)
        });
        exported.ok()?;
        let mut ticket = Ticket::default();
        ticket[..4].copy_from_slice(&[start, len, self.allocation.as_ref()?.id, self.base - start]);
        bytemuck::cast_slice_mut(&mut ticket[4..]).copy_from_slice(&handle.0);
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
    fn map(&self, owner: u32, &[start, len, id, _, ref handle @ ..]: &Ticket) -> Option<Address> {
        let known = self.mappings.borrow().iter().position(|it| (it.owner, it.id) == (owner, id));
        if let Some(index) = known {
            let mut mappings = self.mappings.borrow_mut();
            mappings[index..].rotate_left(1);
            return mappings.last()?.start;
        }
        // What lay at these addresses has been freed, and the driver will not map them twice.
        let range = start..start + len;
        self.unmap(|it| it.owner == owner && it.range.start < range.end && range.start < it.range.end);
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
        self.mappings.borrow_mut().push(Mapping { owner, id, range, start });
        start
    }

    pub(crate) fn unmap(&self, mut is_chosen: impl FnMut(&Mapping) -> bool) {
        for start in self.mappings.borrow_mut().extract_if(.., |it| is_chosen(it)).filter_map(|it| it.start) {
            // SAFETY: it is open, and no work uses it. A failure costs only address space.
            self.enter(|driver| unsafe { driver.cuIpcCloseMemHandle(start) }).ok();
        }
    }
}
