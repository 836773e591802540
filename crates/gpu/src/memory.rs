//! Data on a device, as a stream of packed bytes.

use crate::allocation::Allocation;
use crate::context::{BLOCK, Context, Lane, Spare, TABLE};
use crate::direction::Direction;
use crate::driver::{Address, Handle};
use crate::error::Result;
use crate::kernels::{self, Kernel, Row};
use crate::pending::Remedy;
use crate::queue::Queue;
use crate::shared::{GpuId, Tenancy};
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use tutti_datatype::reduce::Operation;
use tutti_datatype::{Named, Plan, StridedRun};
use tutti_sys::arc::BiasedArc;

/// The kernels count in 32 bits.
const LAUNCH_LIMIT: usize = 1 << 30;
/// Beyond these, waiting for a turn on the GPU is faster than doing without: the bytes that go to the host and back, the strided
/// runs, of which each is a call of the driver's, and their runs.
const LONGEST_BOUNCE: usize = 2 << 20;
const MOST_STRIDED_RUNS: usize = 8;
const MOST_RUNS: usize = 1 << 16;

/// A clone is the same memory.
#[derive(Clone)]
pub struct Memory {
    pub(crate) context: Arc<Context>,
    pub(crate) base: Address,
    pub(crate) len: usize,
    /// `None` if there are no gaps.
    plan: Option<BiasedArc<Plan>>,
    /// The one that holds all the data, if one does. Otherwise a kernel may not be able to reach it all.
    pub(crate) allocation: Option<Allocation>,
    /// `None` for the program's memory.
    pub(crate) spare: Option<Arc<Spare>>,
    /// Where it lies, which for another process's memory need not be the context's GPU.
    pub(crate) gpu: Option<GpuId>,
    /// Keeps another process's memory mapped.
    pub(crate) lease: Option<Arc<dyn Any + Send + Sync>>,
    /// Tells `Gpus::settle_again` that memory which needs it is in use.
    _remedy: Option<Arc<Remedy>>,
}

impl Memory {
    pub(crate) fn new(
        context: Arc<Context>,
        base: Address,
        len: usize,
        plan: Option<BiasedArc<Plan>>,
        allocation: Option<Allocation>,
        remedy: Option<Arc<Remedy>>,
    ) -> Self {
        Self {
            gpu: context.gpu,
            context,
            base,
            len,
            plan,
            allocation,
            spare: None,
            lease: None,
            _remedy: remedy,
        }
    }

    /// `None` if processes do not take turns on it.
    pub fn gpu(&self) -> Option<GpuId> {
        self.gpu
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
        self.in_spare(self.context.spare(len)?, len)
    }

    fn in_spare(&self, spare: Spare, len: usize) -> Option<Self> {
        let (base, context) = (spare.start, self.context.clone());
        let allocation = Some(Allocation::at(&context.shared.driver, base).ok()?);
        Some(Self { spare: Some(Arc::new(spare)), ..Self::new(context, base, len, None, allocation, None) })
    }

    /// A copy of the first `len` bytes without gaps, if the device can make one.
    pub fn to_scratch(&self, len: usize) -> Option<Self> {
        self.to_spare(self.context.spare(len)?, len)
    }

    /// The same in a spare of this context that has room for them.
    pub(crate) fn to_spare(&self, spare: Spare, len: usize) -> Option<Self> {
        let copy = self.in_spare(spare, len)?;
        self.transfer(Direction::Pack, &copy, len).ok().map(|()| copy)
    }

