//! The operations: their checks, and the choice between doing them here and asking the target.

use super::arguments::{check_made_of, predefined, update_for};
use super::attached::not_attached;
use super::bulk;
use super::channel::Channel;
use super::place::{At, Place, at, outside};
use super::rdma;
use super::update::{PIECE, Update, with_packed};
use super::{Epoch, Flavor, Mapped, Permit, Target, Win};
use crate::buffer::{Buffer, Data, check_count, data};
use crate::datatype::{Committed, Datatype};
use crate::op::Op;
use crate::progress::until;
use crate::request::{self, Work};
use crate::{Address, Arg, Error, Handle, Object, Result, recovery};
use std::rc::Rc;
use tutti_datatype::Class;
use tutti_datatype::reduce::Operation;
use tutti_sys::remote::Direction;

/// An operation that has been started. It names the target if the origin's buffer may still be in use.
pub struct Issued<'a>(pub(super) Option<&'a Target>);

impl Issued<'_> {
    const OVER: Self = Self(None);

    pub fn request(self, win: &Rc<Win>) -> Result<Handle> {
        let Some(target) = self.0 else {
            recovery::poll_if_due();
            return match win.ensure_whole() {
                Ok(()) => request::publish(crate::endpoint::EndpointId::PRIMARY, Work::Sent, win.handle),
                broken => request::spawn(async { broken.into() }, win.handle),
            };
        };
        let (channel, number, rank) = (Channel::to(target.process), target.frames.fetched.get(), target.rank);
        let (process, access) = (target.process, target.rdma.last.get());
        let is_over = move || (channel.has_confirmed(number) && rdma::is_done(process, access)).then_some(());
        let (answered, owner) = (until(channel.waking_target(is_over)), win.clone());
        let fetch = async move {
            answered.await;
            owner.report_refusal(owner.target_at(rank)).into()
        };
        request::spawn(fetch, win.handle)
    }
}

