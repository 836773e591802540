//! The supervisor: it starts the ranks, and sleeps until one ends, a signal comes or time is up.

use super::ending::Ending;
use super::local_job::LocalJob;
use super::mpir::ProcTable;
use super::options::Options;
use super::output::Forwarder;
use super::parent::Parent;
use super::placement::Cpus;
use super::program::Program;
use super::rank_streams::RankStreams;
use super::relay::{self, STOPPING};
use super::sinks::Sinks;
use super::verdict::{Outcome, Verdict};
use crate::Result;
use rustix::process::{Rlimit, Signal};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use tutti_job::Job;
use tutti_job::final_report::FinalReport;
use tutti_sys::wait;

/// How long output may keep coming after the ranks have ended, or wait for a reader after an interrupt.
pub const OUTPUT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Supervisor<'a> {
    job: &'a Job,
    programs: &'a [Program],
    options: &'a Options,
    local_job: LocalJob<'a>,
    verdict: Verdict<'a>,
    parent: Option<&'a Parent>,
    relayed: PipeReader,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        job: &'a Job,
        programs: &'a [Program],
        options: &'a Options,
        relayed: PipeReader,
        parent: Option<&'a Parent>,
    ) -> Result<Self> {
        let settings = Vec::from_iter(programs.iter().map(|program| &program.settings));
        // A rank that has died would never come to its next program.
        if !settings.iter().any(|it| it.fault_tolerance) {
            job.allow_renewal();
        }
        let (local_job, verdict) = (LocalJob::new(job)?, Verdict::new(job, options.timeout, &settings));
        Ok(Self { job, programs, options, local_job, verdict, parent, relayed })
    }

    pub fn run(mut self, bindings: Option<&[Cpus]>, open_files: Rlimit, proc_table: ProcTable) -> Result<u8> {
        let forwarder = self
            .run_ranks(bindings, open_files, proc_table)
            .inspect_err(|_| self.local_job.ranks.kill_all(&[]))?;
        let (is_interrupted, is_hurried) = (self.verdict.is_interrupted(), self.verdict.is_hurried());
        let mut outcome = self.verdict.outcome(self.options.display);
        if let Some(parent) = self.parent {
            outcome = parent.share(outcome, is_interrupted);
        }
        conclude(forwarder, outcome, &self.relayed, is_hurried)
    }

    fn run_ranks(
        &mut self,
        bindings: Option<&[Cpus]>,
        open_files: Rlimit,
        mut proc_table: ProcTable,
    ) -> Result<Forwarder> {
        let sinks = Sinks::new(self.job, self.options)?;
        let mut rank_streams = RankStreams::new(sinks.terminals())?;
        self.local_job.ranks.start(
            self.programs,
            bindings,
            &mut rank_streams,
            (self.options.reader, None),
            open_files,
        )?;
        // The ranks have the front's process group. Outside it, this process survives a signal to them all.
        rustix::process::setsid()?;
        // Only now: with a second thread, each growth of the descriptor table takes milliseconds.
        let forwarder = Forwarder::of(rank_streams, sinks)?;
        proc_table.add(self.job, self.local_job.ranks.started(self.programs));

        while !self.is_over() {
            self.attend()?;
            self.local_job.renew().inspect(|exited| self.verdict.renew(exited));
            self.verdict.review();
        }

        if !self.verdict.is_orderly() {
            FinalReport::Measurements.collect(self.job);
            self.local_job.ranks.kill_all(&[]);
        } else if super::has_children() {
            // Such as a `tee` that a rank's script has put its output through.
            wait::readable(&[forwarder.done()], Some(Instant::now() + OUTPUT_PATIENCE))?;
            self.local_job.kill_leftovers(&[]);
        }
        Ok(forwarder)
    }

    fn is_over(&self) -> bool {
        let is_awaited = || self.local_job.stragglers().are_awaited(self.verdict.is_interrupted());
        self.verdict.is_due() || self.verdict.all_exited() && !is_awaited()
    }

    /// Sleeps until something happens, and tells the verdict.
    fn attend(&mut self) -> Result<()> {
        let sources = [&[self.relayed.as_fd()], &self.local_job.sources()[..]].concat();
        let ready = wait::readable(&sources, self.verdict.deadline())?;
        self.local_job.attend(&ready[1..])?.into_iter().for_each(|exit_event| self.verdict.note(exit_event));
        if ready[0] {
            let relayed = relay::receive(&self.relayed);
            self.local_job.signal(relayed);
            if STOPPING.contains(&relayed.signal) {
                let graces = self.programs.iter().map(|program| program.settings.grace_seconds);
                self.verdict.interrupt(relayed.signal, graces.max().unwrap_or(0));
            }
        }
        Ok(())
    }
}

/// Lets the rest of the output through, and has the last word. A reader of the output may take
/// its time, unless the launcher `is_hurried` or comes to be.
pub fn conclude(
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
