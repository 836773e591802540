//! Waiting for requests, testing them and asking after them: one, all, any or some.

use super::numbering::endpoint_of;
use super::work::{State, Work};
use super::{Request, RequestTable, SENT, explain, table, table_of};
use crate::arg::UNDEFINED;
use crate::endpoint::EndpointSet;
use crate::observer::MAY_HAVE_FAULTS;
use crate::progress::{self, test_on, wait_on};
use crate::status::Outcome;
use crate::want::{self, Want};
use crate::{Arg, Class, Error, Handle, Output, Result, Status};
use tutti_engine::Engine;

/// A loop that completes a longer array one by one has each handle checked when its turn comes, and not every time.
const LONG_ARRAY: usize = 32;
const NULLS: [Handle; 8] = [Handle::NULL; _];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Wait,
    Test,
    /// Like a test, but the requests stay as they are.
    Observe,
}

/// What has come of an attempt to complete a request in the plain way.
enum Plain<R> {
    Completed(R),
    Pending,
    /// It is of another kind, has failed, or is no request.
    Other,
}

/// `None` if the handle is no request.
#[inline(always)]
fn state(handle: Handle) -> Option<State> {
    match handle {
        Handle::NULL => Some(State::Idle),
        SENT => Some(State::Over),
        _ => {
            let (endpoint, requests) = (endpoint_of(handle), table_of(handle));
            let work = &requests.find(handle)?.work;
            Some(endpoint.get().inspect(|engine| work.state(engine)))
        }
    }
}

/// Completes a send, receive or task that has ended well, which most requests are, with one look at the table. `see` gets
/// its status, and runs no user code.
#[inline(always)]
fn complete_plain<R>(handle: &mut Handle, see: impl FnOnce(Status) -> R) -> Plain<R> {
    if *handle == SENT {
        *handle = Handle::NULL;
        return Plain::Completed(see(Status::EMPTY));
    }
    let endpoint = endpoint_of(*handle);
    let requests = &mut *table(endpoint);
    endpoint.get().inspect(
        #[inline(always)]
        |engine| complete_plain_in(requests, engine, handle, see),
    )
}

/// The same for a request of the table and the endpoint that are held.
#[inline(always)]
fn complete_plain_in<R>(
    requests: &mut RequestTable,
    engine: &mut Engine,
    handle: &mut Handle,
    see: impl FnOnce(Status) -> R,
) -> Plain<R> {
    if *handle == SENT {
        *handle = Handle::NULL;
        return Plain::Completed(see(Status::EMPTY));
    }
    let Some(Request { work, start, .. }) = requests.find_mut(*handle) else { return Plain::Other };
    let plain = match work {
        Work::Transfer(_) => finish_transfer(engine, work, see),
        Work::Sent => {
            *work = Work::Inactive;
            Plain::Completed(see(Status::EMPTY))
        }
        Work::Task(task) | Work::Partitioned(task) => match task.take_success() {
            Some(Some(status)) => {
                // The task holds nothing any more.
                std::mem::forget(std::mem::replace(work, Work::Inactive));
                Plain::Completed(see(status))
            }
            Some(None) => Plain::Other,
            None => {
                want::note(|| Want::Task);
                Plain::Pending
            }
        },
        _ => Plain::Other,
    };
    if matches!(plain, Plain::Completed(_)) && start.is_none() {
        // The request holds nothing any more.
        requests.forget(std::mem::replace(handle, Handle::NULL));
    }
    plain
}

#[inline(always)]
fn finish_transfer<R>(engine: &mut Engine, work: &mut Work, see: impl FnOnce(Status) -> R) -> Plain<R> {
    let Work::Transfer(transfer) = work else { return Plain::Other };
    engine.look_for(transfer);
    let Some(status) = engine.success(transfer) else {
        return if engine.has_ended(transfer) { Plain::Other } else { Plain::Pending };
    };
    match std::mem::replace(work, Work::Inactive) {
        Work::Transfer(transfer) => engine.detach(transfer),
        other => std::mem::forget(other),
    }
    Plain::Completed(see(status))
}

#[inline(always)]
fn blame(outcome: Outcome, owner: Handle) -> Outcome {
    Outcome { status: outcome.status, error: outcome.error.map(|error| error.on(owner)) }
}

