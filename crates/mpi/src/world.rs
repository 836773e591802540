//! The life of this process in its job: starting, ending and failing.
//!
//! The process joins its job and starts the engine once, for `MPI_Init` or the first session, and keeps both until it exits.

use crate::comm::{self, Comm};
use crate::engine::engine;
use crate::group::{Group, Process};
use crate::lock::{self, Global};
use crate::progress::{has_tasks, test, wait_until};
use crate::{Error, Object, Result, attr, coll, datatype, dynamic, errhandler, group, info, op};
use std::cell::{Cell, OnceCell, RefCell};
use std::io::Write;
use std::sync::OnceLock;
use tutti_job::{Job, Settings, State};
use tutti_sys::arch::thread_id;
use tutti_transport::Host;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

impl ThreadLevel {
    const NAMES: [(Self, &str); 4] = [
        (Self::Single, "MPI_THREAD_SINGLE"),
        (Self::Funneled, "MPI_THREAD_FUNNELED"),
        (Self::Serialized, "MPI_THREAD_SERIALIZED"),
        (Self::Multiple, "MPI_THREAD_MULTIPLE"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// The level that the info key `thread_level` asks for.
    pub fn named(name: &str) -> Result<Self> {
        let level = Self::NAMES.iter().find(|(_, known)| *known == name.trim()).map(|&(level, _)| level);
        let names = || Self::NAMES.map(|(_, name)| name).join(", ");
        level.ok_or_else(|| {
            error!(InfoValue, "thread_level is {name:?} in info, but must be one of {}", names())
        })
    }
}

/// How far the world model has come, which is `MPI_Init`'s.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Before,
    Running,
    /// `MPI_Finalize` is running the callbacks, in which all of MPI still works.
    Closing,
    After,
}

struct World {
    stage: Cell<Stage>,
    /// The open sessions, and the world model while it runs.
    users: Cell<usize>,
    has_engine: Cell<bool>,
    settings: RefCell<Option<Settings>>,
    process: Cell<Process>,
    thread_level: Cell<ThreadLevel>,
    main_thread: Cell<usize>,
    job: OnceCell<Job>,
}

static FLUSH: OnceLock<fn()> = OnceLock::new();
static WORLD: Global<World> = Global::new(World {
    stage: Cell::new(Stage::Before),
    users: Cell::new(0),
    has_engine: Cell::new(false),
    settings: RefCell::new(None),
    process: Cell::new(0),
    thread_level: Cell::new(ThreadLevel::Single),
    main_thread: Cell::new(0),
    job: OnceCell::new(),
});

#[inline(always)]
pub fn process() -> Process {
    WORLD.process.get()
}

/// Whether a rank of this job is inside an MPI call at this moment.
pub fn is_in_mpi(process: Process) -> bool {
    let line = WORLD.job.get().and_then(|job| job.lines().get(process as usize));
    line.is_some_and(|line| line.call.load(std::sync::atomic::Ordering::Relaxed) != 0)
}

pub fn size() -> usize {
    WORLD.job.get().map_or(1, Job::size)
}

pub(crate) fn job() -> &'static Job {
    WORLD.job.get().expect("MPI is running")
}

pub fn app_number() -> usize {
    WORLD.job.get().map_or(0, |job| job.app_number(process() as usize))
}

/// The processes that were started together with this one.
pub fn group() -> Group {
    Group::range(0, size())
}

/// Those of them that run the same `:` group of the command line.
pub fn app_group() -> Group {
    let ranks = WORLD.job.get().map_or(0..1, |job| job.app_ranks(app_number()));
    Group::range(ranks.start as Process, ranks.len())
}

/// The settings in force. The environment is read once.
pub fn settings() -> Result<Settings> {
    change_settings(|settings| settings.clone())
}

