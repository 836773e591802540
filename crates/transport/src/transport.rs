//! The links of one endpoint, and the polls that find their frames.

use crate::doorbell::Doorbell;
use crate::inbox::Alert;
use crate::link::{Link, Path};
use crate::net::Network;
use crate::remote::{Completion, RemoteLinks};
use crate::shm::{EndpointBlock, JobMemory, Keeper, Mesh, Multicast, Region, SharedMemory};
use crate::{Bytes, Process};
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The table of links grows by pages of this many peers.
const PAGE: usize = 64;
type Page = [OnceCell<Rc<Link>>; PAGE];
/// Stands in for a FIFO's label where there is no FIFO.
static NO_LABEL: AtomicU64 = AtomicU64::new(0);

/// A link lives until it is removed through `&mut self`, so a reference to it survives the growth of either list.
#[derive(Default)]
struct Links {
    pages: UnsafeCell<Vec<Option<Rc<Page>>>>,
    /// Those that every poll looks at: the ones with rings, and the ones whose frames from the FIFO wait.
    local: UnsafeCell<Vec<Rc<Link>>>,
}

impl Links {
    #[inline(always)]
    fn get(&self, peer: Process) -> Option<&Rc<Link>> {
        // SAFETY: no borrow of a list outlasts the method that makes it, and there is one thread.
        let pages = unsafe { &*self.pages.get() };
        pages.get(peer as usize / PAGE)?.as_ref()?[peer as usize % PAGE].get()
    }

    /// # Safety
    /// The caller lets go of the slice before the list is edited.
    #[inline(always)]
    unsafe fn local(&self) -> &[Rc<Link>] {
        // SAFETY: the caller's contract.
        unsafe { &*self.local.get() }
    }

    /// `edit` does not use the list in any other way.
    fn edit_local(&self, edit: impl FnOnce(&mut Vec<Rc<Link>>)) {
        // SAFETY: as in `get`.
        edit(unsafe { &mut *self.local.get() });
    }

    fn add(&self, link: Link) {
        // SAFETY: as in `get`.
        let pages = unsafe { &mut *self.pages.get() };
        let (peer, link) = (link.peer as usize, Rc::new(link));
        pages.resize(pages.len().max(peer / PAGE + 1), None);
        pages[peer / PAGE].get_or_insert_with(|| Rc::new([const { OnceCell::new() }; PAGE]))[peer % PAGE]
            .get_or_init(|| link);
    }

    fn remove(&mut self, peers: &Range<Process>) {
        self.local.get_mut().retain(|link| !peers.contains(&link.peer));
        for page in self.pages.get_mut().iter_mut().skip(peers.start as usize / PAGE) {
            let Some(links) = page.as_mut().and_then(Rc::get_mut) else { continue };
            links
                .iter_mut()
                .filter(|it| it.get().is_some_and(|link| peers.contains(&link.peer)))
                .for_each(|it| _ = it.take());
            page.take_if(|links| links.iter().all(|link| link.get().is_none()));
        }
    }
}

/// The links of one endpoint. They lead to the endpoints of the same number in other processes.
pub struct Transport {
    links: Links,
    /// Where the next poll starts, so that a wildcard receive starves nobody: an index of the local links, and a peer.
    first_local: Cell<usize>,
    first_peer: Cell<Process>,
    needs_polls: bool,
    bell: &'static Doorbell,
    block: &'static EndpointBlock,
    /// The word that changes when a frame comes to the FIFO of this job's mesh.
    next_label: Cell<*const AtomicU64>,
    alert: Alert,
    /// The peers whose links polls must begin to look at.
    incoming: RefCell<Vec<Process>>,
    /// None in a simulation.
    memory: Option<&'static SharedMemory>,
    endpoint: usize,
    /// One for this job, and then one for each other job on this node.
    meshes: Vec<Mesh>,
    remote: Option<Box<dyn RemoteLinks>>,
    /// The only rank of this job that is reached through shared memory, if the network serves all the others.
    sole_local: Option<Process>,
    ready: Cell<Vec<Process>>,
}

