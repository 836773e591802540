//! The launcher, with programs that are not MPI programs.

mod common;

use common::Tree;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};

fn tree() -> Tree {
    Tree::named("tree")
}

#[track_caller]
fn sorted_lines(script: &str) -> Vec<String> {
    let mut lines: Vec<_> = tree().output(script).lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Starts `mpirun` as a shell with job control does, in a process group of its own.
fn start(tree: &Tree, arguments: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = tree.command(&format!("TUTTI_GRACE_SECONDS=600 exec mpirun {arguments}"));
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut launcher = command.spawn().unwrap();
    let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
    (launcher, lines)
}

#[test]
fn groups_get_their_own_ranks_arguments_and_variables() {
    let show = r#"sh -c 'echo $PMI_RANK/$PMI_SIZE $MPI_LOCALRANKID/$MPI_LOCALNRANKS $0 $A $B $C'"#;
    let script =
        format!("C=c mpiexec -genv A all -np 2 -x B=b=1 -x C {show} -n : --np=1 -env A own {show} ''");
    assert_eq!(sorted_lines(&script), ["0/3 0/3 -n all b=1 c", "1/3 1/3 -n all b=1 c", "2/3 2/3 own b=1 c"]);
}

#[test]
fn needless_options_are_accepted() {
    let options = "--oversubscribe -allow-run-as-root --mca btl self --bind-to none -genvall --timeout 0";
    assert_eq!(sorted_lines(&format!("mpirun {options} -n 1 -- echo ran")), ["ran"]);
}

#[test]
fn mistakes_get_one_message() {
    let tree = tree();
    tree.output("echo '#!/no/such/shell' > script; cp script text; chmod +x script");
    for (command, status, message) in [
        ("mpirun", 2, "no program"),
        ("mpirun -n 1 true :", 2, "no program"),
        ("mpirun -n", 2, "-n needs a number of ranks"),
        ("mpirun -n 0 true", 2, "-n is \"0\""),
        ("mpirun -np true", 2, "-np is \"true\""),
        ("mpirun -np4 true", 2, "did you mean -n 4?"),
        ("mpirun --oversubscibe true", 2, "did you mean --oversubscribe?"),
        ("mpirun - true", 2, "- is not an option"),
        ("mpirun --tag-output=no true", 2, "takes no value"),
        ("mpirun -x =1 true", 2, "needs a variable's name"),
        ("mpirun --timeout nan true", 2, "a number of seconds"),
        ("MPIEXEC_TIMEOUT=soon mpirun true", 2, "MPIEXEC_TIMEOUT is \"soon\""),
        ("mpirun -x TUTTI_KERNEL_COPY=2 true", 2, "must be on or off"),
        ("mpirun -wdir text true", 2, "cannot start in text"),
        ("mpirun -n 3 ./absent", 127, "cannot run ./absent: no such file"),
        ("mpirun -n 3 ./script", 127, "interpreter"),
        ("mpirun -n 3 ./text", 126, "not executable"),
        ("mpirun -n 3 ./tree", 126, "a directory"),
        ("mpirun -n 2147483647 true", 1, "ulimit -Hn"),
        ("mpirun -n 3 echo lost > /dev/full", 1, "No space left"),
    ] {
        tree.expect_failure(command, status, message);
    }
}

#[test]
fn a_program_is_found_from_either_directory() {
    let tree = tree();
    tree.output("mkdir sub; echo 'basename $PWD; ls' | tee outer > sub/inner; chmod +x outer sub/inner");
    for program in ["outer", "./outer", "inner", "./inner"] {
        assert_eq!(tree.output(&format!("mpirun -n 1 -wdir sub {program}")), "sub\ninner\n");
    }
}

#[test]
fn the_private_libraries_lead_the_search_path() {
    let tree = tree();
    let private = format!("{}/lib/tutti", tree.prefix.display());
    assert_eq!(tree.output("mpirun -n 1 printenv LD_LIBRARY_PATH"), format!("{private}\n"));
    assert_eq!(tree.output("mpirun -n 1 -x LD_LIBRARY_PATH=/a printenv LD_LIBRARY_PATH"), private + ":/a\n");
}

#[test]
fn ranks_get_the_limits_and_signal_state_of_a_plain_command() {
    let tree = tree();
    let show = "grep -hE '^(Sig(Blk|Ign)|Max open)' /proc/self/status /proc/self/limits";
    let under = |launcher| tree.output(&format!("ulimit -Sn 32; trap '' HUP; {launcher} {show}"));
    assert_eq!(under("mpirun -n 39 true : -n 1"), under(""));
}

#[test]
fn only_rank_0_reads_the_input() {
    assert_eq!(sorted_lines("seq 100000 | mpirun -l -n 3 wc -l"), ["[0] 100000", "[1] 0", "[2] 0"]);
}

#[test]
fn long_lines_stay_whole() {
    let line = r#"head -c 100000 /dev/zero | tr "\0" $PMI_RANK; echo"#;
    let lines = sorted_lines(&format!(
        "mpirun -n 4 sh -c '({line}) > $PMI_RANK; for i in $(seq 20); do cat $PMI_RANK; done'"
    ));
    assert_eq!(lines.len(), 80);
    assert!(lines.iter().enumerate().all(|(index, line)| *line == (index / 20).to_string().repeat(100_000)));
}

#[test]
fn output_keeps_its_stream_its_order_and_its_bytes() {
    let tree = tree();
    let job = "mpirun -n 1 sh -c 'echo a; echo b >&2; printf c' : true";
    let outcome = tree.shell(job);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("a\nc", "b\n"));
    assert_eq!(tree.output(&format!("{job} 2>&1")), "a\nb\nc");
    tree.output("mpirun -n 1 cat tree/bin/tutti : true | cmp - tree/bin/tutti");
}

