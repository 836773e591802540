//! Where the ranks' output ends up: the launcher's own two streams, and files.

use super::lines::{Label, Merger};
use super::options::Options;
use super::rank_streams::{Piece, TerminalSize};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;
use tutti_job::Job;
use tutti_sys::wait;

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
    terminal: Option<TerminalSize>,
    is_broken: bool,
}

/// How the forwarding ended.
#[derive(Default)]
pub struct Forwarded {
    pub failure: Option<io::Error>,
    /// Standard error ends with an unfinished line.
    pub is_mid_line: bool,
}

pub struct Sinks {
    /// Standard output and standard error, or one for both if they are the same file. Then the `files`.
    destinations: Vec<Destination>,
    /// Which destination is standard error.
    errors: usize,
    files: BTreeMap<PathBuf, usize>,
    /// For each rank and each of its streams, the destinations.
    routes: Vec<Vec<Vec<usize>>>,
    label: Option<Label>,
    failure: Option<io::Error>,
}

impl Sinks {
    pub fn new(job: &Job, options: &Options) -> io::Result<Self> {
        let label = options.output.label(job);
        let sinks = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let [out, err] = sinks.map(|sink| rustix::fs::fstat(sink).map(|file| (file.st_dev, file.st_ino)));
        let destination = |&sink| Destination {
            merger: Merger::new(Sink(Box::new(sink)), job.size(), label.clone()),
            terminal: rustix::termios::tcgetwinsize(sink).ok().map(|size| [size.ws_row, size.ws_col]),
            is_broken: false,
        };
        let errors = usize::from(out? != err?);
        let destinations = sinks[..=errors].iter().map(destination).collect();
        let mut this =
            Self { destinations, errors, files: BTreeMap::new(), routes: Vec::new(), label, failure: None };
        for rank in 0..job.size() {
            let mut routes = vec![this.route(job, options, rank, 0)?, this.route(job, options, rank, 1)?];
            // One stream for both keeps the order in which a rank wrote to them.
            routes.dedup();
            this.routes.push(routes);
        }
        Ok(this)
    }

    /// The destinations of a rank's standard output, which is stream 0, or of its standard error.
    fn route(&mut self, job: &Job, options: &Options, rank: usize, stream: usize) -> io::Result<Vec<usize>> {
        let stream = if options.output.is_merged { 0 } else { stream };
        let own = stream.min(self.errors);
        let Some(redirection) = &options.output.redirections[stream] else { return Ok(vec![own]) };
        let path = redirection.path(job, rank);
        if !self.files.contains_key(&path) {
            let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
            let file =
                file.map_err(|cause| io::Error::other(format!("cannot write {}: {cause}", path.display())))?;
            let writers = if redirection.is_for_each_rank() { 1 } else { job.size() };
            let merger = Merger::new(Sink(Box::new(file)), writers, self.label.clone());
            self.files.insert(path.clone(), self.destinations.len());
            self.destinations.push(Destination { merger, terminal: None, is_broken: false });
        }
        Ok(redirection.is_copy.then_some(own).into_iter().chain([self.files[&path]]).collect())
    }

    /// The streams that a rank is to have, and the terminal that each leads to.
    pub fn terminals(&self) -> Vec<Option<TerminalSize>> {
        self.routes[0].iter().map(|route| self.destinations[route[0]].terminal).collect()
    }

    /// Gives whether the stream may go on. If not, it is to be closed, and the rank meets that as it would in a pipeline.
    pub fn take(&mut self, &Piece { rank, stream, ref bytes }: &Piece) -> bool {
        let routes = &self.routes[rank];
        routes[stream.min(routes.len() - 1)].iter().fold(true, |is_open, &index| {
            let step = |merger: &mut Merger<Sink>| match bytes[..] {
                [] => merger.release(rank),
                _ => merger.accept(rank, bytes, Instant::now()),
            };
            self.destinations[index].merge(&mut self.failure, step) && is_open
        })
    }

    /// When the next unfinished line has waited long enough.
    pub fn next_due(&self) -> Option<Instant> {
        self.destinations
            .iter()
            .filter(|it| !it.is_broken)
            .filter_map(|it| Some(it.merger.next_due()?.0))
            .min()
    }

    pub fn release_due(&mut self, now: Instant) {
        for destination in &mut self.destinations {
            destination.merge(&mut self.failure, |merger| merger.release_due(now));
        }
    }

    pub fn finish(self, failure: Option<io::Error>) -> Forwarded {
        let is_mid_line = self.destinations[self.errors].merger.is_mid_line();
        Forwarded { failure: failure.or(self.failure), is_mid_line }
    }
}

impl Destination {
    fn merge(
        &mut self,
        first_failure: &mut Option<io::Error>,
        step: impl FnOnce(&mut Merger<Sink>) -> io::Result<()>,
    ) -> bool {
        if !self.is_broken
            && let Err(failure) = step(&mut self.merger)
        {
            self.is_broken = true;
            first_failure.get_or_insert(failure);
        }
        !self.is_broken
    }
}
