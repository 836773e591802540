//! Tests, the calls that choose among requests, and cancelling.

pub use tutti_mpi::request::Action;

use super::choice::{Guidance, Manner, await_recorded, guide, is_only_noted, note_test};
use super::receives::{self, Receive};
use super::{explore, log, script};
use crate::copying::Copying;
use std::cell::Cell;
use tutti_job::recording::Kind;
use tutti_mpi::arg::{List, UNDEFINED};
use tutti_mpi::endpoint::EndpointSet;
use tutti_mpi::lock::Guarded;
use tutti_mpi::request::{is_active, is_pending};
use tutti_mpi::status::Outcome;
use tutti_mpi::{Arg, Handle, Output, Result, Status, progress};

/// The program may know of a request that it is over: it has seen that, or has brought it about.
static MAY_KNOW: Guarded<Cell<bool>> = guarded!(Cell::new(false));

#[inline]
fn manner(action: Action, requests: &[Handle]) -> Manner {
    if action == Action::Observe {
        MAY_KNOW.set(true);
    }
    match action {
        Action::Wait => Manner::Wait,
        _ if explore::is_on() && !MAY_KNOW.get() && requests.iter().any(|&it| receives::is_receive(it)) => {
            Manner::Poll
        }
        _ => Manner::ExactPoll,
    }
}

fn await_all(requests: &[Handle]) {
    let is_over = |&request: &Handle| !is_pending(request);
    await_recorded(|| {
        requests.iter().for_each(|it| progress::wait_on(EndpointSet::open(), || is_over(it).then_some(())))
    });
}

/// Tells whether the test of these requests is to be made. Otherwise it finds nothing.
#[inline(always)]
fn may_test(action: Action, requests: &[Handle]) -> bool {
    match guide(Kind::Test, requests.len() as i32, manner(action, requests)) {
        Guidance::Vain => return false,
        Guidance::Recorded(Some(_)) => await_all(requests),
        _ => {}
    }
    true
}

#[inline(never)]
pub fn test(request: Arg<&mut Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    *flag = false;
    if !may_test(Action::Test, &[*request.value]) {
        return Ok(());
    }
    let result = below!(request, request::test(request, flag, status));
    note_test(1, *flag, result.is_err());
    result
}

pub fn get_status(request: Arg<Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    *flag = false;
    if !may_test(Action::Observe, &[request.value]) {
        return Ok(());
    }
    let result = below!(request, request::get_status(request, flag, status));
    note_test(1, *flag, result.is_err());
    result
}

pub struct Requests<'a>(pub Action, pub &'a mut [Handle]);

impl Requests<'_> {
    #[inline(never)]
    pub fn all(self, flag: &mut bool, statuses: &mut dyn Output<Outcome>) -> Result {
        let (Self(action, requests), count) = (&self, self.1.len() as i32);
        *flag = false;
        if !may_test(*action, requests) {
            return Ok(());
        }
        let result = below!(request, request::Requests(self.0, self.1).all(flag, statuses));
        note_test(count, *flag, result.is_err());
        result
    }

    /// Programs poll with it in their innermost loops, so the arguments stay in registers.
    #[inline(always)]
    pub fn any(self, index: &mut i32, flag: &mut bool, status: &mut Option<Status>) -> Result {
        any(self.0, self.1, index, flag, status)
    }

    #[inline(never)]
    pub fn some(
        self,
        indices: &mut dyn Output<usize>,
        statuses: &mut dyn Output<Outcome>,
        count: &mut i32,
    ) -> Result {
        *count = 0;
        let (action, len) = (self.0, self.1.len() as i32);
        let mut indices = Copying::new(indices);
        let Some(result) = among_chosen(Kind::Some, action, self.1, |requests| {
            below!(request, request::Requests(action, requests).some(&mut indices, statuses, count))
        }) else {
            return Ok(());
        };
        let last = indices.items.pop();
        indices.items.iter().for_each(|&index| log::push(Kind::Also, len, Some(index as u64)));
        if *count != 0 || result.is_err() {
            log::push(Kind::Some, len, last.map(|it| it as u64))
        } else {
            log::count_vain()
        }
        result
    }
}

