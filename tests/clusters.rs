//! Jobs on three hosts that `testbed` makes, with real ssh and Slurm, and jobs under other MPIs' launchers.

use std::process::{Command, ExitCode, Stdio};
use std::sync::LazyLock;

use libtest_mimic::{Arguments, Trial};
use tutti_tests::{Outcome, Program, prefix, programs_dir, run};

/// What a test cannot do without.
#[derive(Clone, Copy)]
enum Need {
    Hosts,
    Slurm,
    Command(&'static str),
}

const TESTS: &[(&str, Need, fn())] = &[
    ("programs_pass_on_uneven_hosts", Need::Hosts, programs_pass_on_uneven_hosts),
    ("failures_are_told_once_and_by_host", Need::Hosts, failures_are_told_once_and_by_host),
    ("hosts_that_cannot_start_are_named", Need::Hosts, hosts_that_cannot_start_are_named),
    ("a_cut_link_ends_the_job_on_both_sides", Need::Hosts, a_cut_link_ends_the_job_on_both_sides),
    ("slurm_starts_jobs_in_three_ways", Need::Slurm, slurm_starts_jobs_in_three_ways),
    ("hydra_starts_jobs", Need::Command("mpiexec.hydra"), hydra_starts_jobs),
    ("prrte_starts_jobs", Need::Command("prterun"), prrte_starts_jobs),
];

fn main() -> ExitCode {
    let trial = |&(name, need, test): &(&str, Need, fn())| {
        let lack = lack(need).inspect(|lack| eprintln!("SKIPPED {name}: {lack}"));
        let test = move || {
            test();
            Ok(())
        };
        Trial::test(name, test).with_ignored_flag(lack.is_some())
    };
    libtest_mimic::run(&Arguments::from_args(), TESTS.iter().map(trial).collect()).exit_code()
}

fn lack(need: Need) -> Option<String> {
    let mut probe = match need {
        Need::Hosts => testbed(&["--check"]),
        Need::Slurm => testbed(&["--check", "--slurm"]),
        Need::Command(name) => shell(Command::new("env"), &format!("command -v {name} || ! echo {name} is missing >&2")),
    };
    let outcome = run(&mut probe);
    (!outcome.status.success()).then(|| outcome.stderr.trim().into())
}

fn testbed(options: &[&str]) -> Command {
    let mut command = Command::new(programs_dir().with_file_name("testbed"));
    command.args(options).arg("--");
    command
}

fn shell(mut runner: Command, script: &str) -> Command {
    let path = format!("{}:{}", prefix().join("bin").display(), std::env::var("PATH").unwrap());
    runner.args(["bash", "-c", script]).env("PATH", path).stdin(Stdio::null());
    runner
}

/// Prints each rank's host, program number and place among the ranks that share memory with it. Its argument is a mistake.
static PLACES: LazyLock<Program> = LazyLock::new(|| {
    Program::from_c(
        r#"
        #include "check.h"
        #include <signal.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            start();
            MPI_Comm host;
            char name[MPI_MAX_PROCESSOR_NAME], line[40] = "", lines[9][40];
            int local, locals, unused, *app, is_last = world_rank == world_size - 1;
            MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
            MPI_Comm_rank(host, &local);
            MPI_Comm_size(host, &locals);
            MPI_Get_processor_name(name, &unused);
            MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &unused);
            snprintf(line, sizeof line, "%.5s:%d:%d/%d", getenv("TESTBED") ? name : "", *app, local, locals);
            MPI_Allgather(line, 40, MPI_CHAR, lines, 40, MPI_CHAR, MPI_COMM_WORLD);
            const char *mistake = argc > 1 ? argv[1] : "";
            if (!strcmp(mistake, "send")) MPI_Send(line, 1, MPI_CHAR, -7, 0, MPI_COMM_WORLD);
            if (!strcmp(mistake, "abort") && is_last) MPI_Abort(MPI_COMM_WORLD, 5);
            if (!strcmp(mistake, "crash") && is_last) raise(SIGKILL);
            if (!strcmp(mistake, "sleep") && is_last) puts("asleep"), fflush(stdout), pause();
            if (!strcmp(mistake, "receive")) MPI_Recv(line, 1, MPI_CHAR, (world_rank + 1) % world_size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (!strcmp(mistake, "child") && is_last) CHECK_EQ(system(argv[0]), 0);
            MPI_Barrier(MPI_COMM_WORLD);
            for (int rank = 0; rank < world_size && world_rank == 0 && argc == 1; rank++)
                printf("%s%c", lines[rank], rank + 1 < world_size ? ' ' : '\n');
            return finish();
        }"#,
    )
});

/// Runs commands one after the other, and expects an exit status of each, and some words of its output once each.
#[track_caller]
fn expect(runner: Command, cases: &[(&str, &str, &[&str])]) {
    let script: String = cases.iter().map(|case| format!("({}) 2>&1; echo \"status $?\"; echo ====\n", case.0)).collect();
    let outcome: Outcome = run(shell(runner, &script).env("PLACES", PLACES.path()).current_dir("/"));
    let outputs: Vec<_> = outcome.stdout.split_terminator("====\n").collect();
    assert_eq!(outputs.len(), cases.len(), "{outcome}");
    for ((command, status, parts), output) in cases.iter().zip(outputs) {
        let has_status = match *status {
            FAILURE => !output.ends_with("status 0\n"),
            status => output.ends_with(&format!("status {status}\n")),
        };
        assert!(has_status && parts.iter().all(|part| output.matches(part).count() == 1), "{command}\n{output}");
    }
}

/// Any status but 0.
const FAILURE: &str = "";
const UNEVEN: &str = "host1:0:0/1 host2:0:0/2 host2:0:1/2 host3:0:0/2 host3:0:1/2\n";

