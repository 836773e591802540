//! Grids and graphs of ranks.

use crate::comm::Comm;
use crate::entry::{Array, calls, exact, int};
use crate::error::Result;
use tutti_mpi::topology::cartesian::{self, Grid};
use tutti_mpi::topology::{self, distributed};

fn ints(numbers: &[usize]) -> Vec<i32> {
    numbers.iter().copied().map(int).collect()
}

/// The extents of a grid of `ranks` ranks, which are as close to each other as can be. Those of `dims` that are not 0 are kept.
/// Call it within [`run`](crate::run).
///
/// ```
/// # tutti::run(|_| {
/// assert_eq!(tutti::dims_create(12, [0, 0])?, [4, 3]);
/// # Ok(()) });
/// ```
#[track_caller]
pub fn dims_create<const N: usize>(ranks: usize, dims: [usize; N]) -> Result<[usize; N]> {
    let mut dims = dims.map(int);
    calls::MPI_DIMS_CREATE.run(|| topology::dims_create(exact("ranks", ranks)?, &mut dims))?;
    Ok(dims.map(|extent| extent as usize))
}

/// Topologies. Making one is collective.
impl Comm {
    /// A grid with the extents `dims`, which wraps round where it is `periodic`. The last coordinate varies fastest. Ranks that
    /// do not fit get `None`.
    #[track_caller]
    pub fn cartesian<const N: usize>(&self, dims: [usize; N], periodic: [bool; N]) -> Result<Option<Self>> {
        self.derive(
            calls::MPI_CART_CREATE,
            (2 * N, 2 * N),
            |comm| checked!(topology => topology::cartesian::create(comm, &ints(&dims), &periodic)),
        )
    }

    /// The part of this grid that has this rank, and only the dimensions that are `kept`.
    #[track_caller]
    pub fn subgrid(&self, kept: &[bool]) -> Result<Self> {
        let degree = 2 * kept.iter().filter(|&&is_kept| is_kept).count();
        self.derive_for_all(
            calls::MPI_CART_SUB,
            (degree, degree),
            |comm| checked!(topology => topology::cartesian::sub(comm, &Array("kept", kept.into()))),
        )
    }

    /// The place of a rank in this grid.
    #[track_caller]
    pub fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        let mut coords = Array("coords", Vec::new());
        calls::MPI_CART_COORDS
            .run(|| cartesian::coords(&*self.inner()?, int(rank), usize::MAX, &mut coords))?;
        Ok(coords.1.into_iter().map(|it| it as usize).collect())
    }

    /// The rank at a place in this grid.
    #[track_caller]
    pub fn rank_at(&self, coords: &[usize]) -> Result<usize> {
        calls::MPI_CART_RANK.run(|| {
            let coords = coords.iter().map(|&it| exact("a coordinate", it)).collect::<Result<_, _>>()?;
            Ok(Grid::of(&*self.inner()?)?.rank(&Array("coords", coords))? as usize)
        })
    }

    /// The source and the destination for moving data `by` so many places along a dimension of this grid. There is none beyond
    /// an edge.
    #[track_caller]
    pub fn shift(&self, dimension: usize, by: i32) -> Result<(Option<usize>, Option<usize>)> {
        let (source, dest) =
            calls::MPI_CART_SHIFT.run(|| cartesian::shift(&*self.inner()?, dimension, by))?;
        Ok((source.try_into().ok(), dest.try_into().ok()))
    }

    /// A graph in which this rank receives from `sources` and sends to `destinations`, in those orders.
    #[track_caller]
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        self.derive_for_all(
            calls::MPI_DIST_GRAPH_CREATE_ADJACENT,
            (sources.len(), destinations.len()),
            |comm| distributed::create_adjacent(comm, &ints(sources), None, &ints(destinations), None),
        )
    }
}
