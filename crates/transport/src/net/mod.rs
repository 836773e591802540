//! Frames between hosts.
//!
//! Frames are written into an `Outbox` and read from an `Inbox`. A [`Carrier`] takes them from one to the other: TCP as a
//! stream of bytes, and a fabric in packets. A frame may have a *bulk transfer*: bytes of any length that go from the sender's
//! memory to the receiver's, through neither box. The process does all this itself while it polls, and the network thread
//! stands in when it does not.
//!
//! Each endpoint that needs it has a [`Network`]. Over TCP it has a carrier of its own too. A fabric's is one for all endpoints,
//! since a provider's endpoint takes much memory and a call to it little time.

mod address;
mod exit;
mod fabric;
mod inbox;
mod link;
pub mod ofi;
mod outbox;
mod peer_id;
mod proof;
mod rdma;
mod state;
mod tally;
pub mod tcp;
mod thread;

pub use address::Address;
pub use fabric::{Fabric, OnFallback};
pub use thread::Signal;

use crate::Process;
use crate::remote::{Completion, RemoteLink, RemoteLinks};
use crate::shm::SharedMemory;
use hashbrown::HashMap;
use inbox::Inbox;
use link::NetworkLink;
use outbox::{Loan, Outbox};
use peer_id::{endpoint_of, net_id_of, peer_id};
use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use thread::{NetworkThread, Shared};

/// The secrets for the peers of jobs that were started apart from this one, by their network ids. Only TCP reaches those.
pub type GuestSecrets = Arc<Mutex<HashMap<usize, [u8; 32]>>>;

impl Identity {
    fn secret_for(&self, peer: usize) -> [u8; 32] {
        *self.guest_secrets.lock().expect("nobody panics with the secrets").get(&peer).unwrap_or(&self.secret)
    }
}

/// Who this process is, as a carrier must know it.
#[derive(Clone, Default)]
pub struct Identity {
    /// Its *network id*, by which carriers know it. No two processes that have the same secret have the same id.
    pub rank: usize,
    /// How many peers to expect.
    pub size: usize,
    /// Its index among the job's processes on its host.
    pub place: usize,
    pub secret: [u8; 32],
    pub guest_secrets: GuestSecrets,
    /// Whether the whole job is on this host, so that nothing need be open to others.
    pub is_one_host: bool,
    /// The names of the interfaces that may be used, or none for all.
    pub interfaces: Vec<String>,
    /// How long a peer's host may be silent.
    pub patience: Duration,
    /// Whether this process goes on when a peer dies.
    pub tolerates_deaths: bool,
    /// Whether a fabric should take a GPU's memory, and the PCI address of the GPU whose nearest card it should use.
    pub wants_gpu_memory: bool,
    pub gpu_address: Option<String>,
}

/// What to sleep on until a carrier has something to do.
#[derive(Default)]
pub struct Watch {
    /// One is readable when bytes may have come.
    pub inputs: Vec<RawFd>,
    pub has_input: bool,
    pub writable: Vec<RawFd>,
    pub limit: Option<Duration>,
}

impl Watch {
    fn end_within(&mut self, time: Duration) {
        self.limit = Some(self.limit.map_or(time, |limit| limit.min(time)));
    }
}

/// Takes frames to and from peers, which it knows by their ids (`peer_id.rs`). No method blocks, and failures go to the [`Signal`].
pub trait Carrier: Send {
    fn address(&self) -> Address;

    /// Another carrier for the peers of that endpoint, once for each. None if this one takes them.
    fn for_endpoint(&mut self, _endpoint: usize) -> Option<Box<dyn Carrier>> {
        None
    }

    /// Whether bytes can be sent to `peer` without [`Carrier::dial`].
    fn knows(&mut self, peer: usize) -> bool;

    fn dial(&mut self, peer: usize, address: &Address);

    /// Takes as much from the outbox as it can, and tells whether that was anything. The bulk transfers that have left by
    /// then are `returned`.
    fn send(&mut self, peer: usize, outbox: &mut Outbox, returned: &mut Vec<Loan>) -> bool;

    /// Whether a send takes a system call, so that it pays to hold the frames of a burst.
    fn has_costly_sends(&self, _peer: usize) -> bool {
        true
    }

    /// Adds the peers from which bytes may have come.
    fn poll(&mut self, peers: &mut Vec<usize>);

    /// Fills `bulk`, and then an inbox that has no whole frame, as far as bytes have come, and tells how many. What is left of
    /// `bulk` is passed again. It is empty unless bulk transfers are in a stream.
    fn receive(&mut self, peer: usize, bulk: &mut [u8], inbox: &mut Inbox) -> usize;

