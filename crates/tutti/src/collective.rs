//! Collective communication.

use crate::buffer::{Buffer, BufferMut, Derived, Lent, Plain, units};
use crate::comm::Comm;
use crate::entry::{Array, Call, arg, calls, int};
use crate::error::Result;
use crate::op::{self, Op};
use crate::request::{Operation, Request, unless_started};
use tutti_mpi::buffer::Data;
use tutti_mpi::coll::{Layout, even, varied};
use tutti_mpi::{Address, datatype, ensure};
use tutti_tools::check;

/// Runs a collective, which the checker first compares with the other ranks'.
macro_rules! run {
    ($coll:ident => $collective:expr) => {{
        let pending = if check::is_on() {
            use tutti_tools::check::$coll;
            Some(Box::new($collective?.run()?))
        } else {
            None
        };
        use tutti_mpi::$coll;
        $collective?.run()?;
        pending.map_or(Ok(()), |pending| pending.finish())
    }};
}

/// Starts a collective that writes to `data`.
macro_rules! start {
    ($coll:ident $(, $data:ident)? => $collective:expr) => {{
        let pending = if check::is_on() {
            use tutti_tools::check::$coll;
            Some($collective?.start()?)
        } else {
            None
        };
        $(let address = pending.as_ref().map_or($data.address, |it| it.stand_in($data.address));
        let $data = Data { address, ..$data };)?
        use tutti_mpi::$coll;
        let request = $collective?.start().map_err(unless_started)?;
        pending.into_iter().for_each(|pending| pending.follow(request));
        Ok(request)
    }};
}

/// The items of a reduction, which get its result.
struct Operand<'a> {
    data: Data,
    op: tutti_mpi::op::Op,
    _items: Lent<'a>,
    _datatype: Option<Derived>,
}

impl<'a> Operand<'a> {
    #[inline(always)]
    fn new<B: BufferMut + ?Sized>(buffer: &'a mut B, op: impl Op<B::Item>) -> tutti_mpi::Result<Self> {
        ensure!(buffer.stride().is_none(), Buffer, "a reduction needs a buffer without gaps");
        let (items, (unit, units)) = (Lent::to_write("recvbuf", buffer.items_mut())?, units::<B::Item>());
        // A closure gets whole items.
        let whole = (units > 1)
            .then(|| Derived::new(unit, |it| datatype::contiguous(units, it, true)))
            .transpose()?;
        let mut data = items.data();
        data.count.value /= units as i64;
        data.datatype.value = whole.as_ref().map_or(unit, |it| it.0);
        Ok(Self { data, op: op::inner(op), _items: items, _datatype: whole })
    }
}

#[inline(always)]
fn in_place(data: Data) -> Data {
    Data { address: arg("sendbuf", Address::IN_PLACE), ..data }
}

/// A slice as `blocks` equal blocks.
fn equal<'a, T: Plain>(slice: &Lent, blocks: usize) -> tutti_mpi::Result<Layout<'a>> {
    let Data { address, count, datatype } = slice.data();
    let (len, name) = (count.value as usize / units::<T>().1, address.name);
    let fits = blocks == 0 || len.is_multiple_of(blocks);
    ensure!(fits, Count, "{name} has {len} items, which do not make {blocks} equal blocks");
    Ok(even(address, arg("count", count.value.checked_div(blocks as i64).unwrap_or(0)), datatype))
}

/// A slice as blocks of given lengths, which follow each other.
struct Varied {
    data: Data,
    counts: Array<i64>,
    starts: Array<i64>,
}

impl Varied {
    fn new<T: Plain>(slice: &Lent, name: &'static str, lens: &[usize]) -> tutti_mpi::Result<Self> {
        let (data, units) = (slice.data(), units::<T>().1);
        let (len, slice) = (data.count.value as usize / units, data.address.name);
        let total = lens.iter().fold(0, |total: usize, &len| total.saturating_add(len));
        ensure!(total == len, Count, "{slice} has {len} items, but {name} add up to {total}");
        let counts = Vec::from_iter(lens.iter().map(|len| (len * units) as i64));
        let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        Ok(Self { data, counts: Array(name, counts), starts: Array(name, starts) })
    }

    fn layout(&self) -> Layout<'_> {
        varied(self.data.address, &self.counts, &self.starts, self.data.datatype)
    }
}

/// Collectives. Every rank calls them, in the same order.
///
/// A reduction replaces the buffer's items with the result. A slice that has a block for each rank has them in rank order, and
/// they are equally long unless the call takes their lengths. Only the root's is used in a call that has a root.
impl Comm {
    /// Waits until every rank has called it.
    #[track_caller]
    pub fn barrier(&self) -> Result {
        self.collectively(calls::MPI_BARRIER, |comm| run!(coll => coll::barrier(comm)))
    }

    /// Copies the root's items to every other rank.
    #[track_caller]
    pub fn broadcast(&self, buffer: &mut (impl BufferMut + ?Sized), root: usize) -> Result {
        self.collectively(calls::MPI_BCAST, |comm| {
            let buffer = Lent::to_write("buffer", buffer)?;
            run!(coll => coll::bcast(buffer.data(), int(root), comm))
        })
    }

