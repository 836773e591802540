//! Where reports lead in real programs: callers, libraries, Python's lines, crashes, debuggers and jobs that fail.

use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use tempfile::TempDir;
use tutti_tests::{Outcome, Program, expect_failure, prefix, run, tool};

const SOLVER: &str = "#include <mpi.h>
    static void halo(int peer) { MPI_Send(0, 0, MPI_INT, peer, 0, MPI_COMM_WORLD); }
    void solve(int peer) { halo(peer); }";

static CASES: LazyLock<(Program, TempDir)> = LazyLock::new(|| {
    let installed = tempfile::tempdir().unwrap();
    ["include", "lib"].iter().for_each(|part| fs::create_dir(installed.path().join(part)).unwrap());
    fs::write(installed.path().join("solver.c"), SOLVER).unwrap();
    let library = installed.path().join("lib/libsolver.so");
    run(tool("mpicc")
        .args(["-shared", "-fPIC", "-s", "solver.c", "-o"])
        .arg(&library)
        .current_dir(&installed))
    .expect_success();
    (Program::compile_with(&source("cases.c"), &["-O0", library.to_str().unwrap()]), installed)
});

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stacks").join(name)
}

fn launch(options: &[&str], ranks: usize, case: &str) -> Command {
    let mut command = tool("mpirun");
    command.args(options).args(["-n", &ranks.to_string()]).arg(CASES.0.path()).arg(case);
    command
}

fn python(options: &[&str], case: &str) -> Command {
    let mut command = tool("mpirun");
    command
        .args(options)
        .args(["-n", "2", "python3"])
        .arg(source("ring.py"))
        .arg(prefix().join("lib/libmpi.so.12"))
        .arg(case);
    command
}

/// In `text`, `{mark}` stands for the file and the line that ends in that comment.
fn placed(name: &str, text: &str) -> String {
    let lines = fs::read_to_string(source(name)).unwrap();
    lines.lines().zip(1..).fold(text.into(), |text: String, (line, number)| {
        let mark = line.rsplit_once("// ").or(line.rsplit_once("# ")).unwrap_or_default().1;
        text.replace(&format!("{{{mark}}}"), &format!("{name}:{number}"))
    })
}

/// The job has ended with `status` and one message, which has all of these.
#[track_caller]
fn expect(command: &mut Command, status: i32, phrases: &[&str]) {
    let outcome = run(command);
    for words in phrases {
        expect_failure(&outcome, status, &placed("ring.py", &placed("cases.c", words)));
    }
}

/// Runs it in a directory of its own, and gives the profile's data too.
fn profiled(command: &mut Command) -> (Outcome, Value, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let outcome = run(command.current_dir(&directory).env("TMPDIR", directory.path()));
    let page = fs::read_to_string(directory.path().join("tutti-profile.html"))
        .unwrap_or_else(|_| panic!("{outcome}"));
    let data = page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    (outcome, serde_json::from_str(data).unwrap(), directory)
}

/// How often `MPI_Recv` has been called, as the one line of `lines` tells whose `field` has these words.
fn receives(lines: &Value, field: &str, words: &str) -> Vec<u64> {
    let is_it = |line: &&Value| line["call"] == "MPI_Recv" && line[field].as_str().unwrap().contains(words);
    lines.as_array().unwrap().iter().filter(is_it).map(|line| line["calls"].as_u64().unwrap()).collect()
}

#[test]
fn errors_deadlocks_and_findings_name_the_callers() {
    let callers = "(MPI_ERR_RANK)\n  called from {exchange} in exchange()\n  called from {error} in main()\n";
    expect(&mut launch(&[], 3, "error"), 6, &["MPI_Recv at {receive} in receive(): invalid rank", callers]);
    expect(
        &mut launch(&[], 3, "deadlock"),
        1,
        &["MPI_Recv at {receive} in receive()", "called from {deadlock} in main()"],
    );
    let Outcome { stderr, .. } = run(&mut launch(&["--check"], 2, "types"));
    let finding = "with MPI_Send at {float} in main()\n  MPI_Recv:\n    called from {exchange} in exchange()";
    assert!(stderr.contains(&placed("cases.c", finding)), "{stderr}");
}