    /// The fabric, which moves bulk transfers apart from frames.
    fn ofi(&mut self) -> Option<&mut ofi::Ofi> {
        None
    }

    /// The peers that are known to have exited.
    fn departed(&self) -> Vec<usize>;

    /// Whether `peer` is one of them. If it may be, the carrier finds that out for a later call.
    fn has_departed(&mut self, peer: usize) -> bool;

    /// From now on, what is sent to the peer is dropped, and nothing is read from it. All its loans come back.
    fn note_death(&mut self, peer: usize);

    /// Frees what is kept for a peer that has exited.
    fn forget(&mut self, peer: usize);

    /// Whether transfers are under way that only advance while the carrier is called.
    fn is_busy(&self) -> bool {
        false
    }

    /// Whether all that was sent to `peer` would arrive even if this process exited now. If not, the peer is asked to
    /// confirm it.
    fn confirm(&mut self, peer: usize) -> bool;

    /// Whether [`Carrier::check_up`] must be called several times a second, whatever the program is doing.
    fn needs_checkups(&self) -> bool {
        false
    }

    fn check_up(&mut self, _blocked: &[usize]) {}

    /// For a process that exits. No other call follows.
    fn close(&mut self) {}

    /// Adds what to sleep on. `blocked` are the peers for which bytes wait. Input counts for the endpoints below `readers`.
    fn watch(&mut self, blocked: &[usize], readers: usize, watch: &mut Watch);
}

/// Gives a rank's address.
type Directory = Arc<dyn Fn(usize) -> io::Result<Address> + Send + Sync>;

/// This process's access to the network, which all of its endpoints have in common.
pub struct Gateway {
    thread: &'static NetworkThread,
    net_ids: Range<usize>,
    directory: Directory,
}

impl Gateway {
    /// `net_ids` are those of the job's ranks. `on_failure` is told, on another thread, that of a process that is lost and why.
    pub fn start(
        memory: &'static SharedMemory,
        carrier: Box<dyn Carrier>,
        signal: Signal,
        net_ids: Range<usize>,
        directory: Directory,
        on_failure: impl Fn(usize, &str) + Send + 'static,
    ) -> io::Result<Self> {
        let needs_checkups = carrier.needs_checkups();
        let thread =
            NetworkThread::start(carrier, signal, [memory.bell(), memory.progress_bell()], on_failure)?;
        if needs_checkups {
            exit::close_at_exit(thread);
        }
        Ok(Self { thread, net_ids, directory })
    }

    /// Whether a peer has come to an endpoint that has no network yet.
    pub fn is_called(&self, endpoint: usize) -> bool {
        self.thread.signal.is_unanswered(endpoint)
    }

    /// Once for each endpoint. Nothing is dialled until a frame is sent.
    pub fn network(&self, endpoint: usize) -> Network {
        let (thread, net_ids, directory) = (self.thread, self.net_ids.clone(), self.directory.clone());
        let carrier = thread.primary().lock().carrier.for_endpoint(endpoint);
        let shared = carrier.map_or(thread.primary(), |carrier| thread.add(endpoint, carrier));
        thread.signal.note_answer(endpoint);
        let (guests, completions, is_polling, has_loose_ends, frames, missing_receipts, owed_receipts) =
            Default::default();
        let context = Context {
            shared,
            endpoint,
            net_ids,
            directory,
            guests,
            completions,
            is_polling,
            has_loose_ends,
            frames,
            missing_receipts,
            owed_receipts,
        };
        let (links, unread, is_congested, warned, ready) = Default::default();
        Network { context: Rc::new(context), links, unread, is_congested, warned, ready }
    }
}

/// What the network and its links have in common.
struct Context {
    shared: &'static Shared,
    endpoint: usize,
    /// The network ids of this job's ranks.
    net_ids: Range<usize>,
    directory: Directory,
    /// The processes of other jobs by their network ids: the numbers of their rank 0 and of themselves, and their addresses.
    guests: RefCell<HashMap<usize, ([Process; 2], Address)>>,
    completions: RefCell<Vec<Completion>>,
    /// From the start of a poll to its end.
    is_polling: Cell<bool>,
    /// Whether anything has happened that the end of a poll must see to.
    has_loose_ends: Cell<bool>,
    frames: [Cell<u64>; 2],
    missing_receipts: Cell<usize>,
    /// The peers that wait for a receipt. The next poll sends those, once it has let go of the carrier.
    owed_receipts: RefCell<Vec<usize>>,
}

