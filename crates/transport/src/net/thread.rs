//! The network thread, which minds the network while the process does not: it sends what was left in the outboxes, wakes a
//! sleeper when bytes come, and reports a lost peer. It reads no frames.
//!
//! While the process is polling, it keeps away from the descriptors, since every packet would wake it. It only looks once
//! a tick whether the polls have stopped, and not even that unless it would have something to do then.

use super::outbox::Outbox;
use super::peer_id::{endpoint_of, net_id_of};
use super::state::State;
use super::{Carrier, Watch};
use crate::ENDPOINTS;
use crate::doorbell::Doorbell;
use hashbrown::HashSet;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};
use tutti_sys::arch::LineAligned;

const TICK: Duration = Duration::from_millis(1);
const CHECKUP: Duration = Duration::from_millis(100);

/// Wakes a thread that sleeps on descriptors.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn ring(&self) {
        // It fails only if it has rung 2^64 times unheard.
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }

    /// Sleeps until it rings, one of `others` is ready or the time is up. Tells which of them are ready.
    pub fn sleep<'a>(
        &'a self,
        others: impl Iterator<Item = PollFd<'a>>,
        limit: Option<Duration>,
    ) -> Vec<bool> {
        let mut polls: Vec<_> = [PollFd::new(&self.0, PollFlags::IN)].into_iter().chain(others).collect();
        // An interruption is an early return, which every caller allows for.
        poll(&mut polls, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref()).ok();
        if !polls[0].revents().is_empty() {
            rustix::io::read(self.0.as_fd(), &mut [0; 8]).ok();
        }
        polls[1..].iter().map(|poll| !poll.revents().is_empty()).collect()
    }
}

/// How a carrier, on any thread, gets the network thread's attention.
#[derive(Clone)]
pub struct Signal(Arc<Notices>);

struct Notices {
    alarm: Alarm,
    losses: Mutex<Losses>,
    /// A bit for each endpoint that a peer has come to, and for each that has the network. They publish nothing.
    called: AtomicU32,
    answered: AtomicU32,
}

#[derive(Default)]
struct Losses {
    unreported: Option<Failure>,
    /// The peers that the process has been told are dead. That they cannot be reached is no news.
    dead: HashSet<usize>,
}

/// The network id of the process that is lost, and why.
type Failure = (usize, String);

impl Signal {
    pub fn new() -> io::Result<Self> {
        let (losses, called, answered) = Default::default();
        Ok(Self(Arc::new(Notices { alarm: Alarm::new()?, losses, called, answered })))
    }

    pub(super) fn wake(&self) {
        self.0.alarm.ring();
    }

    pub(super) fn note_call(&self, peer: usize) {
        self.0.called.fetch_or(1 << endpoint_of(peer), Relaxed);
    }

    pub(super) fn note_answer(&self, endpoint: usize) {
        self.0.answered.fetch_or(1 << endpoint, Relaxed);
    }

    pub(super) fn is_unanswered(&self, endpoint: usize) -> bool {
        self.0.called.load(Relaxed) & !self.0.answered.load(Relaxed) & (1 << endpoint) != 0
    }

    /// Tells whether bytes may have come.
    fn sleep(&self, Watch { inputs, writable, limit, .. }: Watch) -> bool {
        let reads = inputs.iter().map(|&fd| (fd, PollFlags::IN));
        let polls = reads.chain(writable.into_iter().map(|fd| (fd, PollFlags::OUT))).map(|(fd, flags)| {
            // SAFETY: the descriptor is only polled. If the carrier has closed it meanwhile, that at worst ends the sleep early.
            PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(fd) }, flags)
        });
        self.0.alarm.sleep(polls, limit)[..inputs.len()].contains(&true)
    }

    /// Reports that `peer` is lost.
    pub(super) fn fail(&self, peer: usize, cause: impl ToString) {
        if !self.is_of_dead(peer) {
            self.losses().unreported.get_or_insert_with(|| (net_id_of(peer), cause.to_string()));
            self.wake();
        }
    }

    /// Whether a failure of this peer's would be that of one which is known to be dead.
    pub fn is_of_dead(&self, peer: usize) -> bool {
        self.losses().dead.contains(&net_id_of(peer))
    }

    pub(super) fn note_death(&self, peer: usize) {
        self.losses().dead.insert(net_id_of(peer));
    }

    fn losses(&self) -> MutexGuard<'_, Losses> {
        self.0.losses.lock().expect("nobody panics here")
    }
}

