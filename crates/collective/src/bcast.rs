//! Broadcast.

use crate::device::Way;
use crate::exchange::Pairing;
use crate::frames::{Fit, delimited_pieces};
use crate::halving::{SEGMENT, segments};
use crate::levels::Levels;
use crate::steps::{Steps, until};
use crate::team::{Collective, RADIX, Role, Team, multicast_pays};
use std::iter::once;
use std::ops::Range;
use tutti_engine::buffer::Buffer;
use tutti_engine::{Result, SHORT};

pub struct Bcast {
    pub buffer: Buffer,
    pub role: Role,
}

impl Collective for Bcast {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        match team.remote {
            None => team.bcast(&self.buffer, self.role.root(team)),
            Some(_) => Steps::several(self.between_groups(team)),
        }
    }
}

impl Bcast {
    async fn between_groups(&self, team: &Team<'_>) -> Result {
        match self.role {
            Role::Bystander => return Ok(()),
            Role::Root => return team.peers().send(0, &self.buffer).await,
            Role::Member(root) if team.rank == 0 => team.peers().receive(root, &self.buffer).await?,
            Role::Member(_) => {}
        }
        team.bcast(&self.buffer, 0).await
    }
}

impl<'t> Team<'t> {
    /// Within this group.
    pub async fn broadcast(&self, buffer: &Buffer, root: usize) -> Result {
        self.bcast(buffer, root).await
    }

