use crate::{Span, assert_fails, ring};
use tutti::op::{BitOr, Max, Sum};
use tutti::{Class, Strided};

#[test]
fn reductions_take_operations_and_closures() {
    tutti::test(5, |world| {
        let rank = world.rank();
        let (mut sum, mut bits, mut most) = (rank as f32, [1u8 << rank], rank);
        world.allreduce(&mut sum, Sum)?;
        world.scan(&mut bits, BitOr)?;
        world.reduce(&mut most, Max, 1)?;
        assert_eq!((sum, bits, most), (10.0, [(2 << rank) - 1], if rank == 1 { 4 } else { rank }));
        let mut before = 10;
        world.exscan(&mut before, |a: i64, b: i64| a + b)?;
        assert_eq!(before, 10 * rank.max(1) as i64);

        // It does not commute.
        let join = |a: Span, b: Span| Span { first: a.first, last: b.last, weight: a.weight + b.weight };
        for len in [1, 5000] {
            let mut spans = vec![Span { first: rank as u32, last: rank as u32, weight: 1.0 }; len];
            let started = world.iallreduce(spans.clone(), join)?;
            world.allreduce(&mut spans, join)?;
            assert_eq!(spans, vec![Span { first: 0, last: 4, weight: 5.0 }; len]);
            assert_eq!(started.wait()?, spans);
        }
        assert_fails(world.allreduce(&mut Strided::new(vec![0; 4], 1, 2), Sum), Class::Buffer, "gaps");
        Ok(())
    });
}

#[test]
fn blocks_reach_their_ranks() {
    tutti::test(3, |world| {
        let rank = world.rank();
        let mut pair = [rank; 2];
        world.broadcast(&mut pair, 2)?;
        assert_eq!((pair, world.ibroadcast(vec![rank], 1)?.wait()?), ([2; 2], vec![1]));
        world.ibarrier()?.wait()?;

        let (mut all, mut own) = ([9; 3], 9);
        world.gather(&rank, &mut all, 1)?;
        assert_eq!(all, if rank == 1 { [0, 1, 2] } else { [9; 3] });
        world.scatter(&all, &mut own, 1)?;
        world.allgather(&(own + 1), &mut all)?;
        assert_eq!(all, [1, 2, 3]);
        world.alltoall(&[0, 1, 2].map(|to| 10 * rank + to), &mut all)?;
        assert_eq!(all, [0, 10, 20].map(|from| from + rank));

        let (lens, mut own) = ([0, 1, 2], vec![rank; rank]);
        world.allgatherv(&own, &mut all, &lens)?;
        assert_eq!(all, [1, 2, 2]);
        world.scatterv(&[4, 5, 6], &lens, &mut own, 0)?;
        world.gatherv(&own, &mut all, &lens, 2)?;
        assert_eq!(all, if rank == 2 { [4, 5, 6] } else { [1, 2, 2] });
        let mut received = vec![9; 3 * rank];
        world.alltoallv(&[rank; 3], &lens, &mut received, &[rank; 3])?;
        assert_eq!(received, [0, 1, 2].map(|from| vec![from; rank]).concat());

        assert_fails(
            world.allgather(&0, &mut [0; 4]),
            Class::Count,
            "4 items, which do not make 3 equal blocks",
        );
        assert_fails(world.allgather(&[0; 2], &mut [0; 3]), Class::Truncate, "MPI_Allgather");
        Ok(())
    });
    tutti::test(3, |world| {
        assert_fails(world.allgatherv(&0, &mut [0; 3], &[1, 1, 2]), Class::Count, "lens add up to 4");
        assert_fails(
            world.allgatherv(&0, &mut [0; 3], &[1, 2]),
            Class::Arg,
            "lens has 2 items, but must have 3",
        );
        Ok(())
    });
}

#[test]
fn communicators_and_topologies() {
    tutti::test(5, |world| {
        let rank = world.rank();
        let half = world.split(rank % 2, 5 - rank)?;
        assert_eq!((half.size(), half.rank()), (3 - rank % 2, (4 - rank) / 2));
        assert_eq!(world.subset(rank > 2)?.map(|it| it.rank()), rank.checked_sub(3));
        assert_eq!(world.split_by_host()?.size(), 5);

        let ((left, right), mut from) = (ring(world), [9]);
        world.graph(&[left], &[right])?.neighbor_alltoall(&[rank], &mut from)?;
        assert_eq!(from, [left]);
        assert_fails(world.neighbor_allgather(&rank, &mut from), Class::Topology, "MPI_Neighbor_allgather");

        let Some(grid) = world.cartesian(tutti::dims_create(4, [0, 0])?, [false, true])? else {
            assert_eq!(rank, 4);
            return Ok(());
        };
        assert_eq!((grid.coords(rank)?, grid.rank_at(&[1, 0])?), (vec![rank / 2, rank % 2], 2));
        let (above, below) = grid.shift(0, 1)?;
        assert_eq!((above, below), (rank.checked_sub(2), (rank < 2).then_some(rank + 2)));
        let mut around = [9; 4];
        grid.dup()?.neighbor_allgather(&rank, &mut around)?;
        assert_eq!(around, [above.unwrap_or(9), below.unwrap_or(9), rank ^ 1, rank ^ 1]);
        assert_eq!(grid.subgrid(&[true, false])?.rank(), rank / 2);
        Ok(())
    });
}

#[test]
fn a_number_beyond_an_int_is_not_taken_for_another() {
    tutti::test(1, |world| {
        assert_fails(world.split(1 << 31, 0), Class::Arg, "color is 2147483648");
        assert_fails(world.split(0, 1 << 31), Class::Arg, "key is 2147483648");
        assert_fails(tutti::dims_create(1 << 31, [0, 0]), Class::Arg, "ranks is 2147483648");
        let circle = world.cartesian([1], [true])?.expect("the rank fits");
        assert_fails(circle.rank_at(&[1 << 31]), Class::Arg, "a coordinate is 2147483648");
        Ok(())
    });
}
