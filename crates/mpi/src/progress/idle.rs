//! Waiting without wasting a core: spinning at first, then yielding, then sleeping.

use super::watch::{ONSET, Watch, watcher};
use super::{PATIENCE, advance, shared_core};
use crate::endpoint::{self, EndpointId, EndpointSet};
use crate::observer::{self, Event, MEASURING, Measurement};
use crate::{lock, task, thread, world};
use std::cell::Cell;
use std::time::{Duration, Instant};
use tutti_transport::doorbell::Armed;

/// Fruitless rounds spent spinning, when there is a core to spare: some 20 microseconds.
const SPIN_ROUNDS: u32 = 1024;
/// Fewer while several threads use the endpoint or the core, since another of them may have to run first.
const SHARED_SPIN_ROUNDS: u32 = 64;
/// A blocking collective that is spinning looks at its own rings this many times for each poll of them all.
const LOOKS_A_POLL: u32 = 16;
/// Where ranks outnumber cores, one yield in so many is timed, and in a blocking collective comes with a poll.
const YIELDS_A_READING: u32 = 7;
/// Two spans of patience, so that every ring has been emptied between two decisions.
const ROUNDS_A_DECISION: u32 = 2 * PATIENCE;
const AWAKE: Duration = Duration::from_millis(2);
/// From arming the bell to sleeping. It is far longer than a store stays in a store buffer.
const ARMING: Duration = Duration::from_micros(15);
/// Being woken, and falling asleep again.
const WAKING: Duration = ARMING.saturating_mul(2);
/// A yield that lasts this long has met a process that keeps the core for as long as it may.
const HOGGED: Duration = Duration::from_micros(1500);
const LONGEST_BACKOFF: Duration = Duration::from_millis(25);

per_thread!(
    /// Until when waits sleep without yielding first, and for how long they last did.
    ///
    /// A rank that yields to a busy process waits out that one's time slice, whereas one that sleeps is run when it is woken.
    static BACKOFF: Cell<Option<(Instant, Duration)>> = Cell::new(None)
);
per_thread!(static YIELDS: Cell<u32> = Cell::new(0));

/// What a round of messages can cost a core while ranks sleep: each rank of the host wakes each that shares the core.
///
/// A shorter yield may be the work of such sleepers, so taking it for a reason to sleep would keep them all at it.
#[cold]
fn price_of_sleeping() -> Duration {
    let job = world::job();
    let ranks = job.local_ranks().len();
    WAKING.saturating_mul(u32::try_from(ranks * ranks.div_ceil(job.cores())).unwrap_or(u32::MAX))
}

/// Yields the core, unless that has lately cost whole time slices. Tells whether it did.
fn try_yield(endpoint: EndpointId, backoff: &Cell<Option<(Instant, Duration)>>) -> bool {
    let before = Instant::now();
    // Once may be chance.
    let recent = backoff.get().filter(|&(until, span)| before < until + span + HOGGED);
    backoff.set(recent);
    if recent.is_some_and(|(until, _)| before < until) {
        return false;
    }
    lock::unlocked(std::thread::yield_now);
    let lost = before.elapsed();
    if !endpoint::config().is_crowded {
        shared_core::note_yield(endpoint, lost);
    }
    if lost > HOGGED && lost > price_of_sleeping() {
        let span = recent.map_or(Duration::ZERO, |(_, span)| LONGEST_BACKOFF.min(2 * span + HOGGED));
        backoff.set(Some((before + lost + span, span)));
    }
    true
}

/// Whether the next yield may be a bare one. After a switch of processes, each page that is touched costs a walk of the page
/// tables, and the clock and a poll touch many.
#[inline(always)]
fn may_yield_barely() -> bool {
    let yields = YIELDS.with(|yields| yields.replace(yields.get().wrapping_add(1)));
    !yields.is_multiple_of(YIELDS_A_READING) && BACKOFF.with(Cell::get).is_none()
}

pub struct Idler {
    focus: EndpointSet,
    /// That of the focus after the last poll.
    activity: u32,
    /// Rounds since the last activity.
    rounds: u32,
    rest: Rest,
    stall: Option<Box<dyn Watch>>,
    /// For the observer: when the last fruitless poll ended, or 0.
    polled: u64,
}

/// A thread rests only while nothing happens in its whole process, whose count of activity it has.
enum Rest {
    NotYet,
    Yielding {
        since: Instant,
        activity: u32,
    },
    /// The bell is armed. The rounds until the sleep give a frame that has missed it the time to show.
    Armed {
        since: Instant,
        activity: u32,
        at: Instant,
        armed: Armed,
    },
}

impl Rest {
    fn arm(since: Instant, activity: u32) -> Self {
        Self::Armed { since, activity, armed: endpoint::node().bell().arm(), at: Instant::now() }
    }
}

impl Idler {
    #[inline(always)]
    pub fn new(focus: EndpointSet) -> Self {
        Self { focus, activity: 0, rounds: 0, rest: Rest::NotYet, stall: None, polled: 0 }
    }