#[test]
fn an_installed_library_is_passed_and_a_stripped_frame_has_its_offset() {
    expect(
        &mut launch(&[], 1, "library"),
        6,
        &["MPI_Send at {library} in main()", "\n  through solve() in libsolver.so\n"],
    );
    expect(&mut launch(&["--get-stack-traces"], 1, "library"), 6, &["\n  through libsolver.so+0x"]);
}

#[test]
fn names_are_as_the_program_has_them() {
    let cxx = "#include <mpi.h>
        namespace grid { template <class T> __attribute__((noinline)) int send(T value, int peer) {
            return 1 + MPI_Send(&value, 1, MPI_INT, peer, 0, MPI_COMM_WORLD); } }
        int main(int count, char **) { MPI_Init(nullptr, nullptr); return 1 + grid::send(1, count); }";
    expect(
        &mut Program::from_text(".cpp", cxx).on(1),
        6,
        &[":3 in grid::send(): invalid rank", ":4 in main()\n"],
    );
    let fortran = "module halo\nuse mpi_f08\ncontains\nsubroutine swap(i)\ncall MPI_Send(i, 1, MPI_INTEGER, 7, 0, MPI_COMM_WORLD)
        print *, i\nend subroutine\nend module\nuse halo\ncall MPI_Init()\ncall swap(1)\nend\n";
    expect(
        &mut Program::from_text(".f90", fortran).on(1),
        6,
        &["halo::swap(): invalid rank", ":11 in main()\n"],
    );
}

#[test]
fn python_has_its_lines_and_its_uncaught_exception() {
    expect(&mut python(&[], "ring"), 1, &["MPI_Recv at {recv} in receive()", "called from {ring}\n"]);
    let cause =
        "rank 1, which has ended with an uncaught ValueError: the mesh is empty, raised at {raise} in load()";
    expect(&mut python(&[], "raise"), 1, &[cause]);
    expect(&mut python(&[], "exit"), 1, &["rank 1  MPI_Finalize    as Python exits\n"]);
    let (_, data, _) = profiled(&mut python(&["--profile"], "costs"));
    assert_eq!(receives(&data["callers"], "callers", &placed("ring.py", "{once}")), [2]);
}

