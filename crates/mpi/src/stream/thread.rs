//! The thread that carries out enqueued calls as their streams come to them. The program may wait for a stream outside MPI.
//!
//! It polls only the engine: tasks may run user code, and are left to the program's own threads.

use crate::endpoint::{EndpointId, EndpointSet};
use crate::task::Steps;
use crate::{Result, lock, observer};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use tutti_collective::poll_once;
use tutti_gpu::Signal;
use tutti_sys::published::Published;

/// A stream cannot wake a thread. After this long with nothing to do, the thread sleeps between its looks.
const AWAKE: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);
/// The bytes of unexpected messages that are let in at a time, to reach a message behind them.
const FLOOD_STEP: usize = 256 << 10;

static INBOX: Mutex<Option<Sender<Operation>>> = Mutex::new(None);
static UNFINISHED: Published<AtomicUsize> = Published::new(AtomicUsize::new(0));

pub(super) struct Operation {
    /// Those of one stream start in order.
    pub stream: i32,
    pub signal: Signal,
    /// The one that must be polled for it.
    pub endpoint: Option<EndpointId>,
    pub begin: Box<dyn FnOnce() -> Steps<()> + Send>,
}

pub fn is_working() -> bool {
    UNFINISHED.get() > 0
}

pub(super) fn submit(operation: Operation) -> Result {
    let mut inbox = INBOX.lock().expect("nobody panics here");
    if inbox.is_none() {
        let (sender, receiver) = channel();
        crate::thread::spawn_for_progress("tutti-streams", move || serve(&receiver))
            .map_err(|cause| error!(Other, "the thread that serves streams cannot be started: {cause}"))?;
        *inbox = Some(sender);
    }
    crate::buffer::STREAMS_NEED_LOCK.fetch_or(needs_lock(), Relaxed);
    UNFINISHED.update(|count| count + 1);
    inbox.as_ref().expect("it has been started").send(operation).expect("the thread never ends");
    Ok(())
}

/// The tools hear of messages, and need the object lock for that.
fn needs_lock() -> bool {
    observer::CHECKING.is_on() || observer::MEASURING.is_on()
}

#[derive(Default)]
struct Operations {
    waiting: BTreeMap<i32, VecDeque<Operation>>,
    running: Vec<(Option<EndpointId>, Steps<()>)>,
}

fn serve(inbox: &Receiver<Operation>) {
    let (mut all, mut last_active) = (Operations::default(), Instant::now());
    loop {
        let first = (all.waiting.is_empty() && all.running.is_empty()).then(|| inbox.recv().ok()).flatten();
        for operation in first.into_iter().chain(inbox.try_iter()) {
            all.waiting.entry(operation.stream).or_default().push_back(operation);
            last_active = Instant::now();
        }
        // SAFETY: the operations keep nothing of the guarded state.
        let held = needs_lock().then(|| unsafe { lock::enter() });
        let has_news = all.advance();
        drop(held);
        match has_news {
            true => last_active = Instant::now(),
            false if last_active.elapsed() < AWAKE => std::thread::yield_now(),
            false => std::thread::sleep(NAP),
        }
    }
}

impl Operations {
    /// Tells whether anything has happened.
    fn advance(&mut self) -> bool {
        let mut has_news = false;
        self.waiting.retain(|_, queue| {
            while let Some(operation) = queue.pop_front_if(|it| it.signal.is_ready()) {
                self.running.push((operation.endpoint, (operation.begin)()));
                has_news = true;
            }
            !queue.is_empty()
        });
        let before = self.running.len();
        self.running.retain_mut(|(_, steps)| poll_once(steps.as_mut()).is_none());
        let endpoints =
            self.running.iter().filter_map(|it| it.0).fold(EndpointSet::default(), EndpointSet::with);
        let activity = endpoints.activity();
        for id in endpoints.iter() {
            id.get().with(|engine| {
                engine.poll(false);
                if !engine.held_back().is_empty() {
                    engine.admit_more(FLOOD_STEP);
                }
            });
        }
        let ended = before - self.running.len();
        if ended > 0 && UNFINISHED.update(|count| count - ended) == 0 {
            EndpointId::PRIMARY.announce();
        }
        has_news || ended > 0 || endpoints.activity() != activity
    }
}
