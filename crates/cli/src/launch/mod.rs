//! `mpirun`. It is two processes, so that either can clean up when the other is killed.
//!
//! The *front* is the one that the user started. It only relays signals and waits. Its child, the
//! *supervisor*, starts the ranks, adopts their orphans, forwards their output and ends the job.
//! The ranks stay in the front's process group, so the terminal treats them like any command.
//! In a job of several hosts, [`cluster`] takes the supervisor's place.

pub mod bootstrap;
pub mod cluster;
mod display;
mod ending;
mod files;
mod final_reports;
pub mod flags;
mod host_mapping;
pub mod hosts;
mod libraries;
mod lines;
mod linger;
mod lists;
mod local_job;
mod mpir;
mod options;
mod output;
mod parent;
pub mod placement;
pub mod program;
mod rank_streams;
mod rankfile;
mod ranks;
mod relay;
mod replay;
mod sinks;
mod spawned;
mod spawned_jobs;
mod supervisor;
mod survivors;
mod verdict;

use crate::tree::Tree;
use crate::{Result, answer};
use ending::Ending;
use host_mapping::{Capacity, RankMap};
use mpir::ProcTable;
use options::{Options, Request};
use parent::Parent;
use program::Program;
use relay::Relayed;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, waitid, waitpid};
use spawned_jobs::Report;
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use supervisor::Supervisor;
use tutti_job::VERSION;
use tutti_sys::signals::{self, Inbox};
use tutti_sys::wait;

pub fn run(name: &str, arguments: &[OsString]) -> Result<u8> {
    match arguments {
        [option] if option == tutti_job::spawn::OPTION => spawned::run(),
        [option, full_version] if option == bootstrap::AGENT_OPTION => cluster::agent::run(full_version),
        _ => match options::parse(arguments)? {
            Request::Help => answer(flags::help(name)),
            Request::Version => answer(format!("{name} (Tutti) {VERSION}")),
            Request::Launch(mut options) => {
                options.warnings.iter().for_each(|warning| crate::say(warning));
                options.pid_file.as_deref().map_or(Ok(()), report_pid)?;
                let _spool = final_reports::prepare(&mut options);
                if options.repetition == Default::default() {
                    return launch(&options, None);
                }
                replay::run(*options, |options| launch(options, None))
            }
        },
    }
}

fn report_pid(file: &Path) -> Result<()> {
    let line = format!("{}\n", getpid().as_raw_pid());
    let written = match file.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => std::fs::write(file, line),
    };
    written.map_err(|cause| crate::Error::from(cause).within(format_args!("cannot write {}", file.display())))
}

fn launch(options: &Options, parent: Option<&Parent>) -> Result<u8> {
    let is_here = |host: usize| options.mapper.hosts[host].is_here;
    let capacity = |host| is_here(host).then(|| Capacity::here(&options.placement).ok())?;
    let rank_map = options.mapper.make(capacity);
    let hosts = rank_map.as_ref().map_or_else(|| (0..options.mapper.hosts.len()).collect(), RankMap::hosts);
    if let Some(rank_map) = rank_map.filter(|_| hosts.iter().all(|&host| is_here(host))) {
        options.mapper.ensure_room(&rank_map, capacity)?;
        return launch_here(options, &rank_map, parent);
    }
    let front = getpid().as_raw_pid();
    guard(parent, |relayed, proc_table| {
        cluster::head::run(options, &hosts, parent, front, relayed, proc_table)
    })?
    .conclude_for(parent, false)
}

fn launch_here(options: &Options, rank_map: &RankMap, parent: Option<&Parent>) -> Result<u8> {
    let tree = Tree::find()?;
    let prepare = |group| Program::prepare(group, &[], &options.variables, &tree);
    let programs = options.groups.iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let (open_files, bindings) = (
        ranks::make_room_for(rank_map.ranks())?,
        ranks::bind(&options.placement, &options.pinning, &programs, 0..rank_map.ranks())?,
    );
    let job = ranks::make_job(&options.job_spec(rank_map, parent)?, 0)?;
    options.display.show_start(&options.mapper, &job);
    if options.placement.is_reported {
        io::stderr().write_all(placement::report(&job, bindings.as_deref())?.as_bytes()).ok();
    }
    if mpir::is_debugged() {
        job.hold();
    }
    let guarded = guard(parent, |relayed, proc_table| {
        Supervisor::new(&job, &programs, options, relayed, parent)?.run(
            bindings.as_deref(),
            open_files,
            proc_table,
        )
    })?;
    guarded.conclude_for(parent, job.is_finalized())
}

/// What each of the two processes returns from [`guard`] with.
enum Guarded {
    Front { ending: Ending, adopts: bool },
    Supervisor { status: u8 },
}

/// Forks. The child runs `supervise`, with the pipe that signals come down. This process is its front.
fn guard(
    parent: Option<&Parent>,
    supervise: impl FnOnce(PipeReader, ProcTable) -> Result<u8>,
) -> Result<Guarded> {
    let (proc_table, ranks) = mpir::channel()?;
    // Were it left ignored, children would vanish without a status.
    signals::restore_default(Signal::CHILD);
    signals::survive_file_limit();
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
            drop((relayed, proc_table));
            Ok(Guarded::Front { ending: front(supervisor, &inbox, &relay, ranks, parent)?, adopts })
        }
        None => {
            drop((inbox, relay, ranks));
            // Under another name, it survives `killall -9 mpirun` to clean up.
            rustix::thread::set_name(c"tutti-job")?;
            Ok(Guarded::Supervisor { status: supervise(relayed, proc_table)? })
        }
    }
}

/// Relays signals until the supervisor ends.
fn front(
    supervisor: Pid,
    inbox: &Inbox,
    relay: &PipeWriter,
    ranks: UnixStream,
    mut parent: Option<&Parent>,
) -> Result<Ending> {
    let (mut ranks, are_held) = (Some(ranks).filter(|_| parent.is_none()), mpir::is_debugged());
    loop {
        if let Some(source) = &ranks
            && wait::readable(&[inbox.as_fd(), source.as_fd()], None)?[1]
        {
            mpir::publish(source);
            ranks = None;
            if are_held {
                relay::send(relay, Relayed { signal: relay::RELEASE, from_keyboard: false });
            }
            continue;
        }
        if let Some(linked) = parent
            && wait::readable(&[inbox.as_fd(), linked.news()], None)?[1]
        {
            parent = linked.pass_on(relay).then_some(linked);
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

impl Guarded {
    /// The front tells the parent job, if there is one, how this one has ended.
    fn conclude_for(self, parent: Option<&Parent>, is_finalized: bool) -> Result<u8> {
        let ending = if let Self::Front { ending, .. } = self { Some(ending) } else { None };
        let outcome = self.conclude();
        parent
            .zip(ending)
            .inspect(|(parent, it)| parent.report(Report { status: it.status(), is_finalized }));
        outcome
    }

    fn conclude(self) -> Result<u8> {
        match self {
            Self::Supervisor { status } | Self::Front { ending: Ending::Exit(status), .. } => Ok(status),
            Self::Front { ending, adopts } => {
                if adopts {
                    ranks::kill_descendants(|_| true);
                }
                Err(crate::Error {
                    message: format!("the job's supervisor {ending}"),
                    status: ending.status(),
                })
            }
        }
    }
}

fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