/// The outcome of a request that is over, which stays as it is.
fn observe(handle: Handle) -> Outcome {
    let requests = table_of(handle);
    let &Request { ref work, owner, .. } = requests.find(handle).expect("it is over");
    let Work::Generalized(generalized) = work else { return blame(work.outcome(endpoint_of(handle)), owner) };
    let generalized = generalized.clone();
    drop(requests);
    blame(generalized.query(), owner)
}

/// The outcome of a request that is over, which becomes null, or inactive if it is persistent.
fn complete(handle: &mut Handle) -> Outcome {
    let (endpoint, mut requests) = (endpoint_of(*handle), table_of(*handle));
    let request = requests.find_mut(*handle).expect("it is over");
    if endpoint.get().inspect(|engine| request.work.is_interrupted(engine)) {
        return blame(request.work.outcome(endpoint), request.owner);
    }
    let (work, owner) = (std::mem::replace(&mut request.work, Work::Inactive), request.owner);
    if request.start.is_none() {
        requests.remove(std::mem::replace(handle, Handle::NULL));
    }
    drop(requests);
    let mut outcome = work.outcome(endpoint);
    outcome.error = work.release(endpoint).err().or(outcome.error);
    blame(outcome, owner)
}

impl Action {
    /// The outcome of a request that is over.
    #[inline(always)]
    fn collect(self, handle: &mut Handle) -> Outcome {
        if self == Self::Observe {
            return observe(*handle);
        }
        match complete_plain(handle, Outcome::from) {
            Plain::Completed(outcome) => outcome,
            _ => complete(handle),
        }
    }

    /// `None` while the request is pending. `idle` is the status of one that is null or inactive.
    #[inline(never)]
    fn try_collect(self, handle: &mut Handle, idle: Status) -> Option<Option<Outcome>> {
        match state(*handle) {
            Some(State::Pending) => None,
            Some(State::Idle) => Some(Some(idle.into())),
            Some(State::Over) => Some(Some(self.collect(handle))),
            None => Some(None),
        }
    }
}

/// Attributes are allowed on a closure only where it is an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

#[inline(always)]
fn one(action: Action, request: Arg<&mut Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    let Arg { name, value: handle } = request;
    let focus = endpoint_of(*handle);
    *flag = false;
    let ready = inlined(
        #[inline(always)]
        || {
            match if action == Action::Observe {
                Plain::Other
            } else {
                complete_plain(handle, |it| *status = Some(it))
            } {
                Plain::Pending => return None,
                Plain::Completed(()) => *flag = true,
                Plain::Other => {
                    let Some(outcome) = action.try_collect(handle, Status::VOID)? else {
                        return Some(Err(explain(name, *handle)));
                    };
                    *flag = true;
                    return Some(outcome.deliver(status));
                }
            }
            Some(Ok(()))
        },
    );
    if action == Action::Wait { wait_on(focus, ready) } else { test_on(focus, ready).unwrap_or(Ok(())) }
}

#[inline]
pub fn wait(request: Arg<&mut Handle>, status: &mut Option<Status>) -> Result {
    one(Action::Wait, request, &mut false, status)
}

#[inline]
pub fn test(request: Arg<&mut Handle>, flag: &mut bool, status: &mut Option<Status>) -> Result {
    one(Action::Test, request, flag, status)
}

pub fn get_status(
    Arg { name, mut value }: Arg<Handle>,
    flag: &mut bool,
    status: &mut Option<Status>,
) -> Result {
    one(Action::Observe, Arg { name, value: &mut value }, flag, status)
}

/// An array of requests, and what to do with those that are over.
pub struct Requests<'a>(pub Action, pub &'a mut [Handle]);