pub(crate) fn change_settings<R>(change: impl FnOnce(&mut Settings) -> R) -> Result<R> {
    let mut settings = WORLD.settings.borrow_mut();
    Ok(change(match &mut *settings {
        Some(settings) => settings,
        none => none.insert(Settings::from_env().map_err(|cause| error!(Other, "{cause}"))?),
    }))
}

/// Whether the engine has ever been started, which fixes the settings.
pub fn has_engine() -> bool {
    WORLD.has_engine.get()
}

pub fn thread_level() -> ThreadLevel {
    WORLD.thread_level.get()
}

pub fn is_main_thread() -> bool {
    WORLD.main_thread.get() == thread_id()
}

#[inline(always)]
pub fn is_running() -> bool {
    WORLD.users.get() > 0
}

pub fn is_initialized() -> bool {
    WORLD.stage.get() != Stage::Before
}

pub fn is_finalized() -> bool {
    WORLD.stage.get() == Stage::After
}

#[inline(always)]
pub fn ensure_running() -> Result {
    if is_running() { Ok(()) } else { Err(not_running()) }
}

#[cold]
fn not_running() -> Error {
    if is_finalized() {
        error!(Other, "MPI_Finalize has been called already")
    } else if has_engine() {
        error!(Other, "every session has been finalised, and MPI_Init has not been called")
    } else {
        error!(Other, "MPI_Init has not been called yet")
    }
}

/// Every level is provided as asked, and all are as safe as the highest.
pub fn init(required: ThreadLevel) -> Result<ThreadLevel> {
    ensure!(!is_finalized(), Other, "MPI_Finalize has been called, and MPI cannot be initialised again");
    ensure!(!is_initialized(), Other, "MPI has been initialised already: ask MPI_Initialized first");
    add_user()?.enter_world(process() as usize);
    WORLD.stage.set(Stage::Running);
    comm::show_predefined(true);
    set_threading(required);
    dynamic::meet_parent()?;
    Ok(required)
}

pub(crate) fn open_session(level: ThreadLevel) -> Result {
    add_user()?;
    if WORLD.users.get() == 1 {
        comm::show_predefined(false);
        set_threading(level);
    }
    Ok(())
}

pub(crate) fn close_session() {
    // The process may be about to exit, and its last frames and writes must not be left waiting then.
    wait_until(|| (WORLD.users.get() > 1 || engine().is_settled() && !crate::io::is_busy()).then_some(()));
    remove_user();
}

fn set_threading(level: ThreadLevel) {
    WORLD.thread_level.set(level);
    WORLD.main_thread.set(thread_id());
    info::describe_start();
}

fn add_user() -> Result<&'static Job> {
    let job = match WORLD.job.get() {
        Some(job) => job,
        None => join()?,
    };
    job.line(process() as usize).set_state(State::Running);
    if !has_engine() {
        start_engine(job, process() as usize)?;
        WORLD.has_engine.set(true);
        for init in [errhandler::init, datatype::init, op::init, group::init, comm::init, attr::init] {
            init()?;
        }
    }
    WORLD.users.update(|users| users + 1);
    Ok(job)
}

fn remove_user() {
    WORLD.users.update(|users| users - 1);
    if !is_running() {
        WORLD.job.get().inspect(|job| job.line(process() as usize).set_state(State::Finalized));
    } else if is_finalized() {
        comm::show_predefined(false);
    }
}

fn join() -> Result<&'static Job> {
    let (job, rank) = Job::join().map_err(|cause| error!(Other, "{cause}"))?;
    let job = WORLD.job.get_or_init(|| job);
    WORLD.process.set(rank as Process);
    lock::show_calls_at(&job.line(rank).call);
    Ok(job)
}

