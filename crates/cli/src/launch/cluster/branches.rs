//! The agents that this process has started, and whether they are still there.

use super::messages::{Down, Order, Post, Team, Up};
use super::reach;
use super::wire::{self, Interests, Noise, Wire};
use crate::{Error, Result};
use rustix::buffer::spare_capacity;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Every wire carries a message each way this often. Silence is counted in beats, so that a job may be suspended.
const BEAT: Duration = Duration::from_secs(1);
/// A host may take this many times the silence that it is allowed later, to start.
const START_FACTOR: u32 = 3;
/// How long ssh or srun has to end by itself, and then after being told to.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// An agent at the other end of a wire.
struct Speaker {
    name: String,
    has_spoken: bool,
    silent_beats: u32,
}

/// One ssh, one srun or one fork.
struct Branch {
    wire: Wire,
    process: Pid,
    errors: Option<PipeReader>,
    said: Noise,
    /// By their hosts' numbers, until they are done.
    speakers: BTreeMap<usize, Speaker>,
    /// Some agent has not said that it is done, so the process may never end by itself.
    is_given_up: bool,
    /// Where it expects Tutti to be.
    prefix: OsString,
}

pub struct Branches {
    open: Vec<Branch>,
    /// Processes whose agents are done.
    leaving: Vec<Pid>,
    silence: u32,
    next_beat: Instant,
}

/// Waits for a child until the deadline. Gives its exit status, if it has one and nobody else has taken that.
fn outlast(process: Pid, deadline: Instant) -> std::result::Result<Option<i32>, ()> {
    loop {
        match waitpid(Some(process), WaitOptions::NOHANG) {
            Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(500)),
            Ok(None) => return Err(()),
            ended => return Ok(ended.ok().flatten().and_then(|(_, status)| status.exit_status())),
        }
    }
}

/// Signals a child unless it has ended, when its number may be another's.
fn signal(process: Pid, signal: Signal) {
    if outlast(process, Instant::now()).is_err() {
        kill_process(process, signal).ok();
    }
}

impl Branch {
    /// Takes in what the process has printed, and gives that.
    fn listen(&mut self) -> String {
        let mut bytes = Vec::with_capacity(16 << 10);
        match self.errors.as_ref().map(|errors| rustix::io::read(errors, spare_capacity(&mut bytes))) {
            Some(Ok(0)) => self.errors = None,
            _ => self.said.add(&bytes),
        }
        String::from_utf8_lossy(&bytes).into()
    }

    /// Gives up an agent, with all that its ssh or srun has said.
    fn lose(&mut self, host: usize, why: &str, exit_status: Option<i32>) -> Option<Up> {
        let Speaker { name, has_spoken, .. } = self.speakers.remove(&host)?;
        self.is_given_up = true;
        let mut lines = self.said.lines();
        if !has_spoken {
            lines.splice(..0, self.wire.noise().lines());
            if lines
                .iter()
                .any(|line| line.contains("Permission denied (") || line.contains("key verification"))
            {
                lines.push(format!("`ssh {name} true` must work without a password or a question"));
            } else if exit_status == Some(127) {
                lines.push(format!(
                    "Tutti must be in {} there too; --prefix names another place",
                    self.prefix.display()
                ));
            }
        }
        let details: String =
            lines.iter().map(|line| format!("\n  {}", line.trim_start_matches("tutti: "))).collect();
        let what = if has_spoken { "lost the host" } else { "cannot start on" };
        Some(Up::Failed { status: 1, message: format!("{what} {name}: {why}{details}") })
    }

    fn receive(&mut self, news: &mut Vec<Up>) {
        let mut messages = Vec::new();
        let outcome = self.wire.receive(&mut messages);
        for (sender, message) in messages {
            let Some(speaker) = self.speakers.get_mut(&sender) else { continue };
            (speaker.has_spoken, speaker.silent_beats) = (true, 0);
            match message {
                Up::Beat => {}
                Up::Done => _ = self.speakers.remove(&sender),
                message => news.push(message),
            }
        }
        let is_over = outcome.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::UnexpectedEof);
        let patience = (is_over && !self.speakers.is_empty()).then(|| Instant::now() + EXIT_PATIENCE);
        let exit_status = patience.and_then(|deadline| outlast(self.process, deadline).ok()?);
        // Only in this way does srun tell of one task's end.
        let said = self.listen();
        let is_named =
            |speaker: &Speaker| !said.is_empty() && said.contains(&format!("error: {}: task ", speaker.name));
        let lost: Vec<_> =
            self.speakers.iter().filter(|it| outcome.is_err() || is_named(it.1)).map(|it| *it.0).collect();
        for host in lost {
            let why = match &outcome {
                Err(garbled) if !is_over => garbled.to_string(),
                _ if self.speakers[&host].has_spoken => {
                    "its agent has died, or the connection has closed".into()
                }
                _ => "its agent has not come up".into(),
            };
            news.extend(self.lose(host, &why, exit_status));
        }
    }

    fn beat(&mut self, silence: u32, news: &mut Vec<Up>) {
        let mut lost = Vec::new();
        for (&host, speaker) in &mut self.speakers {
            speaker.silent_beats += 1;
            let limit = if speaker.has_spoken { silence } else { silence.saturating_mul(START_FACTOR) };
            lost.extend((limit > 0 && speaker.silent_beats > limit).then_some((host, limit)));
        }
        for (host, limit) in lost {
            let why = format!(
                "nothing has come from it for {limit} s; TUTTI_SILENCE_SECONDS sets how long to wait"
            );
            news.extend(self.lose(host, &why, None));
        }
    }
}

