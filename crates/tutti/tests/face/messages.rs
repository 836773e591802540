use crate::{Span, assert_fails, ring};
use tutti::{Any, Class, Status, Strided};

#[test]
fn values_structs_and_columns_go_round_a_ring() {
    for ranks in [1, 3] {
        tutti::test(ranks, |world| {
            assert_eq!(world.size(), ranks);
            let ((left, right), rank) = (ring(world), world.rank());
            let mut number = 0;
            let status = world.sendrecv(&rank, right, &mut number, Any, 1)?;
            assert_eq!((number, status), (left, Status { source: Some(left), tag: 1, len: 1 }));
            assert_eq!(world.sendrecv(&rank, None, &mut number, None, 1)?.source, None);

            // Three columns of structs, of which the second goes to the neighbour's third.
            let span = |rank, at| Span { first: rank as u32, last: at, weight: 0.5 };
            let own = Vec::from_iter((0..6000).map(|at| span(rank, at)));
            let mut mixed = own.clone();
            let (sent, mut received) = (Strided::new(&own[1..], 1, 3), Strided::new(&mut mixed[2..], 1, 3));
            assert_eq!(world.sendrecv(&sent, right, &mut received, left, 2)?.len, 2000);
            let expected = (0..6000).map(|at| if at % 3 == 2 { span(left, at - 1) } else { span(rank, at) });
            assert_eq!(mixed, Vec::from_iter(expected));

            world.send(&vec![7u16; rank], right, 3)?;
            assert_eq!(world.probe(left, 3)?.len, 2 * left);
            assert_eq!(world.recv_vec::<u16>(left, Any)?.0, vec![7; left]);
            assert_eq!(world.iprobe(Any, Any)?, None);
            Ok(())
        });
    }
}

#[test]
fn a_strided_view_stays_within_its_slice() {
    tutti::test(1, |world| {
        let items = Vec::from_iter(0..12);
        for (len, block, stride) in (0..12).flat_map(|len| [(len, 1, 1), (len, 2, 5), (len, 3, usize::MAX)]) {
            world.send(&Strided::new(&items[..len], block, stride), 0, 0)?;
            let blocks = items[..len].chunks(stride).filter_map(|chunk| chunk.get(..block));
            assert_eq!(world.recv_vec::<i32>(0, 0)?.0, Vec::from_iter(blocks.flatten().copied()));
        }
        Ok(())
    });
}

#[test]
fn a_tag_carries_one_type() {
    tutti::test(3, |world| {
        let (left, right) = ring(world);
        for _ in 0..5 {
            world.send(&1.5f64, right, 0)?;
        }
        let wrong = format!("rank {left} has sent f64 with tag 0, but it is received as");
        assert_fails(world.recv(&mut 0u64, left, 0), Class::Type, &wrong);
        assert_eq!(world.recv_vec::<f64>(left, 0)?.0, [1.5]);
        assert_fails(world.recv(&mut 0u8, left, 0), Class::Type, &wrong);
        assert_fails(world.irecv(vec![0i64], Any, Any)?.wait(), Class::Type, &wrong);
        assert_fails(world.recv_vec::<u32>(left, 0), Class::Type, &wrong);
        assert_fails(world.send(&1u8, right, 0), Class::Type, "tag 0 has carried f64");

        let other = world.dup()?;
        other.sendrecv(&1u8, right, &mut 0u8, left, 0)?;
        other.sendrecv(&1.5f64, right, &mut 0u64, left, 40000)?;
        assert_fails(other.sendrecv(&[1u8; 3], right, &mut [0u16; 2], left, 40000), Class::Type, "3 bytes");
        Ok(())
    });
}

#[test]
fn an_error_has_the_usual_text_and_the_line() {
    tutti::test(1, |world| {
        let (line, result) = (line!(), world.send(&0, 4, 0));
        assert_fails(
            result,
            Class::Rank,
            &format!("MPI_Send at messages.rs:{line}: invalid rank\n  dest is 4"),
        );
        assert_fails(world.send(&0, usize::MAX, 0), Class::Rank, "dest is");
        assert_fails(world.send(&0, 0, -5), Class::Tag, "tag is -5");
        assert_fails(world.sendrecv(&[1, 2], 0, &mut 0, 0, 0), Class::Truncate, "MPI_Sendrecv");
        Ok(())
    });
}

#[test]
fn threads_share_a_communicator() {
    tutti::test(3, |world| {
        let (left, right) = ring(world);
        std::thread::scope(|threads| {
            for tag in 0..3 {
                let own = world.dup().unwrap();
                threads.spawn(move || {
                    for round in 0..5 {
                        let mut got = [0; 2];
                        world.sendrecv(&[tag, round], right, &mut got, left, tag).unwrap();
                        own.allreduce(&mut got, tutti::op::Sum).unwrap();
                        assert_eq!(got, [3 * tag, 3 * round]);
                    }
                });
            }
        });
        Ok(())
    });
}

#[test]
fn a_second_thread_in_a_collective_is_refused() {
    tutti::test(2, |world| {
        if world.rank() == 1 {
            world.recv(&mut 0, 0, 0)?;
            return Ok(world.barrier()?);
        }
        // The first to come cannot leave before the second has been refused.
        let attempt = || world.barrier().inspect_err(|_| world.send(&0, 1, 0).unwrap());
        let results = std::thread::scope(|threads| {
            let other = threads.spawn(attempt);
            attempt().and(other.join().unwrap())
        });
        assert_fails(results, Class::Comm, "another thread is in a collective");
        Ok(())
    });
}

/// Each look would take a lock that all threads share.
#[test]
fn no_buffer_is_looked_for_on_a_gpu() {
    tutti::test(1, |_| {
        assert_eq!(tutti_mpi::buffer::device::alarm(), 0);
        Ok(())
    });
}
