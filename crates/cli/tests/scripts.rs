//! What job scripts ask of the launcher: hosts, placement, files of options and files of output.

mod common;

use common::Tree;

fn tree() -> Tree {
    Tree::named("tree")
}

fn write(tree: &Tree, name: &str, text: &str) {
    std::fs::write(tree.work.path().join(name), text).unwrap();
}

#[track_caller]
fn ranks(tree: &Tree, launcher: &str) -> usize {
    tree.output(&format!("{launcher} echo")).lines().count()
}

#[test]
fn options_give_the_number_of_ranks() {
    let tree = tree();
    write(&tree, "hosts", "localhost:5");
    for (launcher, expected) in [
        ("mpirun -H localhost:2,127.0.0.1,::1", 4),
        ("mpirun -hosts $(uname -n | tr a-z A-Z):3", 3),
        ("mpirun --host localhost -np 3", 3),
        ("mpirun --hostfile hosts -H localhost:2", 2),
        ("mpirun -f hosts -ppn 3", 3),
        ("mpirun -npernode 3", 3),
        ("mpirun --map-by ppr:3:node:OVERSUBSCRIBE", 3),
        ("mpirun -machinefile hosts --map-by slot:PE=2", 2),
        ("HYDRA_HOST_FILE=hosts mpirun", 5),
        ("OMPI_MCA_orte_default_hostfile=hosts mpirun", 5),
    ] {
        assert_eq!(ranks(&tree, launcher), expected, "{launcher}");
    }
}

#[test]
fn hostfiles_are_read_as_people_write_them() {
    let tree = tree();
    for text in [
        "localhost slots=3\n",
        "localhost:3",
        "localhost\nlocalhost\rlocalhost\n",
        "\u{feff}# The cluster\r\n\r\n\tLocalHost\tSLOTS = 2  max_slots=8 # two\r\n  \r\nlocalhost: 1\r\n",
    ] {
        write(&tree, "hosts", text);
        assert_eq!(ranks(&tree, "mpirun -f hosts"), 3, "{text:?}");
    }
}

#[test]
fn mistakes_are_named() {
    let tree = tree();
    write(&tree, "other", "localhost\n# more\nfar;away slots=2\n");
    write(&tree, "count", "localhost slots=two\n");
    write(&tree, "key", "\nlocalhost slot=2\n");
    write(&tree, "empty", "# nothing\n");
    write(&tree, "job", "-n 1 true\n-m 1 true\n");
    write(&tree, "loop", "-configfile loop\n");
    for (options, message) in [
        ("-H localhost,-oFar:2", "-H: \"-oFar\" is not the name or the address of a host"),
        ("-H localhost:0", "the count after localhost is \"0\""),
        ("-f other", "other, line 3: \"far;away\" is not the name"),
        ("-f count", "count, line 1: slots is \"two\""),
        ("-f key", "key, line 2: \"slot=2\" cannot follow a host"),
        ("-f empty", "empty names no host"),
        ("-f absent", "cannot read absent"),
        ("-configfile job", "job, line 2: -m is not an option"),
        ("-configfile loop", "cannot name another"),
        ("--bind-to cores", "--bind-to: \"cores\" is not a part of a host"),
        ("--map-by ppr:x:node", "the count after ppr is \"x\""),
        ("--map-by node:PE=0", "PE is \"0\""),
        ("--rankfile key", "key, line 2: a line must have the form rank 0=HOST slot=0-3"),
        ("--rankfile empty", "empty has no line for rank 0"),
        ("--map-by rankfile", "needs :file=FILE"),
        ("--map-by pe-list=9999", "there is no core 9999"),
        ("--stdin all", "must be one rank or none"),
        ("-n 2 --stdin 2", "the last rank is 1"),
        ("--output tag,xml", "has \"xml\"; use tag"),
        ("--nolocal", "no host is left"),
        ("-H localhost:2 -n 3 --nooversubscribe", "has room for 2 of the ranks"),
        ("-usize many", "must be a number of processes"),
        ("--xterm 0", "--xterm is not supported; run `xterm -e PROGRAM`"),
        ("--cpu-set 99999", "there is no processor 99999"),
    ] {
        tree.expect_failure(&format!("mpirun {options} true"), 2, message);
    }
    tree.expect_failure("mpirun -outfile-pattern job/%r true", 1, "cannot write job/0");
}

