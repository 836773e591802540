//! The calls that start, complete and free requests.

pub use tutti_mpi::request::Action;

use super::party::{Party, Posted};
use super::pending::{Loan, Pending, Uses};
use super::{Access, State, buffering, partitioned, phases, report, state};
use crate::caller::{self, Visit};
use crate::copying::Copying;
use hashbrown::HashMap;
use std::cell::LazyCell;
use std::ops::RangeInclusive;
use tutti_mpi::arg::List;
use tutti_mpi::status::Outcome;
use tutti_mpi::{Arg, Handle, Output, Result, Status, request};

static FOLLOWED: State<HashMap<Handle, Followed>> = state();
static ACCESSES: State<HashMap<Handle, (Loan, Target)>> = state();

/// Requests that the program has freed while they were active. They are kept until their stand-ins can deliver.
static FREED: State<Vec<(Handle, Loan)>> = state();

/// A window, and a rank of it.
type Target = (Handle, i32);

/// A request that has buffers or messages.
struct Followed {
    sent: Option<Party>,
    /// What each start of a persistent request lends and receives.
    persistent: Option<(Uses, Option<Party>)>,
    loan: Option<Loan>,
    posted: Option<Posted>,
}

impl Followed {
    /// Whether its parties tell all that it does to the order of ranks.
    fn is_plain_message(&self) -> bool {
        self.sent.as_ref().map_or(self.posted.is_some(), |sent| !sent.is_synchronous)
    }
}

impl Pending {
    /// The call has made this request.
    pub fn follow(self, request: Handle) {
        follow(request, self, None, None);
    }
}

pub(super) fn follow(request: Handle, pending: Pending, sent: Option<Party>, received: Option<Party>) {
    if !pending.is_persistent {
        return follow_message(request, pending, None, None);
    }
    let followed = Followed { sent, persistent: Some((pending.uses, received)), loan: None, posted: None };
    FOLLOWED.borrow_mut().insert(request, followed);
}

pub(super) fn follow_message(request: Handle, pending: Pending, sent: Option<Party>, posted: Option<Posted>) {
    let loan = pending.uses.lend(pending.visit, &[Access::Read]);
    FOLLOWED.borrow_mut().insert(request, Followed { sent, persistent: None, loan: Some(loan), posted });
}

/// Stops watching a collective that works on a copy of an array section. The copy is the library's to change and free.
pub fn unfollow(request: Handle) {
    if super::is_on() {
        FOLLOWED.borrow_mut().remove(&request);
    }
}

/// For a one-sided operation, which a synchronisation with its target completes too.
pub(super) fn follow_access(request: Handle, loan: Loan, target: Target) {
    ACCESSES.borrow_mut().insert(request, (loan, target));
}

pub(super) fn end_accesses(window: Handle, ranks: RangeInclusive<i32>, visit: Visit) {
    let accesses = &mut *ACCESSES.borrow_mut();
    let ended = accesses.extract_if(|_, (_, target)| target.0 == window && ranks.contains(&target.1));
    ended.for_each(|(_, (loan, _))| loan.end(visit, None));
}

/// The program has learnt that the operation is over.
fn end(request: Handle, status: Option<Status>, visit: Visit) {
    // A wait that a fault has ended gives a status for those that go on, too.
    if request == Handle::NULL || request::is_pending(request) {
        return;
    }
    ACCESSES.borrow_mut().remove(&request).into_iter().for_each(|(loan, _)| loan.end(visit, None));
    partitioned::end(request, visit);
    attend_to_freed();
    let followed = &mut *FOLLOWED.borrow_mut();
    if !followed.get(&request).is_some_and(Followed::is_plain_message) {
        phases::learn_anything();
    }
    let Some(Followed { loan, posted, persistent, .. }) = followed.get_mut(&request) else { return };
    loan.take().into_iter().for_each(|loan| loan.end(visit, Some(status.map_or(0, |status| status.bytes))));
    posted.take().into_iter().for_each(|posted| posted.end(status));
    if persistent.is_none() {
        followed.remove(&request);
        buffering::forget(request);
    }
}

fn end_all(ended: impl Iterator<Item = (Handle, Outcome)>) {
    let visit = LazyCell::new(here);
    ended.for_each(|(request, outcome)| end(request, Some(outcome.status), *visit));
}

/// For a test or a probe that has found nothing.
pub(super) fn note_poll() {
    buffering::note_poll();
    phases::poll();
    attend_to_freed();
}

/// The wait or test that has completed a request.
fn here() -> Visit {
    caller::locate(tutti_mpi::thread::call())
}

/// Makes a call that gives a status if, and only if, the request is over.
fn one(
    request: Handle,
    status: &mut Option<Status>,
    call: impl FnOnce(&mut Option<Status>) -> Result,
) -> Result {
    let result = call(status);
    if status.is_some() {
        end(request, *status, here());
    } else {
        note_poll();
    }
    result
}

#[inline(never)]
pub fn wait(request: Arg<&mut Handle>, status: &mut Option<Status>) -> Result {
    one(*request.value, status, |status| request::wait(request, status))
}

#[inline(never)]
pub fn test(request: Arg<&mut Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    one(*request.value, status, |status| request::test(request, flag, status))
}