fn programs_pass_on_uneven_hosts() {
    let programs = ["p2p_modes", "coll_reductions", "comm_inter", "rma_epochs", "io_pointers", "session_objects"]
        .map(|name| Program::compile(programs_dir().join(name).with_extension("c")));
    // Each host has a temporary directory of its own.
    let commands = programs.each_ref().map(|it| format!("TMPDIR=/tmp mpirun -H host2:2,host1,host3 -n 5 {}", it.path().display()));
    let mut cases: Vec<_> = commands.iter().map(|command| (&**command, "0", &[][..])).collect();
    cases.push(("mpirun -H host1,host2:2,10.77.0.3:2 $PLACES", "0", &[UNEVEN]));
    expect(testbed(&[]), &cases);
}

fn failures_are_told_once_and_by_host() {
    expect(
        testbed(&[]),
        &[
            ("mpirun -H host1,host2:2,host3:2 $PLACES send", FAILURE, &["tutti:", "dest is -7"]),
            ("mpirun -H host1,host2:2,host3:2 $PLACES abort", "5", &["tutti:", "MPI_Abort"]),
            ("mpirun -H host1,host2:2,host3:2 $PLACES crash", "137", &["tutti:", "rank 4 on host3 was killed"]),
            ("mpirun -H host1 -n 1 $PLACES : -H host3 true", "1", &["rank 1 on host3 exited without calling MPI_Init"]),
        ],
    );
}

fn hosts_that_cannot_start_are_named() {
    let without_key = "TUTTI_SSH='ssh -o PubkeyAuthentication=no' mpirun -H host1,host2 true";
    let only_here = "cp /bin/true $TMPDIR/mine; mpirun -H host1,host3 $TMPDIR/mine";
    let unplugged = "ip -n switch link set host3 down; TUTTI_SSH='ssh -o ConnectTimeout=1' mpirun -H host2,host3 true";
    expect(
        testbed(&[]),
        &[
            (without_key, "1", &["cannot start on host2", "without a password"]),
            (only_here, "127", &["host3: cannot run"]),
            ("mpirun -H host2,host4 true", "1", &["cannot start on host4", "resolve"]),
            (unplugged, "1", &["cannot start on host3"]),
        ],
    );
}

fn a_cut_link_ends_the_job_on_both_sides() {
    let cut = "TUTTI_SILENCE_SECONDS=2 mpirun -H host1,host2,host3 $PLACES sleep > >(read; ip -n switch link set host3 down)";
    let mended = "ip -n switch link set host3 up; timeout 20 ssh host3 'while pgrep -x program; do sleep 0.1; done'";
    expect(testbed(&[]), &[(cut, "1", &["tutti:", "host3"]), (mended, "0", &[])]);
}

fn slurm_starts_jobs_in_three_ways() {
    let cyclic = "host1:0:0/2 host2:0:0/2 host3:0:0/1 host1:0:1/2 host2:0:1/2\n";
    let allocated = "host1:0:0/4 host1:0:1/4 host1:0:2/4 host1:0:3/4 host2:0:0/2 host2:0:1/2 host3:0:0/1\n";
    let lost_agent = "salloc -Q -N3 mpirun -N 1 sh -c '[ $PMI_RANK = 2 ] && kill -9 $PPID $(ps -o ppid= $PPID); sleep 600'";
    let variables = "salloc -Q -N3 -n3 -c2 mpirun -n 3 sh -c 'echo $SLURMD_NODENAME/$SLURM_CPUS_PER_TASK'";
    expect(
        testbed(&["--slurm"]),
        &[
            ("salloc -Q -N3 -n7 mpirun -launcher-exec false $PLACES", "0", &[allocated]),
            (variables, "0", &["host2/2", "host3/2"]),
            ("seq 50000 | salloc -Q -N3 mpirun -H host3,host2 cat | tail -n 1", "0", &["50000"]),
            (lost_agent, "1", &["lost the host host3"]),
            ("srun --mpi=pmi2 -N3 --ntasks-per-node=2 -n5 -m cyclic $PLACES", "0", &[cyclic]),
            ("srun --mpi=pmix -N3 --ntasks-per-node=2 -n5 -m cyclic $PLACES", "0", &[cyclic]),
            ("srun --mpi=pmi2 -N2 -n4 $PLACES child", "0", &[":0:0/1"]),
            ("srun --mpi=pmi2 -N3 -n5 $PLACES abort", FAILURE, &["MPI_Abort"]),
            ("srun --mpi=pmix -N3 -n5 $PLACES abort", FAILURE, &["MPI_Abort"]),
            ("srun --mpi=pmi2 -N1 -n3 $PLACES crash", FAILURE, &["rank 2 has ended"]),
            ("srun --mpi=none -N2 $PLACES 2>&1 | grep -m1 'neither PMI nor PMIx'", "0", &[]),
        ],
    );
}

fn another_launcher_starts_jobs(launcher: &str) {
    let runs = ["-n 2 $PLACES : -n 1 $PLACES", "-n 3 $PLACES child", "-n 3 $PLACES abort"].map(|it| format!("{launcher} {it}"));
    expect(
        Command::new("env"),
        &[(&runs[0], "0", &[":0:0/3 :0:1/3 :1:2/3\n"]), (&runs[1], "0", &[":0:0/1"]), (&runs[2], "5", &["MPI_Abort was"])],
    );
}

fn hydra_starts_jobs() {
    another_launcher_starts_jobs("mpiexec.hydra");
    another_launcher_starts_jobs("mpiexec.hydra -pmi-port -iface lo");
}

fn prrte_starts_jobs() {
    another_launcher_starts_jobs("prterun --allow-run-as-root --map-by :OVERSUBSCRIBE");
}