impl Requests<'_> {
    /// Checks the handles, and shows `look` the index and the state of each request until it has seen enough. Gives the endpoints of those
    /// that it has seen. An endpoint is taken once for all of its requests that follow each other.
    #[inline(always)]
    fn check(&self, mut look: impl FnMut(usize, &dyn Fn() -> State) -> bool) -> Result<EndpointSet> {
        let (mut index, mut focus) = (0, EndpointSet::default());
        loop {
            // An array that is completed one by one is soon mostly null.
            while self.1[index..].first_chunk() == Some(&NULLS) {
                index += NULLS.len();
            }
            let Some(&first) = self.1.get(index) else { return Ok(focus) };
            if first == Handle::NULL || first == SENT {
                if first == SENT && look(index, &|| State::Over) {
                    return Ok(focus);
                }
                index += 1;
                continue;
            }
            let endpoint = endpoint_of(first);
            let requests = table(endpoint);
            let stranger = endpoint.get().inspect(
                #[inline(always)]
                |engine| {
                    for (index, &handle) in self.1.iter().enumerate().skip(index) {
                        let work = match handle {
                            Handle::NULL => continue,
                            SENT => &Work::Sent,
                            _ => match requests.find(handle) {
                                Some(request) => &request.work,
                                None => return Some(index),
                            },
                        };
                        if look(
                            index,
                            &inlined(
                                #[inline(always)]
                                || work.state(engine),
                            ),
                        ) {
                            break;
                        }
                    }
                    None
                },
            );
            drop(requests);
            focus = focus.with(endpoint);
            match stranger {
                None => return Ok(focus),
                Some(at) if endpoint_of(self.1[at]) == endpoint => return Err(bad_element(at, self.1[at])),
                Some(at) => index = at,
            }
        }
    }

    /// `flag` tells whether all were over.
    #[inline(always)]
    pub fn all(self, flag: &mut bool, statuses: &mut dyn Output<Outcome>) -> Result {
        let focus = self.check(|_, _| false)?;
        statuses.expect(self.1.len())?;
        let are_settled = || {
            let mut is_pending = false;
            let checked = self.check(|_, state| {
                is_pending = state() == State::Pending;
                is_pending
            });
            (checked.is_err() || !is_pending || MAY_HAVE_FAULTS.is_on() && has_fault(self.1)).then_some(())
        };
        *flag = self.0 == Action::Wait || test_on(focus, are_settled).is_some();
        if !*flag {
            return Ok(());
        }
        let (Self(action, handles), mut report) = (self, Report::new(statuses));
        let mut index = 0;
        // Each is completed as soon as it can be, while the later ones are still on their way.
        wait_on(
            focus,
            #[inline(always)]
            || {
                while index < handles.len() {
                    match if action == Action::Observe {
                        Plain::Other
                    } else {
                        report.complete_run(handles, &mut index)
                    } {
                        Plain::Completed(Ok(())) => continue,
                        Plain::Completed(error) => return Some(error),
                        Plain::Pending if !MAY_HAVE_FAULTS.is_on() => return None,
                        Plain::Pending | Plain::Other => {}
                    }
                    let outcome = action.try_collect(&mut handles[index], Status::EMPTY);
                    let outcome = outcome.or_else(|| report.give_up(&handles[index..]).map(Some))?;
                    let outcome = outcome.ok_or_else(|| bad_element(index, handles[index]));
                    if let error @ Err(_) = outcome.and_then(|outcome| report.add(index, index, outcome)) {
                        return Some(error);
                    }
                    index += 1;
                }
                Some(Ok(()))
            },
        )?;
        *flag = !report.has_given_up;
        report.end()
    }

    /// `index` names one that was over, and `flag` tells whether there was one or none is active.
    #[inline(always)]
    pub fn any(self, index: &mut i32, flag: &mut bool, status: &mut Option<Status>) -> Result {
        (*index, *flag) = (UNDEFINED, false);
        let (Some(found), focus) = self.survey(self.1.len() > LONG_ARRAY)? else {
            (*flag, *status) = (true, Some(Status::VOID));
            return Ok(());
        };
        let Some(over) = (if found.is_some() { found } else { self.await_first(focus) }) else {
            return Ok(());
        };
        (*index, *flag) = (over as i32, true);
        self.0.collect(&mut self.1[over]).deliver(status)
    }

    /// How many were over.
    pub fn some(
        self,
        indices: &mut dyn Output<usize>,
        statuses: &mut dyn Output<Outcome>,
        count: &mut i32,
    ) -> Result {
        *count = UNDEFINED;
        let (Some(found), focus) = self.survey(false)? else { return Ok(()) };
        indices.expect(self.1.len())?;
        statuses.expect(self.1.len())?;
        *count = 0;
        let mut report = Report::new(statuses);
        for index in found.or_else(|| self.await_first(focus)).unwrap_or(self.1.len())..self.1.len() {
            if state(self.1[index]) == Some(State::Over) {
                indices.set(*count as usize, index)?;
                report.add(*count as usize, index, self.0.collect(&mut self.1[index]))?;
                *count += 1;
            }
        }
        report.end()
    }

    /// Checks the handles. Unless no request is active, gives the first that is over, if any, and perhaps `stops` there.
    #[inline(always)]
    fn survey(&self, stops: bool) -> Result<(Option<Option<usize>>, EndpointSet)> {
        let mut found = None;
        let focus = self.check(
            #[inline(always)]
            |index, state| {
                if found.flatten().is_none() {
                    match state() {
                        State::Idle => {}
                        State::Pending => found = Some(None),
                        State::Over => found = Some(Some(index)),
                    }
                }
                stops && found.flatten().is_some()
            },
        )?;
        Ok((found, focus))
    }

    #[inline(never)]
    fn first_over(&self) -> Option<usize> {
        self.survey(true).ok()?.0?
    }

    /// For when a survey has just found none over.
    #[inline(always)]
    fn await_first(&self, focus: EndpointSet) -> Option<usize> {
        if self.0 != Action::Wait {
            return if progress::has_news(focus) { self.first_over() } else { None };
        }
        // Another thread may have completed one since the survey.
        let mut scanned_at = (!crate::thread::shares_progress()).then(|| focus.activity());
        Some(wait_on(focus, || {
            // A long array is scanned again only when something has happened.
            let now = focus.activity();
            (scanned_at.replace(now) != Some(now) || want::is_listening()).then(|| self.first_over())?
        }))
    }
}

