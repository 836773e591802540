//! Starting and ending MPI, in the world model and in sessions.
//!
//! The process joins its job and starts the engine once, for `MPI_Init` or the first session, and keeps both until it exits.

use crate::coll::{Tag, Team, team};
use crate::comm::{self, Comm};
use crate::errhandler::{self, Errhandler};
use crate::handle::Kind;
use crate::info::{self, Info};
use crate::observer::TOLERATING;
use crate::progress::{block_on, has_news, has_tasks, wait_until};
use crate::session::Session;
use crate::world::{self, Phase, ThreadLevel};
use crate::{Arg, Handle, Object, Result, alloc_kinds, attr, datatype, dynamic, endpoint, group, host};
use crate::{
    crash, final_report, leftovers, observer, op, recovery, report, request, stall, thread, thread_misuse,
    ulfm,
};
use std::rc::Rc;
use tutti_engine::Lane;
use tutti_job::{Job, State};

/// Every level is provided as asked, and all are as safe as the highest.
pub fn init(required: ThreadLevel) -> Result<ThreadLevel> {
    ensure!(
        !world::is_finalized(),
        Other,
        "MPI_Finalize has been called, and MPI cannot be initialised again"
    );
    ensure!(!world::is_initialized(), Other, "MPI has been initialised already: ask MPI_Initialized first");
    add_user()?.enter_world(world::process() as usize);
    world::set_phase(Phase::Running);
    comm::show_predefined(true);
    set_threading(required);
    note_thread_level(required);
    dynamic::meet_parent().inspect_err(|error| {
        // The parent may have died, and the others of its job go on.
        if TOLERATING.is_on() {
            report::say(&format!("rank {} cannot reach its parents: {}", world::process(), error.cause()));
            report::end_process(1);
        }
    })?;
    observer::get().user_started(&world::settings()?)?;
    Ok(required)
}

pub fn finalize() -> Result {
    ensure!(
        world::is_initialized(),
        Other,
        "MPI_Init has not been called: MPI_Session_finalize ends a session"
    );
    ensure!(!world::is_finalized(), Other, "MPI_Finalize has been called already");
    ensure!(world::phase() == Phase::Running, Other, "MPI_Finalize is running already");
    world::set_phase(Phase::Closing);
    let predefined = [Comm::SELF, Comm::WORLD].map(|handle| Comm::find(handle).expect("it cannot be freed"));
    let cleared = predefined.iter().try_for_each(|comm| comm.attributes.clear(comm.handle()));
    cleared.inspect_err(|_| world::set_phase(Phase::Running))?;

    wait_until(|| (!crate::stream::is_working()).then_some(()));
    world::set_phase(Phase::Leaving);
    let team = team::new(&predefined[1], Tag::FINALIZE);
    // A failure closes the lane of collectives, and so ends the tools' last steps. Otherwise only a revocation could.
    let team = Team {
        context: if TOLERATING.is_on() { team.context } else { predefined[1].context().lane(Lane::Ending) },
        ..team
    };
    observer::get()
        .world_ending(&team)
        .or_else(|error| if error.is_fault() { Ok(()) } else { Err(error) })?;
    dynamic::settle();
    // After the first barrier every message has reached its rank or been announced, and after the second every one that a receive
    // matched has arrived: also those whose requests were freed.
    let mut is_compared = false;
    for phase in [Phase::Leaving, Phase::Parting] {
        world::set_phase(phase);
        take_arrived_frames();
        // An open session's operations may be waiting for what other ranks do after their `MPI_Finalize`.
        wait_until(|| (is_settled() && (!has_tasks() || world::users() > 1)).then_some(()));
        crate::buffer::device::finalize();
        match phase {
            _ if TOLERATING.is_on() => _ = predefined[1].seat().meet(),
            Phase::Leaving => {
                await_receipts();
                block_on(team.barrier())?
            }
            _ => is_compared = block_on(leftovers::compare(&team))?,
        }
    }
    if TOLERATING.is_on() {
        ulfm::take_leave();
    }
    wait_until(|| (world::users() > 1 || world::is_delivered(|_| true)).then_some(()));
    if !is_compared && world::job().deaths().len() == 0 {
        leftovers::warn_of_latecomer();
    }
    world::set_phase(Phase::After);
    remove_user();
    Ok(())
}

/// On the network, a barrier's frames overtake those that other links carry.
fn await_receipts() {
    endpoint::networks(|network| network.ask_for_receipts()).for_each(drop);
    wait_until(|| endpoint::networks(|network| network.has_receipts()).all(|has| has).then_some(()));
}