impl Branches {
    pub fn new(silence: u32) -> Self {
        Self { open: Vec::new(), leaving: Vec::new(), silence, next_beat: Instant::now() + BEAT }
    }

    /// Takes on a child, and briefs the agents behind it.
    pub fn add(
        &mut self,
        process: Pid,
        mut wire: Wire,
        errors: Option<PipeReader>,
        order: &Order,
        team: Team,
    ) {
        let speakers = match &team {
            Team::Led(posts) => &posts[..1],
            Team::Step(posts) => posts,
        };
        let speaker = |(number, host): &Post| {
            (*number, Speaker { name: host.name.clone(), has_spoken: false, silent_beats: 0 })
        };
        let speakers = speakers.iter().map(speaker).collect();
        wire.queue(&wire::encode(0, &Down::Brief(order.clone().into(), team)));
        let prefix = order.reach.prefix.clone();
        self.open.push(Branch {
            wire,
            process,
            errors,
            said: Noise::default(),
            speakers,
            is_given_up: false,
            prefix,
        });
    }

    /// Starts the agents of other hosts: all through one srun, or a few by ssh, which start the rest in the same way.
    pub fn reach(&mut self, order: &Order, posts: &[Post]) -> Result<()> {
        let branches = if order.reach.uses_srun() { 1 } else { order.reach.fanout }.min(posts.len());
        for branch in 0..branches {
            let posts = &posts[branch * posts.len() / branches..(branch + 1) * posts.len() / branches];
            let launch = order.reach.command(&posts.iter().map(|post| &post.1).collect::<Vec<_>>());
            let ((stdin, writer), (reader, stdout), (errors, stderr)) =
                (io::pipe()?, io::pipe()?, io::pipe()?);
            let process = reach::start(launch, [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()])
                .map_err(|error: Error| error.within(format_args!("cannot start on {}", posts[0].1.name)))?;
            rustix::io::ioctl_fionbio(&errors, true)?;
            let team =
                if order.reach.uses_srun() { Team::Step(posts.into()) } else { Team::Led(posts.into()) };
            self.add(process, Wire::new(reader.into(), writer.into())?, Some(errors), order, team);
        }
        Ok(())
    }

    /// Whether every agent is done or lost.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn processes(&self) -> Vec<Pid> {
        self.open.iter().map(|branch| branch.process).chain(self.leaving.iter().copied()).collect()
    }

    pub fn send(&mut self, message: &Down) {
        if let Down::End { .. } = message {
            // Those that are still being reached have started nothing.
            for branch in &mut self.open {
                branch.is_given_up |= branch.speakers.extract_if(.., |_, it| !it.has_spoken).count() > 0;
            }
        }
        if !self.open.is_empty() {
            let lines = wire::encode(0, message);
            // Rank 0 is on the host that was named first, whose agent the head starts itself.
            let is_for = |branch: &&mut Branch| {
                !matches!(message, Down::Input(_) | Down::Tunnel(_)) || branch.speakers.contains_key(&0)
            };
            self.open.iter_mut().filter(is_for).for_each(|branch| branch.wire.queue(&lines));
        }
    }

    /// Sleeps until one of the `interests` or a wire is ready, the deadline has come or a beat is due.
    pub fn wait<'a>(
        &'a mut self,
        mut interests: Interests<'a>,
        deadline: Option<Instant>,
        is_reading: bool,
    ) -> io::Result<Vec<bool>> {
        let has_finished = self.open.iter().any(|branch| branch.speakers.is_empty());
        let deadline = if has_finished {
            Instant::now()
        } else {
            deadline.unwrap_or(self.next_beat).min(self.next_beat)
        };
        let own = interests.readers.len();
        for branch in &mut self.open {
            interests.readers.extend(branch.errors.as_ref().filter(|_| is_reading).map(AsFd::as_fd));
            branch.wire.watch(&mut interests, is_reading);
        }
        Ok(interests.wait(deadline)?[..own].into())
    }

    /// Gives what has come, and whether a beat was due. While this process is not reading, silence is its own fault.
    pub fn attend(&mut self, is_reading: bool) -> (Vec<Up>, bool) {
        let (mut news, is_beat) = (Vec::new(), self.next_beat <= Instant::now());
        if is_beat {
            self.next_beat = Instant::now() + BEAT;
            self.send(&Down::Beat);
        }
        for branch in self.open.iter_mut().filter(|_| is_reading) {
            branch.receive(&mut news);
            if is_beat {
                branch.beat(self.silence, &mut news);
            }
        }
        for branch in self.open.extract_if(.., |branch| branch.speakers.is_empty()) {
            if branch.is_given_up {
                signal(branch.process, Signal::TERM);
            }
            self.leaving.push(branch.process);
        }
        (news, is_beat)
    }
}

impl Drop for Branches {
    /// An agent whose wire closes kills its ranks.
    fn drop(&mut self) {
        let processes = self.processes();
        self.open.clear();
        for last_word in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + EXIT_PATIENCE;
            processes
                .iter()
                .filter(|&&it| outlast(it, deadline).is_err())
                .for_each(|&it| _ = kill_process(it, last_word));
        }
    }
}
