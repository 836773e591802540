//! How the ties to other jobs end: by disconnecting, by finalising, or by a process's death.

use crate::comm::Comm;
use crate::endpoint::{self, EndpointId, node, primary};
use crate::group::Process;
use crate::lock::Guarded;
use crate::observer::TOLERATING;
use crate::progress::wait_until;
use crate::rma::Win;
use crate::{Arg, Handle, Object, Result, coll, comm, recovery, world};
use std::cell::Cell;
use tutti_job::{Job, RankLine, State};

/// The process that was found dead at the last look.
static SUSPECT: Guarded<Cell<Option<Process>>> = guarded!(Cell::new(None));

pub fn disconnect(comm: Arg<&mut Handle>) -> Result {
    let this = Comm::get(comm.peek())?;
    if let Some(name) = comm::predefined_name(this.handle()) {
        return Err(error!(Comm, "comm is {name}, which cannot be disconnected"));
    }
    this.attributes.clear(this.handle())?;
    wait_until(|| (!this.owes_messages()).then_some(()));
    if TOLERATING.is_on() {
        _ = this.seat().meet()
    } else {
        coll::barrier(&this)?.run()?
    }
    // The other jobs must not depend on this process from now on.
    let is_member = |process| {
        this.group().contains(process) || this.remote_group().is_some_and(|it| it.contains(process))
    };
    let size = world::size() as Process;
    wait_until(|| world::is_delivered(|process| process >= size && is_member(process)).then_some(()));
    Comm::free(comm)?;
    release_ended();
    Ok(())
}

/// Whether a communicator or a window that the program can still use has one of `processes`. A file has a window.
fn is_connected(processes: std::ops::Range<Process>) -> bool {
    let (comms, windows) = (Comm::registry().borrow(), Win::registry().borrow());
    let spanning = comms.iter().map(|(_, comm)| comm).filter(|comm| comm.spans_jobs());
    let groups = spanning.flat_map(|comm| comm.remote_group().into_iter().chain([comm.group()]));
    let mut groups = groups.chain(windows.iter().map(|(_, win)| win.group()));
    groups.any(|group| processes.clone().any(|process| group.contains(process)))
}

/// Gives back the descriptors, mappings and buffers of the jobs that have ended. Those of a job that lives are kept, since it
/// may connect again, and its rings go on from where they were.
pub(super) fn release_ended() {
    // Of other hosts, only the processes that have talked to this one are known. `remove_job` waits for them all.
    let has_departed =
        |process| primary(|engine| node().has_departed(engine.transport(), process)) == Some(true);
    for job in node().other_jobs() {
        let (processes, has_ended_here) = (&job.processes, job.part_here().map(Job::has_ended));
        if has_ended_here != Some(false)
            && !is_connected(processes.clone())
            && (has_ended_here.is_some() || processes.clone().any(has_departed))
            && !primary(|engine| engine.has_backlog_for(|peer| processes.contains(&peer)))
            && EndpointId::PRIMARY.get().with_transport(|transport| node().remove_job(transport, processes))
        {
            recovery::write_off(processes.clone());
        }
    }
}

/// For `MPI_Finalize`: waits for the sends that a process of another job may yet receive.
pub(crate) fn settle() {
    super::names::unpublish_all();
    let is_sending = |engine: &mut tutti_engine::Engine| {
        engine.is_sending_to(|process| {
            let is_running = |line: &RankLine| line.state() == State::Running && !line.has_ended();
            let is_elsewhere = || node().has_departed(engine.transport(), process) != Some(true);
            node()
                .other_job_of(process)
                .is_some_and(|it| it.line(process).map_or_else(is_elsewhere, is_running))
        })
    };
    wait_until(|| (!node().has_other_jobs() || !primary(is_sending)).then_some(()));
}

/// The deaths that no launcher logs: in other jobs, and in this one if it has none.
fn declare_the_dead() {
    let (job, mut gone) = (world::job(), Vec::new());
    let of_line = |line: &RankLine| line.has_ended().then(|| line.state() == State::Finalized);
    if !job.is_supervised() {
        gone.extend(job.local_ranks().iter().filter_map(|&it| Some((it as Process, of_line(job.line(it))?))));
        let departed = endpoint::with_network(|network| network.departed()).into_iter().flatten();
        gone.extend(departed.map(|rank| (rank as Process, false)));
    }
    for other in node().other_jobs() {
        let has_departed = |process| primary(|engine| node().has_departed(engine.transport(), process));
        gone.extend(other.processes.clone().filter_map(|process| match other.line(process) {
            Some(line) => Some((process, of_line(line)?)),
            None => has_departed(process)?.then_some((process, false)),
        }));
    }
    recovery::within(|recovery| {
        gone.retain(|&(process, _)| !recovery.has_ended(process));
        gone.iter_mut()
            .for_each(|(process, has_finalized)| *has_finalized |= recovery.has_taken_leave(*process));
    });
    if !gone.is_empty() {
        recovery::declare(gone, true);
    }
}

/// Ends the job if a connected process has died, or a rank whose launcher would not end the job itself. A wait calls it
/// after each sleep in which nothing has happened.
pub(crate) fn watch() {
    if TOLERATING.is_on() {
        return declare_the_dead();
    }
    let is_unsupervised = !world::job().is_supervised() && world::binds_all_ranks();
    let remote_death =
        || is_unsupervised.then(|| endpoint::networks(|network| network.departed()).flatten().next())?;
    if let Some(rank) = world::job().unnoticed_death().or_else(remote_death) {
        let name = world::job().rank_name(rank);
        crate::report::end_job_with(&format!("{name} has ended without calling MPI_Finalize"));
    }
    let dead: Vec<_> = (node().other_jobs().iter())
        .flat_map(|it| it.processes.clone().zip(it.part_here().map_or(&[][..], Job::lines)).enumerate())
        // In this order, since a process may finalise and exit between the two looks.
        .filter(|(_, (_, line))| line.has_ended() && line.state() != State::Finalized)
        .map(|(rank, (process, line))| (process, rank, line.pid()))
        .collect();
    let dead = dead.into_iter().find(|&(process, ..)| is_connected(process..process + 1));
    // If the two jobs have a launcher in common, it gets the time until the next look to tell more.
    let suspect = SUSPECT.replace(dead.map(|(process, ..)| process));
    if let Some((_, rank, pid)) = dead.filter(|&(process, ..)| suspect == Some(process)) {
        crate::report::fail_inside(&error!(
            ProcAborted,
            "rank {rank} of a connected job, process {pid}, has ended without disconnecting or calling MPI_Finalize"
        ));
    }
}
