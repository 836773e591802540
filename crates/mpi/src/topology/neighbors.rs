//! One rank's partners in a neighbourhood collective.

use super::Topology;
use crate::comm::Comm;
use std::rc::Rc;

pub struct Neighbors {
    pub sources: Edges,
    pub destinations: Edges,
}

pub struct Edges {
    /// How many blocks the buffer has. That of an open border has no edge.
    pub blocks: usize,
    /// Each a rank and its block, in the order of their messages.
    edges: Box<[(usize, usize)]>,
}

impl Edges {
    /// With `is_swapped`, each pair of neighbours comes in the other order.
    fn new(ranks: &[i32], is_swapped: bool) -> Self {
        let edge = |block: usize| Some((usize::try_from(ranks[block]).ok()?, block));
        let edges = (0..ranks.len()).filter_map(|index| edge(index ^ usize::from(is_swapped))).collect();
        Self { blocks: ranks.len(), edges }
    }

    #[inline(always)]
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.edges.iter().map(|&(rank, _)| rank)
    }

    #[inline(always)]
    pub fn with<'a, T>(&'a self, blocks: &'a [T]) -> impl Iterator<Item = (usize, &'a T)> + Clone {
        self.edges.iter().map(|&(rank, block)| (rank, &blocks[block]))
    }
}

impl Neighbors {
    #[inline(always)]
    pub fn of(comm: &Comm) -> Option<Rc<Self>> {
        let attached = comm.topology.get()?;
        Some(attached.neighbors.get_or_init(|| Rc::new(Self::new(&attached.topology, comm.rank()))).clone())
    }

    fn new(topology: &Topology, rank: usize) -> Self {
        let [sources, destinations] = match topology {
            Topology::Cartesian(grid) => [(); 2].map(|()| grid.neighbors(rank)),
            Topology::Graph(graph) => [(); 2].map(|()| graph.edges_of(rank).into()),
            Topology::Distributed(adjacency) => adjacency.neighbors(),
        };
        // In a grid, what goes downwards arrives from above. That decides the match where both neighbours are one rank.
        let is_grid = matches!(topology, Topology::Cartesian(_));
        Self { sources: Edges::new(&sources, is_grid), destinations: Edges::new(&destinations, false) }
    }
}
