//! The way from a spawned job's rank 0 to its parents' port, which is a socket of another host.
//!
//! The rank's agent listens under the port's name, and the head calls the port. Only the introductions pass here.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use tutti_job::Job;
use tutti_sys::socket;

/// Bytes, of which the first call has none, or else the end.
pub type Chunk = Option<Vec<u8>>;

pub enum Tunnel {
    Listening(UnixListener),
    ToCall(String),
    Open(UnixStream),
    Closed,
}

impl Tunnel {
    /// Where the name is taken, it is the port itself that the rank will find.
    pub fn at_agent(job: &Job) -> Self {
        let name = job.parent_socket().filter(|_| job.host_of(0) == job.here());
        name.and_then(|name| socket::listen(name).ok()).map_or(Self::Closed, Self::Listening)
    }

    pub fn at_head(job: &Job) -> Self {
        job.parent_socket().map_or(Self::Closed, |name| Self::ToCall(name.into()))
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Listening(listener) => Some(listener.as_fd()),
            Self::Open(stream) => Some(stream.as_fd()),
            Self::ToCall(_) | Self::Closed => None,
        }
    }

    /// What is to go to the other end by now.
    pub fn read(&mut self) -> Option<Chunk> {
        let is_ready = tutti_sys::wait::readable(&[self.source()?], Some(std::time::Instant::now())).ok()?[0];
        let mut bytes = Vec::new();
        match self {
            Self::Listening(listener) => *self = Self::Open(socket::accept(listener).ok()??),
            Self::Open(stream) if is_ready => {
                bytes.resize(64 << 10, 0);
                let len = stream.read(&mut bytes).unwrap_or(0);
                if len == 0 {
                    *self = Self::Closed;
                    return Some(None);
                }
                bytes.truncate(len);
            }
            _ => return None,
        }
        Some(Some(bytes))
    }

    /// Takes what has come from the other end. A port that is closed has failed its spawn, which ends this job.
    pub fn write(&mut self, chunk: Chunk) {
        match (&mut *self, chunk) {
            (Self::ToCall(name), Some(_)) => *self = socket::connect(name).map_or(Self::Closed, Self::Open),
            (Self::Open(stream), Some(bytes)) => _ = stream.write_all(&bytes),
            _ => *self = Self::Closed,
        }
    }
}
