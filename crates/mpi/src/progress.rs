//! The executor: it runs operations of several steps, and waits without wasting a core.
//!
//! There are no wakers. A future is polled in turn with the rings, so pending means only "ask again".

use crate::engine::{self, Transfer, activity, engine};
use crate::lock::{self, Global};
use crate::stall::{self, Stall};
use crate::status::{Outcome, Status};
use crate::tool::event::Event;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use tutti_transport::doorbell::Ticket;

/// Fruitless rounds spent spinning, when there is a core to spare: some 20 microseconds.
const SPIN_ROUNDS: u32 = 1024;
/// After so many polls, frames that were left for their collectives are taken out of the rings, to reach those behind.
const PATIENCE: u32 = 32;
/// A blocking collective that is spinning looks at its own rings this many times for each poll of them all.
const LOOKS_A_POLL: u32 = 16;
const AWAKE: Duration = Duration::from_millis(2);

static TASKS: Global<RefCell<VecDeque<Rc<Task>>>> = Global::new(RefCell::new(VecDeque::new()));
/// Tasks that have not ended, those being polled included.
static RUNNING: Global<Cell<usize>> = Global::new(Cell::new(0));
static IDLE_POLLS: Global<Cell<u32>> = Global::new(Cell::new(0));

/// A future that runs in the background, and then its outcome.
pub struct Task<F: ?Sized = dyn Future<Output = Outcome>> {
    outcome: RefCell<Option<Outcome>>,
    future: RefCell<F>,
}

impl Task {
    /// Runs `future` as far as it goes now, and from then on whenever the process is in MPI.
    #[inline]
    pub fn spawn(future: impl Future<Output = Outcome> + 'static) -> Rc<Self> {
        let task: Rc<Self> =
            tutti_datatype::counted(|| Task { outcome: RefCell::new(None), future: RefCell::new(future) });
        RUNNING.set(RUNNING.get() + 1);
        task.clone().step();
        task
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.outcome.borrow().is_some()
    }

    /// The status, if it is over and has not failed.
    #[inline]
    pub fn success(&self) -> Option<Status> {
        self.outcome.borrow().as_ref().filter(|outcome| outcome.error.is_none()).map(|outcome| outcome.status)
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.borrow().clone().expect("the task is over")
    }

    /// The task is off the list meanwhile, since it may run user code, which lets other threads in.
    fn step(self: Rc<Self>) {
        let mut future = self.future.borrow_mut();
        // SAFETY: the future never leaves its `Rc`.
        let polled = poll_once(unsafe { Pin::new_unchecked(&mut *future) });
        drop(future);
        match polled {
            None => TASKS.borrow_mut().push_back(self),
            outcome => {
                self.outcome.replace(outcome);
                RUNNING.set(RUNNING.get() - 1);
                engine().announce();
            }
        }
    }
}

#[inline(always)]
fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

#[inline(always)]
pub fn has_tasks() -> bool {
    RUNNING.get() > 0
}

/// A future that asks `ready` until it has a value.
#[inline(always)]
pub fn until<T>(mut ready: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    std::future::poll_fn(
        #[inline(always)]
        move |_| ready().map_or(Poll::Pending, Poll::Ready),
    )
}

/// The outcome of a transfer, or of a send that was over at once.
pub async fn finished(transfer: Option<Transfer>) -> Outcome {
    let Some(transfer) = transfer else { return Ok(()).into() };
    until(|| engine().has_ended(&transfer).then_some(())).await;
    engine().finish(transfer)
}

/// Advances everything by one round.
#[inline]
fn advance(in_collective: bool) {
    let before = activity();
    let waiting = TASKS.borrow().len();
    for _ in 0..waiting {
        let task = TASKS.borrow_mut().pop_front();
        task.into_iter().for_each(Task::step);
    }
    if waiting > 0 && !has_tasks() {
        // The caller most likely waits for one of them.
        return;
    }
    let idle_polls = IDLE_POLLS.get().wrapping_add(1);
    let patient = (in_collective || waiting > 0) && !idle_polls.is_multiple_of(PATIENCE);
    engine().poll(patient);
    if activity() == before || !patient {
        IDLE_POLLS.set(idle_polls);
    }
}

