//! Data on a device, as a stream of packed bytes.

use crate::Result;
use crate::context::{BLOCK, Context, Lane, Spare, TABLE};
use crate::driver::{Address, Handle};
use crate::kernels::{self, Kernel, Row};
use crate::locate::Allocation;
use crate::pipeline::Pipeline;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use tutti_datatype::reduce::Operation;
use tutti_datatype::{Named, Plan};

/// The kernels count in 32 bits.
const LAUNCH_LIMIT: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Pack,
    Unpack,
}

/// A clone is the same memory.
#[derive(Clone)]
pub struct Memory {
    pub(crate) context: Rc<Context>,
    pub(crate) base: Address,
    pub(crate) len: usize,
    /// `None` if there are no gaps.
    plan: Option<Rc<Plan>>,
    /// The one that holds all the data, if one does. Otherwise a kernel may not be able to reach it all.
    pub(crate) allocation: Option<Allocation>,
    _spare: Option<Rc<Spare>>,
}

impl Memory {
    pub(crate) fn new(
        context: Rc<Context>,
        base: Address,
        len: usize,
        plan: Option<Rc<Plan>>,
        allocation: Option<Allocation>,
    ) -> Self {
        Self { context, base, len, plan, allocation, _spare: None }
    }

    /// Where its offsets count from, and its packed length.
    pub fn place(&self) -> (usize, usize) {
        (self.base, self.len)
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    /// Only for memory without gaps.
    pub fn slice(&self, part: Range<usize>) -> Self {
        assert!(self.plan.is_none() && part.end <= self.len);
        Self { base: self.base + part.start, len: part.len(), ..self.clone() }
    }

    /// Memory of the library's own on the same device, if it can be had.
    pub fn scratch(&self, len: usize) -> Option<Self> {
        let spare = self.context.spare(len)?;
        let (base, context) = (spare.start, self.context.clone());
        let allocation = Some(Allocation::at(&context.shared.driver, base).ok()?);
        Some(Self { context, base, len, plan: None, allocation, _spare: Some(Rc::new(spare)) })
    }

    /// A copy of the first `len` bytes without gaps, if the device can make one.
    pub fn to_scratch(&self, len: usize) -> Option<Self> {
        let copy = self.scratch(len)?;
        // SAFETY: the copy has that many bytes.
        unsafe { self.transfer(Direction::Pack, copy.base, len) }.ok().map(|()| copy)
    }

    /// Packs the bytes from `at` on into `out`.
    pub fn read(&self, at: usize, out: &[Cell<u8>]) -> Result {
        if self.context.shared.gdrcopy.copy(self, Direction::Pack, at, out) {
            return Ok(());
        }
        Pipeline::new(self.clone(), at..at + out.len()).read(at, out)
    }

    /// Unpacks `bytes` to their places, from `at` on.
    pub fn write(&self, at: usize, bytes: &[Cell<u8>]) -> Result {
        if self.context.shared.gdrcopy.copy(self, Direction::Unpack, at, bytes) {
            return Ok(());
        }
        Pipeline::new(self.clone(), at..at + bytes.len()).write(at, bytes)
    }

    /// Copies the first `len` packed bytes of `from`, by way of the host only if the device cannot.
    pub fn copy_from(&self, from: &Self, len: usize) -> Result {
        assert!(len <= self.len && len <= from.len);
        if self.copy_on_device(from, len).is_some() {
            return Ok(());
        }
        let [mut source, mut destination] = [from, self].map(|memory| Pipeline::new(memory.clone(), 0..len));
        let passing = vec![Cell::new(0); len.min(BLOCK)];
        (0..len).step_by(BLOCK).try_for_each(|at| {
            let piece = &passing[..BLOCK.min(len - at)];
            source.read(at, piece).and_then(|()| destination.write(at, piece))
        })
    }

    fn copy_on_device(&self, from: &Self, len: usize) -> Option<()> {
        // SAFETY: the side without gaps has `len` bytes, and a kernel gets only memory of its own context.
        unsafe {
            match (&self.plan, &from.plan) {
                (None, None) => self.transfer(Direction::Unpack, from.base, len).ok(),
                (_, None) if self.is_beside(from) => self.transfer(Direction::Unpack, from.base, len).ok(),
                (None, _) if self.is_beside(from) => from.transfer(Direction::Pack, self.base, len).ok(),
                (_, Some(_)) => self.copy_on_device(&from.to_scratch(len)?, len),
                (Some(_), None) => {
                    let near = self.scratch(len)?;
                    near.copy_on_device(from, len)?;
                    self.transfer(Direction::Unpack, near.base, len).ok()
                }
            }
        }
    }

    /// Whether one kernel can work on both.
    fn is_beside(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.context, &other.context) && self.allocation.is_some() && other.allocation.is_some()
    }

    /// Moves the first `len` bytes to or from `packed`.
    ///
    /// # Safety
    /// As for [`Self::start`].
    pub(crate) unsafe fn transfer(&self, direction: Direction, packed: Address, len: usize) -> Result {
        let mut lane = self.context.lane()?;
        // SAFETY: the caller's contract.
        unsafe { self.start(&mut lane, direction, 0..len, packed) }.and_then(|()| lane.wait())
    }