impl Win {
    #[inline(always)]
    pub fn put(&self, origin: Data, at: At) -> Result<Issued<'_>> {
        let origin = at.check(origin)?;
        let Some(mut place) = self.locate(at)? else { return Ok(Issued::OVER) };
        ensure_fits(("origin", origin.len()), ("target", place.len))?;
        place.len = origin.len();
        place.note_traffic(place.len, 0);
        if let Some(mapped) = self.mapping_for(&place)? {
            place.memory(mapped).copy_from(&origin, origin.len());
        } else if self.start_whole(Direction::Write, &place, &origin) {
            return Ok(Issued(Some(place.target)));
        } else if !self.copy_on_host(Direction::Write, &place, &origin) {
            return Ok(self.ask(&place, Update::PUT, [&origin, &Buffer::EMPTY]));
        }
        Ok(Issued::OVER)
    }

    #[inline(always)]
    pub fn get(&self, origin: Data, at: At) -> Result<Issued<'_>> {
        let origin = at.check(origin)?;
        let Some(place) = self.locate(at)? else { return Ok(Issued::OVER) };
        ensure_fits(("target", place.len), ("origin", origin.len()))?;
        place.note_traffic(0, place.len);
        if let Some(mapped) = self.mapping_for(&place)? {
            let memory = place.memory(mapped);
            origin.copy_from(&memory, memory.len());
        } else if self.start_whole(Direction::Read, &place, &origin) {
            return Ok(Issued(Some(place.target)));
        } else if !self.copy_on_host(Direction::Read, &place, &origin) {
            return Ok(self.ask(&place, Update::GET, [&Buffer::EMPTY, &origin]));
        }
        Ok(Issued::OVER)
    }

    /// With a `result`, the target's values are fetched before they are updated.
    #[inline(always)]
    pub fn accumulate(&self, origin: Data, result: Option<Data>, at: At, op: &Op) -> Result<Issued<'_>> {
        let update = update_for(op, at.datatype, at.count.value)?;
        let checked = |data| check_made_of(at.check(data)?, data, update.named);
        let has_operand = update.operation != Operation::NoOp;
        ensure!(
            has_operand || result.is_some(),
            Op,
            "op is MPI_NO_OP, which only the calls that fetch may use"
        );
        let operand = if has_operand { checked(origin)? } else { Buffer::EMPTY };
        let fetched = result.map_or(Ok(Buffer::EMPTY), checked)?;
        let Some(mut place) = self.locate(at)? else { return Ok(Issued::OVER) };
        ensure_fits(("origin", operand.len()), ("target", place.len))?;
        place.note_traffic(operand.len(), fetched.len().min(place.len));
        if result.is_none() {
            place.len = operand.len();
        } else {
            ensure_fits(("target", place.len), ("result", fetched.len()))?;
            if has_operand && operand.len() < place.len {
                return self.update_front(place, update, [&operand, &fetched]);
            }
        }
        self.update(place, update, [&operand, &fetched])
    }

    /// Fetches the whole place, and then fetches and updates as much of it as the operand covers.
    #[cold]
    #[inline(never)]
    fn update_front<'a>(
        &self,
        place: Place<'a>,
        update: Update,
        [operand, result]: [&Buffer; 2],
    ) -> Result<Issued<'a>> {
        let front = Place { len: operand.len(), span: place.span.clone(), plan: place.plan.clone(), ..place };
        let fetch = self.update(place, Update::GET, [&Buffer::EMPTY, result])?;
        self.update(front, update, [operand, result]).map(|_| fetch)
    }

    #[inline(always)]
    pub fn fetch_and_op(
        &self,
        [origin, result]: [Arg<Address>; 2],
        datatype: Arg<Handle>,
        (rank, disp): (i32, i64),
        op: &Op,
    ) -> Result {
        predefined(datatype)?;
        let update = update_for(op, datatype, 1)?;
        let has_operand = update.operation != Operation::NoOp;
        let at = at(rank, disp, ONE, datatype);
        let operand = if has_operand { at.check(data(origin, ONE, datatype))? } else { Buffer::EMPTY };
        self.update_one(at, update, &operand, result)
    }

    pub fn compare_and_swap(
        &self,
        [origin, compare, result]: [Arg<Address>; 3],
        datatype: Arg<Handle>,
        (rank, disp): (i32, i64),
    ) -> Result {
        let named = predefined(datatype)?;
        ensure!(
            matches!(named.class(), Class::Integer | Class::Logical | Class::Byte),
            Type,
            "datatype is {}, but must be an integer, a logical or a byte",
            named.name()
        );
        let (at, mut both) = (at(rank, disp, ONE, datatype), [0u128; 2]);
        // SAFETY: no integer is longer than a `u128`, and the operand is not kept beyond this call.
        let operand = unsafe { Buffer::from_raw(both.as_mut_ptr().cast(), 2 * named.size()) };
        for (value, place) in [origin, compare].into_iter().zip(operand.bytes().chunks(named.size())) {
            let value = at.check(data(value, ONE, datatype))?;
            value.read(0, &place[..value.len()]);
        }
        self.update_one(at, Update::SWAP, &operand, result)
    }

    #[inline(always)]
    fn update_one(&self, at: At, update: Update, operand: &Buffer, result: Arg<Address>) -> Result {
        let result = at.check(data(result, ONE, at.datatype))?;
        let Some(place) = self.locate(at)? else { return Ok(()) };
        place.note_traffic(operand.len(), result.len());
        self.update(place, update, [operand, &result]).map(drop)
    }

    /// Updates the place atomically for each element, after copying it to `result` unless that is empty.
    #[inline(always)]
    fn update<'a>(
        &self,
        place: Place<'a>,
        update: Update,
        [operand, result]: [&Buffer; 2],
    ) -> Result<Issued<'a>> {
        let Some(mapped) = self.mapping_for(&place)? else {
            return Ok(self.ask(&place, update, [operand, result]));
        };
        if operand.aliases(result) {
            return self.update_from_copy(place, update, [operand, result]);
        }
        let (span, has_gaps) = (place.span.clone(), place.plan.is_some());
        let (memory, mut at) = (place.memory(mapped), 0);
        while at < memory.len() {
            let part = at..memory.len().min(at + PIECE);
            mapped.guards.around(
                if has_gaps { span.clone() } else { span.start + part.start..span.start + part.end },
                |is_free| self.await_guard(is_free),
                #[inline(always)]
                || {
                    if !result.is_empty() {
                        with_packed(&memory, part.clone(), |old| result.write(at, old));
                    }
                    with_packed(operand, update.operand(part.clone()), |bytes| {
                        update.apply(&memory, at, bytes)
                    });
                },
            )?;
            at = part.end;
        }
        Ok(Issued::OVER)
    }

    /// Programs do fetch into the operand, and that works where the target is asked.
    #[cold]
    #[inline(never)]
    fn update_from_copy<'a>(
        &self,
        place: Place<'a>,
        update: Update,
        [operand, result]: [&Buffer; 2],
    ) -> Result<Issued<'a>> {
        self.update(place, update, [&operand.to_scratch()?, result])
    }

    /// Checks the target's arguments and the epoch. There is no place at `MPI_PROC_NULL`.
    #[inline(always)]
    fn locate(&self, at: At) -> Result<Option<Place<'_>>> {
        let (target, count) = (self.target("target_rank", at.rank)?, check_count(at.count)?);
        let place = if let (Some(target), Some((_, size))) = (target, Committed::plain(at.datatype.value))
            && let Some(place) = Place::dense(target, at.disp, 0, count.saturating_mul(size))
        {
            place
        } else {
            let datatypes = Datatype::registry().borrow();
            let datatype = datatypes.get(at.datatype)?;
            datatype.ensure_committed(at.datatype.name)?;
            let Some(target) = target else { return Ok(None) };
            let map = datatype.map();
            Place::within(target, at.disp, count, map).ok_or_else(|| outside(target, at.disp, count, map))?
        };
        match self.epoch.get() {
            Epoch::LockedAll | Epoch::FencedAndUsed => {}
            Epoch::Fenced => self.epoch.set(Epoch::FencedAndUsed),
            _ => match place.target.permit.get() {
                Permit::Locked(_) | Permit::Posted => {}
                Permit::Started => self.await_post(place.target)?,
                Permit::None => return Err(self.outside_epoch(place.target.rank)),
            },
        }
        Ok(Some(place))
    }

    /// The target's memory, if this process may work on the place itself.
    #[inline(always)]
    fn mapping_for(&self, place: &Place) -> Result<Option<Mapped>> {
        let mapped = self.mapped(place.target)?;
        if self.flavor == Flavor::Dynamic
            && mapped.is_some()
            && place.len > 0
            && let Some(address) =
                self.attached.first_gap(place.offset as usize, place.plan.as_deref(), 0..place.len)
        {
            return Err(not_attached(self.rank, address));
        }
        Ok(mapped)
    }

    /// Tells whether a put or a get has been given to the network in one piece.
    #[inline(always)]
    fn start_whole(&self, direction: Direction, place: &Place, origin: &Buffer) -> bool {
        place.len >= place.target.rdma.shortest.get() && self.start_rdma(direction, place, origin)
            || place.len >= bulk::SHORTEST
                && place.plan.is_none()
                && self.move_in_bulk(direction, place.target, (place.offset, place.len), origin)
    }

    #[inline(always)]
    fn ask<'a>(&self, place: &Place<'a>, update: Update, buffers: [&Buffer; 2]) -> Issued<'a> {
        self.send(place, update, buffers);
        Issued((!buffers[1].is_empty() && place.len > 0).then_some(place.target))
    }
}

pub const ONE: Arg<i64> = Arg { name: "the count", value: 1 };

/// As with a send and a receive, the data may be shorter than its destination.
#[inline(always)]
fn ensure_fits((from, len): (&str, usize), (to, room): (&str, usize)) -> Result {
    #[cold]
    fn too_long(from: &str, len: usize, to: &str, room: usize) -> Error {
        error!(
            Truncate,
            "{from}_count and {from}_datatype make {len} bytes, but {to}_count and {to}_datatype only {room}"
        )
    }
    if len <= room { Ok(()) } else { Err(too_long(from, len, to, room)) }
}
