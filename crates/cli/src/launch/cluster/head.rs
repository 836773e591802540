//! The head: it has the agents started, maps the ranks to hosts, and gives the verdict on what the agents report.

use super::agent;
use super::children::Children;
use super::input::Source;
use super::messages::{Down, IndexedHost, LaunchSpec, Subtree, Up};
use super::output_queue::OutputQueue;
use super::tunnel::Tunnel;
use super::wire::{Interests, Wire};
use crate::launch::bootstrap::Bootstrap;
use crate::launch::host_mapping::{Capacity, RankMap};
use crate::launch::local_job::Stragglers;
use crate::launch::mpir::{self, ProcTable};
use crate::launch::options::Options;
use crate::launch::parent::Parent;
use crate::launch::ranks;
use crate::launch::relay::{self, Relayed, STOPPING};
use crate::launch::sinks::Sinks;
use crate::launch::supervisor;
use crate::launch::verdict::{Outcome, TIMED_OUT, Verdict};
use crate::{Error, Result};
use rustix::process::{Signal, getpid};
use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use tutti_job::watch::{Conclusion, StallMonitor};
use tutti_job::{Job, Settings};
use tutti_sys::signals::Inbox;

/// How long the agents have to end their ranks, when the user is waiting.
const HURRY: Duration = Duration::from_secs(3);

/// Runs the job on `hosts`, which are indices in the host mapping.
pub fn run(
    options: &Options,
    hosts: &[usize],
    parent: Option<&Parent>,
    front: i32,
    relayed: PipeReader,
    proc_table: ProcTable,
) -> Result<u8> {
    let settings = options.settings()?;
    let (mut children, own_host) = start_agents(options, &settings, hosts)?;
    let rank_map = await_hosts(&mut children, options, hosts, &relayed)?;
    let job_spec = options.job_spec(&rank_map, parent)?;
    let job = ranks::make_job(&job_spec, job_spec.host_names.len())?;
    options.display.show_start(&options.mapper, &job);
    job.adopt(front, 0);
    job.supervise();
    let sinks = Sinks::new(&job, options)?;
    children.send(&Down::Start(job_spec.into(), sinks.terminals()));
    let reading_host = options.reader.0.and_then(|rank| rank_map.places().nth(rank));
    let is_input_remote = reading_host.is_some_and(|host| Some(host) != own_host);
    let (output_queue, forwarder) = OutputQueue::start(sinks)?;
    let mut head = Head {
        options,
        job: &job,
        children,
        output_queue,
        input: Source::new(is_input_remote, front),
        reading_host: reading_host.unwrap_or(0),
        verdict: Verdict::new(&job, None, &[&settings]),
        told_deaths: 0,
        stall_monitor: StallMonitor::new(&job, options.timeout),
        alerts: Inbox::of(&[Signal::CHILD])?,
        tunnel: Tunnel::at_head(&job),
        proc_table,
        stragglers: HashMap::new(),
        relayed: &relayed,
        grace_seconds: settings.grace_seconds,
    };
    head.run()?;
    let is_interrupted = head.verdict.is_interrupted();
    let (mut outcome, is_hurried) = head.end()?;
    if let Some(parent) = parent {
        outcome = parent.share(outcome, is_interrupted);
    }
    supervisor::conclude(forwarder, outcome, &relayed, is_hurried)
}

/// Also gives the host whose agent is a child of this process.
fn start_agents(
    options: &Options,
    settings: &Settings,
    hosts: &[usize],
) -> Result<(Children, Option<usize>)> {
    let indexed_hosts = hosts.iter().map(|&number| (number, options.mapper.hosts[number].clone()));
    let (mut here, mut others): (Vec<IndexedHost>, Vec<IndexedHost>) =
        indexed_hosts.partition(|indexed_host| indexed_host.1.is_here);
    let bootstrap = Bootstrap::choose(
        &options.bootstrap_options,
        settings,
        others.iter().map(|indexed_host| &indexed_host.1),
    )?;
    if let Some((_, host)) = here.first()
        && bootstrap.must_start(host)?
    {
        others.append(&mut here);
    }
    let own_host = here.first().map(|indexed_host| indexed_host.0);
    let launch_spec = LaunchSpec {
        programs: options.groups.clone(),
        inherited: bootstrap.missing_variables(),
        variables: options.variables.clone(),
        pinning: options.pinning.clone(),
        reader: options.reader,
        is_held: mpir::is_debugged(),
        directory: std::env::current_dir()?.into(),
        placement: options.placement_words.clone(),
        bootstrap,
    };
    let mut children = Children::new(launch_spec.bootstrap.silence);
    // So that what the agent of this host leaves when it is killed does not run on.
    rustix::process::set_child_subreaper(Some(getpid()))?;
    if !here.is_empty() {
        let ((from_head, to_agent), (from_agent, to_head)) = (io::pipe()?, io::pipe()?);
        // SAFETY: no thread has been started.
        let Some(process) = (unsafe { tutti_sys::spawn::fork() })? else {
            drop((to_agent, from_agent));
            let served = agent::serve(Wire::new(from_head.into(), to_head.into())?, true);
            std::process::exit(served.unwrap_or_else(|error| error.status).into());
        };
        children.add(
            process,
            Wire::new(from_agent.into(), to_agent.into())?,
            None,
            &launch_spec,
            Subtree::Ssh(here),
        );
    }
    // From here on no terminal stops this process and its ssh, or lets that ask for a password.
    rustix::process::setsid()?;
    children.start_agents(&launch_spec, &others)?;
    Ok((children, own_host))
}

