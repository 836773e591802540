//! The collectives that only move data.

use super::algorithm::is_one_hop;
use super::blocks::{Blocks, Layout, ensure_apart};
use super::device::LONG;
use super::short::Short;
use super::tag::Kind;
use super::{Either, Intent, Plan, Role, Team, general, one_hop};
use crate::Result;
use crate::buffer::{Buffer, Data};
use crate::comm::Comm;
use crate::progress::block_on;
use std::iter::empty;
use std::rc::Rc;

#[inline(always)]
pub fn barrier(comm: &Rc<Comm>) -> Result<Either<'_, impl Plan, impl Plan>> {
    let intent = Intent::new(Kind::Barrier, 0);
    if is_one_hop(comm, 0) {
        return one_hop(
            comm,
            intent,
            #[inline(always)]
            |team, done| team.try_reduce(done, (0..team.size(), team.size()), |_, _, _| (), &[], &[]),
        );
    }
    general(comm, intent, async |team| {
        team.barrier().await?;
        match team.across() {
            None => Ok(()),
            Some(_) => Box::pin(team.swap_between_groups(&Buffer::EMPTY, &Buffer::EMPTY)).await,
        }
    })
}

#[inline(always)]
pub fn bcast(data: Data, root: i32, comm: &Rc<Comm>) -> Result<Either<'_, impl Plan, impl Plan>> {
    let role = Role::of(root, comm)?;
    let buffer = if role == Role::Bystander { Buffer::EMPTY } else { data.check()? };
    let intent = Intent::new(Kind::Bcast, buffer.len()).at(root, comm);
    if is_one_hop(comm, buffer.len()) {
        return one_hop(
            comm,
            intent,
            #[inline(always)]
            move |team, done| match role {
                Role::Member(root) => team.try_take(root, buffer.len(), |bytes| buffer.write(0, bytes)),
                _ => team
                    .try_put_each(done, 0..team.size(), buffer.len(), |_, out| buffer.read(0, out))
                    .map(Ok),
            },
        );
    }
    general(comm, intent, async move |team| {
        let root = match (team.across(), role) {
            (_, Role::Bystander) => return Ok(()),
            (None, _) => root as usize,
            (Some(across), Role::Root) => return Box::pin(across.send(0, &buffer)).await,
            (Some(across), Role::Member(root)) => {
                if team.rank == 0 {
                    Box::pin(across.receive(root, &buffer)).await?;
                }
                0
            }
        };
        if buffer.len() >= LONG && Box::pin(team.bcast_on_devices(&buffer, root)).await? {
            return Ok(());
        }
        team.bcast(&buffer, root).await
    })
}

/// What a gather or a scatter has on this rank: its own data, and at the root the blocks.
#[inline(always)]
fn rooted(own: Data, blocks: Layout, role: Role, comm: &Comm) -> Result<(Buffer, Blocks)> {
    let blocks = if role == Role::Root { blocks.check(comm.peer_count())? } else { Blocks::new() };
    let own = match role {
        Role::Member(_) => own.check()?,
        Role::Root if !comm.is_inter() => Layout::own(own, &blocks, comm.rank())?,
        _ => Buffer::EMPTY,
    };
    Ok((own, blocks))
}

#[inline(always)]
fn others<'a>(
    team: &Team,
    blocks: &'a [Buffer],
) -> impl DoubleEndedIterator<Item = (usize, &'a Buffer)> + Clone + use<'a> {
    team.others().filter_map(|rank| Some((rank, blocks.get(rank)?)))
}

#[inline(always)]
pub fn gather<'a>(
    sent: Data,
    received: Layout,
    root: i32,
    comm: &'a Rc<Comm>,
) -> Result<Either<'a, impl Plan + use<>, impl Plan + use<>>> {
    let role = Role::of(root, comm)?;
    if let Some(short) = Short::gather(sent, received, role, comm) {
        return one_hop(
            comm,
            Intent::new(Kind::Gather, short.len).at(root, comm),
            #[inline(always)]
            move |team, done| short.advance(team, done),
        );
    }
    let (own, blocks) = rooted(sent, received, role, comm)?;
    let is_even = received.is_even();
    general(comm, Intent::new(Kind::Gather, own.len()).at(root, comm), async move |team| {
        team.peers().gather(&own, &blocks, role.root(team), is_even).await
    })
}

#[inline(always)]
pub fn scatter<'a>(
    sent: Layout,
    received: Data,
    root: i32,
    comm: &'a Rc<Comm>,
) -> Result<Either<'a, impl Plan + use<>, impl Plan + use<>>> {
    let role = Role::of(root, comm)?;
    if let Some(short) = Short::scatter(sent, received, role, comm) {
        return one_hop(
            comm,
            Intent::new(Kind::Scatter, short.len).at(root, comm),
            #[inline(always)]
            move |team, done| short.advance(team, done),
        );
    }
    let (own, blocks) = rooted(received, sent, role, comm)?;
    let is_even = sent.is_even();
    general(comm, Intent::new(Kind::Scatter, own.len()).at(root, comm), async move |team| {
        team.peers().scatter(&blocks, &own, role.root(team), is_even).await
    })
}

#[inline(always)]
pub fn allgather<'a>(
    sent: Data,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Either<'a, impl Plan + use<>, impl Plan + use<>>> {
    if let Some(short) = Short::allgather(sent, received, comm) {
        return one_hop(
            comm,
            Intent::new(Kind::Allgather, short.len),
            #[inline(always)]
            move |team, done| short.advance(team, done),
        );
    }
    let blocks = received.check(comm.peer_count())?;
    let own = if comm.is_inter() { sent.check()? } else { Layout::own(sent, &blocks, comm.rank())? };
    let is_long = blocks.len() > 2 && blocks.iter().map(Buffer::len).sum::<usize>() >= LONG;
    general(comm, Intent::new(Kind::Allgather, own.len()), async move |team| match team.across() {
        None if is_long && Box::pin(team.allgather_on_devices(&own, &blocks)).await? => Ok(()),
        None => team.allgather(&own, &blocks).await,
        Some(across) => {
            Box::pin(across.exchange((0..blocks.len()).map(|to| (to, &own)), others(&across, &blocks), None))
                .await
        }
    })
}

