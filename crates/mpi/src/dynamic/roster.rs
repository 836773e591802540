//! Introducing two groups whose processes may be of any jobs, and on any hosts.
//!
//! Every process gets the contact details of each member of the other group, and gives that member a number of its own. It reaches
//! those of its host through their job's segment. If there are others, the members' addresses on the network follow.
//! Jobs of different families have no secret in common, so the two leaders draw one for them.

use super::{share, ties};
use crate::buffer::Buffer;
use crate::coll::Team;
use crate::comm::fresh_context;
use crate::endpoint::{EndpointId, node};
use crate::group::{Group, Process};
use crate::progress::block_on;
use crate::{Class, Error, Result, world};
use std::io;
use tutti_engine::Context;
use tutti_job::{JobId, LONGEST_ADDRESS, Locator, MOST_RANKS};
use tutti_sys::hash::stable_hash;
use tutti_sys::host::random_bytes;

/// The words that a leader sends before the contacts: a context, and its half of the secret.
const HEAD: usize = 5;

/// Sends words to the other leader, and gives that one's.
pub type Swap<'a> = dyn FnMut(&[u64]) -> Result<Vec<u64>> + 'a;

/// The length, which is 0 if there is no network to be had, and the bytes.
type Address = [u64; 1 + LONGEST_ADDRESS / 8];

/// What another job needs to reach a process.
struct Contact {
    job: JobId,
    size: u64,
    rank: u64,
    family: u64,
    net_id: u64,
    node_id: u64,
    /// A hash of the name that its job has for its host.
    host: u64,
    /// Where it holds its host's part of its job.
    locator: Locator,
}

impl Contact {
    fn own() -> [u64; 11] {
        let (job, rank) = (world::job(), u64::from(world::process()));
        let (JobId { birth, random }, lineage) = (job.id(), job.lineage());
        let host = stable_hash(job.host_name(job.here()));
        // Those who need it will say that it leads nowhere.
        let [holder, descriptor, inode] = job.locator().map(Locator::to_words).unwrap_or_default();
        let (size, net_id) = (job.size() as u64, u64::from(lineage.first_net_id) + rank);
        [
            birth,
            random,
            size,
            rank,
            lineage.family,
            net_id,
            tutti_job::node_id(),
            host,
            holder,
            descriptor,
            inode,
        ]
    }

    fn read(
        &[birth, random, size, rank, family, net_id, node_id, host, ref locator @ ..]: &[u64; 11],
    ) -> Self {
        let (job, locator) = (JobId { birth, random }, Locator::from_words(*locator));
        Self { job, size, rank, family, net_id, node_id, host, locator }
    }

    /// A job may have two names for one machine, and then has two segments there.
    fn shares_memory_with(&self, other: &Self) -> bool {
        self.node_id == other.node_id && (self.host == other.host || self.family != other.family)
    }
}

/// What all jobs call a process, in an order that all agree on.
pub fn identity(process: Process) -> (JobId, Process) {
    node().identity(process)
}

fn garbled() -> io::Error {
    io::Error::other("its description is not valid")
}

/// This process's number for another, which is reachable from now on. The contact may have come over a socket of the user's.
fn admit(
    own: &Contact,
    contact: &Contact,
    address: Option<&Address>,
    secret: [u8; 32],
) -> io::Result<Process> {
    if contact.rank >= contact.size
        || contact.size > MOST_RANKS as u64
        || contact.job == own.job && contact.size != own.size
    {
        return Err(garbled());
    }
    if contact.job == own.job {
        return Ok(contact.rank as Process);
    }
    let primary = EndpointId::PRIMARY.get();
    let process =
        node().number(contact.job, contact.size as usize).ok_or_else(garbled)? + contact.rank as Process;
    if own.shares_memory_with(contact) {
        primary.with_transport(|transport| {
            node().reach_through_memory(transport, process, || contact.locator.open())
        })?;
    } else {
        let [len, words @ ..] = address.ok_or_else(garbled)?;
        let address = bytemuck::cast_slice(words).get(..*len as usize).ok_or_else(garbled)?;
        primary.with_transport(|transport| {
            let secret = (contact.family != own.family).then_some(secret);
            node().reach_through_network(transport, process, contact.net_id as usize, address, secret)
        })?;
    }
    Ok(process)
}

/// Gives each member's words, in order.
fn gather(team: &Team, own: &[u64]) -> Result<Vec<u64>> {
    Ok(block_on(team.gathered(&Buffer::of_items(own)?))?.items())
}

/// The context and the remote group of a new intercommunicator. Only the leader uses `swap`.
///
/// If any process cannot reach the other group, all of both groups fail with `class`.
pub fn introduce(team: &Team, leader: usize, swap: &mut Swap, class: Class) -> Result<(Context, Group)> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        Error::new(class, format_args!("the two groups cannot reach each other: {cause}"))
    };
    ties::release_ended();
    let ours = gather(team, &Contact::own())?;
    let theirs = share(team, leader, || {
        let (context, half) = (fresh_context().0, random_bytes::<32>().map_err(|cause| unreachable(&cause))?);
        let half: [u64; 4] = bytemuck::cast(half);
        let mut theirs = swap(&[&[context], &half[..], &ours[..]].concat())?;
        let [first, secret @ ..] = theirs.first_chunk_mut::<HEAD>().ok_or_else(|| unreachable(&garbled()))?;
        *first = context.min(*first);
        secret.iter_mut().zip(half).for_each(|(word, own)| *word ^= own);
        Ok(theirs)
    })?;
    let (context, secret) =
        (Context(theirs[0]), bytemuck::pod_read_unaligned(bytemuck::cast_slice(&theirs[1..HEAD])));
    let [ours, theirs] = [&ours[..], &theirs[HEAD..]]
        .map(|words| Vec::from_iter(words.as_chunks().0.iter().map(Contact::read)));
    let own = &ours[team.rank];

    // All members of both groups come to the same answer.
    let is_spread =
        ours.iter().chain(&theirs).any(|contact| (contact.node_id, contact.host) != (own.node_id, own.host));
    let (mut opened, mut addresses) = (Ok(()), Vec::new());
    if is_spread {
        let needs_network = |contact: &Contact| contact.job != own.job && !own.shares_memory_with(contact);
        let mut address: Address = [0; _];
        if theirs.iter().any(needs_network) {
            opened = EndpointId::PRIMARY
                .get()
                .with_transport(|transport| node().open_network(transport))
                .map(|bytes| {
                    address[0] = bytes.len() as u64;
                    bytemuck::cast_slice_mut(&mut address[1..])[..bytes.len()].copy_from_slice(&bytes);
                });
        }
        let ours = gather(team, &address)?;
        addresses = share(team, leader, || swap(&ours))?;
    }
    let members = theirs
        .iter()
        .enumerate()
        .map(|(at, contact)| admit(own, contact, addresses.as_chunks().0.get(at), secret));
    let remote = opened.and_then(|()| members.collect::<io::Result<Vec<_>>>());
    let remote =
        remote.and_then(|members| if members.is_empty() { Err(garbled()) } else { Ok(Group::list(members)) });

    // This also keeps each process, through which others reach its job, here until they have.
    let have_failed = gather(team, &[remote.is_err().into()])?.contains(&1);
    let others_failed = share(team, leader, || swap(&[have_failed.into()]))? != [0];
    let remote = remote.map_err(|cause| unreachable(&cause))?;
    if have_failed || others_failed {
        return Err(unreachable(&"another process has failed to reach the other group"));
    }
    Ok((context, remote))
}
