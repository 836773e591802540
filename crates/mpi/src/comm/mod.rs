//! A communicator as an object. `comm_create` has the collective calls that make one.

mod derive;
mod faults;
mod freed;

use crate::recovery::Seat;
pub(crate) use derive::{ensure_disjoint, fresh_context};
pub(crate) use faults::roster;
pub(crate) use freed::revive;

use crate::arg::{ANY_SOURCE, PROC_NULL};
use crate::attr::Attributes;
use crate::cache::cache;
use crate::coll_tag::{Intent, Series, Turn, Turns};
use crate::endpoint::{self, ENDPOINTS, EndpointId, EndpointSet};
use crate::group::{Comparison, Group, Members, Process};
use crate::handle::Kind;
use crate::info::Info;
use crate::lock::{self, Guarded};
use crate::observer::Event;
use crate::origin::{Allowance, Origin};
use crate::send_buffer;
use crate::session::{self, Session};
use crate::table::Table;
use crate::{Arg, Error, Handle, Result, alloc_kinds, errhandler, world};
use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{CStr, CString};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use tutti_collective::Neighbors;
use tutti_engine::Context;
use tutti_sys::arc::BiasedArc;

static COMMS: Guarded<RefCell<Table<BiasedArc<Comm>>>> = guarded!(RefCell::new(Table::new(Kind::Comm)));
static LOCATED: Guarded<Allowance> = guarded!(Allowance::new());
cache!(CACHE: BiasedArc<Comm>);

/// A thread's own reference to a communicator, whose count no other thread touches.
pub type CommRef = crate::cache::Cached<BiasedArc<Comm>>;

/// The hints that are kept, and reported as in use. Only the first saves any work: see [`Comm::spread_tags`].
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// What messages and collectives need may be used by any thread. The rest is its [`Details`].
pub struct Comm {
    /// Relaxed, like the context.
    handle: AtomicU32,
    /// Not yet known while `MPI_Comm_idup` is under way. Relaxed: the completion of its request publishes it.
    context: AtomicU64,
    /// Relaxed, like the context.
    spreads_tags: AtomicBool,
    rank: usize,
    members: BiasedArc<Members>,
    remote_members: Option<BiasedArc<Members>>,
    /// The processes that messages can go to, if they are a range. It saves them a load.
    peer_range: std::ops::Range<Process>,
    spans_jobs: bool,
    pub(crate) turns: Turns,
    neighbors: OnceLock<BiasedArc<Neighbors>>,
    details: Guarded<Details>,
}

pub struct Details {
    group: Rc<Group>,
    remote: Option<Rc<Group>>,
    /// A bit for each of `ASSERTIONS`.
    assertions: Cell<u8>,
    asserted_kinds: RefCell<Option<Box<str>>>,
    name: RefCell<Option<CString>>,
    /// The predefined ones have none.
    pub(crate) origin: Option<Origin>,
    pub errhandler: errhandler::Slot,
    pub attributes: Attributes,
    pub topology: OnceCell<Rc<dyn Topology>>,
    /// What `MPIX_Stream_comm_create` has attached.
    pub(crate) stream: RefCell<Option<Rc<dyn Any>>>,
    pub buffer: send_buffer::Slot,
    pub(crate) seat: OnceCell<Seat>,
}

/// A virtual topology, as far as collectives need to know it.
pub trait Topology: Any {
    fn neighbors_of(&self, rank: usize) -> Neighbors;
}

impl std::ops::Deref for Comm {
    type Target = Details;

    #[inline(always)]
    fn deref(&self) -> &Details {
        &self.details
    }
}

impl Comm {
    pub const WORLD: Handle = Handle::predefined(Kind::Comm, 0);
    pub const SELF: Handle = Handle::predefined(Kind::Comm, 1);

    /// That of a communicator whose making is under way.
    pub(crate) const NO_CONTEXT: Context = Context::new(Context::NOBODY, Context::SERIALS * 2 - 1);

