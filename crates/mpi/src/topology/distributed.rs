//! Distributed graph topologies, of which a rank knows only its own edges.

use super::{Shape, Topology};
use crate::arg::{List, PROC_NULL};
use crate::comm::Comm;
use crate::{Handle, Input, Output, Result, coll};
use tutti_sys::arc::BiasedArc;

/// An array of weights, or `None` for `MPI_UNWEIGHTED`.
pub type Weights<'a> = Option<&'a dyn Input<i32>>;

/// How an edge that is sent to one of its ends is marked.
const INCOMING: i32 = 0;
const OUTGOING: i32 = 1;

pub struct Adjacency {
    incoming: Vec<Edge>,
    outgoing: Vec<Edge>,
    weighted: bool,
}

#[derive(Clone, Copy)]
struct Edge {
    /// The other end.
    rank: i32,
    weight: i32,
}

impl Adjacency {
    pub fn of(comm: &Comm) -> Result<&Self> {
        match super::of(comm) {
            Some(Topology::Distributed(adjacency)) => Ok(adjacency),
            _ => Err(super::mismatch(comm, Shape::DistGraph)),
        }
    }

    /// The indegree, the outdegree, and whether there are weights.
    pub fn counts(&self) -> (usize, usize, bool) {
        (self.incoming.len(), self.outgoing.len(), self.weighted)
    }

    /// Writes as much as fits: each side is its limit, its ranks and its weights.
    pub fn get(&self, sides: [(usize, &mut dyn Output<i32>, &mut dyn Output<i32>); 2]) -> Result {
        for (edges, (limit, ranks, weights)) in [&self.incoming, &self.outgoing].into_iter().zip(sides) {
            ranks.fill(edges.iter().take(limit).map(|edge| edge.rank))?;
            if self.weighted {
                weights.fill(edges.iter().take(limit).map(|edge| edge.weight))?;
            }
        }
        Ok(())
    }

    /// The sources and the destinations.
    pub(super) fn neighbors(&self) -> [List<i32>; 2] {
        [&self.incoming, &self.outgoing].map(|edges| edges.iter().map(|edge| edge.rank).collect())
    }
}

/// An edge may end at `MPI_PROC_NULL`, like one at the open border of a grid.
fn check_end(comm: &Comm, name: &str, index: usize, rank: i32) -> Result {
    if rank != PROC_NULL {
        comm.group().check_rank(format_args!("{name}[{index}]"), rank)?;
    }
    Ok(())
}

/// Pairs the ranks in the argument `name` with their weights, and checks both.
fn edges(comm: &Comm, name: &str, ranks: &[i32], weights: Weights) -> Result<Vec<Edge>> {
    for (index, &rank) in ranks.iter().enumerate() {
        check_end(comm, name, index, rank)?;
    }
    let mut edges: Vec<_> = ranks.iter().map(|&rank| Edge { rank, weight: 1 }).collect();
    if let Some(weights) = weights {
        for (index, weight) in weights.read(ranks.len())?.into_iter().enumerate() {
            ensure!(weight >= 0, Arg, "{}[{index}] is {weight}, but must not be negative", weights.name());
            edges[index].weight = weight;
        }
    }
    Ok(edges)
}

pub fn create_adjacent(
    comm: &BiasedArc<Comm>,
    sources: &[i32],
    source_weights: Weights,
    destinations: &[i32],
    destination_weights: Weights,
) -> Result<Handle> {
    comm.ensure_intra("comm_old")?;
    let weighted = source_weights.is_some() || destination_weights.is_some();
    let side = |name, ranks: &[i32], weights: Weights| {
        ensure!(
            weights.is_some() == weighted || ranks.is_empty(),
            Arg,
            "the weights of {name} are MPI_UNWEIGHTED, but the other weights are not"
        );
        edges(comm, name, ranks, weights)
    };
    let incoming = side("sources", sources, source_weights)?;
    let outgoing = side("destinations", destinations, destination_weights)?;
    super::create(comm, comm.size(), Topology::Distributed(Adjacency { incoming, outgoing, weighted }))
}

/// Any rank may name any edge, so each edge is sent to both of its ends.
pub fn create(
    comm: &BiasedArc<Comm>,
    sources: &[i32],
    degrees: &[i32],
    destinations: &dyn Input<i32>,
    weights: Weights,
) -> Result<Handle> {
    comm.ensure_intra("comm_old")?;
    let mut total = 0;
    for (index, (&source, &degree)) in sources.iter().zip(degrees).enumerate() {
        check_end(comm, "sources", index, source)?;
        ensure!(degree >= 0, Arg, "degrees[{index}] is {degree}, but must not be negative");
        total += degree as usize;
    }
    let starts = sources.iter().zip(degrees).flat_map(|(&source, &degree)| (0..degree).map(move |_| source));
    let mut outgoing = vec![Vec::new(); comm.size()];
    for (source, edge) in starts.zip(edges(comm, "destinations", &destinations.read(total)?, weights)?) {
        for (end, direction, other) in [(source, OUTGOING, edge.rank), (edge.rank, INCOMING, source)] {
            if end != PROC_NULL {
                outgoing[end as usize].extend([direction, other, edge.weight]);
            }
        }
    }

    let mut adjacency = Adjacency { incoming: Vec::new(), outgoing: Vec::new(), weighted: weights.is_some() };
    for &[direction, rank, weight] in coll::exchange(comm, outgoing)?.concat().as_chunks().0 {
        let side = if direction == OUTGOING { &mut adjacency.outgoing } else { &mut adjacency.incoming };
        side.push(Edge { rank, weight });
    }
    super::create(comm, comm.size(), Topology::Distributed(adjacency))
}
