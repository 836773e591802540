//! `mpirun`. It is two processes, so that either can clean up when the other is killed.
//!
//! The *front* is the one that the user started. It only relays signals and waits. Its child, the
//! *supervisor*, starts the ranks, adopts their orphans, forwards their output and ends the job.
//! The ranks stay in the front's process group, so the terminal treats them like any command.

mod files;
pub mod flags;
pub mod hosts;
mod libraries;
mod lines;
mod lists;
mod offspring;
mod options;
mod output;
pub mod placement;
pub mod program;
mod ranks;
mod relay;
mod spawned;
mod supervisor;
mod verdict;

use crate::tree::Tree;
use crate::{Result, answer};
use offspring::Report;
use options::{Options, Request};
use program::Program;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, waitid, waitpid};
use spawned::Parent;
use std::ffi::OsString;
use std::io::{self, PipeWriter, Write};
use std::iter::repeat_n;
use std::os::fd::AsFd;
use supervisor::Supervisor;
use tutti_job::{Job, VERSION};
use tutti_sys::signals::{self, Inbox};
use tutti_sys::wait;

pub fn run(name: &str, arguments: &[OsString]) -> Result<u8> {
    if arguments == [tutti_job::spawn::OPTION] {
        return spawned::run();
    }
    match options::parse(arguments)? {
        Request::Help => answer(flags::help(name)),
        Request::Version => answer(format!("{name} (Tutti) {VERSION}")),
        Request::Launch(options) => launch(&options, None),
    }
}

fn launch(options: &Options, parent: Option<&Parent>) -> Result<u8> {
    let tree = Tree::find()?;
    let prepare = |group| Program::prepare(group, &options.variables, &tree);
    let programs = options.groups.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let open_files = ranks::make_room_for(programs.iter().map(|program| program.ranks).sum())?;
    let apps: Vec<_> = programs.iter().enumerate().flat_map(|(app, it)| repeat_n(app, it.ranks)).collect();
    let bindings = options.placement.bind(apps.len())?;
    if let Some(bindings) = &bindings {
        // The job counts the launcher's cores, to know whether a rank that waits must yield.
        placement::confine_to(&placement::union(bindings))?;
    }
    if options.placement.is_reported {
        io::stderr().write_all(placement::report(bindings.as_deref(), apps.len())?.as_bytes()).ok();
    }
    let job = Job::create(apps.len(), |rank| apps[rank], parent.map_or("", |parent| &parent.port))
        .map_err(|cause| io::Error::other(format!("cannot make the job's shared memory: {cause}")))?;

    // Were it left ignored, children would vanish without a status.
    signals::restore_default(Signal::CHILD);
    let inbox = Inbox::of(&[&relay::forwarded()[..], &[Signal::CHILD]].concat())?;
    let (relayed, relay) = io::pipe()?;
    // A shell that has replaced itself with the launcher may have left it children, which are not the job's.
    let adopts = !has_children();
    if adopts {
        rustix::process::set_child_subreaper(Some(getpid()))?;
    }
    // SAFETY: no thread has been started.
    match unsafe { tutti_sys::spawn::fork() }? {
        Some(supervisor) => {
            drop(relayed);
            let ending = front(supervisor, &inbox, &relay, parent)?;
            let outcome = conclude(ending, adopts);
            parent.inspect(|it| {
                it.report(Report { status: ending.status(), is_finalized: job.is_finalized() })
            });
            outcome
        }
        None => {
            drop((inbox, relay));
            Supervisor::new(&job, &programs, options, relayed, parent)?.run(bindings.as_deref(), open_files)
        }
    }
}

/// Relays signals until the supervisor ends.
fn front(
    supervisor: Pid,
    inbox: &Inbox,
    relay: &PipeWriter,
    mut parent: Option<&Parent>,
) -> Result<verdict::Ending> {
    loop {
        if let Some(tied) = parent
            && wait::readable(&[inbox.as_fd(), tied.news()], None)?[1]
        {
            parent = tied.pass_on(relay).then_some(tied);
            continue;
        }
        let arrival = inbox.take()?;
        if arrival.signal != Signal::CHILD {
            relay::send(relay, arrival.into());
        } else if let Some((_, ending)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            return Ok(ending.into());
        }
    }
}

fn conclude(ending: verdict::Ending, adopts: bool) -> Result<u8> {
    if let verdict::Ending::Exit(status) = ending {
        return Ok(status);
    }
    if adopts {
        ranks::kill_descendants(|_| true);
    }
    Err(crate::Error { message: format!("the job's supervisor {ending}"), status: ending.status() })
}

fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}