#[inline(always)]
pub fn alltoall<'a>(
    sent: Layout,
    received: Layout,
    comm: &'a Rc<Comm>,
) -> Result<Either<'a, impl Plan + use<>, impl Plan + use<>>> {
    if let Some(short) = Short::alltoall(sent, received, comm) {
        return one_hop(
            comm,
            Intent::new(Kind::Alltoall, 0),
            #[inline(always)]
            move |team, done| short.advance(team, done),
        );
    }
    let (is_even, received) = (received.is_even(), received.check(comm.peer_count())?);
    let sent =
        if sent.is_in_place() && !comm.is_inter() { None } else { Some(sent.check(comm.peer_count())?) };
    if let Some(sent) = &sent {
        // One pair of blocks is enough to catch a buffer that was passed twice.
        let next = if comm.rank() + 1 < sent.len() { comm.rank() + 1 } else { 0 };
        ensure_apart(&sent[next], &received[next], "sendbuf")?;
    }
    general(comm, Intent::new(Kind::Alltoall, 0), async move |team| match &sent {
        Some(sent) => team.peers().alltoall(sent, &received, is_even).await,
        None if is_even && team.relays(received[0].len(), false) => {
            Box::pin(team.alltoall_in_hops(&received, &received)).await
        }
        None => Box::pin(team.alltoall_in_place(&received)).await,
    })
}

impl Team<'_> {
    /// Only the root has `blocks`. With `is_even`, here and below, all ranks' blocks are equally long.
    #[inline(always)]
    pub(super) async fn gather(&self, own: &Buffer, blocks: &[Buffer], root: usize, is_even: bool) -> Result {
        if is_even && self.relays(own.len(), true) {
            Box::pin(self.gather_by_tree(own, blocks, root)).await
        } else if root == self.rank {
            self.exchange(empty(), others(self, blocks), blocks.get(root).map(|block| (own, block))).await
        } else {
            self.send(root, own).await
        }
    }

    #[inline(always)]
    pub(super) async fn scatter(
        &self,
        blocks: &[Buffer],
        own: &Buffer,
        root: usize,
        is_even: bool,
    ) -> Result {
        if is_even && self.relays(own.len(), true) {
            Box::pin(self.scatter_by_tree(blocks, own, root)).await
        } else if root == self.rank {
            self.exchange(others(self, blocks), empty(), blocks.get(root).map(|block| (block, own))).await
        } else {
            self.receive(root, own).await
        }
    }

    #[inline]
    pub(super) async fn alltoall(&self, sent: &[Buffer], received: &[Buffer], is_even: bool) -> Result {
        if is_even && self.relays(received[0].len(), false) {
            return Box::pin(self.alltoall_in_hops(sent, received)).await;
        }
        let local = sent.get(self.rank).zip(received.get(self.rank));
        self.exchange(others(self, sent), others(self, received).rev(), local).await
    }

    /// Pair by pair, so that only one block at a time needs a copy. In round r the ranks that add up to r meet.
    async fn alltoall_in_place(&self, blocks: &[Buffer]) -> Result {
        for round in 0..self.size() {
            let partner = (round + self.size() - self.rank) % self.size();
            if partner != self.rank {
                let copy = blocks[partner].to_scratch()?;
                self.swap(partner, &copy, partner, &blocks[partner]).await?;
            }
        }
        Ok(())
    }

    /// Every rank's `own`, which are equally long, one after the other.
    #[inline]
    pub(crate) async fn gathered(&self, own: &Buffer) -> Result<Buffer> {
        let all = Buffer::scratch(own.len() * self.size())?;
        let blocks: Vec<_> = (0..self.size()).map(|rank| all.slice(rank * own.len(), own.len())).collect();
        self.allgather(own, &blocks).await.map(|()| all)
    }

    /// On an intercommunicator, everybody gets in `theirs` what the remote group's rank 0 has in `ours`.
    pub(crate) async fn swap_between_groups(&self, ours: &Buffer, theirs: &Buffer) -> Result {
        if self.rank == 0 {
            self.peers().exchange_in_order([(0, ours)].into_iter(), [(0, theirs)].into_iter()).await?;
        }
        self.bcast(theirs, 0).await
    }
}

/// Gives each rank the list that is meant for it, and returns those that came, by sender.
pub fn exchange(comm: &Rc<Comm>, lists: Vec<Vec<i32>>) -> Result<Vec<Vec<i32>>> {
    let team = Team::blocking(comm);
    let swap = |sent: &[Buffer], lens: &[usize], is_even| -> Result<Vec<Buffer>> {
        let received = lens.iter().map(|&len| Buffer::scratch(len)).collect::<Result<Vec<_>>>()?;
        block_on(team.alltoall(sent, &received, is_even))?;
        Ok(received)
    };
    let lists = lists.iter().map(|list| Buffer::of_items(list)).collect::<Result<Vec<_>>>()?;
    let lens = lists.iter().map(|list| Buffer::of_items(&[list.len() as u64])).collect::<Result<Vec<_>>>()?;
    let lens: Vec<usize> =
        swap(&lens, &vec![8; lists.len()], true)?.iter().map(|len| len.items::<u64>()[0] as usize).collect();
    Ok(swap(&lists, &lens, false)?.iter().map(Buffer::items).collect())
}
