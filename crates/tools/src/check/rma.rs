//! One-sided calls: their buffers and signatures, and the epochs that their accesses belong to.

use super::memory::{BYTES, Block};
use super::pending::{self, Loan, Uses};
use super::phases::{self, Member};
use super::signature::Signature;
use super::targets::{self, Accesses, EXPOSURE, Effect, Elements};
use super::ways::Ways;
use super::{Access, State, is_judging, report, request, state, variables};
use crate::caller::{self, Call, Visit};
use hashbrown::HashMap;
use std::collections::BTreeMap;
use std::rc::Rc;
use tutti_datatype::reduce::Operation;
use tutti_mpi::buffer::{Data, data};
use tutti_mpi::comm::Comm;
use tutti_mpi::datatype::Datatype;
use tutti_mpi::group::Group;
use tutti_mpi::info::Info;
use tutti_mpi::op::Op;
use tutti_mpi::rma::{self, Assertions, At, LockType, ONE};
use tutti_mpi::{Address, Arg, Handle, Object, Result, world};
use tutti_sys::arch::thread_id;
use tutti_sys::sanitizer;

pub use tutti_mpi::rma::at;

/// How many operations of an epoch keep their buffers lent, for each target.
const LOANS: usize = 1 << 12;
/// How many of those that fetch are waited for at once, so that a change to what they have fetched can be seen.
const AWAITED: usize = 16;
/// How many runs of a target datatype are compared with other accesses.
const RUNS: usize = 16;

static WINDOWS: State<HashMap<Handle, Window>> = state();

#[derive(Default)]
struct Window {
    /// The user's memory, and the call and thread that gave it.
    memory: Option<(Block, Visit, usize)>,
    /// There is none unless all of its ranks are known to be checked.
    member: Option<Member>,
    /// The ranks that it has locked exclusively.
    exclusive: Vec<i32>,
    fences: u64,
    /// The last fence, if it had `MPI_MODE_NOPUT`.
    promise: Option<Call>,
    /// What has been issued and not completed, by rank.
    issued: BTreeMap<i32, Issued>,
}

#[derive(Default)]
struct Issued {
    latest: Option<Call>,
    loans: Vec<Loan>,
    accesses: Accesses,
}

fn with<T>(win: &rma::Win, work: impl FnOnce(&mut Window) -> T) -> T {
    work(WINDOWS.borrow_mut().entry(win.handle()).or_default())
}

pub fn create(
    base: Arg<Address>,
    size: i64,
    unit: i64,
    info: Option<&Rc<Info>>,
    comm: &Comm,
) -> Result<Handle> {
    let visit = caller::current();
    let block =
        Block::of(data(base, Arg { name: "size", value: size }, BYTES)).ok().filter(|block| block.len > 0);
    if let Some(block) = block.as_ref().filter(|_| is_judging()) {
        variables::compare(block, visit.call, visit.stack);
        // A window may be mostly untouched memory, so only its ends are asked for.
        let is_denied = |base| Block { base, len: 1, ..block.clone() }.denial(Access::Read).is_some();
        if is_denied(block.base) || is_denied(block.base + block.len - 1) {
            block.ensure_accessible(Access::Read, visit.call);
        }
    }
    block.iter().for_each(open_to_others);
    let made = rma::create(base, size, unit, info, comm)?;
    follow(made, block.map(|block| (block, visit, thread_id())), comm).map(|()| made)
}

pub fn create_dynamic(info: Option<&Rc<Info>>, comm: &Comm) -> Result<Handle> {
    rma::create_dynamic(info, comm).and_then(|made| follow(made, None, comm).map(|()| made))
}

pub fn allocate(size: i64, unit: i64, info: Option<&Rc<Info>>, comm: &Comm) -> Result<(*mut u8, Handle)> {
    rma::allocate(size, unit, info, comm).and_then(|made| follow(made.1, None, comm).map(|()| made))
}

