//! Advancing endpoints and their tasks, for the calls that wait and those that test.
//!
//! A call advances the endpoints that it has to do with, its *focus*. It also advances those that no other thread attends.

mod flood;
mod idle;
pub(crate) mod overlap;
pub(crate) mod shared_core;
pub mod skipping;
pub(crate) mod watch;

pub(crate) use flood::double_budgets;

use crate::endpoint::{ENDPOINTS, EndpointId, EndpointSet};
use crate::observer::{self, Measurement};
use crate::status::Outcome;
use crate::{lock, task, thread, world};
use idle::Idler;
use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};
use tutti_collective::poll_once;
pub use tutti_collective::{until, yield_now};
use tutti_engine::{Pending, Transfer};
use tutti_sys::arch::OwnLines;

/// After so many polls, frames that were left for their collectives are taken out of the rings, to reach those behind.
const PATIENCE: u32 = 32;
/// The endpoints outside the focus are considered once in so many polls.
const POLLS_A_LOOK_AROUND: u32 = 8;
/// An endpoint on which nothing has happened for this long has no thread that attends it.
const UNATTENDED: Duration = Duration::from_micros(20);

/// Each endpoint's count of polls that found nothing, on a cache line of its own. Relaxed: it only has to change.
static IDLE_POLLS: [OwnLines<AtomicU32>; ENDPOINTS] = [const { OwnLines::new(AtomicU32::new(0)) }; _];

per_thread!(
    /// When this thread last looked at the endpoints outside its focus, and how far each had come then.
    static LAST_LOOK: (Cell<Option<Instant>>, [Cell<u32>; ENDPOINTS]) = (Cell::new(None), [const { Cell::new(0) }; _])
);

