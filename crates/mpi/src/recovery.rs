//! This process's knowledge of failures, and how it learns of them. `ulfm` has the program's calls.
//!
//! A job that tolerates failures has a thread that sleeps on the launcher's log of deaths, and hands each to the next poll. Nothing
//! else looks for them, so messages pay nothing until one comes.

use crate::endpoint::{self, EndpointId, primary};
use crate::group::Process;
use crate::lock::{self, Guarded};
use crate::observer::{MAY_HAVE_FAULTS, TOLERATING};
use crate::progress::wait_until;
use crate::progress::watch::ONSET;
use crate::task::{self, Task};
use crate::want::{self, Want};
use crate::{Result, world};
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use tutti_collective::recovery::{End, Membership, Recovery, Roster, Series, Vote};
use tutti_engine::{Context, Endpoint, Engine};

/// A collective that a rank had finished before it died gets this long to end well on the other ranks too.
const GRACE: Duration = Duration::from_millis(5);
/// Far more than take in what a dead rank has sent. The other ranks' traffic may never pause.
const MOST_POLLS: usize = 64;

static RECOVERY: Guarded<RefCell<Option<Recovery>>> = guarded!(RefCell::new(None));
/// The communicators that have gone since the last poll.
static VACATED: Guarded<RefCell<Vec<Context>>> = guarded!(RefCell::new(Vec::new()));
/// How many entries of the log have been declared, and for how many the collectives have been closed.
static DECLARED: Guarded<Cell<usize>> = guarded!(Cell::new(0));
static CLOSED: Guarded<Cell<usize>> = guarded!(Cell::new(0));
/// How many entries are past their grace. Relaxed: deferring the task publishes it.
static OVERDUE: AtomicUsize = AtomicUsize::new(0);
/// The thread has woken since the last [`poll`]. Relaxed: if a poll misses what it was set for, the next waking sets it again.
static IS_POLL_DUE: AtomicBool = AtomicBool::new(false);

/// For a caller that holds the primary endpoint.
pub(crate) fn within<R>(work: impl FnOnce(&mut Recovery) -> R) -> R {
    work(RECOVERY.borrow_mut().get_or_insert_default())
}

pub(crate) fn with<R>(work: impl FnOnce(&mut Recovery, &mut Engine) -> R) -> R {
    primary(|engine| within(|recovery| work(recovery, engine)))
}

/// Fails if a fault has closed the context.
#[inline(always)]
pub(crate) fn ensure_open(endpoint: &Endpoint, context: Context) -> Result {
    #[cold]
    fn ask(endpoint: &Endpoint, context: Context) -> Result {
        let closure = endpoint.inspect(|engine| engine.closure(context));
        closure.map_or(Ok(()), |fault| Err(fault.error(world::process()).into()))
    }
    if MAY_HAVE_FAULTS.is_on() { ask(endpoint, context) } else { Ok(()) }
}

/// Takes in the deaths and the revocations that have come. No endpoint or table of requests may be held, and the thread must be
/// the program's, since a task may run its code.
#[cold]
#[inline(never)]
pub(crate) fn poll() {
    IS_POLL_DUE.store(false, Relaxed);
    lock::hold(|| {
        task::advance(EndpointId::PRIMARY);
        primary(|engine| engine.poll(false));
    });
}

/// For a call that may succeed without waiting. A loop of those would never hear of a fault.
#[inline(always)]
pub(crate) fn poll_if_due() {
    if IS_POLL_DUE.load(Relaxed) {
        poll();
    }
}

/// Has a revocation of the communicator `owner` close another context too.
pub(crate) fn adopt(owner: Context, context: Context) {
    if MAY_HAVE_FAULTS.is_on() {
        with(|recovery, engine| recovery.adopt(engine, owner, context));
    }
}

#[inline(always)]
pub(crate) fn has_failed(process: Process) -> bool {
    TOLERATING.is_on() && within(|recovery| recovery.has_ended(process))
}

/// A communicator's place in the recovery. The other ranks may need this one's answers even after it has gone.
pub(crate) struct Seat(Context);

