//! Jobs that go on when ranks die. The programs are in `ulfm/`, and `clusters.rs` has those that need several hosts.

use std::path::Path;
use std::process::{Command, Stdio};
use tutti_tests::{Outcome, Program, expect_failure, program, programs_dir, run, tool};

const TRANSPORTS: [&[(&str, &str)]; 3] =
    [&[], &[("TUTTI_TRANSPORT", "tcp")], &[("TUTTI_TRANSPORT", "ofi"), ("FI_PROVIDER", "tcp;ofi_rxm")]];

fn source(name: &str) -> std::path::PathBuf {
    programs_dir().with_file_name("ulfm").join(name)
}

fn tolerant(program: &Program, ranks: usize) -> Command {
    let mut command = tool("mpirun");
    command.args(["--with-ft", "ulfm", "-n", &ranks.to_string()]).arg(program.path()).stdin(Stdio::null());
    command
}

/// The job has ended well, and the launcher has named so many deaths and said nothing else.
#[track_caller]
fn expect_deaths(outcome: Outcome, deaths: usize) -> String {
    let is_death = |line: &str| line.starts_with("tutti: ") && line.ends_with("; the job goes on");
    let headlines = || outcome.stderr.lines().filter(|line| !line.starts_with("  "));
    assert!(headlines().all(is_death) && headlines().count() == deaths, "{outcome}");
    outcome.expect_success().stdout
}

#[test]
fn calls_follow_the_rules_on_every_transport_and_in_every_abi() {
    let rules = Program::compile(source("rules.c"));
    for (transport, ranks) in TRANSPORTS.into_iter().zip([11, 4, 3]) {
        expect_deaths(run(tolerant(&rules, ranks).envs(transport.iter().copied())), 1);
    }
    for rules in [Program::for_standard_abi(&source("rules.c")), Program::for_open_mpi(&source("rules.c"))] {
        expect_deaths(run(&mut tolerant(&rules, 3)), 1);
    }
}

#[test]
fn windows_files_and_partitions_give_errors_and_can_be_freed() {
    let objects = Program::compile(source("objects.c"));
    for (transport, ranks) in TRANSPORTS.into_iter().zip([5, 4, 3]).chain([(TRANSPORTS[0], 10)]) {
        let file = objects.path().with_extension(ranks.to_string());
        expect_deaths(run(tolerant(&objects, ranks).arg(file).envs(transport.iter().copied())), 1);
    }
}

#[test]
fn loops_of_calls_that_never_wait_hear_of_faults() {
    let loops = Program::compile(source("loops.c"));
    for transport in &TRANSPORTS[..2] {
        expect_deaths(run(tolerant(&loops, 4).envs(transport.iter().copied())), 1);
    }
}

#[test]
fn constructors_end_on_every_survivor() {
    let constructors = Program::compile(source("constructors.c"));

    let file = constructors.path().with_extension("data");
    expect_deaths(run(tolerant(&constructors, 4).arg(file)), 2);
}

#[test]
fn ranks_that_have_finalised_their_sessions_strand_nobody() {
    let codes = expect_deaths(run(&mut tolerant(&Program::compile(source("sessions.c")), 11)), 1);
    assert_eq!(codes, format!("{}\n", codes.lines().next().unwrap()).repeat(10));
}

/// `JOBS=1000` runs that many on each transport.
#[test]
fn ranks_may_die_at_any_instruction() {
    let storm = Program::compile(source("storm.c"));
    for seed in 0..std::env::var("JOBS").map_or(4, |jobs| jobs.parse().unwrap()) {
        let (ranks, deaths) = [(7, 3), (2, 1), (5, 4), (10, 2)][seed % 4];
        for transport in TRANSPORTS {
            let arguments = [seed, deaths].map(|number| number.to_string());
            let outcome = run(tolerant(&storm, ranks).args(arguments).envs(transport.iter().copied()));
            assert_eq!(expect_deaths(outcome, deaths), "survived\n".repeat(ranks - deaths));
        }
    }
}

#[test]
fn threads_recover_side_by_side() {
    let storm = Program::compile(source("storm.c"));
    for (transport, (ranks, deaths)) in TRANSPORTS[..2].iter().zip([(5, 2), (3, 1)]) {
        let mut job = tolerant(&storm, ranks);
        job.args([ranks, deaths, 3].map(|number| number.to_string())).envs(transport.iter().copied());
        assert_eq!(
            expect_deaths(run(job.env("TUTTI_ENDPOINTS", "16")), deaths),
            "survived\n".repeat(ranks - deaths)
        );
    }
}

#[test]
fn spawned_processes_replace_the_dead() {
    let respawn = Program::compile(source("respawn.c"));
    assert_eq!(expect_deaths(run(&mut tolerant(&respawn, 3)), 2), "survived\n".repeat(3));
}

#[test]
fn a_death_is_not_told_to_spawned_jobs_that_have_ended() {
    let parents = Program::compile(source("former_children.c"));
    for ranks in 2..8 {
        assert_eq!(expect_deaths(run(&mut tolerant(&parents, ranks)), 1), "survived\n".repeat(ranks - 1));
    }
}

#[test]
fn the_example_recovers_from_its_checkpoint() {
    let example = Program::compile(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/recover.c"));
    let [whole, recovered] = [(1, 0), (0, 1)].map(|(victim, deaths)| {
        expect_deaths(run(tolerant(&example, 1 + deaths).arg(victim.to_string())), deaths)
    });
    assert!(whole.starts_with("1 ranks have finished") && recovered == whole, "{whole}{recovered}");
}

#[test]
fn fortran_recovers_too() {
    expect_deaths(run(&mut tolerant(&Program::compile(source("recover.f90")), 3)), 1);
}

#[test]
fn only_a_death_is_tolerated() {
    let ends = program(
        r#"start();
        return_errors();
        const char *how = getenv("HOW");
        if (!strcmp(how, "all")) raise(SIGKILL);
        if (world_rank == 1 && !strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, 5);
        if (world_rank == 1 && !strcmp(how, "abort self")) MPI_Abort(MPI_COMM_SELF, 5);
        if (world_rank == 1) exit(0);
        if (!strcmp(how, "fatal")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
        CHECK_CLASS(MPI_Barrier(MPI_COMM_WORLD), MPIX_ERR_PROC_FAILED);
        if (!strcmp(how, "deadlock")) MPI_Recv(NULL, 0, MPI_INT, 2 - world_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return finish();"#,
    );
    let ending = |how| run(tolerant(&ends, 3).env("HOW", how));
    expect_deaths(ending("exit"), 1);
    expect_deaths(ending("abort self"), 1);
    expect_failure(&ending("abort"), 5, "MPI_Abort");
    assert_eq!(ending("all").status.code(), Some(137));
    for (how, words) in [("fatal", "MPIX_ERR_PROC_FAILED"), ("deadlock", "deadlock: ")] {
        let outcome = ending(how);
        assert!(!outcome.status.success() && outcome.stderr.contains(words), "{outcome}");
    }
    expect_failure(&run(ends.on(3).env("HOW", "exit")), 1, "without calling MPI_Finalize");
    expect_deaths(
        run(tool("mpiexec").args(["-disable-auto-cleanup", "-n", "3"]).arg(ends.path()).env("HOW", "")),
        1,
    );
    expect_failure(&run(tool("mpirun").args(["--with-ft", "always", "true"])), 2, "ulfm or no");
}