#[test]
fn a_configuration_file_has_a_program_on_each_line() {
    let tree = tree();
    write(&tree, "job", "# A job\r\n-genv A a\r\n\r\n-n 2 printenv A\r\n-n\t1 echo 'b  #' c # a comment\r\n");
    assert_eq!(tree.output("mpirun -l -configfile job | sort"), "[0] a\n[1] a\n[2] b  # c\n");
}

#[test]
fn ranks_are_bound_on_request_and_as_reported() {
    let tree = tree();
    let show = "sed -n 's/Cpus_allowed_list:\t//p' /proc/self/status";
    assert_eq!(tree.output(&format!("mpirun -n 3 {show} | uniq")), tree.output(show));
    let bound = tree.shell(&format!("mpirun -n 3 -l --bind-to hwthread --report-bindings {show} | sort"));
    assert_eq!(bound.stderr.replace("tutti: rank ", "[").replace(" is bound to CPUs", "]"), bound.stdout);
    let cpu = bound.stdout.lines().nth(1).unwrap().strip_prefix("[1] ").unwrap();
    for options in [format!("--cpu-set {cpu}"), format!("-bind-to user:{cpu}")] {
        assert_eq!(tree.output(&format!("mpirun -n 2 {options} {show}")), format!("{cpu}\n{cpu}\n"));
    }
}

#[test]
fn older_spellings_place_ranks_as_the_newer_do() {
    let tree = tree();
    let report = |options| tree.output(&format!("mpirun {options} --report-bindings true 2>&1"));
    for (older, newer) in [
        ("-n 3 --bind-to-core", "-n 3 --bind-to core"),
        ("-npersocket 3", "--map-by ppr:3:socket"),
        ("--pernode", "-n 1"),
    ] {
        assert_eq!(report(older), report(newer), "{older}");
    }
}

#[test]
fn slots_map_and_exit_statuses_are_shown_on_request() {
    let tree = tree();
    let shown = |options| tree.output(&format!("mpirun {options} true 2>&1"));
    let host = tree.output("printf %s $(uname -n)");
    let both = format!("tutti: slots of {host}: 4\ntutti: {host} runs ranks 0-2\n");
    assert_eq!(shown("-H localhost:4 -n 3 --display-map --display-allocation"), both);
    assert_eq!(shown("-H localhost:4 -n 3 --display MAP,allocation"), both);
    assert_eq!(shown("-n 2 --display bindings"), shown("-n 2 --report-bindings"));
    assert_eq!(shown("-n 3 -print-all-exitcodes"), "tutti: exit statuses\n  ranks 0-2: 0\n");
    assert_eq!(
        tree.output("mpirun -print-all-exitcodes -n 1 sh -c 'exit 3' : -n 2 sleep 1000 2>&1; echo $?"),
        "tutti: rank 0 exited with status 3\ntutti: exit statuses\n  ranks 1 and 2: killed with the job\n  rank 0: 3\n3\n"
    );
}

#[test]
fn an_option_without_effect_gets_a_warning() {
    let tree = tree();
    let shown = |options| tree.output(&format!("mpirun -n 1 {options} echo ran 2>&1"));
    assert_eq!(shown("--tune file"), "tutti: --tune has no effect; use -x, or -configfile\nran\n");
    assert!(shown("--rank-by span").starts_with("tutti: --rank-by span has no effect; use node"));
    assert_eq!(shown("--tune file -v -q"), "ran\n");
    assert_eq!(shown("--oversubscribe --rank-by core --use-hwthread-cpus"), "ran\n");
}

#[test]
fn output_goes_to_files() {
    let tree = tree();
    let job = "-n 2 sh -c 'echo out $PMI_RANK; echo err $PMI_RANK >&2'";
    assert_eq!(tree.output(&format!("mpirun -outfile-pattern o.%r -errfile-pattern e {job}")), "");
    assert_eq!(tree.output("cat o.1 o.0; sort e"), "out 1\nout 0\nerr 0\nerr 1\n");
    let shown = tree.output(&format!("mpirun --output-filename logs {job} 2>&1 | sort"));
    assert_eq!(shown, "err 0\nerr 1\nout 0\nout 1\n");
    assert_eq!(tree.output("cat logs/1/rank.1/stdout logs/1/rank.0/stderr"), "out 1\nerr 0\n");
    assert_eq!(tree.output(&format!("mpirun --output-filename logs:nocopy {job}")), "");
}