/// One endpoint's side of the network. It belongs to that endpoint's [`Transport`](crate::Transport).
pub struct Network {
    context: Rc<Context>,
    /// By the peer's id.
    links: RefCell<HashMap<usize, Rc<NetworkLink>>>,
    /// The links that may have a frame.
    unread: RefCell<Vec<Rc<NetworkLink>>>,
    is_congested: Cell<bool>,
    /// The links whose peers have been told of the congestion.
    warned: RefCell<Vec<Rc<NetworkLink>>>,
    ready: Cell<Vec<usize>>,
}

impl Network {
    /// Makes a process of another job known to endpoint 0, with the numbers of its rank 0 and of itself. Fails if its network id
    /// is another's.
    pub fn add_guest(&self, net_id: usize, numbers: [Process; 2], address: Address) -> bool {
        !self.context.net_ids.contains(&net_id)
            && self.context.guests.borrow_mut().entry(net_id).or_insert((numbers, address)).0 == numbers
    }

    fn id_of(&self, peer: Process) -> Option<usize> {
        let Context { guests, net_ids, endpoint, .. } = &*self.context;
        let guest = || guests.borrow().iter().find(|(_, it)| it.0[1] == peer).map(|it| *it.0);
        net_ids.clone().nth(peer as usize).map(|net_id| peer_id(net_id, *endpoint)).or_else(guest)
    }

    fn link(&self, id: usize) -> Option<Rc<NetworkLink>> {
        let (mut links, Context { net_ids, guests, shared, .. }) = (self.links.borrow_mut(), &*self.context);
        if let Some(link) = links.get(&id) {
            return Some(link.clone());
        }
        let rank = net_ids.contains(&net_id_of(id)).then(|| [0, (net_id_of(id) - net_ids.start) as Process]);
        let Some(numbers) = rank.or_else(|| Some(guests.borrow().get(&id)?.0)) else {
            shared.thread.signal.fail(id, "it has not been introduced");
            return None;
        };
        Some(links.entry(id).or_insert(Rc::new(NetworkLink::new(self.context.clone(), id, numbers))).clone())
    }

    /// Whether a peer is known to have exited, with all its frames read. None if no frame has gone either way.
    pub fn has_departed(&self, peer: Process) -> Option<bool> {
        let link = self.links.borrow().get(&self.id_of(peer)?)?.clone();
        link.dial();
        let mut state = self.context.shared.lock();
        let is_in_use = link.is_listed.get() || state.waiting.contains(&link.id);
        Some(state.carrier.has_departed(link.id) && !is_in_use)
    }

    /// Ends every transfer with a peer that will never run again.
    pub(crate) fn note_death(&self, peer: Process) {
        let Some(id) = self.id_of(peer) else { return };
        self.context.shared.thread.signal.note_death(id);
        self.context.has_loose_ends.set(true);
        self.links.borrow().get(&id).inspect(|link| link.end_landing());
        let mut state = self.context.shared.lock();
        state.carrier.note_death(id);
        state.flush(|_| true);
        self.context.shared.leave(state);
    }

    /// Frees all that is kept for the guests with these numbers.
    pub(crate) fn remove_guests(&self, processes: &Range<Process>) {
        self.warned.borrow_mut().retain(|link| !processes.contains(&link.peer));
        for (net_id, _) in self.context.guests.borrow_mut().extract_if(|_, it| processes.contains(&it.0[1])) {
            self.context.shared.lock().forget(net_id);
            self.links.borrow_mut().remove(&net_id);
        }
    }

    /// Whether the end of this poll has bulk transfers to report.
    pub fn has_completions(&self) -> bool {
        let Context { shared, endpoint, completions, .. } = &*self.context;
        !completions.borrow().is_empty() || !shared.lock().returned[*endpoint].is_empty()
    }

    /// From now on, frames that nobody fetches ring the progress thread's bell.
    pub fn stand_by(&self) {
        self.context.shared.thread.stands_by.store(true, Relaxed);
        self.context.shared.thread.signal.wake();
    }

    /// Says whether MPI is in use. A process that exits closes the carrier once it is not.
    pub fn set_open(&self, is_open: bool) {
        self.context.shared.thread.set_open(is_open);
    }

    /// Whether all that was sent to some peers would arrive even if this process exited now. The bell rings once it would.
    pub fn is_delivered(&self, is_among: impl Fn(Process) -> bool) -> bool {
        let links = self.links.borrow();
        let picked = links.values().filter(|link| is_among(link.peer)).inspect(|link| link.dial());
        let mut ids: Vec<_> = picked.map(|link| link.id).collect();
        let mut state = self.context.shared.lock();
        ids.retain(|&id| !state.is_delivered(id));
        let is_delivered = ids.is_empty();
        state.awaited.retain(|&id| endpoint_of(id) != self.context.endpoint);
        state.awaited.extend(ids);
        self.context.shared.leave(state);
        is_delivered
    }

