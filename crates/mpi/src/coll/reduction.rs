//! The collectives that compute.

use super::blocks::{aliased, count_at};
use super::call::{Call, call, role};
use crate::arg::List;
use crate::buffer::{self, Buffer, Data, check_count};
use crate::coll_tag::{Intent, Kind};
use crate::comm::Comm;
use crate::datatype::Committed;
use crate::op::Op;
use crate::{Address, Arg, Handle, Input, Result};
use tutti_collective::{Allreduce, Operands, Reduce, ReduceScatter, Reduction, Role, Scan};
use tutti_sys::arc::BiasedArc;

/// A buffer's address, and its count. There is none where it is insignificant.
type Side = Option<(Arg<Address>, Arg<i64>)>;

#[inline(always)]
fn operands(sent: Side, received: Side, datatype: Arg<Handle>, op: &Op, comm: &Comm) -> Result<Operands> {
    if sent.is_none() && received.is_none() {
        return Ok(Operands { reduction: Reduction::NOTHING, input: Buffer::EMPTY, output: Buffer::EMPTY });
    }
    let count = |side: Side| side.map_or(Ok(0), |(_, count)| check_count(count));
    let (output_count, input_count) = (count(received)?, count(sent)?);
    let element = &Committed::get(datatype)?;
    let recvbuf = received.map(|(address, _)| address);
    let in_place =
        recvbuf.filter(|_| sent.is_some_and(|(it, _)| it.value == Address::IN_PLACE) && !comm.is_inter());
    let output = match recvbuf {
        Some(address) => buffer::of_type(address, 0, output_count, element)?,
        None => Buffer::EMPTY,
    };
    let input = match in_place.or(sent.map(|(address, _)| address)) {
        Some(address) => buffer::of_type(address, 0, input_count, element)?,
        None => Buffer::EMPTY,
    };
    if input.aliases(&output) && in_place.is_none() {
        return Err(aliased("sendbuf"));
    }
    Ok(Operands { reduction: op.on(element, datatype.value)?, input, output })
}

#[inline(always)]
fn intent(kind: Kind, operands: &Operands, op: &Op) -> Intent {
    Intent::new(kind, operands.input.len()).by(op)
}

#[inline(always)]
pub fn allreduce<'a>(
    sent: Data,
    recvbuf: Arg<Address>,
    op: &Op,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, Allreduce>> {
    let operands =
        operands(Some((sent.address, sent.count)), Some((recvbuf, sent.count)), sent.datatype, op, comm)?;
    call(comm, intent(Kind::Allreduce, &operands, op), Allreduce(operands))
}

#[inline(always)]
pub fn reduce<'a>(
    sent: Data,
    recvbuf: Arg<Address>,
    op: &Op,
    root: i32,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, Reduce>> {
    let role = role(root, comm)?;
    let input = (!comm.is_inter() || matches!(role, Role::Member(_))).then_some((sent.address, sent.count));
    let operands =
        operands(input, (role == Role::Root).then_some((recvbuf, sent.count)), sent.datatype, op, comm)?;
    call(comm, intent(Kind::Reduce, &operands, op).at(root, comm.is_inter()), Reduce(operands, role))
}

/// How many elements each rank gets of a reduce-scatter.
pub enum Shares<'a> {
    Even(Arg<i64>),
    Varied(&'a dyn Input<i64>),
}

impl Shares<'_> {
    /// Lets `see` have each rank's count in turn, and gives their sum.
    #[inline(always)]
    pub fn counts(self, comm: &Comm, mut see: impl FnMut(usize)) -> Result<i64> {
        if let Self::Varied(counts) = self {
            counts.expect(comm.size())?;
        }
        let mut total = 0i64;
        for rank in 0..comm.size() {
            let count = match self {
                Self::Even(count) => check_count(count)?,
                Self::Varied(counts) => count_at(counts, rank)?,
            };
            let sum = total.checked_add(count as i64);
            total = sum.ok_or_else(|| error!(Count, "the counts add up to more than any memory holds"))?;
            see(count);
        }
        Ok(total)
    }
}

#[inline(always)]
pub fn reduce_scatter<'a>(
    [sendbuf, recvbuf]: [Arg<Address>; 2],
    shares: Shares,
    datatype: Arg<Handle>,
    op: &Op,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, ReduceScatter>> {
    let (mut starts, mut end) = (List::new(), 0);
    starts.push(0);
    let total = shares.counts(comm, |count| {
        end += count;
        starts.push(end);
    })?;
    let own = starts[comm.rank() + 1] - starts[comm.rank()];
    let side = |address, value| Some((address, Arg { name: "recvcounts", value }));
    let operands = operands(side(sendbuf, total), side(recvbuf, own as i64), datatype, op, comm)?;
    let unit = if operands.input.is_empty() { 0 } else { operands.reduction.unit() };
    starts.iter_mut().for_each(|start| *start *= unit);
    call(comm, intent(Kind::ReduceScatter, &operands, op), ReduceScatter { operands, starts })
}

#[inline(always)]
pub fn scan<'a>(
    sent: Data,
    recvbuf: Arg<Address>,
    op: &Op,
    is_inclusive: bool,
    comm: &'a BiasedArc<Comm>,
) -> Result<Call<'a, Scan>> {
    comm.ensure_intra("comm")?;
    let has_result = is_inclusive || comm.rank() > 0;
    // A buffer that is passed twice is refused on rank 0 too, or that rank would go on alone.
    let is_twice = sent.address.value == recvbuf.value && recvbuf.value != Address::BOTTOM;
    let received = (has_result || sent.is_in_place() || is_twice).then_some((recvbuf, sent.count));
    let mut operands = operands(Some((sent.address, sent.count)), received, sent.datatype, op, comm)?;
    if !has_result {
        operands.output = Buffer::EMPTY;
    }
    call(
        comm,
        intent(if is_inclusive { Kind::Scan } else { Kind::Exscan }, &operands, op),
        Scan { operands, is_inclusive },
    )
}

#[inline(always)]
pub fn reduce_local(data: Data, inoutbuf: Arg<Address>, op: &Op) -> Result {
    let count = check_count(data.count)?;
    let element = &Committed::get(data.datatype)?;
    let operands = Operands {
        reduction: op.on(element, data.datatype.value)?,
        input: buffer::of_type(data.address, 0, count, element)?,
        output: buffer::of_type(inoutbuf, 0, count, element)?,
    };
    ensure!(!operands.input.aliases(&operands.output), Buffer, "inbuf and inoutbuf are the same memory");
    Ok(operands.reduce_locally()?)
}
