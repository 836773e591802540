//! The pipes and terminals that the ranks of this host write their output to.

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::termios::Winsize;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// As much as a pipe holds.
const READ_BYTES: usize = 64 << 10;
/// Enough reads to empty any pipe or terminal, and few enough not to follow a daemon's output for ever.
const LAST_READS: usize = 64;

/// A terminal's rows and columns.
pub type TerminalSize = [u16; 2];

/// The rank that reads the standard input, if any does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reader(pub Option<usize>);

impl Default for Reader {
    fn default() -> Self {
        Self(Some(0))
    }
}

/// What one read has given. No bytes are the stream's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub rank: usize,
    pub stream: usize,
    pub bytes: Vec<u8>,
}

pub struct RankStreams {
    /// One for each stream of a rank.
    terminals: Vec<Option<TerminalSize>>,
    /// By twice the rank, plus the stream.
    open: BTreeMap<usize, OwnedFd>,
    events: OwnedFd,
    piece: Piece,
}

impl RankStreams {
    pub fn new(terminals: Vec<Option<TerminalSize>>) -> io::Result<Self> {
        let piece = Piece { bytes: Vec::with_capacity(READ_BYTES), ..Piece::default() };
        Ok(Self {
            terminals,
            open: BTreeMap::new(),
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            piece,
        })
    }

    /// The ends that a rank writes to: the first is its standard output, and the last its standard error.
    pub fn open(&mut self, rank: usize) -> io::Result<Vec<OwnedFd>> {
        let mut writers = Vec::new();
        for (key, terminal) in (2 * rank..).zip(&self.terminals) {
            let size =
                terminal.map(|[ws_row, ws_col]| Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
            // A rank that sees a terminal prints each line at once. A host has only so many of them.
            let (reader, writer) = match size.map(tutti_sys::spawn::terminal_pipe) {
                Some(Ok(ends)) => ends,
                _ => rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?,
            };
            rustix::io::ioctl_fionbio(&reader, true)?;
            epoll::add(&self.events, &reader, EventData::new_u64(key as u64), EventFlags::IN)?;
            self.open.insert(key, reader);
            writers.push(writer);
        }
        Ok(writers)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Reads once from each stream that has something. `take` tells whether the stream may go on.
    pub fn read_ready(&mut self, mut take: impl FnMut(&Piece) -> bool) -> io::Result<()> {
        let mut ready = Vec::with_capacity(self.open.len() + 1);
        epoll::wait(&self.events, spare_capacity(&mut ready), Some(&Timespec::default()))?;
        ready.iter().for_each(|event| _ = self.read(event.data.u64() as usize, &mut take));
        Ok(())
    }

    /// Passes on what has been written so far, and ends every stream.
    pub fn empty_all(&mut self, mut take: impl FnMut(&Piece) -> bool) {
        while let Some((&key, _)) = self.open.first_key_value() {
            (0..LAST_READS).all(|_| self.read(key, &mut take));
            if self.open.remove(&key).is_some() {
                take(&Piece { rank: key / 2, stream: key % 2, bytes: Vec::new() });
            }
        }
    }

    /// Closes this stream of every rank.
    pub fn close(&mut self, stream: usize) {
        self.open.retain(|key, _| key % 2 != stream);
    }

    /// Gives whether the stream had anything.
    fn read(&mut self, key: usize, take: &mut impl FnMut(&Piece) -> bool) -> bool {
        let (Some(reader), piece) = (self.open.get(&key), &mut self.piece) else { return false };
        (piece.rank, piece.stream) = (key / 2, key % 2);
        piece.bytes.clear();
        // A terminal tells its end with another error.
        if rustix::io::read(reader, spare_capacity(&mut piece.bytes)) == Err(Errno::AGAIN) {
            return false;
        }
        let goes_on = take(piece) && !piece.bytes.is_empty();
        if !goes_on {
            self.open.remove(&key);
        }
        goes_on
    }
}

/// It is readable when some stream is.
impl AsFd for RankStreams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
