//! This process's endpoints. Each communicator's messages use one of them, the same in all of its processes.
//!
//! The first is the *primary* one. It alone has links to other jobs, and it serves windows and files. The others get the
//! network with their first communicator that spans nodes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use tutti_engine::node::Node;
use tutti_engine::{Config, Endpoint, Engine, Host, Interest};
use tutti_sys::published::Published;
pub use tutti_transport::ENDPOINTS;
use tutti_transport::Transport;
use tutti_transport::net::Network;

static SHARED: OnceLock<Shared> = OnceLock::new();
static SLOTS: [Slot; ENDPOINTS] =
    [const { Slot { endpoint: OnceLock::new(), activity: AtomicU32::new(0) } }; _];
/// A bit for each endpoint that has been opened.
static OPEN: Published<AtomicU16> = Published::new(AtomicU16::new(0));
/// How many observers have each [`Interest`].
static INTERESTS: Mutex<[usize; 2]> = Mutex::new([0; 2]);
static LATEST: AtomicU8 = AtomicU8::new(0);

struct Shared {
    node: Node,
    config: Config,
    host: Arc<dyn Host>,
}

struct Slot {
    endpoint: OnceLock<Endpoint>,
    /// What has happened above the engine. Relaxed, and a lost update does no harm: it only has to change.
    activity: AtomicU32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct EndpointId(u8);

/// Some of the endpoints.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct EndpointSet(u16);

pub(crate) fn start(node: Node, primary: Transport, config: Config, host: Arc<dyn Host>) {
    SHARED.get_or_init(|| Shared { node, config, host });
    EndpointId::PRIMARY.open(|_| primary);
}

pub fn is_started() -> bool {
    SHARED.get().is_some()
}

#[inline(always)]
fn shared() -> &'static Shared {
    SHARED.get().expect("MPI is running")
}

#[inline(always)]
pub fn node() -> &'static Node {
    &shared().node
}

#[inline(always)]
pub fn config() -> &'static Config {
    &shared().config
}

/// Holds the primary endpoint for `work`.
#[inline(always)]
pub fn primary<R>(work: impl FnOnce(&mut Engine) -> R) -> R {
    EndpointId::PRIMARY.get().with(work)
}

/// For the primary endpoint's side of the network. `None` if this process has not opened that.
pub fn with_network<R>(work: impl FnOnce(&Network) -> R) -> Option<R> {
    EndpointId::PRIMARY.with_network(work)
}

/// What `work` gives for each endpoint that has the network.
pub fn networks<R>(work: impl Fn(&Network) -> R) -> impl Iterator<Item = R> {
    EndpointSet::open().iter().filter_map(move |id| id.with_network(&work))
}

/// Gives the network to the endpoints that peers have come to. This process may never make the communicator that they use, and
/// no deadlock is proved while their frames lie unread.
pub(crate) fn answer_calls() {
    node().called_endpoints().for_each(|number| EndpointId::new(number).prepare(true));
}

/// Whether `holds` is true of any endpoint.
pub fn any(mut holds: impl FnMut(&mut Engine) -> bool) -> bool {
    EndpointSet::open().iter().any(|id| id.get().with(&mut holds))
}

pub fn sum(count: impl Fn(&Engine) -> usize) -> usize {
    EndpointSet::open().iter().map(|id| id.get().with(|engine| count(engine))).sum()
}

/// The envelopes of the oldest messages that wait for a receive, at most that many of each endpoint.
pub fn unexpected(most: usize) -> Vec<tutti_engine::Envelope> {
    let of = |id: EndpointId| id.get().with(|engine| engine.unexpected().take(most).collect::<Vec<_>>());
    EndpointSet::open().iter().flat_map(of).collect()
}

/// A number that changes whenever something has happened in this process that a wait may be waiting for.
pub fn activity() -> u32 {
    EndpointSet::open().activity()
}

/// For what happens under the object lock.
#[inline(always)]
pub fn note_activity() {
    EndpointId::PRIMARY.note_activity();
}

/// Counts one observer in or out.
pub fn change_interest(interest: Interest, is_added: bool) {
    let mut counts = INTERESTS.lock().expect("nobody panics here");
    let count = &mut counts[interest as usize - 1];
    *count = if is_added { *count + 1 } else { *count - 1 };
    EndpointSet::open().iter().for_each(|id| id.get().set_interest(interest, *count > 0));
}

impl EndpointId {
    pub const PRIMARY: Self = Self(0);

