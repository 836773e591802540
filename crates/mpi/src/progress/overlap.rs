//! The overlap thread, which advances long nonblocking operations while the program computes.
//!
//! Waking it costs microseconds, so that happens only in a program that has lately stayed away from such operations. It works
//! until the program next polls. If it finds that it has no core to itself, it is left asleep for a while.

use crate::endpoint::{self, EndpointId, EndpointSet};
use crate::{lock, observer, task, thread, world};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Mutex, Once};
use std::time::Duration;
use tutti_job::settings::Overlap;
use tutti_sys::float::Environment;
use tutti_transport::doorbell::Doorbell;

/// A shorter absence is over before the thread has woken.
const AWAY: Duration = Duration::from_micros(50);
/// An absence adds that much to the score, and a prompt return takes 1 from it. So one operation in five is enough to overlap.
const SCORE_OF_ABSENCE: u8 = 4;
/// One absence may be the scheduler's doing.
const SCORE_TO_WAKE: u8 = 2 * SCORE_OF_ABSENCE;
const HIGHEST_SCORE: u8 = 2 * SCORE_TO_WAKE;
/// With nothing to do, the thread polls for so long before it sleeps.
const AWAKE: Duration = Duration::from_micros(200);
/// A frame ends the sleep sooner.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);
/// A yield that lasts this long has given the core to a thread that needs it.
const CORE_IS_TAKEN: Duration = Duration::from_micros(500);
const SHORTEST_BACKOFF: Duration = Duration::from_millis(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

// Relaxed, and a lost update does no harm: these only decide who polls. The locks order the work itself.
/// When the latest operation began, or 0 if the program has polled since.
static STARTED: AtomicU64 = AtomicU64::new(0);
static SCORE: AtomicU8 = AtomicU8::new(0);
/// Until when the thread is left asleep.
static RESTS_UNTIL: AtomicU64 = AtomicU64::new(0);
static IS_FORCED: AtomicBool = AtomicBool::new(false);
static BELL: Doorbell = Doorbell::new();
static THREAD: Once = Once::new();
/// That of the thread that began the latest operation. A reduction must round in the same way whichever thread runs it.
static FLOAT_MODES: Mutex<Option<Environment>> = Mutex::new(None);

/// In nanoseconds, and never 0.
fn now() -> u64 {
    EndpointId::PRIMARY.get().host().now().as_nanos() as u64 + 1
}

fn since(then: u64) -> Duration {
    Duration::from_nanos(now().saturating_sub(then))
}

pub(crate) fn configure(setting: Overlap, is_crowded: bool) {
    IS_FORCED.store(setting == Overlap::On, Relaxed);
    // A sanitizer would not see what orders the thread's copies with the program's own accesses.
    if setting == Overlap::Off || setting == Overlap::Auto && is_crowded || tutti_sys::sanitizer::is_present()
    {
        RESTS_UNTIL.store(u64::MAX, Relaxed);
    }
}

/// Whether the program has lately stayed away from its long operations.
#[inline(always)]
fn expects_absence() -> bool {
    SCORE.load(Relaxed) >= SCORE_TO_WAKE
}

#[inline(always)]
fn is_long(endpoint: EndpointId, len: usize) -> bool {
    len > tutti_engine::SHORT && len > endpoint.get().config().eager_limit()
}

/// Whether the program is likely to stay away from a nonblocking send of `len` bytes.
#[inline(always)]
pub(crate) fn will_leave(endpoint: EndpointId, len: usize) -> bool {
    is_long(endpoint, len) && expects_absence()
}

/// For a send or receive of `len` bytes that the program has left under way.
#[inline(always)]
pub(crate) fn note_transfer(endpoint: EndpointId, len: usize) {
    if is_long(endpoint, len) {
        note_start();
    }
}

/// The same for a collective. A short one within a host takes less time than waking the thread.
#[inline(always)]
pub(crate) fn note_collective(id: EndpointId, len: usize) {
    let (endpoint, config) = (id.get(), id.get().config());
    let is_long = || len > config.eager_limit() || endpoint.inspect(|engine| engine.is_in_rendezvous());
    if task::are_running(id) && (config.has_several_nodes || is_long()) {
        note_start();
    }
}

#[inline(never)]
fn note_start() {
    let now = now();
    STARTED.store(now, Relaxed);
    let is_wanted = now >= RESTS_UNTIL.load(Relaxed) && (expects_absence() || IS_FORCED.load(Relaxed));
    // The checker and recordings must see every step in a call of the program's.
    if is_wanted && !observer::CHECKING.is_on() && observer::get().steering().is_none() {
        *FLOAT_MODES.lock().expect("nobody panics here") = Some(Environment::current());
        // Without the thread, the program's own calls do the work.
        THREAD.call_once(|| _ = thread::spawn_for_progress("tutti-overlap", run));
        BELL.ring_surely();
    }
}

/// For each poll by a thread of the program's.
#[inline(always)]
pub(super) fn note_poll() {
    #[cold]
    fn note_return(started: u64) {
        let score = SCORE.load(Relaxed);
        let score = if since(started) < AWAY { score.saturating_sub(1) } else { score + SCORE_OF_ABSENCE };
        SCORE.store(score.min(HIGHEST_SCORE), Relaxed);
        STARTED.store(0, Relaxed);
    }
    if let started @ 1.. = STARTED.load(Relaxed) {
        note_return(started);
    }
}

fn run() {
    let mut backoff = Duration::ZERO;
    loop {
        let armed = BELL.arm();
        if attend() {
            backoff /= 2;
        } else {
            backoff = (2 * backoff).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF);
            RESTS_UNTIL.store(now() + backoff.as_nanos() as u64, Relaxed);
        }
        BELL.sleep(armed, Duration::MAX);
    }
}

/// Works until nothing is left to do or the program is back. Returns false as soon as another thread needs the core.
fn attend() -> bool {
    let (bell, mut last_active, mut armed) = (endpoint::node().bell(), now(), None);
    while STARTED.load(Relaxed) != 0 {
        let before = endpoint::activity();
        // The object lock keeps MPI from ending meanwhile.
        if !thread::is_any_in_call() && !lock::hold(|| world::is_running() && advance()) {
            break;
        }
        if endpoint::activity() != before {
            (last_active, armed) = (now(), None);
        } else if since(last_active) < AWAKE {
            let yielded = now();
            std::thread::yield_now();
            if since(yielded) > CORE_IS_TAKEN && !IS_FORCED.load(Relaxed) {
                return false;
            }
        } else if let Some(armed) = armed.take() {
            bell.sleep(armed, LONGEST_SLEEP);
        } else {
            armed = Some(bell.arm());
        }
    }
    true
}

/// Advances every endpoint by a round, and tells whether anything is still under way.
fn advance() -> bool {
    FLOAT_MODES.lock().expect("nobody panics here").take().inspect(Environment::install);
    EndpointSet::open().iter().fold(false, |is_under_way, id| {
        let has_tasks = task::advance_unattended(id);
        let has_transfers = id.get().with(|engine| {
            engine.poll(has_tasks);
            !engine.is_idle() || engine.has_backlog_for(|_| true)
        });
        is_under_way | has_tasks | has_transfers
    })
}