pub fn allocate_shared(
    size: i64,
    unit: i64,
    info: Option<&Rc<Info>>,
    comm: &Comm,
) -> Result<(*mut u8, Handle)> {
    rma::allocate_shared(size, unit, info, comm).and_then(|made| follow(made.1, None, comm).map(|()| made))
}

/// No sanitizer sees what other ranks do with a window's memory.
fn open_to_others(block: &Block) {
    if block.is_on_host && sanitizer::is_present() {
        sanitizer::check_addressable(&block.span(), Access::Write);
        sanitizer::define(block.base, block.len);
    }
}

fn follow(made: Handle, memory: Option<(Block, Visit, usize)>, comm: &Comm) -> Result {
    let win = rma::Win::find(made).expect("it is new");
    let is_checked = is_judging() && !comm.spans_jobs();
    let member = is_checked.then(|| Member::join(comm, win.context(), win.memory())).transpose()?;
    WINDOWS.borrow_mut().insert(made, Window { memory, member, ..Window::default() });
    Ok(())
}

/// A window whose calls are checked.
#[derive(Clone, Copy)]
pub struct Win<'a>(pub &'a Rc<rma::Win>);

/// An operation that has been issued. Unless it gets a request, it joins the epoch when this is dropped.
pub struct Operated<'a> {
    inner: Option<rma::Issued<'a>>,
    win: &'a rma::Win,
    rank: i32,
    loan: Option<Loan>,
}

impl Operated<'_> {
    pub fn request(mut self, Win(win): Win) -> Result<Handle> {
        let made = self.inner.take().expect("only this takes it").request(win)?;
        self.loan
            .take()
            .into_iter()
            .for_each(|loan| request::follow_access(made, loan, (win.handle(), self.rank)));
        with(win, |window| {
            let accesses = window.issued.get_mut(&self.rank).map(|issued| &mut issued.accesses);
            accesses.into_iter().for_each(Accesses::forget_reads);
            window.member.inspect(|member| member.complete(self.rank..=self.rank, false));
        });
        Ok(made)
    }
}

impl Drop for Operated<'_> {
    fn drop(&mut self) {
        if let Some(loan) = self.loan.take() {
            with(self.win, |window| window.issued.entry(self.rank).or_default().loans.push(loan));
        }
    }
}

fn effect_of(op: &Op) -> Effect {
    if matches!(op, Op::Predefined(Operation::NoOp)) { Effect::AtomicRead } else { Effect::Update }
}

impl<'a> Win<'a> {
    pub fn free(win: Arg<&mut Handle>) -> Result {
        let (visit, handle, context) =
            (caller::current(), *win.value, rma::Win::find(*win.value).map(|win| win.context()));
        rma::Win::free(win)?;
        context.inspect(|&context| targets::forget(context, 0..=EXPOSURE));
        let window = WINDOWS.borrow_mut().remove(&handle).unwrap_or_default();
        if let Some((block, made, thread)) = window.memory
            && pending::has_returned((thread, made.stack), visit, block.base)
        {
            report::finding("scope", made.call, None, || {
                format!(
                    "base lies in the frame of a function that returned before the window was freed by\n  {}",
                    visit.call
                )
            });
        }
        window.member.map_or(Ok(()), Member::leave)
    }

    pub fn attach(&self, base: Arg<Address>, size: i64) -> Result {
        self.0.attach(base, size)?;
        Block::of(data(base, Arg { name: "size", value: size }, BYTES))
            .iter()
            .filter(|it| it.len > 0)
            .for_each(open_to_others);
        Ok(())
    }

    fn note(&self, acquired: Ways, released: Ways) {
        with(self.0, |window| window.member)
            .map_or_else(phases::assume_order, |member| member.note(acquired, released));
    }