    #[inline(always)]
    pub fn new(number: usize) -> Self {
        Self((number % ENDPOINTS) as u8)
    }

    /// For a new communicator: each of the first `count` endpoints but the primary one in turn.
    pub(crate) fn next_of(count: usize) -> Self {
        // Relaxed: it is used under the object lock.
        LATEST.store(if count > 1 { LATEST.load(Relaxed) % (count as u8 - 1) + 1 } else { 0 }, Relaxed);
        Self(LATEST.load(Relaxed))
    }

    #[inline(always)]
    pub fn number(self) -> usize {
        usize::from(self.0) % ENDPOINTS
    }

    /// This endpoint's item. The primary one's is reached by a branch, which the processor predicts, so that what follows does
    /// not wait for the loads that have led to the number.
    #[inline(always)]
    pub(crate) fn of<T>(self, items: &[T; ENDPOINTS]) -> &T {
        if self == Self::PRIMARY {
            return &items[0];
        }
        // This keeps the compiler from merging the two cases.
        tutti_sys::arch::cold_path();
        &items[std::hint::black_box(self.number()) % ENDPOINTS]
    }

    /// Opens the endpoint if this is its first use.
    #[inline(always)]
    pub fn get(self) -> &'static Endpoint {
        self.of(&SLOTS).endpoint.get().unwrap_or_else(|| self.open_secondary())
    }

    /// Readies the endpoint for a communicator. From now on, any wait in this process takes its messages.
    pub(crate) fn prepare(self, spans_nodes: bool) {
        let endpoint = self.get();
        if spans_nodes {
            endpoint.with_transport(|transport| node().add_network(transport, self.number()));
        }
    }

    fn with_network<R>(self, work: impl FnOnce(&Network) -> R) -> Option<R> {
        self.get().inspect(|engine| engine.transport().network().map(work))
    }

    #[cold]
    #[inline(never)]
    fn open_secondary(self) -> &'static Endpoint {
        self.open(|node| node.transport(self.number()).expect("only the primary endpoint can fail"))
    }

    fn open(self, transport: impl FnOnce(&Node) -> Transport) -> &'static Endpoint {
        let (Shared { node, config, host }, counts) =
            (shared(), INTERESTS.lock().expect("nobody panics here"));
        let endpoint = SLOTS[self.number()]
            .endpoint
            .get_or_init(|| Endpoint::new(transport(node), *config, host.clone()));
        endpoint.set_interest(Interest::Traffic, counts[0] > 0);
        endpoint.set_interest(Interest::Wants, counts[1] > 0);
        OPEN.update(|open| open | 1 << self.0);
        endpoint
    }

    #[inline(always)]
    pub fn activity(self) -> u32 {
        self.get().activity().wrapping_add(SLOTS[self.number()].activity.load(Relaxed))
    }

    #[inline(always)]
    pub fn note_activity(self) {
        let activity = &SLOTS[self.number()].activity;
        activity.store(activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Tells the waits in this process, also those of threads that sleep, to look again.
    #[inline(always)]
    pub fn announce(self) {
        self.note_activity();
        node().bell().ring();
    }
}

impl From<EndpointId> for EndpointSet {
    #[inline(always)]
    fn from(id: EndpointId) -> Self {
        Self(1 << id.number())
    }
}

impl EndpointSet {
    /// Most processes have no other, so the paths for it are inlined.
    pub const PRIMARY: Self = Self(1);
    #[inline(always)]
    pub fn open() -> Self {
        Self(OPEN.get())
    }

    #[inline(always)]
    pub fn with(self, id: EndpointId) -> Self {
        Self(self.0 | Self::from(id).0)
    }

    #[inline(always)]
    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The primary endpoint if there is none.
    #[inline(always)]
    pub fn first(self) -> EndpointId {
        EndpointId::new(self.0.trailing_zeros() as usize)
    }

    #[inline(always)]
    pub fn iter(mut self) -> impl Iterator<Item = EndpointId> {
        std::iter::from_fn(move || {
            let first = (!self.is_empty()).then(|| self.first());
            self.0 &= self.0.wrapping_sub(1);
            first
        })
    }

    #[inline(always)]
    pub fn activity(self) -> u32 {
        #[inline(never)]
        fn sum(set: EndpointSet) -> u32 {
            set.iter().map(EndpointId::activity).fold(0, u32::wrapping_add)
        }
        if self == Self::PRIMARY { EndpointId::PRIMARY.activity() } else { sum(self) }
    }
}
