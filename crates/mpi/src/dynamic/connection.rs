//! Talking over a socket without holding up the process's other communication.

use crate::endpoint::activity;
use crate::{lock, progress};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use tutti_sys::{socket, wait};

/// No doorbell wakes a process that waits for a socket, so it looks at its rings at least this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);

/// Makes progress until `ready` has a value. It runs without the lock, and may block until the time that it is given.
pub fn attend<T>(
    deadline: Option<Instant>,
    mut ready: impl FnMut(Option<Instant>) -> io::Result<Option<T>> + Send,
) -> io::Result<T> {
    let mut pause = Duration::ZERO;
    loop {
        if let Some(value) = lock::unlocked(|| ready(Some(Instant::now() + pause)))? {
            return Ok(value);
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(ErrorKind::TimedOut.into());
        }
        let before = activity();
        progress::test(|| None::<()>);
        pause = if activity() == before {
            (2 * pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        } else {
            Duration::ZERO
        };
    }
}

#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub socket: BorrowedFd<'a>,
    pub deadline: Option<Instant>,
}

impl Connection<'_> {
    pub fn send(self, message: &[u8]) -> io::Result<()> {
        socket::write_message(self, message)
    }

    pub fn receive(self) -> io::Result<Vec<u8>> {
        socket::read_message(self)
    }
}

/// Whether an error means that the other end has closed the socket.
pub fn is_hangup(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset | ConnectionRefused)
}

fn unless_blocked(
    outcome: io::Result<usize>,
    wait: impl FnOnce() -> io::Result<()>,
) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => wait().map(|()| None),
        outcome => outcome.map(Some),
    }
}

impl Read for Connection<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        attend(self.deadline, |until| {
            unless_blocked(socket::receive_now(self.socket, bytes), || {
                wait::readable(&[self.socket], until).map(drop)
            })
        })
    }
}

impl Write for Connection<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        attend(self.deadline, |until| {
            unless_blocked(socket::send_now(self.socket, bytes), || {
                wait::writable(self.socket, until).map(drop)
            })
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