    /// Checks around `issue`, which reads or writes the origin's `buffers`.
    #[inline(never)]
    fn operate(
        &self,
        buffers: &[(Data, Access)],
        (at, effect): (At, Effect),
        issue: &mut dyn FnMut() -> Result<rma::Issued<'a>>,
    ) -> Result<Operated<'a>> {
        let (visit, win) = (caller::current(), &**self.0);
        let target = win.process_and_unit(at.rank).zip(Datatype::find(at.datatype.value));
        let blocks = buffers.iter().filter_map(|&(data, access)| Some((Block::of(data).ok()?, access)));
        let blocks: Vec<_> = blocks.filter(|_| target.is_some()).collect();
        let uses = Uses::new(blocks.clone());
        uses.begin();
        let inner = issue()?;
        let mut operated = Operated { inner: None, win, rank: at.rank, loan: None };
        if let Some(((process, unit), datatype)) = target {
            let (base, map) = (at.disp.wrapping_mul(unit) as usize, datatype.map().clone());
            let mut place = Block {
                name: "",
                base,
                len: at.count.value as usize * map.size(),
                map,
                is_predefined: false,
                is_on_host: false,
                may_be_longer: false,
            };
            for (block, access) in &blocks {
                compare_signatures(block, &place, visit.call);
                place.len = if *access == Access::Read { place.len.min(block.len) } else { place.len };
            }
            if is_judging() {
                self.record(
                    &place,
                    &blocks,
                    (at.rank, process),
                    targets::Access::new(world::process(), visit.call, effect),
                );
            }
            let lent = with(win, |window| window.issued.get(&at.rank).map_or(0, |issued| issued.loans.len()));
            if lent < AWAITED && is_judging() {
                inner.await_fetch();
            }
            let watched = if lent < AWAITED { &[Access::Read, Access::Write][..] } else { &[Access::Read] };
            match lent {
                ..LOANS => operated.loan = Some(uses.lend(visit, watched)),
                _ => uses.finish(None),
            }
        }
        operated.inner = Some(inner);
        Ok(operated)
    }

    /// Has an access compared with the others of its epoch and of its phase. `buffers` are its origin's.
    fn record(
        &self,
        place: &Block,
        buffers: &[(Block, Access)],
        (rank, process): (i32, u32),
        mut access: targets::Access,
    ) {
        if self.0.is_passive() {
            // A lock may be taken only now.
            self.note(self.awaited(rank), Ways::NONE);
        }
        let memory_if = |is_so| if is_so { Ways::memory(process) } else { Ways::NONE };
        let fetched = memory_if(buffers.iter().any(|(_, access)| *access == Access::Write));
        let written = memory_if(access.effect.on_memory() == Access::Write);
        // The target may be polling for this very change.
        access.links.released = written;
        let named =
            place.map.uniform().filter(|_| matches!(access.effect, Effect::Update | Effect::AtomicRead));
        let runs = || {
            place.runs().take(RUNS).map(|run| {
                let elements = named.and_then(|named| Elements::new(named, run.start));
                (run, targets::Access { elements, ..access })
            })
        };
        with(self.0, |window| {
            let issued = window.issued.entry(rank).or_default();
            issued.latest = Some(access.call);
            if self.0.is_passive() {
                runs().for_each(|(run, access)| issued.accesses.compare(process, run, access, |_| false));
                runs().for_each(|(run, access)| issued.accesses.add(&run, access));
            } else if !self.0.group().has_foreigners() {
                let epoch = if self.0.is_started() { EXPOSURE } else { window.fences };
                runs()
                    .for_each(|(run, access)| targets::tell(process, (self.0.context(), epoch), run, access));
            }
            let Some(member) = window.member else { return };
            runs().for_each(|(run, access)| member.log(rank, run, access));
            for (block, used) in buffers {
                let effect = if *used == Access::Read { Effect::Read } else { Effect::Write };
                let access = targets::Access {
                    is_at_origin: true,
                    ..targets::Access::new(access.origin, access.call, effect)
                };
                block.runs().take(RUNS).for_each(|run| member.log_origin(rank, run, access));
            }
        });
        self.note(fetched, written);
    }

    pub fn put(&self, origin: Data, at: At) -> Result<Operated<'a>> {
        self.operate(&[(origin, Access::Read)], (at, Effect::Write), &mut || self.0.put(origin, at))
    }

    pub fn get(&self, origin: Data, at: At) -> Result<Operated<'a>> {
        self.operate(&[(origin, Access::Write)], (at, Effect::Read), &mut || self.0.get(origin, at))
    }

    pub fn accumulate(&self, origin: Data, result: Option<Data>, at: At, op: &Op) -> Result<Operated<'a>> {
        let operand = (effect_of(op) == Effect::Update).then_some((origin, Access::Read));
        let buffers: Vec<_> =
            operand.into_iter().chain(result.map(|result| (result, Access::Write))).collect();
        self.operate(&buffers, (at, effect_of(op)), &mut || self.0.accumulate(origin, result, at, op))
    }

    pub fn fetch_and_op(
        &self,
        addresses: [Arg<Address>; 2],
        datatype: Arg<Handle>,
        target: (i32, i64),
        op: &Op,
    ) -> Result {
        let buffers = [(addresses[0], Access::Read), (addresses[1], Access::Write)]
            .map(|(it, access)| (data(it, ONE, datatype), access));
        let issue = &mut || {
            self.0.fetch_and_op(addresses, datatype, target, op).map(|()| self.0.fetching_from(target.0))
        };
        let (buffers, effect) = (&buffers[usize::from(effect_of(op) != Effect::Update)..], effect_of(op));
        self.operate(buffers, (at(target.0, target.1, ONE, datatype), effect), issue).map(drop)
    }

    pub fn compare_and_swap(
        &self,
        addresses: [Arg<Address>; 3],
        datatype: Arg<Handle>,
        target: (i32, i64),
    ) -> Result {
        let [origin, compare, result] = addresses.map(|address| data(address, ONE, datatype));
        let issue = &mut || {
            self.0.compare_and_swap(addresses, datatype, target).map(|()| self.0.fetching_from(target.0))
        };
        let buffers = [(origin, Access::Read), (compare, Access::Read), (result, Access::Write)];
        self.operate(&buffers, (at(target.0, target.1, ONE, datatype), Effect::Update), issue).map(drop)
    }

    /// For a call that completes what has been issued to one rank, or to all: at the origin, or at the target too.
    ///
    /// The buffers are looked at first, since other ranks may change one that lies in a window as soon as it has begun.
    #[inline(never)]
    fn settle(&self, rank: Option<i32>, is_remote: bool) -> &rma::Win {
        let (visit, ranks) = (caller::current(), rank.map_or(0..=i32::MAX, |rank| rank..=rank));
        request::end_accesses(self.0.handle(), ranks.clone(), visit);
        with(self.0, |window| {
            for issued in window.issued.range_mut(ranks.clone()).map(|(_, issued)| issued) {
                issued.loans.drain(..).for_each(|loan| loan.end(visit, None));
                issued.accesses.forget_reads();
            }
            window.member.inspect(|member| member.complete(ranks, is_remote));
            match rank {
                _ if !is_remote => {}
                Some(rank) => _ = window.issued.remove(&rank),
                None => window.issued.clear(),
            }
        });
        self.0
    }

    pub fn fence(&self, assertions: Assertions) -> Result {
        let (call, context) = (caller::current().call, self.0.context());
        let latest = with(self.0, |window| window.issued.values().find_map(|issued| issued.latest));
        if let Some(latest) = latest.filter(|_| assertions.has(Assertions::NO_PRECEDE)) {
            report::finding("assertion", call, Some(latest), || {
                format!("assert has MPI_MODE_NOPRECEDE, but the fence completes an operation:\n  {latest}")
            });
        }
        self.settle(None, true).fence(assertions)?;
        let (ended, promise) = with(self.0, |window| {
            window.fences += 1;
            (
                window.fences - 1,
                std::mem::replace(&mut window.promise, assertions.has(Assertions::NO_PUT).then_some(call)),
            )
        });
        if let Some((promise, change)) =
            promise.and_then(|promise| Some((promise, targets::change_in(context, ended)?)))
        {
            report::finding("assertion", promise, Some(change.call), || {
                format!(
                    "assert has MPI_MODE_NOPUT, but rank {} changed this rank's window before the next fence:\n  {}",
                    change.origin, change.call
                )
            });
        }
        // The notices of the epoch that has just ended may still be on their way.
        ended.checked_sub(1).inspect(|&older| targets::forget(context, 0..=older));
        match with(self.0, |window| window.member) {
            Some(member) => member.end_phase(),
            None => {
                phases::assume_order();
                Ok(())
            }
        }
    }

    pub fn post(&self, group: &Group, assertions: Assertions) -> Result {
        targets::forget(self.0.context(), EXPOSURE..=EXPOSURE);
        self.0.post(group, assertions)
    }

    pub fn complete(&self) -> Result {
        self.settle(None, true).complete()
    }

    /// The way of this rank's own memory, if `rank` is this one or stands for all. A program that waits for a change to its
    /// window makes such calls.
    fn polled(&self, rank: Option<i32>) -> Ways {
        let me = world::process();
        let is_own = rank.is_none_or(|rank| self.0.process_and_unit(rank).is_some_and(|(it, _)| it == me));
        if is_own { Ways::memory(me) } else { Ways::NONE }
    }

    /// The locks that this rank's lock on `rank` comes after.
    fn awaited(&self, rank: i32) -> Ways {
        if with(self.0, |window| window.exclusive.contains(&rank)) {
            Ways::LOCKS
        } else {
            Ways::EXCLUSIVE_LOCK
        }
    }

    pub fn lock(&self, lock: LockType, rank: i32, assertions: Assertions) -> Result {
        self.0.lock(lock, rank, assertions)?;
        if lock == LockType::Exclusive {
            with(self.0, |window| window.exclusive.push(rank));
        }
        self.note(self.awaited(rank) | self.polled(Some(rank)), Ways::NONE);
        Ok(())
    }

    pub fn lock_all(&self, assertions: Assertions) -> Result {
        self.0.lock_all(assertions)?;
        let is_again = with(self.0, |window| window.member).is_some_and(Member::locks_all_again);
        self.note(Ways::EXCLUSIVE_LOCK | if is_again { self.polled(None) } else { Ways::NONE }, Ways::NONE);
        Ok(())
    }

    pub fn unlock(&self, rank: i32) -> Result {
        self.settle(Some(rank), true);
        let was_exclusive =
            with(self.0, |window| window.exclusive.extract_if(.., |it| *it == rank).count() > 0);
        self.note(Ways::NONE, if was_exclusive { Ways::EXCLUSIVE_LOCK } else { Ways::SHARED_LOCK });
        self.0.unlock(rank)
    }

    pub fn unlock_all(&self) -> Result {
        self.settle(None, true);
        self.note(Ways::NONE, Ways::SHARED_LOCK);
        self.0.unlock_all()
    }

    fn before_flush(&self, rank: Option<i32>, is_remote: bool) -> &rma::Win {
        self.note(self.polled(rank), Ways::NONE);
        self.settle(rank, is_remote)
    }

    pub fn flush(&self, rank: i32) -> Result {
        self.before_flush(Some(rank), true).flush(rank)
    }

    pub fn flush_all(&self) -> Result {
        self.before_flush(None, true).flush_all()
    }

    pub fn flush_local(&self, rank: i32) -> Result {
        self.before_flush(Some(rank), false).flush_local(rank)
    }

    pub fn flush_local_all(&self) -> Result {
        self.before_flush(None, false).flush_local_all()
    }

    /// In a shared window, plain loads and stores order any two ranks.
    pub fn sync(&self) -> Result {
        phases::learn_anything();
        self.note(Ways::NONE, Ways::OTHER);
        self.0.sync()
    }
}

/// As with a send and a receive, the shorter must be the start of the longer.
fn compare_signatures(origin: &Block, target: &Block, call: Call) {
    let len = origin.len.min(target.len);
    if !Signature::of(&origin.map, len).agrees_with(Signature::of(&target.map, len)) {
        report::finding("signature", call, None, || {
            let (name, ours, theirs) = (origin.name, origin.signature(), target.signature());
            format!("the datatypes do not match: {name} has {ours}, but the target buffer {theirs}")
        });
    }
}
