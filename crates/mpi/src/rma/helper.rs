//! The thread that serves origins while the program is outside MPI. It sleeps until one of them finds an answer late.

use crate::engine::{activity, engine};
use crate::group::Process;
use crate::lock::{self, Global};
use crate::world;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// An origin reads the clock once in so many looks, which a prompt answer does not take.
const LOOKS_A_READING: u32 = 32;
/// After this the origin yields at each reading, since a helper that is awake may be on the same core.
const SLOW: Duration = Duration::from_micros(3);
const LATE: Duration = Duration::from_micros(50);
/// When ranks take turns on the cores, the target is most likely just waiting for its own.
const LATE_IF_CROWDED: Duration = Duration::from_millis(1);
/// How long the helper stays for an origin's next request.
const LINGER: Duration = Duration::from_micros(100);

static IS_STARTED: Global<Cell<bool>> = Global::new(Cell::new(false));

/// Starts the helper, unless it runs already.
pub(super) fn start() {
    if IS_STARTED.replace(true) {
        return;
    }
    let bell = engine().host().helper_bell();
    let mut ticket = bell.arm();
    let help = move || {
        loop {
            while !bell.has_rung(ticket) {
                bell.sleep(ticket, Duration::MAX);
            }
            ticket = bell.arm();
            lock::visit(serve_for_a_while);
        }
    };
    if let Err(cause) = tutti_sys::signals::spawn_deaf("tutti-helper", help) {
        // The other ranks have the window already, and count on this one.
        world::fail_inside(&error!(Other, "the thread that serves windows cannot be started: {cause}"));
    }
}

/// Polls only the engine: tasks may run user code, and are left to the program's own threads.
fn serve_for_a_while() {
    let mut last_active = Instant::now();
    while world::is_running() {
        let before = activity();
        engine().poll(false);
        if lock::is_wanted() {
            return;
        } else if activity() != before {
            last_active = Instant::now();
        } else if last_active.elapsed() < LINGER {
            std::thread::yield_now();
        } else {
            return;
        }
    }
}

/// How long an origin has waited for one target.
pub(super) struct Lateness {
    target: Process,
    looks: u32,
    since: Option<Instant>,
    /// How long after `since` the helper was last woken.
    woken: Duration,
}

impl Lateness {
    #[inline(always)]
    pub fn of(target: Process) -> Self {
        Self { target, looks: 0, since: None, woken: Duration::ZERO }
    }

    /// Counts a look in vain. Other threads may get in.
    #[inline(always)]
    pub fn grow(&mut self) {
        self.looks = self.looks.wrapping_add(1);
        if self.looks.is_multiple_of(LOOKS_A_READING) {
            self.urge();
        }
    }

    #[cold]
    fn urge(&mut self) {
        let (waited, is_crowded) =
            (self.since.get_or_insert_with(Instant::now).elapsed(), engine().is_crowded());
        if waited - self.woken > if is_crowded { LATE_IF_CROWDED } else { LATE } {
            engine().wake_helper_of(self.target);
            self.woken = waited;
        }
        if waited > SLOW && !is_crowded {
            lock::unlocked(std::thread::yield_now);
        }
    }
}