/// Advances once unless `ready` has a value already, for the calls that test and must not block.
#[inline]
pub fn test<T>(mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    if let Some(value) = ready() {
        return Some(value);
    }
    let before = activity();
    advance(false);
    if activity() != before {
        return ready();
    }
    // The caller is likely to loop, and the rank that it waits for may need this core.
    if engine().is_crowded() {
        lock::unlocked(std::thread::yield_now);
    } else {
        lock::give_way();
    }
    None
}

#[inline(always)]
pub fn wait_until<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    let mut idler = Idler::new();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        idler.round(false);
    }
}

#[inline(always)]
pub fn wait_for(transfer: Transfer) -> Outcome {
    wait_until(|| engine().has_ended(&transfer).then_some(()));
    engine().finish(transfer)
}

/// Runs a future on the caller's stack.
#[inline(always)]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut idler) = (pin!(future), Idler::new());
    loop {
        if let Some(value) = poll_once(future.as_mut()) {
            return value;
        }
        idler.round(true);
    }
}

/// Spins at first, then yields the core, then sleeps.
struct Idler {
    activity: u32,
    /// Rounds since the last activity.
    rounds: u32,
    rest: Rest,
    stall: Option<Box<Stall>>,
}

enum Rest {
    NotYet,
    Yielding {
        since: Instant,
    },
    /// The bell is armed. The rounds until the sleep give a frame that missed it the time to show.
    Drowsy {
        since: Instant,
        ticket: Ticket,
    },
}

impl Idler {
    #[inline(always)]
    fn new() -> Self {
        Self { activity: engine::activity(), rounds: 0, rest: Rest::NotYet, stall: None }
    }

    #[inline(always)]
    fn round(&mut self, in_collective: bool) {
        let may_spin = self.rounds < SPIN_ROUNDS && !engine().is_crowded() && !lock::is_shared();
        if in_collective && may_spin && engine().is_idle() && !(self.rounds + 1).is_multiple_of(LOOKS_A_POLL)
        {
            self.rounds += 1;
            return std::hint::spin_loop();
        }
        self.poll(in_collective, may_spin);
    }

    #[inline(never)]
    fn poll(&mut self, in_collective: bool, may_spin: bool) {
        self.stall.iter_mut().for_each(|stall| stall.note_attempt());
        advance(in_collective);
        if activity() != self.activity {
            *self = Self::new();
            return lock::give_way();
        }
        self.rounds = self.rounds.saturating_add(1) % (1 << 30);
        if may_spin { std::hint::spin_loop() } else { self.rest() }
    }

    #[inline(never)]
    fn rest(&mut self) {
        // Two spans of patience, so that every ring has been emptied since the last decision.
        if !self.rounds.is_multiple_of(2 * PATIENCE) {
            lock::unlocked(std::thread::yield_now);
            if engine().is_crowded() {
                engine().prefetch_links();
            }
            if (self.rounds + 1).is_multiple_of(2 * PATIENCE) {
                self.stall.iter().for_each(|stall| stall.listen());
            }
            return;
        }
        let limit = self.stall.as_mut().map_or(stall::ONSET, |stall| stall.look());
        let bell = engine().host().bell();
        match self.rest {
            Rest::NotYet => self.rest = Rest::Yielding { since: Instant::now() },
            Rest::Yielding { since } if since.elapsed() < AWAKE => {}
            Rest::Drowsy { since, ticket } if !bell.has_rung(ticket) => {
                let bedtime = Instant::now();
                lock::unlocked(|| bell.sleep(ticket, limit));
                Event::Slept.raise([bedtime.elapsed().as_nanos() as i64]);
                if since.elapsed() >= stall::ONSET && !bell.has_rung(ticket) {
                    self.stall.get_or_insert_with(|| Box::new(Stall::begin())).wake();
                    crate::dynamic::watch();
                }
            }
            Rest::Yielding { since } | Rest::Drowsy { since, .. } => {
                self.rest = Rest::Drowsy { since, ticket: bell.arm() }
            }
        }
    }
}