    /// Starts to move `part` of the stream to or from `packed`, on a lane that is idle.
    ///
    /// # Safety
    /// `packed` has that many bytes, which the context can reach, and which are left alone until the lane is idle again.
    pub(crate) unsafe fn start(
        &self,
        lane: &mut Lane,
        direction: Direction,
        part: Range<usize>,
        packed: Address,
    ) -> Result {
        assert!(part.end <= self.len);
        // SAFETY: the caller's contract, and the runs are the memory's.
        let copy = |lane: &Lane, run: Address, packed: Address, len: usize| unsafe {
            match direction {
                _ if len == 0 => Ok(()),
                Direction::Pack => lane.copy(packed, run, len),
                Direction::Unpack => lane.copy(run, packed, len),
            }
        };
        let Some(plan) = &self.plan else { return copy(lane, self.base + part.start, packed, part.len()) };
        // SAFETY: as above.
        if self.allocation.is_some() && unsafe { self.launch(lane, direction, plan, &part, packed) }.is_some()
        {
            return Ok(());
        }
        let mut next = packed;
        plan.runs(part.start, part.len()).try_for_each(|(offset, len)| {
            next += len;
            copy(lane, self.base.wrapping_add_signed(offset), next - len, len)
        })
    }

    /// Hands the combs of the plan to a kernel, a table at a time. Copying all again makes up for a failure.
    unsafe fn launch(
        &self,
        lane: &mut Lane,
        direction: Direction,
        plan: &Plan,
        part: &Range<usize>,
        mut packed: Address,
    ) -> Option<()> {
        let (mut at, mut rows) = (part.start, Vec::new());
        while at < part.end {
            let (mut len, mut bits) = (0, packed);
            rows.clear();
            for comb in plan.combs(at, LAUNCH_LIMIT.min(part.end - at)).take(TABLE / size_of::<Row>()) {
                let (address, stride) = (self.base.wrapping_add_signed(comb.offset), comb.stride as usize);
                rows.push(kernels::row(address, stride, len, comb.width));
                (len, bits) = (len + comb.size(), bits | address | stride | comb.width);
            }
            let unit = 1 << (bits | kernels::WIDEST_MOVE).trailing_zeros();
            let kernel = self.context.kernel(Kernel::Move(unit))?;
            let table = if rows.len() > 1 { self.upload(lane, &rows)? } else { 0 };
            let ([address, stride, sizes], packs) = (rows[0], usize::from(direction == Direction::Pack));
            let parameters = [len / unit, packed, packs, address, stride, sizes, table, rows.len()];
            // SAFETY: the caller's contract, and `unit` divides every address and length.
            unsafe { lane.launch(kernel, len / unit, parameters) }.ok()?;
            (at, packed) = (at + len, packed + len);
        }
        Some(())
    }

    /// Every thread searches the table, which would be slow in the host's memory.
    fn upload(&self, lane: &mut Lane, rows: &[Row]) -> Option<Address> {
        lane.wait().ok()?;
        lane.table = lane.table.take().or_else(|| self.context.spare(TABLE));
        let (pinned, table) = (lane.block + BLOCK, lane.table.as_ref()?.start);
        // SAFETY: the lane is idle, and both places hold a table.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<Row>(pinned).copy_from(rows.as_ptr(), rows.len());
            lane.copy(table, pinned, size_of_val(rows)).ok().map(|()| table)
        }
    }

    /// An operation for this memory, for `other` and for scratch memory beside them, if the device can do it there.
    pub fn reducer(&self, other: &Self, operation: Operation, named: Named) -> Option<Reducer> {
        let (kernel, unit) = (Kernel::reduction(operation, named)?, named.scalar().size());
        let suits = |memory: &Self| memory.plan.is_none() && memory.base.is_multiple_of(unit);
        let kernel =
            (suits(self) && suits(other) && self.is_beside(other)).then(|| self.context.kernel(kernel))??;
        Some(Reducer { kernel, unit })
    }
}

#[derive(Clone, Copy)]
pub struct Reducer {
    kernel: Handle,
    unit: usize,
}

impl Reducer {
    /// Sets `out` to `lefts[0] op (lefts[1] op ... right)`. It may be `right`, or the last of `lefts`.
    pub fn fold(&self, out: &Memory, lefts: &[Memory], right: &Memory) -> Result {
        let (lane, mut right) = (out.context.lane()?, right);
        for left in lefts.iter().rev() {
            let suits = |it: &Memory| {
                it.len == out.len
                    && it.plan.is_none()
                    && it.base.is_multiple_of(self.unit)
                    && it.is_beside(out)
            };
            assert!([out, left, right].into_iter().all(suits));
            for at in (0..out.len).step_by(LAUNCH_LIMIT) {
                let count = LAUNCH_LIMIT.min(out.len - at) / self.unit;
                // SAFETY: three aligned ranges of that length in the kernel's context.
                unsafe {
                    lane.launch(self.kernel, count, [count, out.base + at, left.base + at, right.base + at])
                }?;
            }
            right = out;
        }
        lane.wait()
    }
}
