//! Operations of several steps that run in the background. Each endpoint has its own, which whoever polls it advances.

use crate::endpoint::{ENDPOINTS, EndpointId};
use crate::lock::{self, Guarded};
use crate::status::Outcome;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use tutti_collective::poll_once;
use tutti_engine::Status;
use tutti_sys::lock::Lock;

static EXECUTORS: [Executor; ENDPOINTS] = [const { Executor::new() }; _];

/// The index of a task whose outcome has been taken.
const TAKEN: u32 = u32::MAX;

type Work = Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// An operation that stays on the thread that has begun it.
pub type Steps<T> = Pin<Box<dyn Future<Output = T>>>;

struct Executor {
    tasks: Lock<Tasks>,
    /// The tasks that have not ended, those being polled included. It is written only under the lock.
    running: AtomicUsize,
}

struct Tasks {
    states: Vec<State>,
    vacant: Vec<u32>,
    /// A task is off the queue while it is polled, since it may run user code, which may call MPI.
    queue: VecDeque<Queued>,
}

struct Queued {
    work: Work,
    index: u32,
    /// It may run user code, which only the program's own threads may do.
    may_call_out: bool,
}

enum State {
    Running,
    Detached,
    Over(Outcome),
}

/// A future that runs in the background, and then its outcome. It goes on if this is dropped.
pub struct Task {
    endpoint: EndpointId,
    index: u32,
}

/// A future whose state is guarded by the object lock.
struct UnderLock<F>(Guarded<F>);

impl<F: Future<Output = Outcome>> Future for UnderLock<F> {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<Outcome> {
        // SAFETY: the future is never moved out of its wrappers, which drop it where it lies.
        let future = unsafe { &mut self.get_unchecked_mut().0 };
        // SAFETY: as above.
        let poll = || poll_once(unsafe { Pin::new_unchecked(&mut **future) });
        lock::hold(poll).map_or(Poll::Pending, Poll::Ready)
    }
}

/// A future that has everything that it refers to to itself.
struct SelfContained<F>(F);

// SAFETY: the contract of `Task::spawn_self_contained`.
unsafe impl<F> Send for SelfContained<F> {}

impl<F: Future> Future for SelfContained<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        // SAFETY: the future is never moved out of its wrapper.
        unsafe { self.map_unchecked_mut(|this| &mut this.0) }.poll(context)
    }
}

impl Task {
    /// Runs `future` as far as it goes now, and from then on whenever the process is in MPI, under the object lock.
    pub fn spawn(future: impl Future<Output = Outcome> + 'static) -> Self {
        Self::spawn_on(EndpointId::PRIMARY, future)
    }

    pub fn spawn_on(endpoint: EndpointId, future: impl Future<Output = Outcome> + 'static) -> Self {
        Self::start(endpoint, Box::pin(UnderLock(Guarded::new(future))), true)
    }

    /// The same without the lock, on whichever thread polls the endpoint.
    ///
    /// # Safety
    /// Whatever the future holds while it is pending is `Send`, or is reached by nothing but the future.
    #[inline(always)]
    pub unsafe fn spawn_self_contained(
        endpoint: EndpointId,
        future: impl Future<Output = Outcome> + 'static,
        may_call_out: bool,
    ) -> Self {
        Self::start(endpoint, Box::pin(SelfContained(future)), may_call_out)
    }

    /// Runs `work` under the object lock in a later poll. The caller may hold an endpoint.
    pub fn defer(work: fn()) {
        let executor = &EXECUTORS[EndpointId::PRIMARY.number()];

        let future = async move {
            lock::hold(work);
            Status::EMPTY.into()
        };
        executor.enqueue(&mut executor.tasks.lock(), State::Detached, Box::pin(future), true);
    }

    #[inline]
    fn start(endpoint: EndpointId, mut work: Work, may_call_out: bool) -> Self {
        let executor = &EXECUTORS[endpoint.number()];
        let Some(outcome) = poll_once(work.as_mut()) else {
            let mut tasks = executor.tasks.lock();
            return Self {
                endpoint,
                index: executor.enqueue(&mut tasks, State::Running, work, may_call_out),
            };
        };
        drop(work);
        Self { endpoint, index: executor.tasks.lock().open(State::Over(outcome)) }
    }

    #[inline(always)]
    fn look<R>(&self, look: impl FnOnce(Option<&Outcome>) -> R) -> R {
        match &EXECUTORS[self.endpoint.number()].tasks.lock().states[self.index as usize] {
            State::Over(outcome) => look(Some(outcome)),
            _ => look(None),
        }
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.look(|outcome| outcome.is_some())
    }

