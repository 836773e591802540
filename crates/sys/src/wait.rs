//! Sleeping until a descriptor is ready or a deadline comes.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

pub fn time_until(deadline: Option<Instant>) -> Option<Timespec> {
    deadline?.saturating_duration_since(Instant::now()).try_into().ok()
}

/// Tells which of `sources` can be read, or have come to their end. None, when time is up.
pub fn readable(sources: &[BorrowedFd], deadline: Option<Instant>) -> io::Result<Vec<bool>> {
    let mut polls: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    retry_on_intr(|| poll(&mut polls, time_until(deadline).as_ref()))?;
    Ok(polls.iter().map(|poll| !poll.revents().is_empty()).collect())
}

pub fn writable(sink: BorrowedFd, deadline: Option<Instant>) -> io::Result<bool> {
    let mut polls = [PollFd::new(&sink, PollFlags::OUT)];
    Ok(retry_on_intr(|| poll(&mut polls, time_until(deadline).as_ref()))? > 0)
}