// SAFETY: every `Rc` in it is shared only with other parts of it, and the memory that it points to belongs to no thread.
unsafe impl Send for Transport {}

impl Transport {
    /// Panics if the endpoint has had one before.
    pub fn new(memory: &'static SharedMemory, endpoint: usize) -> Self {
        let mut transport = Self::without_peers(memory.bell(), memory.take_endpoint(endpoint));
        let mesh = Mesh::within_job(memory, endpoint, transport.alert.clone()).unwrap_or_else(|cause| {
            memory.fail(&format!("the job's shared memory cannot be mapped: {cause}"))
        });
        (transport.memory, transport.endpoint, transport.meshes) = (Some(memory), endpoint, vec![mesh]);
        transport
    }

    fn without_peers(bell: &'static Doorbell, block: &'static EndpointBlock) -> Self {
        let (links, first_local, first_peer, needs_polls, incoming) = Default::default();
        let (memory, endpoint, meshes, remote, sole_local, ready) = Default::default();
        Self {
            links,
            first_local,
            first_peer,
            needs_polls,
            bell,
            block,
            next_label: Cell::new(&NO_LABEL),
            alert: Alert::raised(),
            incoming,
            memory,
            endpoint,
            meshes,
            remote,
            sole_local,
            ready,
        }
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn simulated(remote: Box<dyn RemoteLinks>) -> Self {
        static UNUSED: std::sync::LazyLock<(Doorbell, EndpointBlock)> =
            std::sync::LazyLock::new(Default::default);
        Self { remote: Some(remote), needs_polls: true, ..Self::without_peers(&UNUSED.0, &UNUSED.1) }
    }

    #[inline(always)]
    pub fn link(&self, peer: Process) -> Option<&Link> {
        self.links.get(peer).map(|link| &**link)
    }

    /// Opens the link, unless it is open. The peer learns of it with the first frame.
    pub fn connect(&self, peer: Process) -> io::Result<&Link> {
        if self.link(peer).is_none() {
            let is_forced =
                |mesh: &&Mesh| mesh.job_start() == 0 && self.sole_local.is_some_and(|me| me != peer);
            let local = self
                .meshes
                .iter()
                .filter(|mesh| !is_forced(mesh))
                .find_map(|mesh| Some((mesh, mesh.place_of(peer)?)));
            let (path, job_start) = match local {
                Some((mesh, place)) => (Path::Local(mesh.connect(place).into()), mesh.job_start()),
                None => (self.remote.as_ref().and_then(|remote| remote.connect(peer)))
                    .map(|(link, job_start)| (Path::Remote(link), job_start))
                    .ok_or_else(|| io::Error::other("it has not been introduced, or its job has ended"))?,
            };
            self.links.add(Link::new(path, peer, job_start));
        }
        Ok(self.link(peer).expect("it has been added"))
    }

    #[inline(always)]
    fn has_incoming(&self) -> bool {
        // SAFETY: the first mesh, which has the word, lasts as long as the transport.
        self.alert.is_due(unsafe { &*self.next_label.get() }.load(Relaxed))
    }

    /// Prepares a poll: empties the FIFOs and tends the rings. Stops at a peer that has sent and has no link, until it has one.
    #[inline(always)]
    pub fn next_incoming(&self) -> Option<Process> {
        if self.has_incoming() { self.find_incoming() } else { None }
    }

    #[cold]
    fn find_incoming(&self) -> Option<Process> {
        let mut incoming = self.incoming.borrow_mut();
        self.meshes.iter().for_each(|mesh| mesh.fetch(&mut incoming));
        while let Some(&peer) = incoming.last() {
            let Some(link) = self.links.get(peer) else { return Some(peer) };
            self.links.edit_local(|local| local.extend((!link.needs_polls()).then(|| link.clone())));
            incoming.pop();
        }
        // One word cannot tell of several FIFOs, so with other jobs every poll comes here.
        let vacant = match &self.meshes[..] {
            [] => Some((&NO_LABEL, 0)),
            [mesh] => mesh.inbox().vacant_label(),
            _ => None,
        };
        match vacant {
            Some((word, label)) => _ = (self.next_label.set(word), self.alert.lower(label)),
            None => self.alert.raise(),
        }
        self.links.edit_local(|local| {
            local.retain(|link| link.tend());
            self.first_local.update(|first| if first < local.len() { first } else { 0 });
        });
        None
    }

    /// Whether there is or has been a network or another job. Then every poll must be followed by [`Self::end_poll`].
    #[inline(always)]
    pub fn needs_polls(&self) -> bool {
        self.needs_polls
    }

    /// How many links of this node a poll looks at, beside the FIFO.
    pub fn polled_links(&self) -> usize {
        // SAFETY: the slice is not kept.
        unsafe { self.links.local() }.len()
    }

    /// Whether a poll would surely find nothing.
    #[inline(always)]
    pub fn is_still(&self) -> bool {
        // SAFETY: the list is not edited meanwhile.
        for link in unsafe { self.links.local() } {
            if link.has_frame() {
                return false;
            }
        }
        !self.is_poll_due()
    }

    /// The link of this node that a poll would visit first, if any has a frame. The next poll starts with it, unless
    /// [`Self::pass_turn`] comes between.
    #[inline(always)]
    pub fn first_ready(&self) -> Option<&Link> {
        // SAFETY: the list is not edited meanwhile, and only a link is kept, which does not lie in the slice.
        let (links, mut index) = (unsafe { self.links.local() }, self.first_local.get());
        for _ in 0..links.len() {
            if links[index].has_frame() {
                self.first_local.set(index);
                return Some(&links[index]);
            }
            index = if index + 1 == links.len() { 0 } else { index + 1 };
        }
        None
    }

    /// Has the next poll start one link later.
    #[inline(always)]
    pub fn pass_turn(&self) {
        self.first_local.update(|index| if index + 1 < self.polled_links() { index + 1 } else { 0 });
    }

    /// Whether frames may come, or have come, that [`Self::first_ready`] does not find.
    #[inline(always)]
    pub fn is_poll_due(&self) -> bool {
        self.needs_polls || self.has_incoming()
    }

    /// Visits each link that has a frame. The next poll starts after a link whose visit returns true. Tells whether any
    /// bytes have moved on the network.
    #[inline(always)]
    pub fn poll(&self, mut visit: impl FnMut(&Link) -> bool) -> bool {
        if let Some(remote) = &self.remote {
            return self.poll_with_network(&**remote, visit);
        }
        // SAFETY: the slice is not kept.
        let (count, mut index) = (unsafe { self.links.local() }.len(), self.first_local.get());
        for _ in 0..count {
            // SAFETY: only the link is kept, which does not lie in the slice.
            let link = &*unsafe { self.links.local() }[index];
            index = if index + 1 == count { 0 } else { index + 1 };
            if link.has_frame() && visit(link) {
                self.first_local.set(index);
            }
        }
        false
    }

    #[inline(never)]
    fn poll_with_network(&self, remote: &dyn RemoteLinks, mut visit: impl FnMut(&Link) -> bool) -> bool {
        let (mut ready, first) = (self.ready.take(), self.first_peer.get());
        let has_moved_bytes = remote.poll(&mut ready);
        // SAFETY: the list is not edited meanwhile.
        ready.extend(
            unsafe { self.links.local() }.iter().filter(|link| link.has_frame()).map(|link| link.peer),
        );
        ready.sort_unstable_by_key(|peer| peer.wrapping_sub(first));
        for peer in ready.drain(..) {
            match self.link(peer) {
                Some(link) if link.has_frame() && visit(link) => self.first_peer.set(peer + 1),
                Some(_) => {}
                None => {
                    self.incoming.borrow_mut().push(peer);
                    self.alert.raise();
                }
            }
        }
        self.ready.set(ready);
        has_moved_bytes
    }

    /// Sends the answers that a poll has made, and reports the bulk transfers that have ended.
    pub fn end_poll(&self, complete: &mut dyn FnMut(Completion)) {
        self.remote.as_ref().inspect(|remote| remote.end_poll(complete));
    }

    /// For a peer that will never run again. It may have died in the middle of a frame, which others' frames wait behind.
    pub fn note_death(&self, peer: Process) {
        self.meshes.iter().for_each(|mesh| mesh.note_death(peer));
        self.network().inspect(|network| network.note_death(peer));
    }

    /// Whether a FIFO may have frames that polls cannot reach yet, since they lie behind one that is still being written.
    pub fn may_hide_frames(&self) -> bool {
        !self.meshes.iter().all(|mesh| mesh.inbox().is_fifo_empty())
    }

    /// Whether all that was sent has left this process.
    pub fn is_settled(&self) -> bool {
        self.remote.as_ref().is_none_or(|remote| remote.is_settled())
    }

    /// Asks the peers to hold long messages back, or no longer.
    pub fn set_congested(&self, is_congested: bool) {
        self.block.is_congested.store(is_congested, Relaxed);
        self.remote.as_ref().inspect(|remote| remote.set_congested(is_congested));
    }

    /// Wakes the threads of this process that sleep.
    #[inline(always)]
    pub fn wake_own_process(&self) {
        self.bell.ring();
    }

    /// Describes `len` bytes of this process's memory to its peers.
    #[inline]
    pub fn region(&self, start: *mut u8, len: usize) -> Region {
        self.memory.map_or(Region { address: start.addr(), heap_offset: None }, |it| it.region(start, len))
    }

    /// Writes a payload once, for [`Link::post_multicast`] to each of several peers. Fails if no buffer is free.
    pub fn multicast(&self, len: usize, fill: impl FnOnce(&Bytes)) -> Option<Multicast> {
        let multicast = match self.memory {
            Some(memory) => memory.multicast(self.endpoint, len)?,
            None => self.remote.as_ref()?.grants_multicast().then(|| Multicast::private(len))?,
        };
        fill(multicast.bytes());
        Some(multicast)
    }

    pub fn network(&self) -> Option<&Network> {
        (self.remote.as_deref()? as &dyn Any).downcast_ref()
    }

    /// With `sole_local`, this process's rank, the network also serves the job's other ranks on this node.
    pub fn add_network(&mut self, network: Network, sole_local: Option<Process>) {
        self.remote = Some(Box::new(network));
        (self.sole_local, self.needs_polls) = (sole_local, true);
    }

    /// Makes another job's processes on this node reachable. At most once for each job.
    pub fn add_job(&mut self, job: Arc<JobMemory>, keeper: Keeper) -> io::Result<()> {
        let memory = self.memory.ok_or(io::ErrorKind::Unsupported)?;
        self.meshes.push(Mesh::between_jobs(memory, job, keeper, self.alert.clone())?);
        // Its processes may have sent already.
        self.alert.raise();
        self.needs_polls = true;
        Ok(())
    }

    /// Lets go of another job that has ended, unless its frames are still to be read or written. Tells whether it has.
    pub fn remove_job(&mut self, processes: &Range<Process>) -> bool {
        self.meshes.iter().for_each(|mesh| mesh.fetch(self.incoming.get_mut()));
        let incoming = self.incoming.get_mut().clone();
        incoming.into_iter().filter(|peer| processes.contains(peer)).for_each(|peer| _ = self.connect(peer));
        let is_in_use = |peer| match self.link(peer) {
            Some(link) if !link.needs_polls() => link.has_frame(),
            _ => self.network().and_then(|network| network.has_departed(peer)) == Some(false),
        };
        if processes.clone().any(is_in_use) {
            return false;
        }
        self.links.remove(processes);
        self.incoming.get_mut().retain(|peer| !processes.contains(peer));
        self.first_local.set(0);
        self.meshes.retain(|mesh| mesh.job_start() != processes.start);
        self.network().inspect(|network| network.remove_guests(processes));
        true
    }
}