#[test]
fn a_prompt_appears_before_its_answer() {
    let tree = tree();
    let mut command = tree.command("mpirun -n 1 sh -c 'printf size?; read n; echo $n' : true");
    let mut launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut prompt = [0; 5];
    launcher.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"size?");
    launcher.stdin.as_mut().unwrap().write_all(b"7\n").unwrap();
    assert_eq!(launcher.wait_with_output().unwrap().stdout, b"7\n");
}

#[test]
fn a_closed_output_ends_the_job_quietly() {
    assert_eq!(tree().output("(mpirun -n 3 yes; echo $? > status) | head -n 2; cat status"), "y\ny\n141\n");
}

#[test]
fn the_failing_rank_is_named_and_gives_the_status() {
    let tree = tree();
    let job = |failure| format!("mpirun -n 2 sleep 600 : sh -c '{failure}'");
    tree.expect_failure(&job("exit 7"), 7, "rank 2 exited with status 7");
    tree.expect_failure(&job("kill -9 $$"), 137, "rank 2 was killed by signal 9 (SIGKILL)");
    tree.expect_failure(&job("kill -PIPE $$"), 141, "SIGPIPE");
}

#[test]
fn a_time_limit_holds_while_nobody_reads_the_output() {
    let tree = tree();
    let (launcher, _unread) = start(&tree, "--timeout 0.2 -n 3 yes");
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(124));
    assert_eq!(output.stderr, b"tutti: the job ran out of time after 0.2 s\n  ranks 0-2  before MPI_Init\n");
}

#[test]
fn a_slow_reader_gets_all_output_of_a_rank_that_exits_as_a_timeout_does() {
    let script = "mpirun -n 1 sh -c 'seq 20000; exit 124' 2>/dev/null | (sleep 2; wc -l)";
    assert_eq!(tree().output(script), "20000\n");
}

#[test]
fn signals_reach_the_ranks() {
    let tree = tree();
    let rank =
        r#"trap "echo usr1" USR1; trap "echo saved; exit 0" TERM; echo ready; while :; do sleep 0.02; done"#;
    let (mut launcher, mut lines) = start(&tree, &format!("-n 3 sh -c '{rank}'"));
    let mut expect_from_all =
        |text: &str| (0..3).for_each(|_| assert_eq!(lines.next().unwrap().unwrap(), text));
    expect_from_all("ready");
    for (signal, reply) in [(Signal::USR1, "usr1"), (Signal::TERM, "saved")] {
        kill_process(Pid::from_child(&launcher), signal).unwrap();
        expect_from_all(reply);
    }
    assert_eq!(launcher.wait().unwrap().code(), Some(0));
}

#[test]
fn ranks_that_ignore_an_interrupt_are_killed() {
    let tree = tree();
    let (launcher, mut lines) =
        start(&tree, r#"-genv TUTTI_GRACE_SECONDS 0 -n 1 sh -c 'trap "" TERM; echo ready; sleep 600'"#);
    lines.next();
    kill_process(Pid::from_child(&launcher), Signal::TERM).unwrap();
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(143));
    assert_eq!(output.stderr, b"tutti: the job was ended by signal 15 (SIGTERM)\n");
}

#[test]
fn no_process_outlives_a_killed_job() {
    let tree = tree();
    for victim in ["rank", "launcher", "group", "supervisor"] {
        let (mut launcher, lines) = start(&tree, "-n 3 sh -c 'setsid sleep 600 & echo $PPID $$ $!; wait'");
        let text = lines.take(3).map(Result::unwrap).collect::<Vec<_>>().join(" ");
        let pids: Vec<_> = text.split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect();
        let processes: Vec<_> =
            pids.iter().map(|&pid| pidfd_open(pid, PidfdFlags::empty()).unwrap()).collect();
        match victim {
            "supervisor" => kill_process(pids[0], Signal::KILL),
            "rank" => kill_process(pids[1], Signal::KILL),
            "launcher" => kill_process(Pid::from_child(&launcher), Signal::KILL),
            _ => kill_process_group(Pid::from_child(&launcher), Signal::KILL),
        }
        .unwrap();
        assert!(!launcher.wait().unwrap().success());
        for process in &processes {
            let mut ended = [rustix::event::PollFd::new(process, rustix::event::PollFlags::IN)];
            let limit = rustix::event::Timespec { tv_sec: 60, tv_nsec: 0 };
            assert_eq!(rustix::event::poll(&mut ended, Some(&limit)), Ok(1), "after killing the {victim}");
        }
    }
}

#[test]
fn only_a_daemon_outlives_a_good_job() {
    let tree = tree();
    let daemon = r#"setsid -f sh -c "echo \$\$; exec sleep 600 >&-" | cat > daemon"#;
    let script = format!("mpirun -n 1 sh -c 'exec 2>&-; sleep 600 >&- & echo $! > child; {daemon}'");
    tree.output(&format!("{script} && kill $(cat daemon) && test ! -e /proc/$(cat child)"));
}

#[test]
fn a_terminal_feeds_rank_0_and_ranks_see_one() {
    let job = "mpirun -l -n 2 sh -c \"read word; test -t 1 && echo tty:\\$word\"";
    let output = tree().output(&format!("echo hello | script -qec '{job}' /dev/null"));
    assert!(output.contains("[0] tty:hello\r\n") && output.contains("[1] tty:\r\n"), "{output}");
}

#[test]
fn an_option_replaces_a_bad_setting_of_the_environment() {
    let script =
        "TUTTI_KERNEL_COPY=2 mpirun --record run -n 1 -x TUTTI_KERNEL_COPY=off printenv TUTTI_KERNEL_COPY";
    assert_eq!(tree().shell(script).stdout, "off\n");
}
