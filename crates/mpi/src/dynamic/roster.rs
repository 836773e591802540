//! Introducing two groups whose processes may be of any jobs.
//!
//! A leader describes its group by its own numbers for the members, and a card for each of their jobs. Every member of
//! the other group can reach each job by its card, and translates the numbers into its own.

use super::{share, ties};
use crate::buffer::Buffer;
use crate::coll::Team;
use crate::comm::fresh_context;
use crate::engine::{Context, engine};
use crate::group::{Group, Process};
use crate::progress::block_on;
use crate::{Class, Error, Result, world};
use std::io;
use tutti_job::{Job, JobId, Locator};

/// Sends words to the other leader, and gives that one's.
pub type Swap<'a> = dyn FnMut(&[u64]) -> Result<Vec<u64>> + 'a;

/// A job's random number, the sender's number for its rank 0, its size, and the three words of a [`Locator`].
type Card = [u64; 6];

/// What all jobs call a process, in an order that all agree on.
pub fn identity(process: Process) -> (JobId, Process) {
    match engine().neighbor_of(process) {
        Some(neighbor) => (neighbor.job().id(), process - neighbor.processes.start),
        None => (world::job().id(), process),
    }
}

/// The number of cards, the cards, and the members.
fn describe(group: &Group) -> io::Result<Vec<u64>> {
    let engine = engine();
    let neighbors = engine.neighbors().iter().map(|it| (it.processes.start, it.job()));
    let mut cards: Vec<Card> = Vec::new();
    for (first, job) in [(0, world::job())].into_iter().chain(neighbors) {
        if (first..first + job.size() as Process).any(|process| group.contains(process)) {
            let [holder, descriptor, inode] = job.locator()?.to_words();
            cards.push([job.id().random, first.into(), job.size() as u64, holder, descriptor, inode]);
        }
    }
    Ok([cards.len() as u64].into_iter().chain(cards.concat()).chain(group.iter().map(u64::from)).collect())
}

/// This process's number for rank 0 of the job, which is reachable from now on.
fn reach([random, _, size, locator @ ..]: Card) -> io::Result<Process> {
    let (own, mut engine) = (world::job(), engine());
    let is_it = |job: &Job| job.id().random == random && job.size() as u64 == size;
    if is_it(own) {
        return Ok(0);
    }
    if let Some(known) = engine.neighbors().iter().find(|it| is_it(it.job())) {
        return Ok(known.processes.start);
    }
    let job = Locator::from_words(locator).open()?;
    if is_it(&job) { engine.add_neighbor(own, job) } else { Err(garbled()) }
}

fn garbled() -> io::Error {
    io::Error::other("its description is not valid")
}

/// The group that another process has described. The words may have come over a socket of the user's.
fn admit(words: &[u64]) -> io::Result<Group> {
    let (&count, rest) = words.split_first().ok_or_else(garbled)?;
    let len = (count as usize).saturating_mul(size_of::<Card>() / size_of::<u64>());
    let (cards, members) = rest.split_at_checked(len).filter(|it| !it.1.is_empty()).ok_or_else(garbled)?;
    let jobs: Vec<_> =
        cards.as_chunks().0.iter().map(|&card| Ok((card, reach(card)?))).collect::<io::Result<_>>()?;
    let translate = |&member: &u64| {
        jobs.iter().find_map(|&([_, theirs, size, ..], ours)| {
            member.checked_sub(theirs).filter(|&rank| rank < size).map(|rank| ours + rank as Process)
        })
    };
    members.iter().map(translate).collect::<Option<_>>().map(Group::list).ok_or_else(garbled)
}

/// The context and the remote group of a new intercommunicator. Only the leader uses `swap`.
///
/// If any process cannot reach the other group, all of both groups fail with `class`.
pub fn introduce(
    team: &Team,
    group: &Group,
    leader: usize,
    swap: &mut Swap,
    class: Class,
) -> Result<(Context, Group)> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        Error::new(class, format_args!("the two groups cannot share memory: {cause}"))
    };
    ties::release_ended();
    let theirs = share(team, leader, || {
        let (context, ours) = (fresh_context().0, describe(group).map_err(|cause| unreachable(&cause))?);
        let mut theirs = swap(&[&[context], &ours[..]].concat())?;
        let first = theirs.first_mut().ok_or_else(|| unreachable(&garbled()))?;
        *first = context.min(*first);
        Ok(theirs)
    })?;
    let remote = admit(&theirs[1..]);

    // This also keeps each leader, through whom the others reach its jobs, here until they have.
    let (own, all) = (Buffer::of_items(&[u8::from(remote.is_err())])?, Buffer::scratch(team.size())?);
    block_on(team.allgather(&own, &(0..team.size()).map(|rank| all.slice(rank, 1)).collect::<Vec<_>>()))?;
    let have_failed = all.items::<u8>().contains(&1);
    let others_failed = share(team, leader, || swap(&[have_failed.into()]))? != [0];
    let remote = remote.map_err(|cause| unreachable(&cause))?;
    if have_failed || others_failed {
        return Err(unreachable(&"another process has failed to reach the other group"));
    }
    Ok((Context(theirs[0]), remote))
}