    /// Whether one kernel can work on both.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.context, &other.context) && self.allocation.is_some() && other.allocation.is_some()
    }

    /// Moves the first `len` bytes to or from `packed`, which is as for [`Self::start_on_device`].
    pub(crate) fn transfer(&self, direction: Direction, packed: &Self, len: usize) -> Result {
        let mut lane = self.context.lane()?;
        // SAFETY: the lane is waited for, at the latest as it is dropped.
        unsafe { self.start_on_device(&mut lane, direction, packed, len) }.and_then(|()| lane.wait())
    }

    /// Starts to move the first `len` bytes to or from `packed`, which has no gaps. If this memory has some, both are of one context.
    ///
    /// A copy within a GPU is work for its multiprocessors. A process that would have to wait for its turn on them copies to
    /// the lane's block and back instead.
    ///
    /// # Safety
    /// Both memories are kept until the lane is idle.
    pub(crate) unsafe fn start_on_device(
        &self,
        lane: &mut Lane,
        direction: Direction,
        packed: &Self,
        len: usize,
    ) -> Result {
        assert!(packed.plan.is_none() && len <= packed.len);
        let (from, to) = if direction == Direction::Pack { (self, packed) } else { (packed, self) };
        let bounces = len <= LONGEST_BOUNCE
            && self.gpu == packed.gpu
            && self.context.tenancy() == Tenancy::Later
            && [from, to].iter().all(|it| it.few_strided_runs(&(0..len)).is_some());
        let bounce = |at: usize| {
            let part = at..len.min(at + BLOCK);
            // SAFETY: the part fits the block, and the lane's stream orders the block's uses.
            unsafe {
                from.start_without_turn(lane, Direction::Pack, &part, lane.block)?;
                to.start_without_turn(lane, Direction::Unpack, &part, lane.block)
            }
        };
        if bounces && (0..len).step_by(BLOCK).try_for_each(bounce).is_some() {
            return Ok(());
        }
        // SAFETY: the caller's contract.
        unsafe { self.start(lane, direction, 0..len, packed.base) }
    }

    /// Starts to move `part` of the stream to or from pinned memory.
    ///
    /// # Safety
    /// As for [`Self::start`].
    pub(crate) unsafe fn start_with_pinned(
        &self,
        lane: &mut Lane,
        direction: Direction,
        part: Range<usize>,
        pinned: Address,
    ) -> Result {
        let is_shared = self.context.tenancy() != Tenancy::Alone;
        // SAFETY: the caller's contract.
        unsafe {
            if is_shared && self.start_without_turn(lane, direction, &part, pinned).is_some() {
                return Ok(());
            }
            self.start(lane, direction, part, pinned)
        }
    }

    /// The same with no work for the multiprocessors, if that can be done. Copying all again makes up for a failure.
    ///
    /// # Safety
    /// As for [`Self::start`].
    unsafe fn start_without_turn(
        &self,
        lane: &Lane,
        direction: Direction,
        part: &Range<usize>,
        pinned: Address,
    ) -> Option<()> {
        // SAFETY: the caller's contract.
        unsafe { self.copy_strided_runs(lane.queue(), direction, self.few_strided_runs(part)?, pinned) }.ok()
    }

    fn few_strided_runs(&self, part: &Range<usize>) -> Option<Vec<StridedRun>> {
        let few: Vec<_> = self.strided_runs(part).take(MOST_STRIDED_RUNS + 1).collect();
        let is_quick = few.len() <= MOST_STRIDED_RUNS
            && few.iter().all(|it| it.count == 1 || it.stride >= it.width as isize)
            && few.iter().map(|it| it.count).sum::<usize>() <= MOST_RUNS;
        (is_quick && self.allocation.is_some()).then_some(few)
    }

    pub(crate) fn strided_runs(&self, part: &Range<usize>) -> impl Iterator<Item = StridedRun> + use<'_> {
        assert!(part.end <= self.len);
        let whole = (self.plan.is_none() && !part.is_empty())
            .then(|| StridedRun::run(part.start as isize, part.len()));
        self.plan().map(|plan| plan.strided_runs(part.start, part.len())).into_iter().flatten().chain(whole)
    }

    /// Moves some of this memory's strided runs to or from the pinned memory at `packed`, without a kernel.
    ///
    /// # Safety
    /// As for [`Queue::copy`].
    pub(crate) unsafe fn copy_strided_runs(
        &self,
        queue: Queue,
        direction: Direction,
        strided_runs: impl IntoIterator<Item = StridedRun>,
        mut packed: Address,
    ) -> Result {
        let avoids_turns = direction == Direction::Unpack && self.context.tenancy() != Tenancy::Alone;
        for it in strided_runs {
            let address = |index| self.base.wrapping_add_signed(it.run_offset(index));
            let (pitch, is_whole) = (it.stride.max(0) as usize, self.allocation.is_some());
            // SAFETY: the caller's contract, and the runs are the memory's.
            unsafe {
                if is_whole && it.count > 1 && pitch > it.width {
                    let [to, from] = direction.order((address(0), pitch), (packed, it.width));
                    queue.copy_rows(to, from, it.width, it.count)?;
                } else if is_whole && avoids_turns && (it.count == 1 || pitch == it.width) {
                    queue.upload_without_turn(address(0), packed, it.size())?;
                } else {
                    (0..it.count).try_for_each(|index| {
                        self.copy_run(queue, direction, address(index), packed + index * it.width, it.width)
                    })?;
                }
            }
            packed += it.size();
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Queue::copy`].
    unsafe fn copy_run(
        &self,
        queue: Queue,
        direction: Direction,
        run: Address,
        packed: Address,
        len: usize,
    ) -> Result {
        let mut at = 0;
        while at < len {
            let step = self.within_allocation(run + at, len - at)?;
            let [to, from] = direction.order(run + at, packed + at);
            // SAFETY: the caller's contract.
            unsafe { queue.copy(to, from, step) }?;
            at += step;
        }
        Ok(())
    }

    /// Starts to move `part` of the stream to or from `packed`.
    ///
    /// # Safety
    /// `packed` has that many bytes, which the context can reach, and which are left alone until the lane is idle again.
    unsafe fn start(
        &self,
        lane: &mut Lane,
        direction: Direction,
        part: Range<usize>,
        packed: Address,
    ) -> Result {
        assert!(part.end <= self.len);
        // SAFETY: the caller's contract, and the runs are the memory's.
        let copy = |lane: &Lane, run, packed, len| unsafe {
            self.copy_run(lane.queue(), direction, run, packed, len)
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

    /// How much of a run one copy may take: allocations that lie end to end make one run, but need a copy each.
    fn within_allocation(&self, run: Address, len: usize) -> Result<usize> {
        if self.allocation.is_some() {
            return Ok(len);
        }
        let range = Allocation::at(&self.context.shared.driver, run)?.range;
        Ok(if range.contains(&run) { len.min(range.end - run) } else { len })
    }

    /// Hands the strided runs of the plan to a kernel, a table at a time. Copying all again makes up for a failure.
    ///
    /// # Safety
    /// As for [`Self::start`].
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
            for strided_run in
                plan.strided_runs(at, LAUNCH_LIMIT.min(part.end - at)).take(TABLE / size_of::<Row>())
            {
                let (address, stride) =
                    (self.base.wrapping_add_signed(strided_run.offset), strided_run.stride as usize);
                rows.push(kernels::row(address, stride, len, strided_run.width));
                (len, bits) = (len + strided_run.size(), bits | address | stride | strided_run.width);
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
            lane.queue().copy(table, pinned, size_of_val(rows)).ok().map(|()| table)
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