/// What the process tells its network thread. The flags are hints, and publish nothing.
pub struct NetworkThread {
    /// The first is that of endpoint 0, and of the endpoints that have none of their own.
    carriers: [OnceLock<Shared>; ENDPOINTS],
    pub signal: Signal,
    pub bell: &'static Doorbell,
    progress_bell: &'static Doorbell,
    /// A thread is about to sleep on the bell.
    has_sleeper: AtomicBool,
    /// The progress thread runs. It serves endpoint 0.
    pub stands_by: AtomicBool,
    /// Whether MPI is in use, and whether the process has begun to exit. The network thread reads them with a mutex held.
    is_open: AtomicBool,
    is_exiting: AtomicBool,
}

/// A carrier, as the process and the network thread share it. The flags are hints that spare the latter the mutex.
#[repr(align(128))]
pub struct Shared {
    _line: LineAligned,
    state: Mutex<State>,
    pub thread: &'static NetworkThread,
    polls: AtomicU32,
    /// Something has been left in the state since the network thread last looked.
    is_needed: AtomicBool,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nobody panics with it")
    }

    /// The state, for a poll. A thread polls again between arming the bell and sleeping, so this learns of every sleeper.
    pub fn attend(&self) -> MutexGuard<'_, State> {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        if self.thread.bell.is_armed() && !self.thread.has_sleeper.swap(true, Relaxed) {
            self.thread.signal.wake();
        }
        self.lock()
    }

    /// Sees to it that the network thread will take over what is left, should the process not come back.
    pub fn leave(&self, mut state: MutexGuard<State>) {
        if !state.waiting.is_empty()
            || state.carrier.is_busy()
            || !state.awaited.is_empty()
            || state.has_unread && self.thread.stands_by.load(Relaxed)
        {
            self.is_needed.store(true, Relaxed);
            if !std::mem::replace(&mut state.is_ticking, true) {
                drop(state);
                self.thread.signal.wake();
            }
        }
    }

    /// The state, for the network thread. The carrier's library may be unloaded while the process exits, unless a thread
    /// waits in MPI.
    fn lock_if_safe(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.lock();
        let is_safe = !self.thread.is_exiting.load(Relaxed) || self.thread.has_sleeper.load(Relaxed);
        (is_safe && !state.is_closed).then_some(state)
    }

    /// Does the work of a poll, unless the process has made one since there were so many `polls`. Adds what to sleep on.
    fn stand_in(&self, polls: &mut u32, stands_by: bool, watch: &mut Watch) {
        let has_polled = std::mem::replace(polls, self.polls.load(Relaxed)) != *polls;
        let (is_needed, thread) = (self.is_needed.swap(false, Relaxed), self.thread);
        if has_polled && !thread.has_sleeper.load(Relaxed) && (is_needed || stands_by) {
            return watch.end_within(TICK);
        }
        let Some(mut state) = self.lock_if_safe().filter(|_| thread.is_open.load(Relaxed)) else { return };
        if state.flush(Outbox::is_due) {
            thread.ring();
        }
        let (held, blocked): (Vec<_>, Vec<_>) =
            state.waiting.iter().partition(|&&peer| state.outbox(peer).is_held());
        let readers = if thread.has_sleeper.load(Relaxed) { ENDPOINTS } else { usize::from(stands_by) };
        state.carrier.watch(&blocked, readers, watch);
        watch.has_input |= stands_by && state.has_unread;
        if state.has_last_confirmation() {
            thread.ring();
        }
        state.is_ticking = is_needed || !held.is_empty() || !state.awaited.is_empty();
        if state.is_ticking {
            watch.end_within(TICK);
        }
    }
}

