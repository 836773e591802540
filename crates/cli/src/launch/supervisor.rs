//! The supervisor: it starts the ranks, and sleeps until one ends, a signal comes or time is up.

use super::offspring::Offspring;
use super::options::Options;
use super::output::{Forwarder, Streams};
use super::placement::Cpus;
use super::program::Program;
use super::ranks::{self, Ranks};
use super::relay::{self, STOPPING};
use super::spawned::Parent;
use super::verdict::{Ending, Outcome, TIMED_OUT, Verdict};
use crate::Result;
use rustix::process::{Rlimit, Signal, getpid};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use tutti_job::Job;
use tutti_sys::signals::Inbox;
use tutti_sys::{family, wait};

/// How long output may keep coming after the ranks have ended, or wait for a reader after an interrupt.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Supervisor<'a> {
    programs: &'a [Program],
    options: &'a Options,
    ranks: Ranks<'a>,
    verdict: Verdict<'a>,
    offspring: Offspring,
    parent: Option<&'a Parent>,
    child_events: Inbox,
    relayed: PipeReader,
    /// Somebody has asked the launcher to stop.
    interrupted: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        job: &'a Job,
        programs: &'a [Program],
        options: &'a Options,
        relayed: PipeReader,
        parent: Option<&'a Parent>,
    ) -> Result<Self> {
        // Under another name, it survives `killall -9 mpirun` to clean up.
        rustix::thread::set_name(c"tutti-job")?;
        rustix::process::set_child_subreaper(Some(getpid()))?;
        job.supervise();
        Ok(Self {
            programs,
            options,
            ranks: Ranks::new(job),
            verdict: Verdict::new(job, options.timeout),
            offspring: Offspring::of(job),
            parent,
            child_events: Inbox::of(&[Signal::CHILD])?,
            relayed,
            interrupted: false,
        })
    }

    pub fn run(mut self, bindings: Option<&[Cpus]>, open_files: Rlimit) -> Result<u8> {
        let forwarder = self.run_ranks(bindings, open_files).inspect_err(|_| self.ranks.kill_all())?;
        let mut outcome = self.verdict.outcome();
        if let Some(parent) = self.parent.filter(|_| outcome.status != 0) {
            // A signal comes from the parent job, which reports it.
            let message = outcome.message.filter(|_| !self.interrupted);
            outcome.message = message.map(|message| format!("spawned job: {message}"));
            if parent.takes_failure(outcome.message.as_deref().unwrap_or("the spawned job has been aborted"))
            {
                outcome = Outcome::default();
            }
        }
        let is_hurried = self.interrupted || outcome.status == TIMED_OUT;
        conclude(forwarder, outcome, &self.relayed, is_hurried)
    }

    fn run_ranks(&mut self, bindings: Option<&[Cpus]>, open_files: Rlimit) -> Result<Forwarder> {
        let session = family::session_of(None);
        let mut streams = Streams::new(self.ranks.size(), self.options)?;
        self.ranks.start(self.programs, bindings, &mut streams, open_files)?;
        // The ranks have the front's process group. Outside it, this process survives a signal to them all.
        rustix::process::setsid()?;
        // Only now: with a second thread, each growth of the descriptor table takes milliseconds.
        let forwarder = streams.forward()?;

        while !self.is_over() {
            self.attend()?;
            self.verdict.review();
        }

        if !self.verdict.is_orderly() {
            self.ranks.kill_all();
        } else if super::has_children() {
            // Such as a `tee` that a rank's script has put its output through.
            wait::readable(&[forwarder.done()], Some(Instant::now() + OUTPUT_PATIENCE))?;
            // A daemon has left the session, and was started in order to stay.
            ranks::kill_descendants(|child| family::session_of(Some(child)) == session);
        }
        Ok(forwarder)
    }

    fn is_over(&self) -> bool {
        // Ctrl-C may kill a wrapper, while the MPI process below it makes use of its grace.
        let is_in_grace = self.interrupted && self.ranks.watched().next().is_some();
        self.verdict.is_due() || (self.verdict.all_exited() && self.offspring.is_empty() && !is_in_grace)
    }

    /// Sleeps until something happens, and tells the verdict.
    fn attend(&mut self) -> Result<()> {
        let (wrapped, processes): (Vec<_>, Vec<_>) = self.ranks.watched().unzip();
        let mut sources = [&[self.relayed.as_fd(), self.child_events.as_fd()], &processes[..]].concat();
        let offspring_at = sources.len();
        sources.extend(self.offspring.sources());
        let ready = wait::readable(&sources, self.verdict.deadline())?;
        let mut ended: Vec<_> =
            wrapped.into_iter().zip(&ready[2..]).filter(|it| *it.1).map(|it| it.0).collect();
        if ready[1] {
            self.child_events.take()?;
            ended.extend(self.ranks.watch_wrapped());
        }
        for rank in ended {
            self.ranks.unwatch(rank);
            self.verdict.wrapped_rank_ended(rank);
        }
        while let Some((rank, ending)) = self.ranks.reap() {
            self.verdict.rank_ended(rank, ending);
        }
        // After the reaping, so that the job of a rank that has ended is known by now.
        self.offspring
            .attend(&ready[offspring_at..])?
            .into_iter()
            .for_each(|it| self.verdict.offspring_ended(it));
        if ready[0] {
            let relayed = relay::receive(&self.relayed);
            self.offspring.signal(relayed);
            if !relayed.from_keyboard {
                self.ranks.signal(relayed.signal);
            }
            if STOPPING.contains(&relayed.signal) {
                let graces = self.programs.iter().map(|program| program.settings.grace_seconds);
                let grace = graces.max().filter(|_| relayed.signal != Signal::KILL).unwrap_or(0);
                self.verdict.interrupt(relayed.signal, Duration::from_secs(grace.into()));
                self.interrupted = true;
            }
        }
        Ok(())
    }
}

/// Lets the rest of the output through, and has the last word. A reader of the output may take
/// its time, unless the launcher `is_hurried` or comes to be.
fn conclude(
    mut forwarder: Forwarder,
    mut outcome: Outcome,
    relayed: &PipeReader,
    is_hurried: bool,
) -> Result<u8> {
    forwarder.stop_when_empty();
    let deadline = is_hurried.then(|| Instant::now() + OUTPUT_PATIENCE);
    let ending = loop {
        match wait::readable(&[forwarder.done(), relayed.as_fd()], deadline)?[..] {
            [true, _] => break Some(forwarder.join()),
            [_, true] => {
                let signal = relay::receive(relayed).signal;
                if STOPPING.contains(&signal) {
                    if outcome.status == 0 {
                        outcome = Outcome::interrupted(signal);
                    }
                    break None;
                }
            }
            _ => break None,
        }
    };
    let may_wait = ending.is_some() && !is_hurried;
    let ending = ending.unwrap_or_default();
    match ending.failure {
        // The reader has gone, as with `| head`, of which a shell says nothing either.
        Some(failure) if failure.kind() == io::ErrorKind::BrokenPipe => {
            outcome.message.take_if(|_| outcome.status == Ending::Signal(Signal::PIPE.as_raw()).status());
        }
        Some(failure) => {
            outcome = Outcome::failure(1, format!("cannot pass on the ranks' output: {failure}"))
        }
        None => {}
    }
    if let Some(message) = outcome.message
        && wait::writable(io::stderr().as_fd(), (!may_wait).then(Instant::now))?
    {
        let newline = if ending.is_mid_line { "\n" } else { "" };
        io::stderr().write_all(format!("{newline}tutti: {message}\n").as_bytes()).ok();
    }
    Ok(outcome.status)
}