    /// Combines all ranks' items, place by place, and gives every rank the result.
    #[track_caller]
    pub fn allreduce<B: BufferMut + ?Sized>(&self, buffer: &mut B, op: impl Op<B::Item>) -> Result {
        self.collectively(calls::MPI_ALLREDUCE, |comm| {
            let Operand { data, op, .. } = &Operand::new(buffer, op)?;
            run!(coll => coll::allreduce(in_place(*data), data.address, op, comm))
        })
    }

    /// The same with a result at the root alone. The other ranks' items stay as they are.
    #[track_caller]
    pub fn reduce<B: BufferMut + ?Sized>(&self, buffer: &mut B, op: impl Op<B::Item>, root: usize) -> Result {
        self.collectively(calls::MPI_REDUCE, |comm| {
            let Operand { data, op, .. } = &Operand::new(buffer, op)?;
            let (sent, received) = match self.rank() == root {
                true => (in_place(*data), data.address),
                false => (*data, arg("recvbuf", Address::BOTTOM)),
            };
            run!(coll => coll::reduce(sent, received, op, int(root), comm))
        })
    }

    /// Combines the items of the ranks up to this one.
    #[track_caller]
    pub fn scan<B: BufferMut + ?Sized>(&self, buffer: &mut B, op: impl Op<B::Item>) -> Result {
        self.scan_by(calls::MPI_SCAN, true, buffer, op)
    }

    /// Combines the items of the ranks before this one. Those of rank 0 stay as they are.
    #[track_caller]
    pub fn exscan<B: BufferMut + ?Sized>(&self, buffer: &mut B, op: impl Op<B::Item>) -> Result {
        self.scan_by(calls::MPI_EXSCAN, false, buffer, op)
    }

    #[track_caller]
    fn scan_by<B: BufferMut + ?Sized>(
        &self,
        call: Call,
        is_inclusive: bool,
        buffer: &mut B,
        op: impl Op<B::Item>,
    ) -> Result {
        self.collectively(call, |comm| {
            let Operand { data, op, .. } = &Operand::new(buffer, op)?;
            run!(coll => coll::scan(in_place(*data), data.address, op, is_inclusive, comm))
        })
    }

    /// Collects each rank's `own` items in the root's `all`.
    #[track_caller]
    pub fn gather<B: Buffer + ?Sized>(&self, own: &B, all: &mut [B::Item], root: usize) -> Result {
        self.collectively(calls::MPI_GATHER, |comm| {
            let (own, all) = (Lent::to_read("sendbuf", own)?, Lent::to_write("recvbuf", all)?);
            let blocks = equal::<B::Item>(&all, if self.rank() == root { self.size() } else { 0 })?;
            run!(coll => coll::gather(own.data(), blocks, int(root), comm))
        })
    }

    /// Deals the root's `all` out to each rank's `own`.
    #[track_caller]
    pub fn scatter<B: BufferMut + ?Sized>(&self, all: &[B::Item], own: &mut B, root: usize) -> Result {
        self.collectively(calls::MPI_SCATTER, |comm| {
            let (all, own) = (Lent::to_read("sendbuf", all)?, Lent::to_write("recvbuf", own)?);
            let blocks = equal::<B::Item>(&all, if self.rank() == root { self.size() } else { 0 })?;
            run!(coll => coll::scatter(blocks, own.data(), int(root), comm))
        })
    }

    /// Collects each rank's `own` items in every rank's `all`.
    #[track_caller]
    pub fn allgather<B: Buffer + ?Sized>(&self, own: &B, all: &mut [B::Item]) -> Result {
        self.collectively(calls::MPI_ALLGATHER, |comm| {
            let (own, all) = (Lent::to_read("sendbuf", own)?, Lent::to_write("recvbuf", all)?);
            let blocks = equal::<B::Item>(&all, self.size())?;
            run!(coll => coll::allgather(own.data(), blocks, comm))
        })
    }

    /// Gives each rank its block of every rank's `sent`.
    #[track_caller]
    pub fn alltoall<T: Plain>(&self, sent: &[T], received: &mut [T]) -> Result {
        self.collectively(calls::MPI_ALLTOALL, |comm| {
            let (sent, received) = (Lent::to_read("sendbuf", sent)?, Lent::to_write("recvbuf", received)?);
            let (sent, received) = (equal::<T>(&sent, self.size())?, equal::<T>(&received, self.size())?);
            run!(coll => coll::alltoall(sent, received, comm))
        })
    }

    /// A [`gather`](Self::gather) of blocks that have the lengths `lens`.
    #[track_caller]
    pub fn gatherv<B: Buffer + ?Sized>(
        &self,
        own: &B,
        all: &mut [B::Item],
        lens: &[usize],
        root: usize,
    ) -> Result {
        self.collectively(calls::MPI_GATHERV, |comm| {
            let (all, lens) = if self.rank() == root { (all, lens) } else { Default::default() };
            let (own, all) = (Lent::to_read("sendbuf", own)?, Lent::to_write("recvbuf", all)?);
            let blocks = Varied::new::<B::Item>(&all, "lens", lens)?;
            run!(coll => coll::gather(own.data(), blocks.layout(), int(root), comm))
        })
    }

