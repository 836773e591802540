//! The one table of the launcher's options. The parser, `--help`, the manual page and the completions all read it.

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Flag {
    Ranks,
    Export,
    Env,
    /// The names of the variables that ranks still inherit after `InheritNothing`, for all programs or for one.
    Inherit {
        is_global: bool,
    },
    InheritNothing {
        is_global: bool,
    },
    Directory,
    SearchPath,
    ConfigFile,
    Hosts,
    HostFile,
    RanksPerHost,
    RankFile,
    Universe,
    Launcher,
    Prefix,
    /// Stands for this variable of another launcher's.
    Variable(&'static str),
    /// One of Open MPI's, by name.
    Parameter,
    BindTo,
    MapBy,
    /// `--bind-to` with this part.
    BindToPart(&'static str),
    /// `--map-by` with this mapping.
    MapByPart(&'static str),
    /// `--map-by` with this qualifier.
    Qualifier(&'static str),
    RanksPerSocket,
    RanksPerPart,
    CoresPerRank,
    CpuList,
    ReportBindings,
    RankBy,
    HardwareThreads,
    Display,
    /// `--display` with this item.
    DisplayItem(&'static str),
    ExitStatuses,
    Quiet,
    Input,
    Output,
    /// `--output` with this directive.
    Directive(&'static str),
    LinePrefix,
    ReportPid,
    OutputDirectory,
    /// The file for this stream: 0 is standard output, and 1 standard error.
    OutputFile(usize),
    GlobalEnv,
    Timeout,
    Record,
    Replay,
    Explore,
    FaultTolerance,
    /// Turns this setting on.
    Switch(&'static str),
    /// Gives this setting a value.
    Setting(&'static str),
    Help,
    Version,
    /// Asks for what Tutti does anyway, or tunes another MPI. It takes this many values.
    Needless(usize),
    /// Asks for what the job can do without. It takes this many values, and the row's meaning says what to use instead.
    Unheeded(usize),
    /// Asks for what Tutti does not do. The row's meaning says what to do instead.
    Refused,
}

impl Flag {
    pub fn is_for_placement(self) -> bool {
        use Flag::*;
        matches!(
            self,
            BindTo
                | BindToPart(_)
                | MapBy
                | MapByPart(_)
                | RanksPerSocket
                | RanksPerPart
                | CoresPerRank
                | CpuList
                | ReportBindings
                | RankBy
                | HardwareThreads
                | Display
        )
    }
}

pub struct Row {
    /// Each spelling with its usual dashes. `--help` shows the first two.
    pub names: &'static [&'static str],
    /// What follows the option, as help shows it.
    pub values: &'static str,
    pub meaning: &'static str,
    pub flag: Flag,
}

pub struct Section {
    pub title: &'static str,
    pub rows: &'static [Row],
}

macro_rules! sections {
    ($($title:literal { $($($name:literal)+, $values:literal, $meaning:literal => $flag:expr;)+ })+) => {
        &[$(Section {
            title: $title,
            rows: &[$(Row { names: &[$($name),+], values: $values, meaning: $meaning, flag: $flag }),+],
        }),+]
    };
}

pub const USAGE: &str = "[OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...";

pub const SECTIONS: &[Section] = sections! {
    "For the program that follows" {
        "-n" "-np" "-c", "N", "start N ranks; the default is one a core or slot" => Flag::Ranks;
        "-x" "--set-env", "NAME=VALUE", "set a variable; before the first program, for all" => Flag::Export;
        "-env", "NAME VALUE", "set an environment variable" => Flag::Env;
        "-envnone", "", "inherit only the variables of a login" => Flag::InheritNothing { is_global: false };
        "-envlist", "NAME,...", "inherit these in spite of -envnone" => Flag::Inherit { is_global: false };
        "-wdir" "-wd", "DIRECTORY", "start in this directory" => Flag::Directory;
        "--path", "DIRECTORY", "look here for the program first" => Flag::SearchPath;
    }
    "Hosts" {
        "-H" "--host" "-hosts" "-hostlist" "-machine" "-machines" "-machinelist", "HOST[:N],...", "run on these hosts, with N slots each" => Flag::Hosts;
        "-f" "--hostfile" "--machinefile" "--default-hostfile", "FILE", "read the hosts from a file" => Flag::HostFile;
        "-N" "-ppn" "--npernode" "-perhost", "N", "start N ranks on each host" => Flag::RanksPerHost;
        "--nolocal" "-skip-launch-node", "", "start no rank on this host" => Flag::Qualifier("nolocal");
        "--nooversubscribe", "", "refuse more ranks than a host has slots" => Flag::Qualifier("nooversubscribe");
        "-usize", "N", "the value of MPI_UNIVERSE_SIZE" => Flag::Universe;
        "-launcher" "-bootstrap", "NAME", "reach the hosts by ssh, rsh, slurm, lsf or sge" => Flag::Launcher;
        "-launcher-exec" "-bootstrap-exec", "COMMAND", "run this in place of ssh" => Flag::Variable("HYDRA_LAUNCHER_EXEC");
        "--prefix", "DIRECTORY", "where Tutti is on the other hosts" => Flag::Prefix;
        "--mca" "--gmca" "--omca" "--gomca" "--prtemca" "--pmixmca", "NAME VALUE",
            "plm_rsh_agent and plm_rsh_args count, and no other" => Flag::Parameter;
    }
    "Placement" {
        "--bind-to" "--bindto" "-binding", "PART", "bind each rank to a core, socket or other part" => Flag::BindTo;
        "--map-by" "--mapby", "PART", "deal the ranks out to parts; also ppr:N:PART" => Flag::MapBy;
        "--rank-by" "--rankby", "ORDER", "number the ranks by node, slot or core" => Flag::RankBy;
        "-rf" "--rankfile", "FILE", "read the host and the cores of each rank" => Flag::RankFile;
        "--cpus-per-rank" "--cpus-per-proc", "N", "bind each rank to N cores" => Flag::CoresPerRank;
        "--use-hwthread-cpus", "", "count hardware threads as cores there" => Flag::HardwareThreads;
        "--cpu-set" "--cpu-list", "LIST", "use only these processors, such as 0-3,8" => Flag::CpuList;
        "--report-bindings", "", "show the processors of each rank" => Flag::ReportBindings;
        "--display-map" "--display-devel-map" "--display-diffable-map", "", "show the ranks of each host" => Flag::DisplayItem("map");
        "--display-allocation" "--display-devel-allocation", "", "show the slots of each host" => Flag::DisplayItem("allocation");
        "--display", "LIST", "any of those three: bindings, map, allocation" => Flag::Display;
    }
    "Input and output" {
        "--stdin", "RANK", "give the input to this rank, or to none" => Flag::Input;
        "-l" "--tag-output" "-prepend-rank", "", "put the rank before each line" => Flag::Directive("tag");
        "-prepend-pattern", "TEXT", "put this before each line; %r is the rank" => Flag::LinePrefix;
        "--timestamp-output", "", "put the time before each line" => Flag::Directive("timestamp");
        "--merge-stderr-to-stdout", "", "send standard error to standard output" => Flag::Directive("merge");
        "--output", "LIST", "tag, timestamp, merge, dir=NAME or file=NAME" => Flag::Output;
        "--output-filename" "--output-directory", "DIRECTORY", "copy the output to files, two for each rank" => Flag::OutputDirectory;
        "-outfile-pattern" "-outfile", "FILE", "write standard output here; %r is the rank" => Flag::OutputFile(0);
        "-errfile-pattern" "-errfile", "FILE", "write standard error here" => Flag::OutputFile(1);
    }
    "For the whole job" {
        "-genv", "NAME VALUE", "set an environment variable" => Flag::GlobalEnv;
        "-genvnone", "", "-envnone for all programs" => Flag::InheritNothing { is_global: true };
        "-genvlist", "NAME,...", "-envlist for all programs" => Flag::Inherit { is_global: true };
        "--report-pid", "FILE", "write the process id of mpirun; - is the output" => Flag::ReportPid;
        "-print-all-exitcodes", "", "show the exit status of each rank" => Flag::ExitStatuses;
        "-q" "--quiet", "", "do not warn of options that have no effect" => Flag::Quiet;
        "-configfile" "--app", "FILE", "read options and programs from a file" => Flag::ConfigFile;
        "--check", "", "look for more mistakes, and fail if there are any" => Flag::Switch("TUTTI_CHECK");
        "--suppress", "FILE", "with --check, leave out the reports that it lists" => Flag::Setting("TUTTI_SUPPRESS");
        "--write-suppressions", "FILE", "with --check, add each report to such a file"
            => Flag::Setting("TUTTI_WRITE_SUPPRESSIONS");
        "--profile", "", "say where the time went, and write a page on it" => Flag::Switch("TUTTI_PROFILE");
        "--trace", "FILE", "write a timeline that Perfetto opens" => Flag::Setting("TUTTI_TRACE");
        "--with-ft", "ulfm", "go on when ranks die" => Flag::FaultTolerance;
        "-disable-auto-cleanup" "--enable-recovery", "", "the same" => Flag::Switch("TUTTI_FAULT_TOLERANCE");
        "--timeout", "SECONDS", "end the job after this long, and say where the ranks are" => Flag::Timeout;
        "--get-stack-traces", "", "give whole stacks then, and in every other report" => Flag::Switch("TUTTI_STACKS");
        "--hold", "", "keep the ranks of a failed job waiting for a debugger" => Flag::Switch("TUTTI_HOLD");
        "-initial-errhandler" "-mpi-initial-errhandler", "NAME", "start with this error handler"
            => Flag::Setting("TUTTI_INITIAL_ERRHANDLER");
        "-memory-alloc-kinds" "-mpi-memory-alloc-kinds", "LIST", "ask for these memory allocation kinds"
            => Flag::Setting("TUTTI_MEMORY_ALLOC_KINDS");
        "-V" "--version" "-info", "", "show the version" => Flag::Version;
        "-h" "--help", "", "show this help" => Flag::Help;
    }
    "Bugs that come and go" {
        "--record", "FILE", "note each choice that MPI leaves open" => Flag::Record;
        "--replay", "FILE", "make the recorded choices again" => Flag::Replay;
        "--explore", "N", "try other choices in up to N runs, until one fails" => Flag::Explore;
    }
    "Open MPI's older spellings" {
        "--bind-to-core", "", "the same as --bind-to core" => Flag::BindToPart("core");
        "--bind-to-socket", "", "the same as --bind-to socket" => Flag::BindToPart("socket");
        "--bycore", "", "the same as --map-by core" => Flag::MapByPart("core");
        "--byslot", "", "the same as --map-by slot" => Flag::MapByPart("slot");
        "--bynode", "", "the same as --map-by node" => Flag::MapByPart("node");
        "--pernode", "", "the same as --map-by ppr:1:node" => Flag::MapByPart("ppr:1:node");
        "--npersocket", "N", "the same as --map-by ppr:N:socket" => Flag::RanksPerSocket;
        "--ppr", "N:PART", "the same as --map-by ppr:N:PART" => Flag::RanksPerPart;
    }
    "Accepted, and needless" {
        "--oversubscribe" "--allow-run-as-root" "-envall" "-genvall"
            "--enable-orterun-prefix-by-default" "--noprefix" "-disable-x" "-localonly" "--fwd-environment"
            "--no-app-prefix" "--disable-recovery" "-enable-auto-cleanup" "--hetero-nodes" "-hybrid-hosts",
            "", "nothing here needs to be allowed or passed on" => Flag::Needless(0);
        "--report-state-on-timeout", "", "a job that runs out of time always says where its ranks are" => Flag::Needless(0);
        "--do-not-resolve" "--novm" "--use-regexp" "--fwd-mpirun-port" "--enable-instant-on-support" "-pmi-port"
            "-disable-hostname-propagation" "-enable-hostname-propagation", "", "these concern how another launcher starts" => Flag::Needless(0);
        "--personality" "--tmpdir" "--app-pmix-prefix" "-demux" "-topolib" "-localhost",
            "VALUE", "these concern the workings of another launcher" => Flag::Needless(1);
        "-nameserver" "--ompi-server", "ADDRESS", "published names need no server" => Flag::Needless(1);
    }
    "Accepted with a warning, and without effect" {
        "-v" "--verbose" "-d" "-debug" "--debug-devel" "--debug-daemons" "--debug-daemons-file" "--leave-session-attached"
            "--show-progress" "--no-aggregate-help" "--parsable" "--parseable",
            "", "use --display-map, --report-bindings or `tutti status`" => Flag::Unheeded(0);
        "--display-comm" "--display-comm-finalize", "", "`tutti info` shows the transports" => Flag::Unheeded(0);
        "--tune" "--am" "--amca", "FILE", "use -x, or -configfile" => Flag::Unheeded(1);
        "-rmk" "--max-vm-size", "VALUE", "the batch system is found, and -H names other hosts" => Flag::Unheeded(1);
        "-iface", "NAME", "TUTTI_INTERFACES names the interfaces and cards to use" => Flag::Unheeded(1);
        "--gpu-support", "VALUE", "use TUTTI_GPU" => Flag::Unheeded(1);
    }
    "Refused" {
        "--max-restarts" "--continuous", "", "no rank is started again, but with --with-ft ulfm the others go on" => Flag::Refused;
        "--dvm" "--hnp" "--report-uri" "--report-events", "", "no daemon outlasts a job, so give each its own mpirun" => Flag::Refused;
        "-s" "--preload-binary" "--preload-files", "", "put the files where every host sees them" => Flag::Refused;
        "--set-cwd-to-session-dir", "", "use -wdir" => Flag::Refused;
        "--launch-agent", "", "use --prefix, or -launcher-exec" => Flag::Refused;
        "-enable-x", "", "X is not forwarded, so name a display with -x DISPLAY=HOST:0" => Flag::Refused;
        "--xterm", "", "run `xterm -e PROGRAM` as the program of those ranks" => Flag::Refused;
        "--tv" "--debugger" "--stop-on-exec" "--stop-in-init" "--stop-in-app", "",
            "start mpirun from a debugger that knows MPIR, or run gdb as the program" => Flag::Refused;
        "--output-proctable", "", "use `tutti status`, or --report-bindings" => Flag::Refused;
        "--display-topo", "", "use --report-bindings" => Flag::Refused;
        "--do-not-launch", "", "run `true` as the program, with --report-bindings" => Flag::Refused;
        "--xml" "--xml-file", "", "use -prepend-pattern, or -outfile-pattern" => Flag::Refused;
        "-output-from", "", "use -outfile-pattern out.%r, and read the files of those ranks" => Flag::Refused;
        "--stream-buffering", "", "run `stdbuf -o0 PROGRAM` as the program" => Flag::Refused;
        "--unset-env" "--prepend-env" "--append-env", "", "use -x, or run `env` as the program" => Flag::Refused;
        "--index-argv-by-rank", "", "read PMI_RANK in a script that starts the program" => Flag::Refused;
        "-g" "-gpus-per-proc" "-gpu-subdevs-per-proc", "",
            "set CUDA_VISIBLE_DEVICES from MPI_LOCALRANKID in a script that starts the program" => Flag::Refused;
        "-membind", "", "run `numactl PROGRAM` as the program" => Flag::Refused;
        "-rankmap" "-order-nodes" "--cartofile" "--cf", "", "use --rankfile, or name the hosts in order with -H" => Flag::Refused;
        "--forward-signals", "", "SIGUSR1, SIGUSR2, SIGALRM and the signals that end a job are always passed on" => Flag::Refused;
        "--report-child-jobs-separately", "", "a spawned job that fails always fails its parent, so let it exit with 0" => Flag::Refused;
        "--spawn-timeout", "", "use --timeout, or TUTTI_SILENCE_SECONDS" => Flag::Refused;
        "--pset", "", "the ranks of each program are the process set tutti://APP" => Flag::Refused;
        "--runtime-options" "--rtos", "", "use the single options, such as --timeout" => Flag::Refused;
        "-soft" "-arch" "-file", "", "use -n, -H and -configfile" => Flag::Refused;
    }
};

fn all_rows() -> impl Iterator<Item = &'static Row> {
    SECTIONS.iter().flat_map(|section| section.rows)
}

/// Those that are accepted.
pub fn rows() -> impl Iterator<Item = &'static Row> {
    all_rows().filter(|row| row.flag != Flag::Refused)
}

pub fn help(command: &str) -> String {
    let mut text = format!("Usage: {command} {USAGE}\n");
    let is_shown = |section: &&Section| {
        !matches!(
            section.rows[0].flag,
            Flag::Needless(_) | Flag::Unheeded(_) | Flag::BindToPart(_) | Flag::Refused
        )
    };
    for section in SECTIONS.iter().filter(is_shown) {
        text += &format!("\n{}:\n", section.title);
        for row in section.rows {
            // A variant of the first spelling would only widen the column.
            let second = row.names.get(1).filter(|second| second.len() + row.names[0].len() < 20);
            let names = second.map_or(row.names[0].into(), |second| format!("{}, {second}", row.names[0]));
            text += &format!("  {:<28} {}\n", format!("{names} {}", row.values), row.meaning);
        }
    }
    text + "\nRanks inherit the whole environment. `man mpirun` has every spelling."
}

/// The row that `option` spells, with one dash or two.
pub fn look_up(option: &str) -> Result<&'static Row> {
    let name = option.strip_prefix("--").unwrap_or(&option[1..]);
    let bare = |row: &Row| row.names.iter().map(|name| name.trim_start_matches('-'));
    match all_rows().find(|row| bare(row).any(|known| known == name)) {
        Some(Row { flag: Flag::Refused, meaning, .. }) => {
            return Err(Error::usage(format!("{option} is not supported; {meaning}")));
        }
        Some(row) => return Ok(row),
        None => {}
    }
    let count = name.trim_start_matches(['n', 'p']);
    let advice = match tutti_job::closest(name, rows().flat_map(bare)) {
        _ if count.parse::<usize>().is_ok() => format!("did you mean -n {count}?"),
        Some(meant) => format!("did you mean {}{meant}?", &option[..option.len() - name.len()]),
        None => "--help lists the options".into(),
    };
    Err(Error::usage(format!("{option} is not an option; {advice}")))
}
