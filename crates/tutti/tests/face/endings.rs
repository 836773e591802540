//! A job that fails ends as a whole, and its report names the rank and the Rust line.

#[test]
#[should_panic(expected = "tutti: rank 1: panicked at endings.rs:8\n  the mesh is empty")]
fn a_panic() {
    tutti::test(3, |world| {
        world.barrier()?;
        assert!(world.rank() != 1, "the mesh is empty");
        Ok(world.barrier()?)
    });
}

#[test]
#[should_panic(expected = "tutti: rank 2: MPI_Send at endings.rs:18: invalid rank")]
fn an_error_that_is_returned() {
    tutti::test(3, |world| {
        let window = tutti::Window::new(world, &[0])?;
        world.send(&0, world.rank() + 1, 0)?;
        Ok(window.free()?)
    });
}

#[test]
#[should_panic(expected = "MPI_Recv at endings.rs:27")]
fn a_deadlock() {
    tutti::test(2, |world| {
        world.recv(&mut 0, 1 - world.rank(), 0)?;
        Ok(())
    });
}

#[test]
#[should_panic(expected = "it has panicked")]
fn a_panic_in_a_reduction_without_the_hook() {
    tutti::test(2, |world| {
        drop(std::panic::take_hook());
        Ok(world.allreduce(&mut 0, |_: u8, _: u8| -> u8 { panic!() })?)
    });
}

#[test]
#[should_panic(expected = "rank 0 has exited early")]
fn an_exit() {
    tutti::test(1, |_| std::process::exit(0));
}

#[test]
#[should_panic(expected = "tutti::run has been called before")]
fn a_second_start() {
    tutti::test(1, |_| {
        tutti::run(|_| Ok(()));
        Ok(())
    });
}