    /// A [`scatter`](Self::scatter) of blocks that have the lengths `lens`.
    #[track_caller]
    pub fn scatterv<B: BufferMut + ?Sized>(
        &self,
        all: &[B::Item],
        lens: &[usize],
        own: &mut B,
        root: usize,
    ) -> Result {
        self.collectively(calls::MPI_SCATTERV, |comm| {
            let (all, lens) = if self.rank() == root { (all, lens) } else { Default::default() };
            let (all, own) = (Lent::to_read("sendbuf", all)?, Lent::to_write("recvbuf", own)?);
            let blocks = Varied::new::<B::Item>(&all, "lens", lens)?;
            run!(coll => coll::scatter(blocks.layout(), own.data(), int(root), comm))
        })
    }

    /// An [`allgather`](Self::allgather) of blocks that have the lengths `lens`.
    #[track_caller]
    pub fn allgatherv<B: Buffer + ?Sized>(&self, own: &B, all: &mut [B::Item], lens: &[usize]) -> Result {
        self.collectively(calls::MPI_ALLGATHERV, |comm| {
            let (own, all) = (Lent::to_read("sendbuf", own)?, Lent::to_write("recvbuf", all)?);
            let blocks = Varied::new::<B::Item>(&all, "lens", lens)?;
            run!(coll => coll::allgather(own.data(), blocks.layout(), comm))
        })
    }

    /// An [`alltoall`](Self::alltoall) of blocks that have the given lengths.
    #[track_caller]
    pub fn alltoallv<T: Plain>(
        &self,
        sent: &[T],
        sent_lens: &[usize],
        received: &mut [T],
        received_lens: &[usize],
    ) -> Result {
        self.collectively(calls::MPI_ALLTOALLV, |comm| {
            let (sent, received) = (Lent::to_read("sendbuf", sent)?, Lent::to_write("recvbuf", received)?);
            let sent = Varied::new::<T>(&sent, "sent_lens", sent_lens)?;
            let received = Varied::new::<T>(&received, "received_lens", received_lens)?;
            run!(coll => coll::alltoall(sent.layout(), received.layout(), comm))
        })
    }

    /// Collects the `own` items of the topology's neighbours in `all`. On a grid they come in the order of the dimensions, the
    /// lower neighbour first. The block of a neighbour that does not exist stays as it is.
    #[track_caller]
    pub fn neighbor_allgather<B: Buffer + ?Sized>(&self, own: &B, all: &mut [B::Item]) -> Result {
        self.collectively(calls::MPI_NEIGHBOR_ALLGATHER, |comm| {
            let (own, all) = (Lent::to_read("sendbuf", own)?, Lent::to_write("recvbuf", all)?);
            let blocks = equal::<B::Item>(&all, self.degrees.0)?;
            run!(coll => coll::neighbor_allgather(own.data(), blocks, comm))
        })
    }

    /// The same with a block of `sent` for each neighbour.
    #[track_caller]
    pub fn neighbor_alltoall<T: Plain>(&self, sent: &[T], received: &mut [T]) -> Result {
        self.collectively(calls::MPI_NEIGHBOR_ALLTOALL, |comm| {
            let (sent, received) = (Lent::to_read("sendbuf", sent)?, Lent::to_write("recvbuf", received)?);
            let (sent, received) =
                (equal::<T>(&sent, self.degrees.1)?, equal::<T>(&received, self.degrees.0)?);
            run!(coll => coll::neighbor_alltoall(sent, received, comm))
        })
    }

    /// Starts a [`barrier`](Self::barrier).
    #[track_caller]
    pub fn ibarrier(&self) -> Result<Request<'_, ()>> {
        let handle = self.collectively(calls::MPI_IBARRIER, |comm| start!(coll => coll::barrier(comm)))?;
        Ok(Request::new(Operation::new(handle, self), ()))
    }

    /// Starts a [`broadcast`](Self::broadcast). The request gives the items back.
    #[track_caller]
    pub fn ibroadcast<T: Plain>(&self, mut items: Vec<T>, root: usize) -> Result<Request<'_, Vec<T>>> {
        let handle = self.collectively(calls::MPI_IBCAST, |comm| {
            let data = Lent::to_write("buffer", &mut items)?.data();
            start!(coll, data => coll::bcast(data, int(root), comm))
        })?;
        Ok(Request::new(Operation::new(handle, self), items))
    }

    /// Starts an [`allreduce`](Self::allreduce). The request gives the result.
    #[track_caller]
    pub fn iallreduce<T: Plain>(&self, mut items: Vec<T>, op: impl Op<T>) -> Result<Request<'_, Vec<T>>> {
        let handle = self.collectively(calls::MPI_IALLREDUCE, |comm| {
            let &Operand { data, ref op, .. } = &Operand::new(&mut items, op)?;
            start!(coll, data => coll::allreduce(in_place(data), data.address, op, comm))
        })?;
        Ok(Request::new(Operation::new(handle, self), items))
    }
}