/// Runs two futures side by side.
pub async fn both<A, B>(a: impl Future<Output = A>, b: impl Future<Output = B>) -> (A, B) {
    let (mut a, mut b, mut first, mut second) = (pin!(a), pin!(b), Poll::Pending, Poll::Pending);
    std::future::poll_fn(|context| {
        if second.is_pending() {
            second = b.as_mut().poll(context);
        }
        if first.is_pending() {
            first = a.as_mut().poll(context);
        }
        if first.is_ready() && second.is_ready() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    let (Poll::Ready(first), Poll::Ready(second)) = (first, second) else { unreachable!() };
    (first, second)
}

/// The outcome of a transfer, or of a send that was over at once.
pub fn finished(endpoint: EndpointId, transfer: Option<Transfer>) -> impl Future<Output = Outcome> {
    let mut pending = Pending::new(endpoint.get(), transfer);
    until(move || pending.try_finish().map(Outcome::from))
}

pub fn has_tasks() -> bool {
    EndpointSet::open().iter().any(task::are_running)
}

/// Advances an endpoint and its tasks by one round, and tells whether it holds messages back.
#[inline(always)]
fn advance_one(id: EndpointId, in_collective: bool) -> bool {
    let (before, had_tasks) = (id.activity(), task::are_running(id));
    if had_tasks {
        task::advance(id);
        if !task::are_running(id) {
            // The caller most likely waits for one of them.
            return false;
        }
    }
    let counter = &IDLE_POLLS[id.number()].0;
    let idle_polls = counter.load(Relaxed).wrapping_add(1);
    let spares_collectives = (in_collective || had_tasks) && !idle_polls.is_multiple_of(PATIENCE);
    let holds_back = id.get().with(
        #[inline(always)]
        |engine| {
            engine.poll(spares_collectives);
            !engine.held_back().is_empty()
        },
    );
    if id.activity() == before || !spares_collectives {
        counter.store(idle_polls, Relaxed);
    }
    holds_back
}

/// Advances by one round, and tells whether anything has happened outside the focus.
#[inline(always)]
fn advance(focus: EndpointSet, in_collective: bool, is_waiting: bool) -> bool {
    overlap::note_poll();
    if EndpointSet::open() != EndpointSet::PRIMARY {
        return advance_several(focus, in_collective, is_waiting);
    }
    flood::relieve_flood(advance_one(EndpointId::PRIMARY, in_collective), is_waiting);
    false
}

#[inline(never)]
fn advance_several(focus: EndpointSet, in_collective: bool, is_waiting: bool) -> bool {
    let (mut holds_back, mut has_news) = (false, false);
    let others = EndpointSet::open().without(focus);
    let is_due = IDLE_POLLS[focus.first().number()].0.load(Relaxed).is_multiple_of(POLLS_A_LOOK_AROUND);
    let others = if is_due && !others.is_empty() { unattended(others) } else { EndpointSet::default() };
    let before = others.activity();
    for id in focus.iter() {
        holds_back |= advance_one(id, in_collective);
    }
    if !others.is_empty() {
        holds_back |= advance_others(others);
        has_news = others.activity() != before;
    }
    flood::relieve_flood(holds_back, is_waiting);
    has_news
}

#[inline(never)]
fn advance_others(others: EndpointSet) -> bool {
    others.iter().fold(false, |holds_back, id| {
        let holds_back = advance_one(id, false) | holds_back;
        // This thread goes on with an endpoint for as long as something happens on it.
        LAST_LOOK.with(|(time, seen)| {
            if seen[id.number()].replace(sign_of_life(id)).wrapping_add(1) != seen[id.number()].get() {
                time.set(None);
            }
        });
        holds_back
    })
}

fn sign_of_life(id: EndpointId) -> u32 {
    id.activity().wrapping_add(IDLE_POLLS[id.number()].0.load(Relaxed))
}

/// Those of the endpoints that are due for a poll by a thread that has nothing else to do with them.
#[inline(never)]
fn unattended(endpoints: EndpointSet) -> EndpointSet {
    // A poll of the network takes a system call.
    if !thread::are_several() && !crate::endpoint::config().has_several_nodes {
        return endpoints;
    }
    LAST_LOOK.with(|(time, seen)| {
        let now = Instant::now();
        if time.get().is_some_and(|time| now - time < UNATTENDED) {
            return EndpointSet::default();
        }
        time.set(Some(now));
        let is_unchanged =
            |id: &EndpointId| seen[id.number()].replace(sign_of_life(*id)) == seen[id.number()].get();
        endpoints.iter().filter(is_unchanged).fold(EndpointSet::default(), EndpointSet::with)
    })
}

/// Whether advancing would surely find nothing to do.
#[inline(always)]
pub fn is_still() -> bool {
    let id = EndpointId::PRIMARY;
    EndpointSet::open() == EndpointSet::PRIMARY
        && !task::are_running(id)
        && id.get().inspect(
            #[inline(always)]
            |engine| engine.is_still(),
        )
}

/// Advances once unless `ready` has a value already, for the calls that test and must not block.
#[inline(always)]
pub fn test_on<T>(focus: impl Into<EndpointSet>, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    match ready() {
        None if has_news(focus.into()) => ready(),
        value => value,
    }
}

#[inline(always)]
pub fn test<T>(ready: impl FnMut() -> Option<T>) -> Option<T> {
    test_on(EndpointId::PRIMARY, ready)
}

#[inline(never)]
fn advance_for_test(focus: EndpointSet) -> bool {
    let before = focus.activity();
    advance(focus, false, false) | (focus.activity() != before)
}

/// Advances once for a test that has failed, and tells whether anything has happened.
#[inline(always)]
pub fn has_news(focus: EndpointSet) -> bool {
    // Programs test in their innermost loops, and mostly in vain.
    overlap::note_poll();
    if !skipping::take_failure() {
        if !is_still() && advance_for_test(focus) {
            return true;
        }
        observer::measure(|| Measurement::VainTest);
    }
    world::count_vain_test();
    // The caller is likely to loop, and the rank or thread that it waits for may need this core.
    let endpoint = focus.first().get();
    if endpoint.config().is_crowded || endpoint.is_contended() {
        lock::unlocked(std::thread::yield_now);
    } else {
        lock::give_way();
    }
    false
}

#[inline(always)]
pub fn wait_on<T>(focus: impl Into<EndpointSet>, mut ready: impl FnMut() -> Option<T>) -> T {
    let mut idler = Idler::new(focus.into());
    loop {
        if let Some(value) = ready() {
            return value;
        }
        idler.round(false);
    }
}

#[inline(always)]
pub fn wait_until<T>(ready: impl FnMut() -> Option<T>) -> T {
    wait_on(EndpointId::PRIMARY, ready)
}

#[inline(always)]
pub fn wait_for(endpoint: EndpointId, transfer: Transfer) -> Outcome {
    let mut pending = Pending::new(endpoint.get(), Some(transfer));
    wait_on(endpoint, || pending.try_finish()).into()
}

/// Runs the steps of a collective on the caller's stack.
#[inline(always)]
pub fn run_on<T>(endpoint: EndpointId, future: impl Future<Output = T>) -> T {
    run_in_place(endpoint, pin!(future))
}

/// The same for a future that is not moved first. Copying one that has just sent a frame would wait for that frame's line.
#[inline(always)]
pub fn run_in_place<T>(endpoint: EndpointId, mut future: Pin<&mut impl Future<Output = T>>) -> T {
    let mut idler = Idler::new(endpoint.into());
    loop {
        if let Some(value) = poll_once(future.as_mut()) {
            return value;
        }
        idler.round(true);
    }
}

#[inline(always)]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    run_on(EndpointId::PRIMARY, future)
}