/// A barrier's frames overtake those of the other endpoints, and one poll takes only a part of a ring.
fn take_arrived_frames() {
    /// Far more than empty the rings. An open session's traffic may never pause.
    const MOST_POLLS: usize = 4096;
    _ = (0..MOST_POLLS).all(|_| has_news(endpoint::EndpointSet::open()));
}

pub fn init_session(info: Option<&Rc<Info>>, handler: &Rc<Errhandler>) -> Result<Handle> {
    let hint = |key| info.and_then(|info| info.get(key));
    let level = hint("thread_level").map_or(Ok(ThreadLevel::Multiple), |name| ThreadLevel::named(&name))?;
    let errhandler = errhandler::Slot::default();
    errhandler.set(handler.suiting(Kind::Session)?);
    open_session(level)?;
    world::settings().and_then(|it| observer::get().user_started(&it)).inspect_err(|_| close_session())?;
    let alloc_kinds = alloc_kinds::provided(hint(alloc_kinds::PROVIDED).as_deref());
    Session::make(level, alloc_kinds, errhandler).inspect_err(|_| close_session())
}

pub fn finalize_session(session: Arg<&mut Handle>) -> Result {
    let this = Session::get(session.peek())?;
    let comms = Comm::registry().borrow();
    let own = comms.iter().filter(|(_, comm)| comm.group().session() == this.handle());
    let contexts = own.map(|(_, comm)| comm.context()).collect();
    drop(comms);
    this.settle(contexts);
    ensure!(
        Session::find(this.handle()).is_some(),
        Session,
        "another thread has finalised session meanwhile"
    );
    Session::unregister(session.value);
    close_session();
    Ok(())
}

fn open_session(level: ThreadLevel) -> Result {
    add_user()?;
    if world::users() == 1 {
        comm::show_predefined(false);
        set_threading(level);
    }
    note_thread_level(level);
    Ok(())
}

fn close_session() {
    if TOLERATING.is_on() && world::users() == 1 && !world::is_initialized() {
        recovery::leave_all();
        ulfm::take_leave();
    }
    wait_until(|| (world::users() > 1 || may_exit()).then_some(()));
    if world::users() == 1 && !world::is_initialized() {
        observer::get().ended_without_world();
    }
    remove_user();
}

/// A process that has left MPI may exit at once, so its last frames and writes must not depend on it then.
fn may_exit() -> bool {
    is_settled() && !crate::io::is_busy() && !crate::stream::is_working() && world::is_delivered(|_| true)
}

fn is_settled() -> bool {
    !endpoint::any(|engine| !engine.is_settled())
}

fn set_threading(level: ThreadLevel) {
    world::set_thread_level(level);
    info::describe_start();
}

/// The most that any present user has asked for holds for all.
fn note_thread_level(level: ThreadLevel) {
    if level == ThreadLevel::Multiple || world::users() == 1 {
        thread::expect(level == ThreadLevel::Multiple, |call, other| {
            crate::lock::hold(|| thread_misuse::warn(call, other))
        });
    }
}

fn add_user() -> Result<&'static Job> {
    // Any later thread revokes the bias of locks, and the first fence is quick only before threads start, such as PMIx's.
    if !world::has_engine() && tutti_sys::threads::is_alone() {
        tutti_sys::cpus::fence_all_threads().ok();
    }
    let job = world::join()?;
    job.line(world::process() as usize).set_state(State::Running);
    if !world::has_engine() {
        report::configure(&world::settings()?);
        crash::watch();
        if world::settings()?.fault_tolerance {
            // The thread that learns of deaths must not wait for the first fence.
            tutti_sys::cpus::fence_all_threads().ok();
        }
        host::start(job, world::process() as usize, &world::settings()?)?;
        report::admit_debuggers_if_held();
        final_report::register_stack_if_timed();
        stall::start();
        if world::settings()?.fault_tolerance {
            recovery::start_tolerating(dynamic::watch)?;
        }
        observer::get().engine_started(&world::settings()?);
        for init in
            [errhandler::init, datatype::init, op::init, group::init, comm::init, attr::init, request::init]
        {
            init()?;
        }
    }
    world::set_users(world::users() + 1);
    endpoint::with_network(|network| network.set_open(true));
    observer::get().running_changed();
    Ok(job)
}

fn remove_user() {
    world::set_users(world::users() - 1);
    observer::get().running_changed();
    if !world::is_running() {
        endpoint::with_network(|network| network.set_open(false));
        stall::count_frames();
        world::job().line(world::process() as usize).set_state(State::Finalized);
        tutti_job::foreign::finalize(world::job(), world::process() as usize);
    } else if world::is_finalized() {
        comm::show_predefined(false);
    }
}