    /// Asks this job's ranks to say when they have taken the frames that were sent to them until now. They must be in MPI for that.
    pub fn ask_for_receipts(&self) {
        self.links
            .borrow()
            .values()
            .filter(|link| link.job_start == 0)
            .for_each(|link| link.ask_for_receipt());
    }

    pub fn has_receipts(&self) -> bool {
        self.context.missing_receipts.get() == 0
    }

    /// The ranks of this job that are known to have exited.
    pub fn departed(&self) -> Vec<usize> {
        let (departed, net_ids) = (self.context.shared.lock().carrier.departed(), &self.context.net_ids);
        departed
            .into_iter()
            .map(net_id_of)
            .filter(|it| net_ids.contains(it))
            .map(|it| it - net_ids.start)
            .collect()
    }

    /// How many frames have been sent to this job's ranks, and how many received from them and released.
    /// One with a bulk transfer counts once that has landed.
    pub fn frames(&self) -> [u64; 2] {
        self.context.frames.each_ref().map(Cell::get)
    }

    /// Tells the peers that send of a congestion, and later of its end.
    fn tell_of_congestion(&self) {
        let mut warned = self.warned.borrow_mut();
        if self.is_congested.get() {
            warned.extend(self.unread.borrow().iter().filter(|link| link.tell_of_congestion(true)).cloned());
        } else {
            warned.drain(..).for_each(|link| _ = link.tell_of_congestion(false));
        }
    }
}

impl RemoteLinks for Network {
    fn connect(&self, peer: Process) -> Option<(Rc<dyn RemoteLink>, Process)> {
        let link = self.link(self.id_of(peer)?)?;
        Some((link.clone(), link.job_start))
    }

    fn poll(&self, peers: &mut Vec<Process>) -> bool {
        let (mut ready, Context { shared, endpoint, .. }) = (self.ready.take(), &*self.context);
        let is_own = |id: &usize| endpoint_of(*id) == *endpoint;
        self.context.is_polling.set(true);
        let mut state = shared.attend();
        let mut has_news = state.flush(|_| true);
        state.carrier.poll(&mut ready);
        let list = |link: Rc<NetworkLink>| {
            self.unread.borrow_mut().extend((!link.is_listed.replace(true)).then_some(link))
        };
        let ofi = state.carrier.ofi().into_iter();
        for (id, way, loan) in ofi.flat_map(|ofi| ofi.ended.extract_if(.., |it| is_own(&it.0))) {
            has_news = true;
            self.links.borrow().get(&id).cloned().inspect(|link| link.end_loan(way, loan)).map(list);
        }
        for link in ready.drain(..).filter(is_own).filter_map(|id| self.link(id)) {
            if link.fetch(&mut *state.carrier) {
                has_news = true;
                list(link);
            }
        }
        if !state.returned[*endpoint].is_empty() || !self.unread.borrow().is_empty() {
            self.context.has_loose_ends.set(true);
        }
        shared.leave(state);
        self.ready.set(ready);
        if has_news {
            // Another thread may be asleep, and the network thread will not see what has been fetched.
            shared.thread.bell.ring();
        }
        self.tell_of_congestion();
        for id in self.context.owed_receipts.borrow_mut().drain(..) {
            self.link(id).inspect(|link| link.send_receipt());
        }
        peers.extend(self.unread.borrow().iter().map(|link| link.peer));
        has_news
    }

    fn end_poll(&self, complete: &mut dyn FnMut(Completion)) {
        let Context { shared, endpoint, completions, has_loose_ends, .. } = &*self.context;
        self.context.is_polling.set(false);
        if !has_loose_ends.take() {
            return;
        }
        let mut state = shared.lock();
        state.flush(|outbox| outbox.is_held());
        self.unread.borrow_mut().retain(|link| link.stays_unread(&mut *state.carrier));
        if *endpoint == 0 {
            state.has_unread = !self.unread.borrow().is_empty();
        }
        completions
            .borrow_mut()
            .extend(state.returned[*endpoint].drain(..).filter_map(|loan| loan.1).map(Completion::Sent));
        shared.leave(state);
        std::iter::from_fn(|| completions.borrow_mut().pop()).for_each(complete);
    }

    fn is_settled(&self) -> bool {
        self.context.shared.lock().is_settled(self.context.endpoint)
    }

    fn set_congested(&self, is_congested: bool) {
        self.is_congested.set(is_congested);
    }
}