#[inline(never)]
fn any(
    action: Action,
    requests: &mut [Handle],
    index: &mut i32,
    flag: &mut bool,
    status: &mut Option<Status>,
) -> Result {
    (*index, *flag) = (UNDEFINED, false);
    let Some(result) = among_chosen(
        Kind::Any,
        action,
        requests,
        #[inline(always)]
        |requests| below!(request, request::Requests(action, requests).any(index, flag, status)),
    ) else {
        return Ok(());
    };
    if *flag || result.is_err() {
        log::push(Kind::Any, requests.len() as i32, u64::try_from(*index).ok())
    } else {
        log::count_vain()
    }
    result
}

/// Makes a call that sees only the requests that it is to give, if those are prescribed. `None` if it is to find nothing.
#[inline(always)]
fn among_chosen(
    kind: Kind,
    action: Action,
    requests: &mut [Handle],
    mut call: impl FnMut(&mut [Handle]) -> Result,
) -> Option<Result> {
    if is_only_noted() { Some(call(requests)) } else { steer(kind, action, requests, &mut call) }
}

#[cold]
fn steer(
    kind: Kind,
    action: Action,
    requests: &mut [Handle],
    call: &mut dyn FnMut(&mut [Handle]) -> Result,
) -> Option<Result> {
    let chosen = match guide(kind, requests.len() as i32, manner(action, requests)) {
        Guidance::Vain => return None,
        Guidance::Recorded(Some(first)) => recorded_indices(first, requests),
        Guidance::Free if kind == Kind::Any || explore::gives_one() => {
            let is_over =
                |&index: &usize| is_active(requests[index]) == Some(true) && !is_pending(requests[index]);
            explore::pick(|| (0..requests.len()).filter(is_over).collect()).into_iter().collect()
        }
        _ => List::new(),
    };
    if chosen.is_empty() {
        return Some(call(requests));
    }
    let mut seen = vec![Handle::NULL; requests.len()];
    chosen.iter().for_each(|&index| seen[index] = requests[index]);
    let result = call(&mut seen);
    chosen.iter().for_each(|&index| requests[index] = seen[index]);
    Some(result)
}

/// The requests that the recorded call has given. They are over when this returns.
fn recorded_indices(first: u64, requests: &[Handle]) -> List<usize> {
    let (mut indices, mut next) = (List::new(), Some(first));
    while let Some(index) = next.map(|index| index as usize) {
        if requests.get(index).is_none_or(|&request| is_active(request) != Some(true)) {
            script::leave(
                script::position(),
                &format!("that has the request at index {index}, which is not active"),
            );
        }
        await_all(&requests[index..=index]);
        indices.push(index);
        next = script::next_index();
    }
    indices
}

#[inline(never)]
pub fn start(request: Arg<Handle>) -> Result {
    explore::before_send();
    let result = below!(request, request::start(request));
    receives::take_started().inspect(|receive| receive.follow(result.is_ok().then_some(request.value)));
    result
}

pub fn start_all(requests: &[Handle]) -> Result {
    requests.iter().try_for_each(|&value| start(Arg { name: "an element of array_of_requests", value }))
}

pub fn cancel(request: Arg<Handle>) -> Result {
    MAY_KNOW.set(true);
    let Some(receive) = Receive::take(request.value) else {
        return below!(request, request::cancel(request));
    };
    if let Guidance::Recorded(None) = guide(Kind::Cancel, 0, Manner::Wait) {
        await_all(&[request.value]);
    }
    below!(request, request::cancel(request))?;
    let is_cancelled = tutti_mpi::request::is_cancelled(request.value);
    if is_cancelled {
        receive.withdraw();
    }
    log::push(Kind::Cancel, 0, is_cancelled.then_some(receive.number()));
    Ok(())
}