    pub fn registry() -> &'static RefCell<Table<BiasedArc<Self>>> {
        &COMMS
    }

    /// It needs no lock.
    #[inline(always)]
    pub fn get(comm: Arg<Handle>) -> Result<CommRef> {
        CACHE.get(comm, Self::look_up)
    }

    fn look_up(comm: Arg<Handle>) -> Result<BiasedArc<Self>> {
        COMMS.borrow().get(comm).cloned().map_err(|error| match predefined_name(comm.value) {
            Some(which) => {
                error!(Comm, "{} is {which}, which exists only from MPI_Init to MPI_Finalize", comm.name)
            }
            None => error,
        })
    }

    pub fn find(handle: Handle) -> Option<BiasedArc<Self>> {
        COMMS.borrow().find(handle).cloned()
    }

    pub(crate) fn unregister(handle: Handle) {
        CACHE.remove(handle);
        let _comm = COMMS.borrow_mut().remove(handle);
    }

    /// Makes and registers a communicator. This process is `rank` in `group`.
    pub(crate) fn make(
        context: Context,
        group: Rc<Group>,
        rank: usize,
        remote: Option<Rc<Group>>,
        errhandler: errhandler::Slot,
    ) -> Result<BiasedArc<Self>> {
        Event::CommunicatorCreated.raise([group.size() as i64, rank as i64]);
        let mut comms = COMMS.borrow_mut();
        let handle = comms.insert_with(|handle| {
            let details = Details {
                assertions: Cell::new(0),
                asserted_kinds: RefCell::new(None),
                name: RefCell::new(None),
                origin: world::is_running().then(|| LOCATED.origin()),
                errhandler,
                attributes: Attributes::default(),
                topology: OnceCell::new(),
                stream: RefCell::new(None),
                buffer: send_buffer::Slot::default(),
                seat: OnceCell::new(),
                group,
                remote,
            };
            let spans_jobs =
                details.remote.iter().chain([&details.group]).any(|group| group.has_foreigners());
            BiasedArc::new(Self {
                handle: handle.0.into(),
                context: AtomicU64::new(0),
                spreads_tags: AtomicBool::new(false),
                rank,
                members: details.group.members().clone(),
                remote_members: details.remote.as_ref().map(|remote| remote.members().clone()),
                spans_jobs,
                turns: Turns::default(),
                peer_range: details
                    .remote
                    .as_ref()
                    .unwrap_or(&details.group)
                    .members()
                    .as_range()
                    .unwrap_or_default(),
                neighbors: OnceLock::new(),
                details: Guarded::new(details),
            })
        })?;
        let comm = comms.find(handle).expect("just inserted").clone();
        drop(comms);
        comm.set_context(context);
        Ok(comm)
    }

    /// Only the primary endpoint reaches other jobs. All members come to the same answer.
    pub(crate) fn set_context(&self, context: Context) {
        self.context.store(if self.spans_jobs { context.on_endpoint(0) } else { context }.0, Relaxed);
        self.turns.belong_to(self.context(), self.is_inter());
        if self.endpoint() != EndpointId::PRIMARY {
            self.endpoint().prepare(self.spans_nodes());
        }
        self.join_recovery();
    }

    fn spans_nodes(&self) -> bool {
        let has_remote =
            |members: &BiasedArc<Members>| members.iter().any(|process| endpoint::node().is_remote(process));
        endpoint::config().has_several_nodes
            && self.remote_members.iter().chain([&self.members]).any(has_remote)
    }

    /// Moves a new communicator to the handle of a stand-in, which a nonblocking call has given the program.
    pub(crate) fn take_over(this: BiasedArc<Self>, handle: Handle) {
        Self::unregister(this.handle());
        this.handle.store(handle.0, Relaxed);
        CACHE.remove(handle);
        let _stand_in = Self::find(handle).map(|_| COMMS.borrow_mut().replace(handle, Some(this)));
    }

    #[inline(always)]
    pub fn endpoint(&self) -> EndpointId {
        EndpointId::new(self.context().endpoint())
    }

    /// Those of all its messages and collectives.
    pub(crate) fn endpoints(&self) -> EndpointSet {
        if self.spreads_tags() { EndpointSet::open() } else { self.endpoint().into() }
    }

    /// Whether one of its point-to-point messages needs this process to stay.
    pub(crate) fn owes_messages(&self) -> bool {
        let is_own = |context: Context| context.is_point_to_point() && context.is_of(self.context());
        self.endpoints().iter().any(|id| id.get().inspect(|engine| engine.owes(is_own)))
    }

    pub(crate) fn asserts_no_any_tag(&self) -> bool {
        self.assertions.get() & 1 != 0
    }

    /// From now on, a message's tag chooses its endpoint, so that threads with different tags share nothing. Without
    /// `MPI_ANY_TAG`, no receive can tell in which order different tags were sent. All members must do this, before any message.
    pub(crate) fn spread_tags(&self) {
        let spans_nodes = self.spans_nodes();
        (0..ENDPOINTS).for_each(|number| EndpointId::new(number).prepare(spans_nodes));
        self.spreads_tags.store(true, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn spreads_tags(&self) -> bool {
        self.spreads_tags.load(Relaxed)
    }

    /// The context of a point-to-point message.
    #[inline(always)]
    pub fn context_of(&self, tag: i32) -> Context {
        if self.spreads_tags() {
            tutti_sys::arch::cold_path();
            return self.context().on_endpoint(tag as usize % ENDPOINTS);
        }
        self.context()
    }

    #[inline(always)]
    pub fn members(&self) -> &Members {
        &self.members
    }

    #[inline(always)]
    pub fn remote_members(&self) -> Option<&Members> {
        self.remote_members.as_deref()
    }

    /// The processes that ranks in messages refer to.
    #[inline(always)]
    fn peers(&self) -> &Members {
        self.remote_members().unwrap_or(&self.members)
    }

    #[inline(always)]
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        Context(self.context.load(Relaxed))
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.members.size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Rc<Group> {
        &self.group
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.remote_members.is_some()
    }

    /// Whether its processes are of several jobs. All of them agree on this.
    #[inline(always)]
    pub fn spans_jobs(&self) -> bool {
        self.spans_jobs
    }

    #[inline(always)]
    pub fn remote_group(&self) -> Option<&Rc<Group>> {
        self.remote.as_ref()
    }

    /// This rank's partners in a neighbourhood collective, if there is a topology. It needs no lock.
    #[inline(always)]
    pub fn neighbors(&self) -> Option<&BiasedArc<Neighbors>> {
        #[cold]
        fn find(comm: &Comm) -> Option<&BiasedArc<Neighbors>> {
            let neighbors = lock::hold(|| Some(comm.topology.get()?.neighbors_of(comm.rank)))?;
            Some(comm.neighbors.get_or_init(|| BiasedArc::new(neighbors)))
        }
        self.neighbors.get().or_else(|| find(self))
    }

    /// How many roots a collective's tag can stand for. That of an intercommunicator does not tell the root.
    pub(crate) fn root_count(&self) -> Option<usize> {
        (!self.is_inter()).then(|| self.size())
    }

    pub fn ensure_intra(&self, name: &str) -> Result {
        ensure!(!self.is_inter(), Comm, "{name} is an intercommunicator, but must be an intracommunicator");
        Ok(())
    }

    /// The remote group of what must be an intercommunicator.
    pub fn remote(&self, name: &str) -> Result<&Rc<Group>> {
        self.remote_group()
            .ok_or_else(|| error!(Comm, "{name} is an intracommunicator, but must be an intercommunicator"))
    }

    /// How many ranks messages can go to.
    #[inline(always)]
    pub fn peer_count(&self) -> usize {
        self.peers().size()
    }

    #[inline(always)]
    pub fn peer(&self, rank: i32) -> Option<Process> {
        let std::ops::Range { start, end } = self.peer_range;
        if (rank as u32) < end - start {
            return Some(start + rank as u32);
        }
        ((rank as u32 as usize) < self.peers().size()).then(|| self.peers().process(rank as usize))
    }

    #[cold]
    pub fn no_such_peer(&self, name: &str, rank: i32) -> Error {
        let whose = lock::hold(|| self.name.borrow().clone())
            .map_or("the communicator".into(), |name| name.to_string_lossy().into_owned());
        let ranks = if self.is_inter() { "remote ranks" } else { "ranks" };
        match rank {
            ANY_SOURCE => error!(Rank, "{name} is MPI_ANY_SOURCE, which only a receive or a probe may use"),
            PROC_NULL => error!(Rank, "{name} is MPI_PROC_NULL, but must be one of the {ranks} of {whose}"),
            _ => error!(Rank, "{name} is {rank}, but {whose} has the {ranks} 0 to {}", self.peer_count() - 1),
        }
    }

    /// The rank of one of the processes that messages can go to.
    pub fn peer_rank(&self, process: Process) -> Option<usize> {
        self.peers().rank_of(process)
    }

    /// For reports: it searches them all.
    pub fn with_context(context: Context) -> Option<BiasedArc<Self>> {
        COMMS.borrow().iter().map(|(_, comm)| comm).find(|comm| comm.has_context(context)).cloned()
    }

    pub(crate) fn has_context(&self, context: Context) -> bool {
        self.turns.epochs().any(|epoch| self.context().in_epoch(epoch).is_of(context))
    }

    /// Its name, or what there is to say without one.
    pub(crate) fn describe(&self) -> String {
        let name = self.name.borrow().as_ref().map(|name| name.to_string_lossy().into_owned());
        let made = |origin: Origin| {
            let stack = origin.stack();
            let caller = stack.callers().next().map(|it| format!(" for {}", it.named()));
            format!(" that {} made{}{}", origin.name(), stack.place(), caller.unwrap_or_default())
        };
        name.unwrap_or_else(|| {
            format!("a communicator of size {}{}", self.size(), self.origin.map_or(String::new(), made))
        })
    }

    /// The tag of the next collective step of a call that makes an object, or of a file's.
    #[inline(always)]
    pub fn next_collective(&self) -> Turn {
        self.turns.next(Series::Blocking, Intent::INTERNAL)
    }

    pub fn next_nonblocking_collective(&self) -> Turn {
        self.turns.next(Series::Nonblocking, Intent::INTERNAL)
    }

    pub fn next_persistent_collective(&self) -> Turn {
        self.turns.next(Series::Persistent, Intent::INTERNAL)
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        let remotes = self.remote.as_ref().zip(other.remote.as_ref());
        match [
            self.group.compare(&other.group),
            remotes.map_or(Comparison::Ident, |(own, other)| own.compare(other)),
        ] {
            _ if self.handle() == other.handle() => Comparison::Ident,
            both if both.contains(&Comparison::Unequal) || self.is_inter() != other.is_inter() => {
                Comparison::Unequal
            }
            both if both.contains(&Comparison::Similar) => Comparison::Similar,
            _ => Comparison::Congruent,
        }
    }

    /// The null handle has a name too.
    pub fn name_of(comm: Option<&CommRef>) -> CString {
        comm.map_or(c"MPI_COMM_NULL".into(), |comm| comm.name.borrow().clone().unwrap_or_default())
    }

    pub fn set_name(&self, name: &CStr) {
        self.name.replace(Some(name.into()));
    }

    pub fn set_info(&self, info: Option<&Rc<Info>>) {
        if let Some(kinds) = info.and_then(|info| info.get(alloc_kinds::ASSERTED)) {
            self.asserted_kinds.replace(alloc_kinds::are_supported(&kinds).then(|| kinds.into()));
        }
        for (bit, key) in ASSERTIONS.iter().enumerate() {
            if let Some(value) = info.and_then(|info| info.get(key)?.trim().parse::<bool>().ok()) {
                // Messages may be under way, so the spreading of tags cannot be undone.
                let value = value || bit == 0 && self.spreads_tags();
                self.assertions.set(self.assertions.get() & !(1 << bit) | u8::from(value) << bit);
            }
        }
    }

    pub fn info(&self) -> Info {
        let info = Info::default();
        for (bit, key) in ASSERTIONS.iter().enumerate() {
            info.set(key, &(self.assertions.get() >> bit & 1 != 0).to_string());
        }
        info.set(alloc_kinds::PROVIDED, &session::alloc_kinds_of(&self.group));
        self.asserted_kinds.borrow().iter().for_each(|kinds| info.set(alloc_kinds::ASSERTED, kinds));
        info
    }

    /// Operations under way go on, and messages that nobody received stay unmatched for ever.
    pub fn free(comm: Arg<&mut Handle>) -> Result {
        let this = Self::look_up(comm.peek())?;
        if let Some(name) = predefined_name(this.handle()) {
            return Err(error!(Comm, "comm is {name}, which cannot be freed"));
        }
        this.attributes.clear(this.handle())?;
        this.buffer.detach();
        Event::CommunicatorFreed.raise([this.size() as i64, this.rank as i64]);
        Session::of(&this.group).filter(|_| this.owes_messages()).inspect(|it| it.adopt(this.context()));
        freed::retire(std::mem::replace(comm.value, Handle::NULL));
        Ok(())
    }
}

pub(crate) fn predefined_name(handle: Handle) -> Option<&'static str> {
    match handle {
        Comm::WORLD => Some("MPI_COMM_WORLD"),
        Comm::SELF => Some("MPI_COMM_SELF"),
        _ => None,
    }
}

/// The predefined communicators belong to `MPI_Init`, so they are out of sight while only sessions are open.
pub(crate) fn show_predefined(shown: bool) {
    static HIDDEN: Guarded<[Cell<Option<BiasedArc<Comm>>>; 2]> = guarded!([Cell::new(None), Cell::new(None)]);
    for (handle, hidden) in [Comm::WORLD, Comm::SELF].into_iter().zip(&*HIDDEN) {
        if Comm::find(handle).is_some() != shown {
            CACHE.remove(handle);
            hidden.set(COMMS.borrow_mut().replace(handle, hidden.take()));
        }
    }
}

pub(crate) fn init() -> Result {
    let me = world::process();
    let everybody = (Context::new(0, 0), Group::of_world(), me as usize, c"MPI_COMM_WORLD");
    for (context, group, rank, name) in
        [everybody, (Context::new(me, 1), Group::range(me, 1), 0, c"MPI_COMM_SELF")]
    {
        Comm::make(context, Rc::new(group), rank, None, errhandler::Slot::initial())?.set_name(name);
    }
    Ok(())
}