    pub fn has_fault(&self) -> bool {
        self.look(|outcome| outcome.and_then(|it| it.error.as_ref()).is_some_and(crate::Error::is_fault))
    }

    /// `None` until it is over. Then it gives the status unless it has failed, and with that may only be dropped.
    #[inline(always)]
    pub fn take_success(&mut self) -> Option<Option<Status>> {
        let tasks = &mut *EXECUTORS[self.endpoint.number()].tasks.lock();
        let State::Over(Outcome { status, error }) = &tasks.states[self.index as usize] else { return None };
        let status = error.is_none().then_some(*status);
        if status.is_some() {
            tasks.vacant.push(std::mem::replace(&mut self.index, TAKEN));
        }
        Some(status)
    }

    pub async fn end(&self) -> Outcome {
        tutti_collective::until(|| self.is_over().then_some(())).await;
        self.outcome()
    }

    pub fn outcome(&self) -> Outcome {
        self.look(|outcome| outcome.expect("the task is over").clone())
    }
}

impl Drop for Task {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn detach(endpoint: EndpointId, index: u32) {
            let tasks = &mut *EXECUTORS[endpoint.number()].tasks.lock();
            if let State::Over(_) = std::mem::replace(&mut tasks.states[index as usize], State::Detached) {
                tasks.vacant.push(index);
            }
        }
        if self.index != TAKEN {
            detach(self.endpoint, self.index);
        }
    }
}

impl Tasks {
    #[inline(always)]
    fn open(&mut self, state: State) -> u32 {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.states.push(State::Running);
            self.states.len() as u32 - 1
        });
        self.states[index as usize] = state;
        index
    }
}

impl Executor {
    const fn new() -> Self {
        let tasks = Tasks { states: Vec::new(), vacant: Vec::new(), queue: VecDeque::new() };
        Self { tasks: Lock::new(tasks), running: AtomicUsize::new(0) }
    }

    #[inline(always)]
    fn enqueue(&self, tasks: &mut Tasks, state: State, work: Work, may_call_out: bool) -> u32 {
        self.running.store(self.running.load(Relaxed) + 1, Relaxed);
        let index = tasks.open(state);
        tasks.queue.push_back(Queued { work, index, may_call_out });
        index
    }
}

#[inline(always)]
fn end(endpoint: EndpointId, index: u32, outcome: Outcome) {
    let executor = &EXECUTORS[endpoint.number()];
    let mut tasks = executor.tasks.lock();
    executor.running.store(executor.running.load(Relaxed) - 1, Relaxed);
    match &mut tasks.states[index as usize] {
        State::Detached => tasks.vacant.push(index),
        state => *state = State::Over(outcome),
    }
    drop(tasks);
    endpoint.announce();
}

#[inline]
fn step(endpoint: EndpointId, mut task: Queued) {
    /// Ends the task if a function of the program's throws through it.
    struct Unwinding(EndpointId, u32);
    impl Drop for Unwinding {
        #[cold]
        fn drop(&mut self) {
            end(
                self.0,
                self.1,
                Err(error!(Other, "a function of the program's has thrown an exception")).into(),
            );
        }
    }
    let unwinding = Unwinding(endpoint, task.index);
    let polled = poll_once(task.work.as_mut());
    std::mem::forget(unwinding);
    match polled {
        None => EXECUTORS[endpoint.number()].tasks.lock().queue.push_back(task),
        Some(outcome) => {
            drop(task.work);
            end(endpoint, task.index, outcome);
        }
    }
}

#[inline(always)]
pub fn are_running(endpoint: EndpointId) -> bool {
    EXECUTORS[endpoint.number()].running.load(Relaxed) > 0
}

/// Gives each of the endpoint's tasks a turn.
#[inline(never)]
pub(crate) fn advance(endpoint: EndpointId) {
    let executor = &EXECUTORS[endpoint.number()];
    for _ in 0..executor.running.load(Relaxed) {
        let Some(task) = executor.tasks.lock().queue.pop_front() else { return };
        step(endpoint, task);
    }
}

/// The same on a thread of the library's, for the tasks that run no user code. Tells whether there were any.
pub(crate) fn advance_unattended(endpoint: EndpointId) -> bool {
    let executor = &EXECUTORS[endpoint.number()];
    let next = || {
        let queue = &mut executor.tasks.lock().queue;
        queue.remove(queue.iter().position(|task| !task.may_call_out)?)
    };
    let turns = std::iter::from_fn(next).take(executor.running.load(Relaxed));
    turns.map(|task| step(endpoint, task)).count() > 0
}