impl Seat {
    pub fn take(recovery: &mut Recovery, engine: &mut Engine, context: Context, roster: Roster) -> Self {
        MAY_HAVE_FAULTS.turn(true);
        recovery.join(engine, context, roster);
        Self(context)
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut Membership, &mut Engine) -> R) -> R {
        with(|recovery, engine| work(recovery.of(self.0), engine))
    }

    /// The endpoint may be held.
    pub fn first_failure(&self) -> Option<Process> {
        within(|recovery| recovery.of(self.0).failures().next())
    }

    /// Begins an agreement at once. The result asks for the decision, and the seat must outlast it.
    #[inline]
    pub fn propose(&self, flag: i32, drawn: Context) -> impl FnMut() -> Option<Vote> + use<> {
        self.decision(self.with(|it, engine| it.propose(engine, Series::Shared, flag as u32, drawn)))
    }

    /// Tells whether a collective that needs every rank has worked on all survivors. Where it has failed, the others may never have
    /// begun it, so this does not wait for them. Where it has worked, all have begun it, and will come here.
    pub fn has_worked_everywhere(&self, has_worked: bool) -> bool {
        let number =
            self.with(|it, engine| it.propose(engine, Series::Closing, has_worked.into(), Context(0)));
        if !has_worked {
            self.with(|membership, _| membership.waive(number));
        }
        has_worked && wait_until(self.decision(number)).flags[0] != 0
    }

    #[inline]
    fn decision(&self, number: u64) -> impl FnMut() -> Option<Vote> + use<> {
        let context = self.0;
        move || {
            let decision = within(|recovery| recovery.of(context).fetch(number));
            if decision.is_none() {
                want::note(|| Want::Agreement);
            }
            decision
        }
    }

    /// A barrier among the survivors. It tells all of them alike whether any rank has failed.
    pub fn meet(&self) -> bool {
        !wait_until(self.propose(0, Context(0))).failed.is_empty()
    }
}

impl Drop for Seat {
    /// The endpoint may be held.
    fn drop(&mut self) {
        fn leave() {
            with(|recovery, engine| VACATED.take().into_iter().for_each(|it| recovery.leave(engine, it)));
        }
        VACATED.borrow_mut().push(self.0);
        Task::defer(leave);
    }
}

/// `look_around` declares the deaths that no launcher logs. A wait calls it by itself, and the thread has it called while the
/// program only tests.
pub(crate) fn start_tolerating(look_around: fn()) -> Result {
    TOLERATING.turn(true);
    let job = world::job();
    let hand_over = |work| {
        Task::defer(work);
        IS_POLL_DUE.store(true, Relaxed);
        EndpointId::PRIMARY.announce();
    };
    let watch = move || {
        // Without this it only takes longer to get the core.
        tutti_sys::cpus::ask_for_short_turns().ok();
        let (line, mut tests) = (job.line(world::process() as usize), 0);
        loop {
            let known = job.await_death(OVERDUE.load(Relaxed), ONSET);
            if known > OVERDUE.load(Relaxed) {
                hand_over(read_log);
                std::thread::sleep(GRACE);
                OVERDUE.store(known, Relaxed);
                hand_over(read_log);
            }
            IS_POLL_DUE.store(true, Relaxed);
            let has_tested = std::mem::replace(&mut tests, line.vain_tests()) != tests;
            if has_tested && (!job.is_supervised() || endpoint::node().has_other_jobs()) {
                hand_over(look_around);
            }
        }
    };
    tutti_sys::signals::spawn_deaf("tutti-deaths", watch)
        .map_err(|cause| error!(Other, "the thread that learns of deaths cannot start: {cause}"))
}

/// Acts on what is new in the launcher's log.
pub(crate) fn read_log() {
    let (overdue, deaths) = (OVERDUE.load(Relaxed), world::job().deaths());
    let known = DECLARED.replace(deaths.len());
    declare(
        deaths.skip(known).map(|it| (it.rank as Process, it.has_finalized)).collect(),
        CLOSED.replace(overdue) < overdue,
    );
}

/// For a process whose last session ends. A rank that has decided an agreement must stay until all have.
pub(crate) fn leave_all() {
    wait_until(|| {
        let is_free = with(|recovery, engine| recovery.leave_all(engine));
        if !is_free {
            want::note(|| Want::Agreement);
        }
        is_free.then_some(())
    });
}

/// Whether the log has deaths that have yet to end the waits that they will end.
pub(crate) fn is_behind() -> bool {
    TOLERATING.is_on() && CLOSED.get() < world::job().deaths().len()
}

/// For the processes of a job that has ended, and can no longer be reached. A communicator that has been freed may still have
/// notices for them.
pub(crate) fn write_off(processes: Range<Process>) {
    if MAY_HAVE_FAULTS.is_on() {
        with(|recovery, engine| recovery.declare(engine, processes, End::Exit));
    }
}

/// The processes must have ended. Each comes with whether it has finalised.
pub(crate) fn declare(dead: Vec<(Process, bool)>, closes_collectives: bool) {
    let has_news = |_| {
        let before = endpoint::activity();
        primary(|engine| engine.poll(false));
        endpoint::activity() != before
    };
    // What they sent before they died can still be received.
    _ = dead.is_empty() || (0..MOST_POLLS).all(has_news);
    with(|recovery, engine| {
        for (end, has_finalized) in [(End::Failure, false), (End::Exit, true)] {
            recovery.declare(engine, dead.iter().filter(|it| it.1 == has_finalized).map(|it| it.0), end);
        }
        if closes_collectives {
            recovery.close_collectives(engine);
        }
    });
}