#[test]
fn a_method_of_mpi4pys_for_objects_hides_its_inner_messages() {
    let directory = tempfile::tempdir().unwrap();
    let package = directory.path().join("mpi4py");
    fs::create_dir(&package).unwrap();
    let mut compiler = tool("mpicc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(package.join("MPI.abi3.so")).arg(source("objects.c"));
    run(&mut compiler).expect_success();
    let script = "from mpi4py import MPI\nMPI.allreduce(1)\n";
    fs::write(directory.path().join("sum.py"), script).unwrap();
    let mut command = tool("mpirun");
    let (outcome, data, _) =
        profiled(command.args(["--profile", "-n", "2", "python3"]).arg(directory.path().join("sum.py")));
    let row = "rank 0  MPI_Recv at sum.py:2    in mpi4py's allreduce(), waiting for world rank 1\n";
    assert!(outcome.stderr.contains(row) && !outcome.stderr.contains("tag"), "{outcome}");
    assert!(
        data["lines"].as_array().unwrap().iter().any(|line| line["source"] == "at sum.py:2"),
        "{outcome}"
    );
}

#[test]
fn a_crash_has_its_address_and_its_stack() {
    let report = "rank 2 was killed by signal 11 (SIGSEGV) at {update} in update()
  the address 0x10 is not mapped
  called from {crash} in main()\n";
    expect(&mut launch(&[], 3, "crash"), 139, &[report]);
    expect(&mut launch(&[], 2, "assert"), 134, &["(SIGABRT) at {assert} in main()"]);
    expect(
        &mut launch(&[], 2, "late"),
        139,
        &["at {update} in update() after MPI_Finalize", "called from {late} in main()"],
    );
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -s 4096; exec "$@""#, "sh"])
        .arg(prefix().join("bin/mpirun"))
        .args(["-n", "2"]);
    expect(limited.arg(CASES.0.path()).arg("overflow"), 139, &["in descend()", "lies beyond the stack"]);
}

#[test]
fn a_crash_that_a_later_handler_passes_on_is_reported_where_it_has_happened() {
    for case in ["chained", "cramped"] {
        expect(
            &mut launch(&[], 3, case),
            139,
            &["(SIGSEGV) at {update} in update()", "\n  called from {crash} in main()\n"],
        );
    }
}

#[test]
fn an_abort_shows_only_the_programs_frames_and_those_have_their_classes() {
    let cxx = "#include <mpi.h>
        #include <vector>
        namespace { template <class T> struct Halo { T operator()(std::vector<T> &cells) {
            return [&](int index) { return cells.at(index); }(5); } }; }
        int main() { MPI_Init(nullptr, nullptr); std::vector<int> cells(2); return Halo<int>()(cells); }";
    let outcome = run(&mut Program::from_text(".cpp", cxx).on(1));
    let report = Vec::from_iter(outcome.stderr.lines().skip_while(|line| !line.starts_with("tutti: ")));
    let ends = [
        ":4 in Halo::operator()::{lambda}()",
        " in std::vector::at()",
        ":4 in Halo::operator()",
        ":5 in main()",
    ];
    assert!(
        report.len() == ends.len() && report.iter().zip(ends).all(|(line, end)| line.ends_with(end)),
        "{outcome}"
    );
}

#[test]
fn the_signal_still_kills_and_a_handler_of_the_programs_stays() {
    let alone = |case| run(Command::new(CASES.0.path()).arg(case));
    assert_eq!(alone("crash").status.signal(), Some(libc::SIGSEGV));
    let handled = alone("handled");
    assert_eq!((handled.status.code(), &*handled.stderr), (Some(libc::SIGSEGV), ""));
}

#[test]
fn a_debugger_stops_at_an_error_and_at_a_deadlock() {
    for (case, line) in [("error", "{error}"), ("deadlock", "{deadlock}")] {
        let mut command = tool("mpirun");
        command.args(["-n", "1", "gdb", "-nx", "-batch", "-ex", "run", "-ex", "backtrace", "--args"]);
        let outcome =
            run(command.arg(CASES.0.path()).args([case, ":", "-n", "2"]).arg(CASES.0.path()).arg(case));
        let is_told =
            [&outcome.stdout, &outcome.stderr].iter().all(|it| it.contains(&placed("cases.c", line)));
        assert!(is_told && outcome.stdout.contains("SIGTRAP"), "{outcome}");
    }
}

#[test]
fn the_ranks_of_a_failed_job_are_held_until_it_is_ended() {
    for (case, held, status) in [("crash", 3, 139), ("deadlock", 3, 1), ("killed", 2, 137)] {
        let mut job = launch(&["--hold"], 3, case)
            .env_remove("LD_LIBRARY_PATH")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
        let process =
            |line: String| line.split_once(" is process ")?.1.split_once(" on ")?.0.parse::<u32>().ok();
        let first = lines.find_map(process).unwrap();
        let is_rank =
            |process| fs::read_link(format!("/proc/{process}/exe")).is_ok_and(|it| it == CASES.0.path());
        assert!(is_rank(first), "{case}");
        // SAFETY: the process is this test's child.
        unsafe { libc::kill(job.id() as i32, libc::SIGTERM) };
        assert_eq!(1 + lines.filter_map(process).count(), held, "{case}");
        assert_eq!(job.wait().unwrap().code(), Some(status), "{case}");
    }
}

/// A job that is slow to start shows less, so it gets more time.
#[track_caller]
fn expect_at_time_limit(ranks: usize, case: &str, phrases: &[&str]) {
    let phrases = Vec::from_iter(phrases.iter().map(|words| placed("cases.c", words)));
    let mut last = None;
    for limit in ["1", "4", "30"] {
        let outcome = run(&mut launch(&["--timeout", limit], ranks, case));
        if phrases.iter().all(|words| outcome.stderr.contains(words)) {
            return expect_failure(&outcome, 124, "ran out of time");
        }
        last = Some(outcome);
    }
    panic!("without {phrases:?}: {}", last.unwrap());
}

#[test]
fn a_time_limit_gives_the_stacks_of_ranks_that_compute_and_of_spawned_ones() {
    expect_at_time_limit(
        3,
        "busy",
        &["ranks 0,1  outside MPI at {compute} in compute()", "called from {busy} in main()"],
    );
    expect_at_time_limit(
        1,
        "spawn",
        &["spawned job", "ranks 0,1  outside MPI at {compute}", "called from {child} in main()"],
    );
}

#[test]
fn a_time_limit_says_why_a_hang_is_not_proved() {
    expect_at_time_limit(
        2,
        "timer",
        &["No deadlock can be proved: in ranks 0 and 1, the thread \"program\" waits for a timer"],
    );
}

#[test]
fn collectives_that_disagree_and_return_are_both_named() {
    for transport in ["auto", "tcp"] {
        let roots = "ranks 0 and 1 disagree on a collective call on MPI_COMM_WORLD: the roots differ
  rank 0  MPI_Bcast at {first} in main()    root 0
  rank 1  MPI_Bcast at {second} in main()    root 1\n";
        expect(launch(&[], 2, "roots").env("TUTTI_TRANSPORT", transport), 0, &[roots]);
    }
    expect(
        &mut launch(&[], 2, "kinds"),
        0,
        &["the collectives differ", "MPI_Bcast at {first}", "MPI_Gatherv at {gather}"],
    );
    expect(&mut launch(&[], 2, "two-roots"), 0, &["different roots", "MPI_Bcast at {across} in main()\n"]);
}

#[test]
fn reports_use_the_programs_own_words() {
    expect(&mut launch(&[], 2, "varied"), 1, &["MPI_Ialltoallv at {varied} in main()"]);
    expect(&mut launch(&[], 2, "typed"), 1, &["the collectives differ: rank 1 called MPI_Ialltoallw\n"]);
    expect(
        &mut launch(&[], 2, "named-root"),
        7,
        &["root is MPI_ROOT, which only an intercommunicator takes"],
    );
    expect(
        &mut launch(&[], 2, "twins"),
        1,
        &["that MPI_Comm_dup made at {dup}", "that MPI_Comm_split made at {split}"],
    );
    expect(
        &mut launch(&["--check"], 2, "tags"),
        1,
        &["tutti: deadlock", "rank 1 sent tag 8; this receive wants tag 0"],
    );
    expect(
        tool("mpifort").args(["-fdefault-integer-8", "-c", "any.f90"]),
        2,
        &["makes INTEGER 8 bytes long"],
    );
}

#[test]
fn the_profile_tells_a_lines_callers_apart() {
    let (outcome, data, _) = profiled(&mut launch(&["--profile"], 3, "costs"));
    assert_eq!(receives(&data["lines"], "source", &placed("cases.c", "{receive}")), [111], "{outcome}");
    for (caller, calls) in [("{often}", 90), ("{seldom}", 21)] {
        assert_eq!(receives(&data["callers"], "callers", &placed("cases.c", caller)), [calls]);
    }
    assert!(
        outcome.stderr.contains(&placed("cases.c", "called from {exchange} in exchange(), ")),
        "{outcome}"
    );
}

#[test]
fn callers_are_told_apart_behind_frames_whose_sizes_vary() {
    let (outcome, data, _) = profiled(&mut launch(&["--profile"], 3, "padding"));
    for (caller, calls) in [("{deep}", 90), ("{shallow}", 30)] {
        assert_eq!(receives(&data["callers"], "callers", &placed("cases.c", caller)), [calls], "{outcome}");
    }
}

#[test]
fn a_job_that_fails_has_its_profile_and_its_trace() {
    let (outcome, data, directory) =
        profiled(&mut launch(&["--profile", "--trace", "run.json"], 3, "deadlock"));
    assert_eq!(outcome.status.code(), Some(1));
    assert_eq!(receives(&data["lines"], "source", &placed("cases.c", "{receive}")), [3], "{outcome}");
    let trace: Value = serde_json::from_slice(&fs::read(directory.path().join("run.json")).unwrap()).unwrap();
    assert_eq!(
        trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == "MPI_Recv").count(),
        3
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2, "the launcher's directory is gone");

    let (outcome, data, _) = profiled(&mut launch(&["--profile"], 1, "crash"));
    assert!(outcome.status.code() == Some(139) && data["ranks"][0]["calls"].as_u64() > Some(0), "{outcome}");
}