#[test]
fn input_goes_to_any_rank_and_output_gets_labels() {
    let tree = tree();
    let job = "-n 1 sh -c 'echo out; echo err >&2'";
    assert_eq!(tree.output("echo x | mpirun -n 3 -l --stdin 1 cat"), "[1] x\n");
    assert_eq!(tree.output("echo x | { mpirun -n 3 -l --stdin none cat; cat; }"), "x\n");
    assert_eq!(tree.output(&format!("mpirun --merge-stderr-to-stdout {job}")), "out\nerr\n");
    let timed = tree.output(&format!("mpirun --output TAG,merge --timestamp-output {job} | tr 1-9 0"));
    assert_eq!(timed, "[0000-00-00T00:00:00.000Z] [0] out\n[0000-00-00T00:00:00.000Z] [0] err\n");
    assert_eq!(tree.output(&format!("mpirun --output file=100%r:nocopy {job}; cat 100%r.0")), "out\nerr\n");
    assert_eq!(tree.output(&format!("mpirun --output dir=d,nocopy {job}; cat d/1/rank.0/stderr")), "err\n");
}

#[test]
fn cores_can_be_listed_by_their_place() {
    let tree = tree();
    let report = |options: &str| tree.output(&format!("mpirun {options} --report-bindings true 2>&1"));
    write(&tree, "ranks", "rank 0=localhost slot=0");
    for options in ["--rankfile ranks", "--map-by pe-list=0:ordered", "--map-by PE-LIST=0"] {
        assert_eq!(report(options), report("-n 1 --bind-to core"), "{options}");
    }
}

#[test]
fn variables_the_search_path_and_the_process_id() {
    let tree = tree();
    let show = "-n 1 sh -c 'echo $PMI_RANK$A$B$C'";
    let shown = |script: String| tree.output(&format!("{script} | sort | xargs"));
    assert_eq!(shown(format!("mpirun -x A=a {show} : -x B=b {show} : {show}")), "0a 1ab 2a\n");
    assert_eq!(
        shown(format!("A=a B=b C=c mpirun -envnone -envlist B {show} : -envlist B {show}")),
        "0b 1abc\n"
    );
    assert_eq!(shown(format!("A=a B=b mpirun -genvnone -x A -genv C c {show} : {show}")), "0ac 1ac\n");
    assert_eq!(
        tree.output("mkdir own; cp /bin/echo own/true; mpirun -n 1 --path absent:own true own"),
        "own\n"
    );
    tree.output("mpirun --report-pid pid true & wait; [ $(cat pid) = $! ]");
}

/// Those of Hydra 5.0, Open MPI 4.1 and Open MPI 5.0.
#[test]
fn every_option_of_other_launchers_is_known() {
    let names = include_str!("options_of_others.txt").split_whitespace().collect::<Vec<_>>().join(" ");
    let script =
        format!("for name in {names}; do mpirun -$name; done 2>&1 | grep 'is not an option' | xargs");
    assert_eq!(tree().output(&script), "\n");
}

#[test]
fn manuals_and_completions_have_the_options() {
    let tree = tree();
    assert!(tree.output("tutti manual mpiexec").contains(r"\-N, \-ppn, \-\-npernode"));
    assert!(tree.output("tutti manual mpif90").contains("OMPI_FC"));
    let complete = |word: &str, previous: &str| {
        let script = format!(
            r#". <(tutti completion bash); _tutti mpirun {word} {previous}; echo "${{COMPREPLY[*]}}""#
        );
        tree.output(&format!("bash -c '{script}'"))
    };
    assert_eq!(complete("--report-b", "mpirun"), "--report-bindings\n");
    assert_eq!(complete("so", "--bind-to"), "socket\n");
    assert_eq!(complete("do", "tutti"), "doctor\n");
}

#[test]
fn open_mpis_size_is_set_only_for_a_command_that_reads_it() {
    let tree = tree();
    write(
        &tree,
        "show",
        "echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE",
    );
    for command in ["sh show", "sh -c \"$(cat show)\"", "-x OMPI_COMM_WORLD_SIZE= sh -c '. ./show'"] {
        assert_eq!(tree.output(&format!("mpirun -n 2 {command} | sort")), "0/2 0/2\n1/2 1/2\n", "{command}");
    }
    assert_eq!(tree.output("mpirun -n 1 sh -c '. ./show'"), "0/ 0/1\n");
}