    /// For after an attempt that has failed.
    #[inline(always)]
    pub fn round(&mut self, in_collective: bool) {
        let (id, endpoint) = (self.focus.first(), self.focus.first().get());
        let is_crowded = endpoint.config().is_crowded;
        let is_alone = || !endpoint.is_shared() && !shared_core::is_shared(id);
        let may_spin =
            !is_crowded && (self.rounds < SHARED_SPIN_ROUNDS || self.rounds < SPIN_ROUNDS && is_alone());
        if in_collective && endpoint.inspect(|engine| engine.can_skip_polls()) {
            if may_spin && !(self.rounds + 1).is_multiple_of(LOOKS_A_POLL) {
                self.rounds += 1;
                return std::hint::spin_loop();
            }
            if is_crowded && matches!(self.rest, Rest::NotYet) && !task::are_running(id) && may_yield_barely()
            {
                return self.yield_barely();
            }
        }
        self.poll(in_collective, may_spin);
    }

    #[inline(always)]
    fn yield_barely(&mut self) {
        let since = MEASURING.is_on().then(observer::now);
        lock::unlocked(std::thread::yield_now);
        if let Some(since) = since {
            self.polled = 0;
            observer::measure(move || Measurement::Waited(observer::now().saturating_sub(since)));
        }
    }

    #[inline(never)]
    fn poll(&mut self, in_collective: bool, may_spin: bool) {
        if MEASURING.is_on() {
            self.poll_timed(in_collective, may_spin)
        } else {
            self.poll_plainly(in_collective, may_spin)
        }
    }

    #[cold]
    #[inline(never)]
    fn poll_timed(&mut self, in_collective: bool, may_spin: bool) {
        let since = if self.polled == 0 { observer::now() } else { self.polled };
        self.poll_plainly(in_collective, may_spin);
        if self.rounds > 0 {
            self.polled = observer::now();
            observer::measure(|| Measurement::Waited(self.polled.saturating_sub(since)));
        }
    }

    #[inline(always)]
    fn poll_plainly(&mut self, in_collective: bool, may_spin: bool) {
        self.stall.iter_mut().for_each(|stall| stall.note_attempt());
        let has_other_news = match self.rest {
            Rest::Armed { .. } => advance_everything(in_collective),
            _ => advance(self.focus, in_collective, true),
        };
        let activity = self.focus.activity();
        if has_other_news || activity != self.activity {
            *self = Self { activity, ..Self::new(self.focus) };
            return lock::give_way();
        }
        self.rounds = self.rounds.saturating_add(1) % (1 << 30);
        if !may_spin {
            return self.rest(in_collective);
        }
        std::hint::spin_loop();
        self.give_way();
    }

    /// Another thread may need what this one keeps taking.
    #[inline(always)]
    fn give_way(&self) {
        if self.focus.first().get().is_contended() {
            lock::unlocked(std::thread::yield_now)
        } else {
            lock::give_way()
        }
    }

    #[inline(never)]
    fn rest(&mut self, in_collective: bool) {
        if self.rounds.is_multiple_of(ROUNDS_A_DECISION) {
            return self.decide();
        }
        if matches!(self.rest, Rest::Armed { .. }) {
            self.give_way();
        } else if !in_collective && endpoint::config().is_crowded && may_yield_barely() {
            lock::unlocked(std::thread::yield_now);
        } else if !BACKOFF.with(|backoff| try_yield(self.focus.first(), backoff)) {
            self.rest = Rest::arm(Instant::now(), endpoint::activity());
            self.rounds = self.rounds.next_multiple_of(ROUNDS_A_DECISION);
        }
        if (self.rounds + 1).is_multiple_of(ROUNDS_A_DECISION) {
            self.stall.iter().for_each(|stall| stall.listen());
        }
    }

    fn decide(&mut self) {
        thread::show_call();
        let limit = self.stall.as_mut().map_or(ONSET, |stall| lock::hold(|| stall.look()));
        let (bell, now) = (endpoint::node().bell(), endpoint::activity());
        match self.rest {
            Rest::Yielding { activity, .. } | Rest::Armed { activity, .. } if activity != now => {
                (self.rest, self.stall) = (Rest::Yielding { since: Instant::now(), activity: now }, None);
            }
            Rest::NotYet => self.rest = Rest::Yielding { since: Instant::now(), activity: now },
            Rest::Yielding { since, .. } if since.elapsed() < AWAKE => {}
            Rest::Armed { at, .. } if at.elapsed() < ARMING => {}
            Rest::Armed { since, armed, .. } if !bell.has_rung(armed) => {
                let bedtime = Instant::now();
                lock::unlocked(|| bell.sleep(armed, limit));
                Event::Slept.raise([bedtime.elapsed().as_nanos() as i64]);
                if since.elapsed() >= ONSET && !bell.has_rung(armed) {
                    self.stall.get_or_insert_with(watcher().begin).wake();
                }
            }
            Rest::Yielding { since, .. } | Rest::Armed { since, .. } => self.rest = Rest::arm(since, now),
        }
    }
}

/// Before a sleep, nothing may be left to another thread, and windows must be served.
#[cold]
fn advance_everything(in_collective: bool) -> bool {
    endpoint::answer_calls();
    let (all, before) = (EndpointSet::open(), endpoint::activity());
    lock::hold(|| advance(all, in_collective, true));
    endpoint::activity() != before
}