fn start_engine(job: &'static Job, rank: usize) -> Result {
    let settings = settings()?;
    if job.size() > 1 {
        if settings.kernel_copy {
            tutti_sys::remote::admit_descendants_of(job.launcher_pid());
        }
        // Ranks start on their launcher's core, and the kernel takes milliseconds to part those that spin. This binds
        // nothing, so a failure costs only that time. Ranks that must share a core share it with their neighbours.
        tutti_sys::cpus::start_on(
            job.launcher_pid() as usize + rank * job.cores().min(job.size()) / job.size(),
        )
        .ok();
    }
    let host = Host::join(job.segment(), job.free_offset(), rank, job.size(), settings.kernel_copy)
        .map_err(|cause| error!(NoMem, "the job's shared memory cannot be set up: {cause}"))?;
    engine().start(Box::leak(Box::new(host)), job.size(), job.size() > job.cores());
    Ok(())
}

pub fn finalize() -> Result {
    ensure!(is_initialized(), Other, "MPI_Init has not been called: MPI_Session_finalize ends a session");
    ensure!(!is_finalized(), Other, "MPI_Finalize has been called already");
    ensure!(WORLD.stage.get() == Stage::Running, Other, "MPI_Finalize is running already");
    WORLD.stage.set(Stage::Closing);
    let predefined = [Comm::SELF, Comm::WORLD].map(|handle| Comm::find(handle).expect("it cannot be freed"));
    let cleared = predefined.iter().try_for_each(|comm| comm.attributes.clear(comm.handle()));
    cleared.inspect_err(|_| WORLD.stage.set(Stage::Running))?;

    dynamic::settle();
    // After the first barrier every message has been sent or offered, and after the second every one that a receive
    // matched has arrived: also those whose requests were freed.
    for _ in 0..2 {
        test(|| None::<()>);
        // An open session's operations may be waiting for what other ranks do after their `MPI_Finalize`.
        wait_until(|| (engine().is_settled() && (!has_tasks() || WORLD.users.get() > 1)).then_some(()));
        coll::barrier(&predefined[1])?.run()?;
    }
    WORLD.stage.set(Stage::After);
    remove_user();
    Ok(())
}

/// Adds another language's output to what is flushed before a failure ends the job.
pub fn flush_with(flush: fn()) {
    FLUSH.get_or_init(|| flush);
}

pub fn abort(code: i32) {
    end_job(&format!("MPI_Abort was called with the error code {code}"), "", code)
}

/// Reports a fatal error in `call`, and ends the job.
pub fn fail(call: &str, error: &Error, code: i32) -> ! {
    end_job(call, &format!("\n  {} ({})", error.cause(), error.class().name()), code)
}

/// For a failure that belongs to no call of the user's.
pub(crate) fn fail_inside(error: &Error) -> ! {
    fail("the library cannot go on", error, 1)
}

/// The report is `what`, where in the program, and `why`.
fn end_job(what: &str, why: &str, code: i32) -> ! {
    // SAFETY: a null stream stands for all of them. What the program printed comes before the report.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    FLUSH.get().inspect(|flush| flush());
    // Before `MPI_Init`, joining gives the report its rank and keeps the other ranks from repeating it.
    let joined = if WORLD.job.get().is_none() { Job::join().ok() } else { None };
    let place = WORLD
        .job
        .get()
        .map(|job| (job, process() as usize))
        .or(joined.as_ref().map(|(job, rank)| (job, *rank)));
    if place.is_none_or(|(job, _)| job.claim_report()) {
        let origin = |job: &Job| if job.parent_port().is_some() { "spawned job: " } else { "" };
        let rank = place.map_or(String::new(), |(job, rank)| format!("{}rank {rank}: ", origin(job)));
        let source = tutti_sys::caller::describe("libmpi");
        std::io::stderr().write_all(format!("tutti: {rank}{what}{source}{why}\n").as_bytes()).ok();
    }
    let status = place.map_or(1, |(job, rank)| {
        job.line(rank).abort(code);
        job.line(rank).abort_status()
    });
    // SAFETY: ends the process. Exit handlers are skipped, since they may call MPI and wait for ranks that are gone.
    unsafe { libc::_exit(status.into()) }
}
