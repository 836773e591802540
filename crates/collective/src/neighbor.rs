//! Collectives among the neighbours of a topology.

use crate::blocks::Blocks;
use crate::exchange::to_messages;
use crate::team::{Collective, Team};
use tutti_engine::Result;
use tutti_engine::buffer::Buffer;
use tutti_sys::arc::BiasedArc;

/// The ranks that one rank hears from and talks to.
pub struct Neighbors {
    pub sources: Edges,
    pub destinations: Edges,
}

pub struct Edges {
    /// How many blocks the buffer has. That of an open border has no edge.
    pub blocks: usize,
    /// Each a rank and its block, in the order of their messages.
    pub edges: Box<[(usize, usize)]>,
}

pub enum Sent {
    Same(Buffer),
    Blocks(Blocks),
}

pub struct NeighborExchange {
    pub neighbors: BiasedArc<Neighbors>,
    pub sent: Sent,
    pub received: Blocks,
}

impl Collective for NeighborExchange {
    #[inline(always)]
    fn run<'a>(&'a self, team: &'a Team) -> impl Future<Output = Result> + 'a {
        let sends = to_messages(
            self.neighbors.destinations.edges.iter(),
            #[inline(always)]
            |&(to, block)| match &self.sent {
                Sent::Same(buffer) => (to, buffer.clone()),
                Sent::Blocks(blocks) => (to, blocks.at(block)),
            },
        );
        let receives = to_messages(
            self.neighbors.sources.edges.iter(),
            #[inline(always)]
            |&(from, block)| (from, self.received.at(block)),
        );
        team.exchange_in_order(sends, receives)
    }
}
