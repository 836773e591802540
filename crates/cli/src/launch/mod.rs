//! `mpirun`. It is two processes, so that either can clean up when the other is killed.
//!
//! The *front* is the one that the user started. It only relays signals and waits. Its child, the
//! *supervisor*, starts the ranks, adopts their orphans, forwards their output and ends the job.
//! The ranks stay in the front's process group, so the terminal treats them like any command.

mod lines;
mod options;
mod output;
mod program;
mod ranks;
mod relay;
mod supervisor;
mod verdict;
mod wait;

use crate::tree::Tree;
use crate::{Result, answer};
use options::{Options, Request};
use program::Program;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, waitid, waitpid};
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::iter::repeat_n;
use supervisor::Supervisor;
use tutti_job::{Job, VERSION};
use tutti_sys::signals::{self, Inbox};

pub fn run(name: &str, arguments: &[OsString]) -> Result<u8> {
    match options::parse(arguments)? {
        Request::Help => answer(format!("Usage: {name} {}", options::HELP)),
        Request::Version => answer(format!("{name} (Tutti) {VERSION}")),
        Request::Launch(options) => launch(&options),
    }
}

fn launch(options: &Options) -> Result<u8> {
    let tree = Tree::find()?;
    let prepare = |group| Program::prepare(group, &options.variables, &tree);
    let programs = options.groups.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let open_files = ranks::make_room_for(programs.iter().map(|program| program.ranks).sum())?;
    let apps: Vec<_> = programs.iter().enumerate().flat_map(|(app, it)| repeat_n(app, it.ranks)).collect();
    let job = Job::create(apps.len(), |rank| apps[rank])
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
            front(supervisor, &inbox, &relay, adopts)
        }
        None => {
            drop((inbox, relay));
            Supervisor::new(&job, &programs, options, relayed)?.run(open_files)
        }
    }
}

fn front(supervisor: Pid, inbox: &Inbox, relay: &PipeWriter, adopts: bool) -> Result<u8> {
    let ending = loop {
        let arrival = inbox.take()?;
        if arrival.signal != Signal::CHILD {
            relay::send(relay, &arrival);
        } else if let Some((_, ending)) = waitpid(Some(supervisor), WaitOptions::NOHANG)? {
            break verdict::Ending::from(ending);
        }
    };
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