pub fn get_status(request: Arg<Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    one(request.value, status, |status| request::get_status(request, flag, status))
}

pub struct Requests<'a>(pub Action, pub &'a mut [Handle]);

impl Requests<'_> {
    #[inline(never)]
    pub fn all(self, flag: &mut bool, statuses: &mut dyn Output<Outcome>) -> Result {
        let (before, mut statuses) = (List::from_slice(self.1), Copying::new(statuses));
        let result = request::Requests(self.0, self.1).all(flag, &mut statuses);
        if !*flag {
            note_poll();
        }
        end_all(before.into_iter().zip(statuses.items));
        result
    }

    #[inline(never)]
    pub fn any(self, index: &mut i32, flag: &mut bool, status: &mut Option<Status>) -> Result {
        let before = List::from_slice(self.1);
        let result = request::Requests(self.0, self.1).any(index, flag, status);
        if let (Some(&request), Some(_)) = (before.get(*index as usize), &status) {
            end(request, *status, here());
        } else {
            note_poll();
        }
        result
    }

    #[inline(never)]
    pub fn some(
        self,
        indices: &mut dyn Output<usize>,
        statuses: &mut dyn Output<Outcome>,
        count: &mut i32,
    ) -> Result {
        let before = List::from_slice(self.1);
        let mut indices = Copying::new(indices);
        let mut statuses = Copying::new(statuses);
        let result = request::Requests(self.0, self.1).some(&mut indices, &mut statuses, count);
        if *count == 0 {
            note_poll();
        }
        end_all(indices.items.into_iter().map(|index| before[index]).zip(statuses.items));
        result
    }
}

#[inline(never)]
pub fn start(request: Arg<Handle>) -> Result {
    start_in(caller::current(), request)
}

pub fn start_all(requests: &[Handle]) -> Result {
    let visit = caller::current();
    requests
        .iter()
        .try_for_each(|&value| start_in(visit, Arg { name: "an element of array_of_requests", value }))
}

fn start_in(visit: Visit, request: Arg<Handle>) -> Result {
    let mut started = None;
    if let Some(Followed { sent, persistent: Some((uses, received)), loan: None, posted }) =
        FOLLOWED.borrow_mut().get_mut(&request.value)
    {
        uses.begin();
        *posted = received.clone().map(Party::post);
        started = Some((uses.clone(), sent.clone().inspect(Party::announce)));
    }
    if !FOLLOWED.borrow().get(&request.value).is_some_and(Followed::is_plain_message) {
        phases::assume_order();
    }
    partitioned::start(request.value, visit);
    let result = request::start(request);
    let Some((uses, sent)) = started else { return result };
    if result.is_err() {
        sent.inspect(Party::retract);
        end(request.value, None, visit);
    } else if let Some(followed) = FOLLOWED.borrow_mut().get_mut(&request.value) {
        // Only now, since starting fills the copy that stands for a Fortran array section.
        followed.loan = Some(uses.lend(visit, &[Access::Read]));
    }
    result
}

pub fn free(request: Arg<&mut Handle>) -> Result {
    let handle = *request.value;
    ACCESSES.borrow_mut().remove(&handle);
    buffering::forget(handle);
    let followed = FOLLOWED.borrow_mut().remove(&handle);
    let (loan, posted) = followed.map_or((None, None), |followed| (followed.loan, followed.posted));
    if let Some(posted) = posted {
        report::note("freed", caller::current().call, || {
            "request is a receive that has not been completed, so nothing tells when its buffer may be read"
                .into()
        });
        posted.abandon();
    }
    match loan {
        Some(loan) if loan.has_stand_in() => {
            loan.waive();
            FREED.borrow_mut().push((std::mem::replace(request.value, Handle::NULL), loan));
            return Ok(());
        }
        loan => loan.into_iter().for_each(Loan::abandon),
    }
    request::free(request).inspect(|()| partitioned::forget(handle))
}

/// For a call in which the program may have learnt by other means that a freed request is over.
pub(super) fn attend_to_freed() {
    if FREED.borrow().is_empty() {
        return;
    }
    for (mut handle, loan) in FREED.take() {
        let (name, mut status) = ("a freed request", None);
        // An error is for `free` to deal with.
        _ = request::get_status(Arg { name, value: handle }, &mut false, &mut status);
        match status {
            None if tutti_mpi::world::is_running() => {
                FREED.borrow_mut().push((handle, loan));
                continue;
            }
            // The library may still write to the stand-in, if MPI is started again.
            None => std::mem::forget(loan),
            Some(status) => loan.end_unasked(status.bytes),
        }
        _ = request::free(Arg { name, value: &mut handle });
    }
}

pub fn cancel(request: Arg<Handle>) -> Result {
    FOLLOWED
        .borrow()
        .get(&request.value)
        .and_then(|followed| followed.sent.as_ref())
        .inspect(|sent| sent.retract());
    super::order::note_choice();
    request::cancel(request)
}

/// For the end of MPI.
pub(super) fn forget_all() {
    // The library may still write to a stand-in, if MPI is started again.
    FOLLOWED.take().into_values().filter_map(|it| it.loan).filter(Loan::has_stand_in).for_each(|loan| {
        loan.waive();
        std::mem::forget(loan);
    });
    ACCESSES.take();
}