/// Waits until every host has found the programs, so that no rank starts in a job that cannot.
fn await_hosts(
    children: &mut Children,
    options: &Options,
    hosts: &[usize],
    relayed: &PipeReader,
) -> Result<RankMap> {
    let mut capacities = HashMap::<usize, Capacity>::new();
    let deadline = options.timeout.map(|limit| Instant::now() + limit);
    let Outcome { status, message, .. } = 'failed: loop {
        if hosts.iter().all(|host| capacities.contains_key(host)) {
            let capacity = |host| capacities.get(&host).copied();
            let rank_map = options.mapper.make(capacity).expect("all that matter have told");
            return options.mapper.ensure_room(&rank_map, capacity).map(|()| rank_map);
        }
        let interests = Interests { readers: vec![relayed.as_fd()], ..Interests::default() };
        let signal = children.wait(interests, deadline, true)?[0].then(|| relay::receive(relayed).signal);
        if let Some(signal) = signal.filter(|signal| STOPPING.contains(signal)) {
            break Outcome::interrupted(signal);
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let late = hosts
                .iter()
                .find(|host| !capacities.contains_key(host))
                .map(|&it| &options.mapper.hosts[it].name);
            break Outcome::failure(
                TIMED_OUT,
                format!("the job ran out of time while {} started", late.expect("one is")),
            );
        }
        for message in children.attend(true).0.into_iter().filter(|it| it.fits(options.mapper.hosts.len(), 0))
        {
            match message {
                Up::Ready(host, capacity) => _ = capacities.insert(host, capacity),
                Up::Failed { status, message } => break 'failed Outcome::failure(status, message),
                Up::Lost { message, .. } => break 'failed Outcome::failure(1, message),
                Up::Stopped(host, signal) => break 'failed stopped(options, host, signal.into()),
                _ => {}
            }
        }
    };
    children.send(&Down::End { is_orderly: false });
    while !children.is_empty() {
        children.wait(Interests::default(), None, true)?;
        children.attend(true);
    }
    Err(Error { message: message.unwrap_or_default(), status })
}

fn stopped(options: &Options, host: usize, relayed: Relayed) -> Outcome {
    let mut outcome = Outcome::interrupted(relayed.signal);
    let name = &options.mapper.hosts[host].name;
    outcome.message.iter_mut().for_each(|message| *message += &format!(", which the agent on {name} got"));
    outcome
}

struct Head<'a> {
    options: &'a Options,
    /// It has no rank of its own, and a copy of each one's line.
    job: &'a Job,
    children: Children,
    output_queue: OutputQueue,
    input: Source,
    reading_host: usize,
    tunnel: Tunnel,
    verdict: Verdict<'a>,
    stall_monitor: StallMonitor<'a>,
    /// From `tutti status`.
    alerts: Inbox,
    proc_table: ProcTable,
    stragglers: HashMap<usize, Stragglers>,
    relayed: &'a PipeReader,
    grace_seconds: u32,
    /// How much of the log of deaths the agents have.
    told_deaths: usize,
}

