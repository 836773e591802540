//! Carrying the ranks' output to the launcher's own. One thread does it, so that a reader
//! who is slow holds up the ranks that print, and never the supervisor.

use super::files::Redirection;
use super::lines::Merger;
use super::options::Options;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Instant;
use tutti_sys::wait;

/// As much as a pipe holds.
const READ_BYTES: usize = 64 << 10;
/// Enough reads to empty any pipe or terminal, and few enough not to follow a daemon's output for ever.
const LAST_READS: usize = 64;
/// The event of the order to stop. Any other is a stream's key.
const STOP: u64 = u64::MAX;

/// A file, or one of the launcher's own outputs, which whoever shares it may have made non-blocking.
struct Sink(Box<dyn AsFd + Send>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => wait::writable(self.0.as_fd(), None)?,
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Destination {
    merger: Merger<Sink>,
    terminal: Option<BorrowedFd<'static>>,
}

struct Stream {
    reader: OwnedFd,
    rank: usize,
    destinations: Vec<usize>,
}

pub struct Streams {
    /// Standard output and standard error, or one for both if they are the same file. Then the `files`.
    destinations: Vec<Destination>,
    /// Which destination is standard error.
    errors: usize,
    files: BTreeMap<PathBuf, usize>,
    redirections: [Option<Redirection>; 2],
    ranks: usize,
    tagged: bool,
    open: BTreeMap<u64, Stream>,
    events: OwnedFd,
    failure: Option<io::Error>,
}

/// How the forwarding ended.
#[derive(Default)]
pub struct Forwarded {
    pub failure: Option<io::Error>,
    /// Standard error ends with an unfinished line.
    pub is_mid_line: bool,
}

impl Streams {
    pub fn new(ranks: usize, options: &Options) -> io::Result<Self> {
        let tagged = options.tag_output;
        let sinks = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let [out, err] = sinks.map(|sink| rustix::fs::fstat(sink).map(|file| (file.st_dev, file.st_ino)));
        let destination = |&sink| Destination {
            merger: Merger::new(Sink(Box::new(sink)), ranks, tagged),
            terminal: rustix::termios::isatty(sink).then_some(sink),
        };
        let errors = usize::from(out? != err?);
        Ok(Self {
            destinations: sinks[..=errors].iter().map(destination).collect(),
            errors,
            files: BTreeMap::new(),
            redirections: options.redirections.clone(),
            ranks,
            tagged,
            open: BTreeMap::new(),
            events: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            failure: None,
        })
    }

    /// The ends that a rank writes to: the first is its standard output, and the last its standard error.
    pub fn open(&mut self, rank: usize) -> io::Result<Vec<OwnedFd>> {
        let mut writers = Vec::new();
        let mut routes = vec![self.route(rank, 0)?, self.route(rank, 1)?];
        // One stream for both keeps the order in which a rank wrote to them.
        routes.dedup();
        for destinations in routes {
            let terminal = self.destinations[destinations[0]].terminal;
            // A rank that sees a terminal prints each line at once. A host has only so many of them.
            let (reader, writer) = match terminal.map(tutti_sys::spawn::terminal_pipe) {
                Some(Ok(ends)) => ends,
                _ => rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?,
            };
            rustix::io::ioctl_fionbio(&reader, true)?;
            let key = self.open.len() as u64;
            epoll::add(&self.events, &reader, EventData::new_u64(key), EventFlags::IN)?;
            self.open.insert(key, Stream { reader, rank, destinations });
            writers.push(writer);
        }
        Ok(writers)
    }

    /// The destinations of a rank's standard output, which is stream 0, or of its standard error.
    fn route(&mut self, rank: usize, stream: usize) -> io::Result<Vec<usize>> {
        let own = stream.min(self.errors);
        let Some(redirection) = &self.redirections[stream] else { return Ok(vec![own]) };
        let path = redirection.path(rank, self.ranks);
        if !self.files.contains_key(&path) {
            let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
            let file =
                file.map_err(|cause| io::Error::other(format!("cannot write {}: {cause}", path.display())))?;
            let is_shared = path == redirection.path(rank + 1, self.ranks);
            let merger =
                Merger::new(Sink(Box::new(file)), if is_shared { self.ranks } else { 1 }, self.tagged);
            self.files.insert(path.clone(), self.destinations.len());
            self.destinations.push(Destination { merger, terminal: None });
        }
        Ok(redirection.is_copy.then_some(own).into_iter().chain([self.files[&path]]).collect())
    }

    pub fn forward(mut self) -> io::Result<Forwarder> {
        let ((stopped, stop), (done, running)) = (io::pipe()?, io::pipe()?);
        epoll::add(&self.events, &stopped, EventData::new_u64(STOP), EventFlags::IN)?;
        let thread = std::thread::Builder::new().spawn(move || {
            let _open_until_done = (stopped, running);
            let failure = self.carry().err().or(self.failure);
            Forwarded { failure, is_mid_line: self.destinations[self.errors].merger.is_mid_line() }
        })?;
        Ok(Forwarder { thread, stop: Some(stop), done })
    }

    fn carry(&mut self) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        let mut ready = Vec::with_capacity(self.open.len() + 1);
        while !self.open.is_empty() {
            let due = self.destinations.iter().filter_map(|it| Some(it.merger.next_due()?.0)).min();
            ready.clear();
            match epoll::wait(&self.events, spare_capacity(&mut ready), wait::time_until(due).as_ref()) {
                Err(Errno::INTR) => continue,
                outcome => outcome?,
            };
            // Taken before any write, so that time spent on a slow reader counts against no line.
            let now = Instant::now();
            for event in &ready {
                match event.data.u64() {
                    STOP => self.empty_all(&mut buffer),
                    key => _ = self.read(key, &mut buffer),
                }
            }
            (0..self.destinations.len())
                .for_each(|index| self.merge(index, |merger| merger.release_due(now)));
        }
        Ok(())
    }

    fn empty_all(&mut self, buffer: &mut Vec<u8>) {
        while let Some((&key, _)) = self.open.first_key_value() {
            (0..LAST_READS).all(|_| self.read(key, buffer));
            self.close(key);
        }
    }

    /// Passes on what a stream has, and gives whether it had anything.
    fn read(&mut self, key: u64, buffer: &mut Vec<u8>) -> bool {
        let Some(&Stream { ref reader, rank, ref destinations }) = self.open.get(&key) else { return false };
        buffer.clear();
        match rustix::io::read(reader, spare_capacity(buffer)) {
            Ok(1..) => {
                for destination in destinations.clone() {
                    self.merge(destination, |merger| merger.accept(rank, buffer, Instant::now()));
                }
            }
            Err(Errno::AGAIN) => {}
            // A terminal tells its end with an error.
            Ok(0) | Err(_) => self.close(key),
        }
        !buffer.is_empty()
    }

    fn close(&mut self, key: u64) {
        if let Some(Stream { rank, destinations, .. }) = self.open.remove(&key) {
            destinations.into_iter().for_each(|index| self.merge(index, |merger| merger.release(rank)));
        }
    }

    /// When a destination fails, its streams close, and the ranks meet that as they would in a pipeline.
    fn merge(&mut self, destination: usize, step: impl FnOnce(&mut Merger<Sink>) -> io::Result<()>) {
        if let Err(failure) = step(&mut self.destinations[destination].merger) {
            self.open.retain(|_, stream| !stream.destinations.contains(&destination));
            self.failure.get_or_insert(failure);
        }
    }
}

/// The thread that forwards. It ends when every stream has.
pub struct Forwarder {
    thread: JoinHandle<Forwarded>,
    stop: Option<PipeWriter>,
    done: PipeReader,
}

impl Forwarder {
    /// Becomes readable when the thread ends.
    pub fn done(&self) -> BorrowedFd<'_> {
        self.done.as_fd()
    }

    /// Has the thread pass on what is written so far, and wait for no more.
    pub fn stop_when_empty(&mut self) {
        self.stop = None;
    }

    pub fn join(self) -> Forwarded {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
