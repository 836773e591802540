//! The launcher of a job that a rank has spawned, and its tie to that rank's job, so that the two end together.

use super::offspring::Report;
use super::options::Options;
use super::relay;
use crate::{Error, Result};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use tutti_job::spawn::Request;
use tutti_job::{Job, State};
use tutti_sys::socket;

pub struct Parent {
    pub port: String,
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
    let parent = match Tie::to(&request) {
        Ok(tie) => Parent { port: request.port, channel, tie },
        Err(cause) => {
            return fail_spawn(
                &channel,
                io::Error::other(format!("cannot reach the parent job: {cause}")).into(),
            );
        }
    };
    let options = Options::on_this_host(request.apps);
    super::launch(&options, Some(&parent))
        .or_else(|error| fail_spawn(&parent.channel, error).inspect(|_| parent.report(Report::FINE)))
}

/// Makes the error the spawn's, if that is still under way.
fn fail_spawn(channel: &UnixStream, error: Error) -> Result<u8> {
    if is_taken(channel, &error.message) { Ok(0) } else { Err(error) }
}

fn is_taken(channel: &UnixStream, reason: &str) -> bool {
    socket::write_message(channel, reason.as_bytes()).and_then(|()| socket::read_message(channel)).is_ok()
}

impl Tie {
    fn to(request: &Request) -> io::Result<Self> {
        let job = request.parent.open()?;
        if job.is_supervised() {
            return socket::connect(&job.offspring_socket()).map(Self::Supervised);
        }
        let pid = Pid::from_raw(request.parent.holder()).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self::Alone { process: rustix::process::pidfd_open(pid, PidfdFlags::empty())?, job })
    }
}

impl Parent {
    /// Whether the spawn is still under way, and fails for this reason.
    pub fn takes_failure(&self, reason: &str) -> bool {
        is_taken(&self.channel, reason)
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