impl Head<'_> {
    fn run(&mut self) -> Result<()> {
        while !self.is_over() {
            let (news, signal) =
                self.attend(self.verdict.deadline().into_iter().chain(self.stall_monitor.deadline()).min())?;
            let mut addresses = Vec::new();
            for message in news {
                match message {
                    Up::Addresses(more) => addresses.extend(more),
                    message => self.note(message),
                }
            }
            if !addresses.is_empty() {
                self.children.send(&Down::Addresses(addresses));
            }
            let deaths: Vec<_> = self.job.deaths().skip(self.told_deaths).collect();
            if !deaths.is_empty() {
                self.told_deaths += deaths.len();
                self.children.send(&Down::Deaths(deaths));
            }
            signal.into_iter().for_each(|signal| self.signal(signal));
            match self.stall_monitor.conclude() {
                Some(Conclusion::Deadlock(report)) => self.verdict.fail(Outcome::failure(1, report)),
                Some(Conclusion::TimedOut(limit, places)) => {
                    self.verdict.fail(Outcome::timed_out(limit, &places))
                }
                None => {}
            }
            self.verdict.review();
            if let Some(question) = self.stall_monitor.ask() {
                self.children.send(&Down::Ask { question, is_final: self.stall_monitor.is_out_of_time() });
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        let is_awaited = |it: &Stragglers| it.are_awaited(self.verdict.is_interrupted());
        self.verdict.is_due() || self.verdict.all_exited() && !self.stragglers.values().any(is_awaited)
    }

    /// Sleeps until something happens. Sees to input and output, and gives the other messages and any signal.
    fn attend(&mut self, deadline: Option<Instant>) -> Result<(Vec<Up>, Option<Relayed>)> {
        let input = self.input.reader();
        let readers = [self.relayed.as_fd(), self.alerts.as_fd()]
            .into_iter()
            .chain(input)
            .chain(self.tunnel.source())
            .collect();
        let deadline = deadline.into_iter().chain(self.output_queue.next_look()).min();
        let ready = self.children.wait(Interests { readers, ..Interests::default() }, deadline, true)?;
        if ready[1] {
            self.alerts.take()?;
        }
        if let Some(bytes) = input.filter(|_| ready[2]).and_then(|_| self.input.read()) {
            self.children.send(&Down::Input(self.reading_host, bytes));
        }
        self.tunnel.read().into_iter().for_each(|chunk| self.children.send(&Down::Tunnel(chunk)));
        let mut news = Vec::new();
        for message in self.children.attend(true).0 {
            match message {
                _ if !message.fits(self.options.mapper.hosts.len(), self.job.size()) => {}
                Up::Output(piece) => self.output_queue.show(piece),
                Up::Tunnel(chunk) => self.tunnel.write(chunk),
                Up::InputTaken => self.input.is_wanted = true,
                message => news.push(message),
            }
        }
        self.output_queue.commands().iter().for_each(|command| self.children.send(command));
        Ok((news, ready[0].then(|| relay::receive(self.relayed))))
    }

    fn note(&mut self, message: Up) {
        match message {
            Up::Failed { status, message } => self.verdict.fail(Outcome::failure(status, message)),
            Up::Lost { hosts, message } => {
                hosts.iter().for_each(|host| _ = self.stragglers.remove(host));
                let (job, all) = (self.job, &self.options.mapper.hosts);
                self.verdict
                    .lose_hosts(|it| hosts.iter().any(|&lost| all[lost].name == job.host_name(it)), message)
            }
            Up::Stopped(host, signal) if !self.verdict.is_interrupted() => {
                self.verdict.fail(stopped(self.options, host, signal.into()));
                self.signal(Relayed { from_keyboard: false, ..signal.into() });
            }
            Up::Started(started) => self.proc_table.add(self.job, started),
            Up::Images(images) => images.iter().for_each(|image| self.job.mirror(image)),
            Up::Answered(question) => self.stall_monitor.note_answer(question),
            Up::Stragglers(host, stragglers) => _ = self.stragglers.insert(host, stragglers),
            Up::ExitEvent(exit_event) => self.verdict.note(exit_event),
            Up::Claim(rank) if self.job.reporter().is_none() => {
                self.job.choose_reporter(rank);
                self.children.send(&Down::Reporter(rank));
            }
            _ => {}
        }
    }

    fn signal(&mut self, relayed: Relayed) {
        self.children.send(&Down::Signal(relayed.into()));
        if STOPPING.contains(&relayed.signal) {
            self.verdict.interrupt(relayed.signal, self.grace_seconds);
        }
    }

    /// Has the agents end, and takes their last output. Gives the outcome, and whether the user is waiting.
    fn end(mut self) -> Result<(Outcome, bool)> {
        self.children.send(&Down::End { is_orderly: self.verdict.is_orderly() });
        self.input = Source::new(false, 0);
        let deadline = self.verdict.is_hurried().then(|| Instant::now() + HURRY);
        let mut is_cut_short = false;
        while !self.children.is_empty()
            && !is_cut_short
            && deadline.is_none_or(|deadline| Instant::now() < deadline)
        {
            let (news, signal) = self.attend(deadline)?;
            // Output may have been lost with the host.
            news.into_iter()
                .filter(|it| matches!(it, Up::Failed { .. } | Up::Lost { .. }))
                .for_each(|it| self.note(it));
            is_cut_short = signal.is_some_and(|it| STOPPING.contains(&it.signal));
        }
        let is_hurried = is_cut_short || self.verdict.is_hurried();
        Ok((self.verdict.outcome(self.options.display), is_hurried))
    }
}