#[cold]
fn has_fault(handles: &[Handle]) -> bool {
    handles.iter().any(|&handle| {
        let (endpoint, requests) = (endpoint_of(handle).get(), table_of(handle));
        requests.find(handle).is_some_and(|it| endpoint.inspect(|engine| it.work.has_fault(engine)))
    })
}

#[cold]
fn bad_element(index: usize, handle: Handle) -> Error {
    explain(&format!("array_of_requests[{index}]"), handle)
}

/// Writes the statuses of several requests, and remembers the first failure.
struct Report<'a> {
    statuses: Option<&'a mut dyn Output<Outcome>>,
    failure: Option<Error>,
    has_fault: bool,
    has_given_up: bool,
}

impl<'a> Report<'a> {
    #[inline(always)]
    fn new(statuses: &'a mut dyn Output<Outcome>) -> Self {
        Self {
            statuses: (!statuses.is_ignored()).then_some(statuses),
            failure: None,
            has_fault: false,
            has_given_up: false,
        }
    }

    #[inline(always)]
    fn add(&mut self, place: usize, index: usize, outcome: Outcome) -> Result {
        if let Some(error) = outcome.error.as_ref().filter(|it| it.class() != Class::Pending) {
            self.failure.get_or_insert_with(|| error.in_status(index));
            self.has_fault |= error.is_fault();
        }
        self.statuses.as_mut().map_or(Ok(()), |statuses| statuses.set(place, outcome))
    }

    /// The outcome of a request that is pending, if a fault has ended another. The program must get to react, since the request
    /// may be waiting for a rank that has turned to recovery.
    fn give_up(&mut self, rest: &[Handle]) -> Option<Outcome> {
        self.has_fault = self.has_fault || MAY_HAVE_FAULTS.is_on() && has_fault(rest);
        self.has_given_up = self.has_fault;
        self.has_fault.then(|| Err(error!(Pending, "another request has failed first")).into())
    }

    /// Completes the plain requests of one endpoint that follow each other from `index` on, and moves that past them. Tells what
    /// has stopped it at the first, if there is none.
    #[inline(always)]
    fn complete_run(&mut self, handles: &mut [Handle], index: &mut usize) -> Plain<Result> {
        let (first, endpoint) = (*index, endpoint_of(handles[*index]));
        if handles[first] == SENT {
            (handles[first], *index) = (Handle::NULL, first + 1);
            return Plain::Completed(self.add_success(first, Status::EMPTY));
        }
        let requests = &mut *table(endpoint);
        endpoint.get().inspect(
            #[inline(always)]
            |engine| {
                for handle in &mut handles[first..] {
                    match complete_plain_in(
                        requests,
                        engine,
                        handle,
                        #[inline(always)]
                        |status| self.add_success(*index, status),
                    ) {
                        Plain::Completed(Ok(())) => *index += 1,
                        Plain::Other if *index > first => break,
                        stop => return stop,
                    }
                }
                Plain::Completed(Ok(()))
            },
        )
    }

    #[inline(always)]
    fn add_success(&mut self, place: usize, status: Status) -> Result {
        match &mut self.statuses {
            Some(statuses) => statuses.set(place, status.into()),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn end(self) -> Result {
        self.failure.map_or(Ok(()), Err)
    }
}
