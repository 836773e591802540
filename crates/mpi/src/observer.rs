//! What the library tells the tools, and asks them. They lie above it, and register one [`Observer`].
//!
//! A fast path calls the observer only if a [`Switch`] is on, so it costs one load and a branch while the tools are off.

use crate::{Result, lock};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;
use tutti_collective::{Group, Team};
use tutti_engine::{Envelope, Process, Traffic};
use tutti_job::Settings;
use tutti_sys::arc::BiasedArc;

/// The kind of frame that one rank's observer sends to another's.
pub const NOTICE: u8 = tutti_collective::recovery::NOTICE + 1;

/// The observer wants every [`Measurement`].
pub static MEASURING: Switch = Switch::new();
/// The observer follows every operation. Each send then gets a request of its own, and only the primary endpoint is used.
pub static CHECKING: Switch = Switch::new();

/// The job goes on when ranks die. Every communicator then takes part in recovery, and only the primary endpoint is used.
pub static TOLERATING: Switch = Switch::new();
/// Some communicator does. Unlike the others, it may be turned on at any time: the news that needs it is seen after it.
pub(crate) static MAY_HAVE_FAULTS: Switch = Switch::new();

static OBSERVER: OnceLock<&dyn Observer> = OnceLock::new();

/// Relaxed: it is turned only in calls that start or end MPI, which the program must order itself.
pub struct Switch(AtomicBool);

impl Switch {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) const fn on() -> Self {
        Self(AtomicBool::new(true))
    }
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn turn(&self, is_on: bool) {
        self.0.store(is_on, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub enum Measurement {
    Traffic(Traffic),
    /// The program has called a collective with this much data of its own.
    Collective {
        bytes: usize,
    },
    OneSided {
        target: Process,
        sent: usize,
        fetched: usize,
    },
    /// The call has waited this long, by [`Observer::now`].
    Waited(u64),
    /// The call has tested for something, and found nothing to do.
    VainTest,
}

/// What happens seldom enough to be counted always. None lies on the path of a short message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    PeerConnected,
    MessageOffered,
    Slept,
    CommunicatorCreated,
    CommunicatorFreed,
}

/// The defaults do nothing, and change nothing.
#[allow(unused_variables)]
pub trait Observer: Sync {
    /// Once in a process, for `MPI_Init` or the first session.
    fn engine_started(&self, settings: &Settings) {}

    /// MPI may have started or stopped running.
    fn running_changed(&self) {}

    /// At the end of `MPI_Init` and of `MPI_Session_init`.
    fn user_started(&self, settings: &Settings) -> Result {
        Ok(())
    }

    /// In `MPI_Finalize`, while the ranks can still talk to each other.
    fn world_ending(&self, everybody: &Team) -> Result {
        Ok(())
    }

    /// The last session ends in a program that has not called `MPI_Init`.
    fn ended_without_world(&self) {}

    /// The process ends, or is about to be ended, and has registered its measurements as a final report. Any thread may call it.
    fn give_measurements(&self) {}

    /// Only while [`MEASURING`].
    fn measure(&self, measurement: Measurement) {}

    /// The clock by which waits are measured.
    fn now(&self) -> u64 {
        0
    }

    /// Only while [`CHECKING`], in place of a warning: this thread may not make the call with this number.
    fn thread_misused(&self, call: u32, why: String) {}

    /// A [`NOTICE`] has come. The endpoint is held, so nothing may be sent.
    fn take_notice(&self, peer: Process, words: [u64; 7]) {}

    /// Under [`CHECKING`]: this call has a step in which these processes may all wait for each other.
    fn meeting(&self, members: &BiasedArc<Group>) {}

    /// Whether a send that the observer has made a withheld one must still wait for its receive.
    fn withholds_sends(&self) -> bool {
        false
    }

    /// A wait has been stalled `since` then.
    fn stalled(&self, since: Instant) {}

    /// What a deadlock report should add about a send that waits for its receive.
    fn remark_on_send(&self, message: Envelope) -> Option<String> {
        None
    }

    /// What a deadlock report should say of this thread's wait, in place of a guess at its cause.
    fn remark_on_wait(&self) -> Option<String> {
        None
    }

    /// What decides the pattern of a persistent receive at each start, if anything does. It gets the number of possible senders too.
    fn steering(&self) -> Option<fn(Envelope, usize) -> Envelope> {
        None
    }

    /// Only while there is an interest in traffic: a receive from any rank has found its sender. The endpoint is held.
    fn wildcard_matched(&self, pattern: Envelope, source: i32) {}

    /// Whether a deadlock is the observer's own doing, so that the job goes on.
    fn excuses_deadlock(&self, report: &str) -> bool {
        false
    }

    /// Only while the event has a listener. An endpoint may be held, so no code of the program's may run.
    fn event(&self, event: Event, elements: &[i64]) {}
}

/// Only the first observer counts.
pub fn register(observer: &'static dyn Observer) {
    OBSERVER.get_or_init(|| observer);
}

pub(crate) fn get() -> &'static dyn Observer {
    struct Nobody;
    impl Observer for Nobody {}
    OBSERVER.get().copied().unwrap_or(&Nobody)
}

#[inline(always)]
pub(crate) fn measure(measurement: impl FnOnce() -> Measurement) {
    #[cold]
    #[inline(never)]
    fn tell(measurement: impl FnOnce() -> Measurement) {
        // A call has the lock unless it has begun before the profile did.
        if lock::is_held() {
            get().measure(measurement());
        }
    }
    if MEASURING.is_on() {
        tell(measurement);
    }
}

#[cold]
#[inline(never)]
pub(crate) fn now() -> u64 {
    get().now()
}

/// Relaxed, throughout: these are counts, and publish nothing.
struct Tally {
    /// Each total has a share for the first thread, and one for all the others.
    count: [AtomicU64; 2],
    /// Of the first element.
    sum: [AtomicU64; 2],
    listeners: AtomicUsize,
}

const fn zero() -> [AtomicU64; 2] {
    [const { AtomicU64::new(0) }; _]
}

fn total([of_first, of_others]: &[AtomicU64; 2]) -> u64 {
    of_first.load(Relaxed).wrapping_add(of_others.load(Relaxed))
}

static TALLIES: [Tally; Event::COUNT] =
    [const { Tally { count: zero(), sum: zero(), listeners: AtomicUsize::new(0) } }; _];

impl Event {
    pub const COUNT: usize = Self::CommunicatorFreed as usize + 1;

    #[inline]
    pub(crate) fn raise<const N: usize>(self, elements: [i64; N]) {
        let tally = &TALLIES[self as usize];
        for ([of_first, of_others], more) in [(&tally.count, 1), (&tally.sum, elements[0] as u64)] {
            // An atomic update would wait for the frame that has just been sent.
            match crate::thread::is_first() {
                true => of_first.store(of_first.load(Relaxed).wrapping_add(more), Relaxed),
                false => _ = of_others.fetch_add(more, Relaxed),
            }
        }
        if tally.listeners.load(Relaxed) > 0 {
            get().event(self, &elements);
        }
    }

    /// How often it has happened.
    pub fn count(self) -> u64 {
        total(&TALLIES[self as usize].count)
    }

    /// The sum of its first elements.
    pub fn sum(self) -> u64 {
        total(&TALLIES[self as usize].sum)
    }

    /// Counts one listener in or out, for the event with this index.
    pub fn change_listeners(index: usize, is_added: bool) {
        TALLIES[index].listeners.fetch_add(if is_added { 1 } else { usize::MAX }, Relaxed);
    }
}
