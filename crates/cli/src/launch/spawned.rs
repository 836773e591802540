//! The launcher of a job that a rank has spawned, and its tie to that rank's job, so that the two end together.

use super::hosts::{self, Host, Mention};
use super::offspring::Report;
use super::options::Options;
use super::relay;
use super::verdict::Outcome;
use crate::{Error, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use tutti_job::spawn::{App, Hosts, Request};
use tutti_job::{Charter, Job, Lineage, State};
use tutti_sys::socket;

pub struct Parent {
    port: String,
    lineage: Lineage,
    /// To the rank that spawns.
    channel: UnixStream,
    tie: Tie,
}

enum Tie {
    /// The connection to the supervisor of the parent job.
    Supervised(UnixStream),
    /// A process that was started without a launcher, or by another than ours.
    Alone { process: OwnedFd, job: Job },
}

pub fn run() -> Result<u8> {
    // SAFETY: nothing has been opened, and no thread started.
    if unsafe { tutti_sys::spawn::close_inherited().and_then(|()| tutti_sys::spawn::fork()) }?.is_some() {
        // The rank reaps this process, and is left with no child that its program does not expect.
        return Ok(0);
    }
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let request = Request::decode(&socket::read_message(&channel)?)
        .ok_or_else(|| Error::usage("the library that spawns is of another version than this launcher"))?;
    let reach = |job: Job| {
        let lineage = Lineage { first_station: request.first_station, ..*job.lineage() };
        Ok((lineage, job.host_name(job.here()).to_owned(), Tie::to(job, request.parent.holder())?))
    };
    let (lineage, own_name, tie) = match request.parent.open().and_then(reach) {
        Ok(reached) => reached,
        Err(cause) => {
            return fail_spawn(
                &channel,
                io::Error::other(format!("cannot reach the parent job: {cause}")).into(),
            );
        }
    };
    let parent = Parent { port: request.port, lineage, channel, tie };
    (options(request.apps, &own_name).and_then(|options| super::launch(&options, Some(&parent))))
        .or_else(|error| fail_spawn(&parent.channel, error).inspect(|_| parent.report(Report::FINE)))
}

/// This host keeps the name that it has in the parent job, by which the two jobs know that they can share memory.
fn options(apps: Vec<(App, Hosts)>, own_name: &str) -> Result<Options> {
    let mut options = Options::default();
    for (app, hosts) in apps {
        let mut mentions = match hosts {
            Hosts::Here => vec![Mention { host: Host::here(), slots: None }],
            Hosts::List(list) => hosts::in_list(&list).map_err(|error| error.within("host in info"))?,
            Hosts::File(file) => hosts::in_file(file.as_ref())?,
        };
        for Mention { host, .. } in
            mentions.iter_mut().filter(|it| it.host.is_here || it.host.name == own_name)
        {
            (host.name, host.is_here) = (own_name.into(), true);
        }
        options.deal.add_section(app.ranks, mentions, true);
        options.groups.push(app);
    }
    Ok(options)
}

/// Makes the error the spawn's, if that is still under way.
fn fail_spawn(channel: &UnixStream, error: Error) -> Result<u8> {
    if is_taken(channel, &error.message) { Ok(0) } else { Err(error) }
}

fn is_taken(channel: &UnixStream, reason: &str) -> bool {
    socket::write_message(channel, reason.as_bytes()).and_then(|()| socket::read_message(channel)).is_ok()
}

impl Tie {
    fn to(job: Job, spawner: i32) -> io::Result<Self> {
        if job.is_supervised() {
            return socket::connect(&job.offspring_socket()).map(Self::Supervised);
        }
        let pid = Pid::from_raw(spawner).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self::Alone { process: rustix::process::pidfd_open(pid, PidfdFlags::empty())?, job })
    }
}

impl Parent {
    pub fn adopt(&self, charter: Charter) -> Charter {
        Charter { parent_port: self.port.clone(), lineage: self.lineage, ..charter }
    }

    /// Makes a failure the spawn's, if that is still under way, and gives what is left to say.
    pub fn share(&self, Outcome { status, message, is_timed_out }: Outcome, is_interrupted: bool) -> Outcome {
        // A signal comes from the parent job, which reports it.
        let message = message.filter(|_| !is_interrupted).map(|message| format!("spawned job: {message}"));
        let reason = message.as_deref().unwrap_or("the spawned job has been aborted");
        if status == 0 || is_taken(&self.channel, reason) {
            Outcome::default()
        } else {
            Outcome { status, message, is_timed_out }
        }
    }

    /// Becomes readable when there is news for [`Self::pass_on`].
    pub fn news(&self) -> BorrowedFd<'_> {
        match &self.tie {
            Tie::Supervised(stream) => stream.as_fd(),
            Tie::Alone { process, .. } => process.as_fd(),
        }
    }

    /// Relays the parent job's signal, or its untimely end. Gives whether more news may come.
    pub fn pass_on(&self, relay: &PipeWriter) -> bool {
        let relayed = match &self.tie {
            Tie::Supervised(stream) => relay::receive(stream),
            Tie::Alone { job, .. } if job.is_finalized() => return false,
            Tie::Alone { .. } => relay::Relayed { signal: Signal::KILL, from_keyboard: false },
        };
        relay::send(relay, relayed);
        relayed.signal != Signal::KILL
    }

    /// Tells how the spawned job has ended.
    pub fn report(&self, report: Report) {
        match &self.tie {
            Tie::Supervised(stream) => report.send(stream),
            Tie::Alone { process, job }
                if report.is_fatal() && job.local_lines().any(|line| line.state() == State::Running) =>
            {
                rustix::process::pidfd_send_signal(process, Signal::KILL).ok();
            }
            Tie::Alone { .. } => {}
        }
    }
}