    #[inline(always)]
    pub(crate) fn bcast<'a>(
        &'a self,
        buffer: &'a Buffer,
        root: usize,
    ) -> Steps<'a, impl Future<Output = Result> + Unpin + use<'a, 't>> {
        // Where ranks take turns on the cores, each level of a tree waits for a turn, which lasts as long as dozens of frames.
        let is_one_hop = self.is_flat(buffer.len())
            || self.size() <= RADIX * RADIX && self.prefers_frames_to_hops(buffer.len());
        if is_one_hop && buffer.len() <= SHORT && buffer.device().is_none() {
            return Steps::One(self.bcast_in_one_frame(buffer, root));
        }
        Steps::several(async move {
            if is_one_hop {
                return self.bcast_flat(buffer, root).await;
            }
            match (buffer.len() > SHORT).then(|| self.nodes(false, None)).flatten() {
                Some(levels) => Box::pin(levels.bcast(buffer, root)).await,
                None => match self.bcast_on_devices(buffer, root).await? {
                    Way::Done => Ok(()),
                    Way::BetweenDevices => self.bcast_flat(buffer, root).await,
                    Way::ThroughHost => self.bcast_by_tree(buffer, root).await,
                },
            }
        })
    }

    #[inline(always)]
    fn prefers_frames_to_hops(&self, len: usize) -> bool {
        !multicast_pays(len, || self.size() - 1) && self.shares_cores()
    }

    /// The same frames as [`Self::bcast_flat`] makes of short data, with no more steps than they need.
    #[inline(always)]
    fn bcast_in_one_frame<'a>(
        &'a self,
        buffer: &'a Buffer,
        root: usize,
    ) -> impl Future<Output = Result> + Unpin + use<'a, 't> {
        let (mut sent, mut failure) = (0, None);
        until(
            #[inline(always)]
            move || {
                self.endpoint.with(
                    #[inline(always)]
                    |engine| {
                        if self.rank != root {
                            return self.try_take(
                                engine,
                                root,
                                buffer.len(),
                                Fit::Exact,
                                #[inline(always)]
                                |bytes| buffer.write(0, bytes),
                            );
                        }
                        while sent < self.size() {
                            if let Some(fault) =
                                engine.probe_error(Some(self.group.process(sent)), self.context)
                            {
                                // The frame would be dropped in silence.
                                failure.get_or_insert(fault);
                            } else if sent != root {
                                self.try_put(
                                    engine,
                                    sent,
                                    buffer.len(),
                                    #[inline(always)]
                                    |out| buffer.read(0, out),
                                )?;
                            }
                            sent += 1;
                        }
                        Some(failure.take().map_or(Ok(()), Err))
                    },
                )
            },
        )
    }

    /// The root sends a message to each rank.
    #[inline(always)]
    fn bcast_flat<'a>(
        &'a self,
        buffer: &'a Buffer,
        root: usize,
    ) -> impl Future<Output = Result> + Unpin + use<'a, 't> {
        let sends = self.others().take(if self.rank == root { usize::MAX } else { 0 });
        let receives = root..root + usize::from(self.rank != root);
        let with_buffer = move |rank| (rank, buffer.clone());
        self.exchange_as(Pairing::Exact, sends.map(with_buffer), receives.map(with_buffer), None)
    }

    pub(crate) async fn bcast_on_one_node(&self, buffer: &Buffer, root: usize) -> Result {
        if self.is_flat(buffer.len()) {
            self.bcast_flat(buffer, root).await
        } else {
            self.bcast_by_tree(buffer, root).await
        }
    }

    /// Down the tree, piece by piece. The root serves the top, and the parts that it leads itself.
    async fn bcast_by_tree(&self, buffer: &Buffer, root: usize) -> Result {
        let (size, len, tree) = (self.size(), buffer.len(), self.tree(None));
        let (parent, top) =
            if self.rank == root { (None, tree.top_ranks) } else { (tree.parent.or(Some(root)), &[][..]) };
        let children = top.iter().map(|&rank| rank as usize).chain(tree.children()).filter(|&it| it != root);
        let mut piece_len = SHORT;
        if len > SHORT {
            self.await_reader(len, self.rank, parent.unwrap_or(self.rank)).await?;
            for child in children.clone() {
                self.await_reader(len, child, self.rank).await?;
            }
            piece_len = self.frame_len();
        }
        // Ranks that share cores share their caches too.
        let footprint =
            if len > SHORT && self.endpoint.config().is_crowded { len.saturating_mul(size) } else { len };
        for piece in delimited_pieces(len, piece_len) {
            if let Some(parent) = parent {
                self.take(parent, piece.len(), |bytes| buffer.write_part(footprint, piece.start, bytes))
                    .await?;
            }
            self.put_each(children.clone(), piece.len(), |out| buffer.read(piece.start, out)).await;
        }
        Ok(())
    }

    /// Down a binary tree of nodes: a leader passes on one segment while it gets the next, and sends each byte twice at most.
    /// The buffer has no gaps.
    async fn bcast_in_segments(&self, buffer: &Buffer, root: usize) -> Result {
        let (size, len) = (self.size(), buffer.len());
        let place = (self.rank + size - root) % size;
        let parent = place.checked_sub(1).map(|before| (before / 2 + root) % size);
        let children = (2 * place + 1..size.min(2 * place + 3)).map(|child| (child + root) % size);

        // Segments gain nothing in a tree of one level.
        let (longest, mut arrived) = (if size.ilog2() > 1 { SEGMENT } else { len + 1 }, None::<Buffer>);
        for next in segments(buffer, longest).map(Some).chain([None]) {
            let sends = children.clone().filter_map(|to| Some((to, arrived.clone()?)));
            self.exchange_in_order(sends, parent.zip(next.clone()).into_iter()).await?;
            arrived = next;
        }

        Ok(())
    }

    /// On an intercommunicator, everybody gets in `theirs` what the remote group's rank 0 has in `ours`.
    pub async fn swap_between_groups(&self, ours: &Buffer, theirs: &Buffer) -> Result {
        if self.rank == 0 {
            self.peers().exchange_in_order(once((0, ours.clone())), once((0, theirs.clone()))).await?;
        }
        self.bcast(theirs, 0).await
    }
}

impl Levels<'_> {
    /// Within the root's node, along the lanes to the other nodes, and within those.
    async fn bcast(self, buffer: &Buffer, root: usize) -> Result {
        let (lanes, local_root) = (self.lanes(buffer.len(), 1), self.local_rank(root));
        let up = async |range: Range<usize>| {
            let at = range.start;
            let dense =
                if buffer.dense().is_some() { buffer.part(range) } else { Buffer::scratch(range.len())? };
            if self.whole.rank == root && buffer.dense().is_none() {
                buffer.read(at, dense.bytes());
            }
            if let Some(root) = local_root {
                self.local.bcast_on_one_node(&dense, root).await?;
            }
            Ok((at, dense))
        };
        let across = async |(_, dense): &(usize, Buffer), lane, team: &Team| {
            team.bcast_in_segments(&dense.part(lanes.share(dense.len(), lane)), self.part_of(root)).await
        };
        let down = async |(at, dense): (usize, Buffer)| {
            if local_root.is_none() {
                lanes.allgather_shares(&dense).await?;
            }
            if self.whole.rank != root && buffer.dense().is_none() {
                buffer.write(at, dense.bytes());
            }
            Ok(())
        };
        lanes.in_stages(buffer.len(), up, across, down).await
    }
}
