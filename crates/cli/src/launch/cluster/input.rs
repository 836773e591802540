//! Standard input on its way to a rank on another host. One piece is under way at a time.

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::stdio::stdin;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};

const PIECE_BYTES: usize = 64 << 10;

/// The head's end.
pub struct Source {
    /// The terminal's foreground, if the input is a terminal, must be this process's group.
    front: Option<i32>,
    is_open: bool,
    pub is_wanted: bool,
}

/// The head has no controlling terminal, so nothing else keeps it from taking what is typed for the shell.
fn is_in_foreground(process: i32) -> bool {
    Pid::from_raw(process).is_some_and(tutti_sys::family::is_in_foreground)
}

impl Source {
    pub fn new(is_open: bool, front: i32) -> Self {
        Self { front: rustix::termios::isatty(stdin()).then_some(front), is_open, is_wanted: true }
    }

    /// What to wait on, if anything is to be read now.
    pub fn reader(&self) -> Option<BorrowedFd<'static>> {
        (self.is_open && self.is_wanted && self.front.is_none_or(is_in_foreground)).then(stdin)
    }

    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(PIECE_BYTES);
        if rustix::io::read(self.reader()?, spare_capacity(&mut bytes)) == Err(Errno::AGAIN) {
            return None;
        }
        (self.is_open, self.is_wanted) = (!bytes.is_empty(), false);
        Some(bytes)
    }
}

/// The agent's end.
#[derive(Default)]
pub struct Feed {
    pipe: Option<PipeWriter>,
    unwritten: Vec<u8>,
}

impl Feed {
    /// Gives the rank's end.
    pub fn open(&mut self) -> io::Result<PipeReader> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        self.pipe = Some(writer);
        Ok(reader)
    }

    pub fn take(&mut self, bytes: Vec<u8>) {
        self.pipe.take_if(|_| bytes.is_empty());
        self.unwritten = bytes;
    }

    /// What to wait on, if anything is to be written.
    pub fn writer(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().filter(|_| !self.unwritten.is_empty()).map(AsFd::as_fd)
    }

    /// Gives whether this has finished a piece.
    pub fn write(&mut self) -> bool {
        match self.writer().map(|writer| rustix::io::write(writer, &self.unwritten)) {
            None | Some(Err(Errno::AGAIN)) => return false,
            Some(Ok(written)) => _ = self.unwritten.drain(..written),
            Some(Err(_)) => self.pipe = None,
        }
        self.unwritten.is_empty()
    }
}