impl NetworkThread {
    pub fn start(
        carrier: Box<dyn Carrier>,
        signal: Signal,
        [bell, progress_bell]: [&'static Doorbell; 2],
        on_failure: impl Fn(usize, &str) + Send + 'static,
    ) -> io::Result<&'static Self> {
        let ((carriers, has_sleeper, stands_by, is_exiting), is_open) = (Default::default(), true.into());
        let thread =
            Self { carriers, signal, bell, progress_bell, has_sleeper, stands_by, is_open, is_exiting };
        let (thread, needs_checkups) = (&*Box::leak(Box::new(thread)), carrier.needs_checkups());
        thread.add(0, carrier);
        tutti_sys::signals::spawn_deaf("tutti-network", move || thread.run(needs_checkups, on_failure))?;
        Ok(thread)
    }

    pub fn add(&'static self, endpoint: usize, carrier: Box<dyn Carrier>) -> &'static Shared {
        let ((polls, is_needed), state) = (Default::default(), Mutex::new(State::new(carrier)));
        let shared = self.carriers[endpoint].get_or_init(|| Shared {
            _line: LineAligned,
            state,
            thread: self,
            polls,
            is_needed,
        });
        self.signal.wake();
        shared
    }

    pub fn primary(&self) -> &Shared {
        self.carriers[0].get().expect("the thread has started with it")
    }

    pub fn set_open(&self, is_open: bool) {
        let mut state = self.primary().lock();
        self.is_open.store(is_open, Relaxed);
        if !is_open && self.is_exiting.load(Relaxed) {
            state.close();
        }
        drop(state);
        self.signal.wake();
    }

    /// While MPI is in use, a later exit handler may yet finalise it, and this thread may even hold the mutex.
    pub fn note_exit(&self) {
        self.is_exiting.store(true, Relaxed);
        if !self.is_open.load(Relaxed) {
            self.primary().lock().close();
        }
    }

    fn run(&self, needs_checkups: bool, on_failure: impl Fn(usize, &str)) {
        // Without this it only takes longer to get the core.
        tutti_sys::cpus::ask_for_short_turns().ok();
        let (mut polls, mut last_checkup) = ([0; ENDPOINTS], Instant::now());
        let carriers = || self.carriers.iter().enumerate().filter_map(|(at, it)| Some((at, it.get()?)));
        loop {
            if needs_checkups && last_checkup.elapsed() >= CHECKUP {
                self.primary().lock_if_safe().iter_mut().for_each(|state| state.check_up());
                last_checkup = Instant::now();
            }
            let failure = self.signal.losses().unreported.take();
            failure.inspect(|(net_id, cause)| on_failure(*net_id, cause));
            let mut watch = Watch { limit: needs_checkups.then_some(CHECKUP), ..Watch::default() };
            for (at, shared) in carriers() {
                shared.stand_in(&mut polls[at], at == 0 && self.stands_by.load(Relaxed), &mut watch);
            }
            if watch.has_input || self.signal.sleep(watch) {
                carriers().for_each(|(_, shared)| shared.lock().is_ticking = true);
                self.ring();
                // The bytes stay there until somebody reads them.
                self.signal.sleep(Watch { limit: Some(TICK), ..Watch::default() });
            }
        }
    }

    /// Wakes the sleeper, or else the progress thread.
    fn ring(&self) {
        if !self.has_sleeper.swap(false, Relaxed) && self.stands_by.load(Relaxed) {
            self.progress_bell.ring();
        }
        // A sleeper that has found the flag set counts on this ring.
        self.bell.ring_surely();
    }
}
