//! The launcher's command line, in Open MPI's spelling and in Hydra's.
//!
//! Long options take one dash or two, some take two values, and `:` starts a new program,
//! which is more than the argument-parsing crates can say.

use super::bootstrap::BootstrapOptions;
use super::display::Display;
use super::files::{Output, Redirection};
use super::flags::{self, Flag, Row};
use super::host_mapping::{HostMapper, Numbering, RankMap, Share};
use super::hosts::{self, HostEntry};
use super::lists;
use super::parent::Parent;
use super::placement::{self, Placement};
use super::program::Variable;
use super::rank_streams::Reader;
use super::rankfile::{self, Pinning};
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tutti_job::spawn::App;
use tutti_job::{JobSpec, MOST_RANKS, Settings};

const UNIVERSE_SETTING: &str = "TUTTI_UNIVERSE_SIZE";
/// Hydra's default for `-usize`.
const UNIVERSE_VARIABLE: &str = "MPIEXEC_UNIVERSE_SIZE";

#[derive(Default)]
pub struct Options {
    /// A lone program has 0 ranks if the host mapping is to decide.
    pub groups: Vec<App>,
    pub variables: Vec<Variable>,
    pub mapper: HostMapper,
    pub bootstrap_options: BootstrapOptions,
    pub placement: Placement,
    /// The options that have made the placement, for other hosts to read in the light of their own processors.
    pub placement_words: Vec<OsString>,
    pub pinning: Pinning,
    pub reader: Reader,
    pub output: Output,
    pub pid_file: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub repetition: Repetition,
    pub display: Display,
    /// Of the options that have no effect.
    pub warnings: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Repetition {
    pub record: Option<PathBuf>,
    pub replay: Option<PathBuf>,
    /// The most runs.
    pub explore: Option<usize>,
}

impl Options {
    /// Those of the first program.
    pub fn settings(&self) -> Result<Settings> {
        let given = self.variables.iter().chain(&self.groups[0].variables).cloned();
        // Only the last value of a name reaches the ranks.
        Settings::from_variables(BTreeMap::from_iter(std::env::vars_os().chain(given))).map_err(Error::usage)
    }

    pub fn job_spec(&self, rank_map: &RankMap, parent: Option<&Parent>) -> Result<JobSpec> {
        if rank_map.ranks() > MOST_RANKS {
            return Err(Error::usage(format!(
                "a job cannot have {} ranks, only {MOST_RANKS}",
                rank_map.ranks()
            )));
        }
        if let Some(reader) = self.reader.0.filter(|&reader| reader >= rank_map.ranks()) {
            return Err(Error::usage(format!(
                "--stdin is {reader}, but the last rank is {}",
                rank_map.ranks() - 1
            )));
        }
        let used = rank_map.hosts();
        let number = |host| used.binary_search(&host).expect("it has a rank") as u32;
        let ranks = |group: &App| if group.ranks == 0 { rank_map.ranks() } else { group.ranks };
        let apps =
            self.groups.iter().zip(0..).flat_map(|(group, app)| std::iter::repeat_n(app, ranks(group)));
        let job_spec = JobSpec {
            host_names: used.iter().map(|&host| self.mapper.hosts[host].name.clone()).collect(),
            hosts: rank_map.places().map(number).collect(),
            ..JobSpec::new(apps.collect())?
        };
        Ok(parent.iter().fold(job_spec, |job_spec, parent| parent.adopt(job_spec)))
    }
}

pub enum Request {
    Help,
    Version,
    Launch(Box<Options>),
}

fn split_at_equals(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

/// A time limit. Zero and less mean none, as they do for Hydra.
fn time_limit(source: &str, text: &OsStr) -> Result<Option<Duration>> {
    match text.to_str().and_then(|text| text.parse::<f64>().ok()) {
        Some(seconds) if seconds > 0.0 => Ok(Some(Duration::from_secs_f64(seconds.min(u32::MAX.into())))),
        Some(seconds) if seconds <= 0.0 => Ok(None),
        _ => Err(Error::usage(format!("{source} is {text:?}, but must be a number of seconds"))),
    }
}

/// The values of one option: what follows its `=`, and then the next words.
struct Values<'a, 'b> {
    option: &'b str,
    attached: Option<&'a OsStr>,
    rest: &'b mut &'a [OsString],
}

impl<'a> Values<'a, '_> {
    fn next(&mut self, what: &str) -> Result<&'a OsStr> {
        let value = self.attached.take().or_else(|| self.rest.split_off_first().map(OsString::as_os_str));
        value.ok_or_else(|| Error::usage(format!("{} needs {what}", self.option)))
    }

    fn text(&mut self, what: &str) -> Result<String> {
        Ok(self.next(what)?.to_string_lossy().into())
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.next("a value").map(drop))
    }

    fn count(&mut self, things: &str) -> Result<usize> {
        let text = self.next(&format!("a number of {things}"))?;
        lists::count(self.option, &text.to_string_lossy(), things)
    }

    /// Hands the next value to `take`, and names the option in an error.
    fn parse(&mut self, what: &str, take: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        take(&self.next(what)?.to_string_lossy()).map_err(|error| error.within(self.option))
    }

    /// `NAME=VALUE`, or `NAME` and then `VALUE`.
    fn variable(&mut self) -> Result<Variable> {
        let word = self.next("a variable's name")?;
        let (name, value) = match split_at_equals(word) {
            Some(pair) => pair,
            None => (word, self.next(&format!("a value for {}", word.display()))?),
        };
        if name.is_empty() {
            return Err(Error::usage(format!("{} needs a variable's name", self.option)));
        }
        Ok((name.into(), value.into()))
    }
}

/// The mappings that have a line for each rank.
#[derive(Clone, Copy, PartialEq)]
enum Sequence {
    OfHosts,
    OfCores,
}

/// A list alone changes nothing, since Hydra's ranks too keep the environment of their host.
#[derive(Default)]
struct Inheritance {
    is_limited: bool,
    names: Vec<OsString>,
}

/// `None` is as many as there are slots.
fn universe(source: &str, text: &str) -> Result<Option<usize>> {
    let is_word = ["system", "infinite"].contains(&&*text.to_lowercase());
    (!is_word).then(|| lists::count(source, text, "processes")).transpose()
}

#[derive(Default)]
struct Parser {
    options: Options,
    /// The group whose program is yet to come.
    group: App,
    /// By the group that each was given for.
    host_lists: BTreeMap<usize, Vec<HostEntry>>,
    hostfile: Option<PathBuf>,
    ranks_per_host: Option<usize>,
    /// With the file of `--map-by`, if that names one.
    sequence: Option<(Sequence, Option<PathBuf>)>,
    /// How many cores `--map-by pe-list` names.
    listed_cores: Option<usize>,
    spares_this_host: bool,
    universe: Option<usize>,
    /// For the group whose program is yet to come.
    search_path: Option<OsString>,
    inheritance: Inheritance,
    global_inheritance: Inheritance,
    is_in_file: bool,
    is_quiet: bool,
    /// What is asked for in place of a job.
    query: Option<Request>,
}

pub fn parse(words: &[OsString]) -> Result<Request> {
    let mut parser = Parser::default();
    if let Some(text) = std::env::var_os("MPIEXEC_TIMEOUT").filter(|text| !text.is_empty()) {
        parser.options.timeout = time_limit("MPIEXEC_TIMEOUT", &text)?;
    }
    if let Some(text) = std::env::var(UNIVERSE_VARIABLE).ok().filter(|text| !text.is_empty()) {
        parser.universe = universe(UNIVERSE_VARIABLE, &text)?;
    }
    parser.take_words(words)?;
    parser.query.take().map_or_else(|| parser.finish(), Ok)
}

/// Reads [`Options::placement_words`].
pub fn placement_of(words: &[OsString]) -> Result<Placement> {
    let mut parser = Parser::default();
    parser.take_words(words).map(|()| parser.options.placement)
}

fn no_program() -> Error {
    Error::usage("no program to run; try `mpirun -n 4 ./program`, or --help")
}

impl Parser {
    /// Takes a command line, or one line of a file. Options at its end are for the next program.
    fn take_words(&mut self, mut rest: &[OsString]) -> Result<()> {
        let mut follows_colon = false;
        loop {
            let groups = self.options.groups.len();
            while let Some(word) = rest.first().filter(|word| word.as_bytes().starts_with(b"-")) {
                let before = rest;
                rest = &rest[1..];
                if word == "--" {
                    break;
                }
                let (option, attached) = split_at_equals(word).map_or((&**word, None), |(a, b)| (a, Some(b)));
                let option = &option.to_string_lossy();
                let row = flags::look_up(option)?;
                self.take_option(row, Values { option, attached, rest: &mut rest })?;
                if row.flag.is_for_placement() {
                    self.options.placement_words.extend_from_slice(&before[..before.len() - rest.len()]);
                }
                if self.query.is_some() {
                    return Ok(());
                }
            }
            let command;
            (command, rest) = rest.split_at(rest.iter().position(|word| word == ":").unwrap_or(rest.len()));
            let is_last = rest.split_off_first().is_none();
            if !command.is_empty() {
                self.add_group(command.into());
            }
            // A line of a file may end in the colon that its end stands for.
            if self.options.groups.len() == groups && (!is_last || follows_colon && !self.is_in_file) {
                return Err(no_program());
            }
            if is_last {
                return Ok(());
            }
            follows_colon = true;
        }
    }

    fn add_group(&mut self, mut command: Vec<OsString>) {
        let search_path = self.search_path.take().filter(|_| !command[0].as_bytes().starts_with(b"/"));
        let mut candidates =
            search_path.iter().flat_map(std::env::split_paths).map(|it| it.join(&command[0]));
        if let Some(found) = candidates.find(|it| it.is_file()).and_then(|it| std::path::absolute(it).ok()) {
            command[0] = found.into();
        }
        let (own, global) = (std::mem::take(&mut self.inheritance), &self.global_inheritance);
        let inherited =
            (own.is_limited || global.is_limited).then(|| [&own.names[..], &global.names].concat());
        self.options.groups.push(App { command, inherited, ..std::mem::take(&mut self.group) });
    }

    fn inheritance(&mut self, is_global: bool) -> &mut Inheritance {
        if is_global { &mut self.global_inheritance } else { &mut self.inheritance }
    }

    /// Takes what concerns the hosts, and leaves the rest to the placement.
    fn map_by(&mut self, mapping: &str) -> Result<()> {
        let (mut rest, mut file, mut sequence) = (Vec::new(), None, None);
        let is_ordered = mapping.split(':').any(|word| word.eq_ignore_ascii_case("ordered"));
        for word in mapping.split(':') {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            match &*name.to_lowercase() {
                "seq" => sequence = Some(Sequence::OfHosts),
                "rankfile" => sequence = Some(Sequence::OfCores),
                "file" => file = Some(value.into()),
                "pe-list" => {
                    let (pinning, cores) = Pinning::of_list(value, is_ordered)?;
                    (self.options.pinning, self.listed_cores) = (pinning, Some(cores));
                }
                name if self.qualify(name) => {}
                _ => {
                    rest.push(word);
                    continue;
                }
            }
            // What follows is a qualifier.
            rest.extend(rest.is_empty().then_some(""));
        }
        if sequence.is_some() || file.is_some() {
            self.sequence =
                Some((sequence.ok_or_else(|| Error::usage("file= needs seq or rankfile"))?, file));
        }
        self.options.mapper.is_cyclic = mapping.to_lowercase().starts_with("node");
        self.options.placement.map_by(&rest.join(":"))
    }

    fn warn(&mut self, option: impl std::fmt::Display, advice: &str) {
        self.options.warnings.push(format!("{option} has no effect; {advice}"));
    }

    fn rank_by(&mut self, option: &str, order: &str) {
        let (numbering, fills_domains) = match order {
            "node" => (Numbering::InTurn, false),
            "slot" => (Numbering::HostByHost, false),
            "core" | "hwthread" | "fill" => (Numbering::HostByHost, true),
            _ => return self.warn(format_args!("{option} {order}"), "use node, slot or core, or --rankfile"),
        };
        (self.options.mapper.numbering, self.options.placement.fills_domains) =
            (Some(numbering), fills_domains);
    }

    fn display(&mut self, option: &str, item: &str) {
        match item {
            "map" | "map-devel" => self.options.display.map = true,
            "alloc" | "allocation" => self.options.display.slots = true,
            "bind" | "bindings" => self.options.placement.is_reported = true,
            _ => self.warn(format_args!("{option} {item}"), "use map, allocation or bindings"),
        }
    }

    /// Tells whether it is a qualifier that concerns the hosts.
    fn qualify(&mut self, qualifier: &str) -> bool {
        match qualifier {
            "nolocal" => self.spares_this_host = true,
            "nooversubscribe" => self.options.mapper.is_strict = true,
            _ => return false,
        }
        true
    }

    fn take_option(&mut self, row: &Row, mut values: Values) -> Result<()> {
        let (option, options, group) = (values.option, &mut self.options, &mut self.group);
        match row.flag {
            Flag::Ranks => group.ranks = values.count("ranks")?,
            Flag::Export => {
                // A name alone asks for the launcher's value, which ranks inherit unless they are to inherit nothing.
                let (word, is_global) =
                    (values.next("NAME=VALUE")?, options.groups.is_empty() && !self.is_in_file);
                if word.as_bytes().contains(&b'=') {
                    values.attached = Some(word);
                    if is_global { &mut options.variables } else { &mut group.variables }
                        .push(values.variable()?);
                } else {
                    self.inheritance(is_global).names.push(word.into());
                }
            }
            Flag::Env => group.variables.push(values.variable()?),
            Flag::GlobalEnv => options.variables.push(values.variable()?),
            Flag::Inherit { is_global } => {
                let names = values.text("a list of variables")?;
                self.inheritance(is_global).names.extend(names.split(',').map(|name| name.trim().into()));
            }
            Flag::InheritNothing { is_global } => self.inheritance(is_global).is_limited = true,
            Flag::SearchPath => self.search_path = Some(values.next("a directory")?.into()),
            Flag::RankFile => self.sequence = Some((Sequence::OfCores, Some(values.next("a file")?.into()))),
            Flag::Universe => self.universe = universe(option, &values.text("a number of processes")?)?,
            Flag::Qualifier(qualifier) => _ = self.qualify(qualifier),
            Flag::Directory => group.directory = Some(values.next("a directory")?.into()),
            Flag::ConfigFile => self.take_file(values.next("a file")?.as_ref())?,
            Flag::Hosts => values.parse("a list of hosts", |list| {
                hosts::in_list(list)
                    .map(|list| self.host_lists.entry(options.groups.len()).or_default().extend(list))
            })?,
            Flag::HostFile => self.hostfile = Some(values.next("a file")?.into()),
            Flag::RanksPerHost => self.ranks_per_host = Some(values.count("ranks")?),
            Flag::BindTo => values.parse("a part, such as core", |text| options.placement.bind_to(text))?,
            Flag::MapBy => values.parse("a part, such as socket", |text| self.map_by(text))?,
            Flag::Launcher => options.bootstrap_options.launcher = Some(values.text("a name, such as ssh")?),
            Flag::Prefix => options.bootstrap_options.prefix = Some(values.next("a directory")?.into()),
            Flag::Variable(name) => {
                _ = options.bootstrap_options.variables.insert(name.into(), values.text("a value")?)
            }
            Flag::Parameter => {
                let (name, value) = (values.text("a name and a value")?, values.text("a name and a value")?);
                for family in ["OMPI", "PRTE"] {
                    options.bootstrap_options.variables.insert(format!("{family}_MCA_{name}"), value.clone());
                }
            }
            Flag::BindToPart(part) => options.placement.bind_to(part)?,
            Flag::MapByPart(mapping) => self.map_by(mapping)?,
            Flag::RanksPerPart => values.parse("N:PART", |text| self.map_by(&format!("ppr:{text}")))?,
            Flag::RanksPerSocket => self.map_by(&format!("ppr:{}:socket", values.count("ranks")?))?,
            Flag::CoresPerRank => options.placement.cpus_per_rank = Some(values.count("cores")?),
            Flag::CpuList => values
                .parse("a list of processors", |list| placement::confine_to(&placement::allowed_of(list)?))?,
            Flag::ReportBindings => options.placement.is_reported = true,
            Flag::RankBy => self.rank_by(option, &values.text("node, slot or core")?.to_lowercase()),
            Flag::HardwareThreads => options.placement.counts_hardware_threads = true,
            Flag::Display => {
                let items = values.text("a list, such as map")?.to_lowercase();
                items.split([',', ':']).for_each(|item| self.display(option, item));
            }
            Flag::DisplayItem(item) => self.display(option, item),
            Flag::ExitStatuses => options.display.statuses = true,
            Flag::Quiet => self.is_quiet = true,
            Flag::Input => {
                let text = values.text("a rank")?.to_lowercase();
                let bad = |_| {
                    Error::usage(format!(
                        "{option} is {text:?}, but must be one rank or none; the others can get a broadcast"
                    ))
                };
                options.reader = Reader((text != "none").then(|| text.parse().map_err(bad)).transpose()?);
            }
            Flag::Output => {
                for directive in values.next("a list, such as tag")?.as_bytes().split(|&byte| byte == b',') {
                    options.output.direct(directive).ok_or_else(|| {
                        let directive = OsStr::from_bytes(directive);
                        Error::usage(format!(
                            "{option} has {directive:?}; use tag, timestamp, merge, dir=NAME or file=NAME"
                        ))
                    })?;
                }
            }
            Flag::Directive(directive) => _ = options.output.direct(directive.as_bytes()),
            Flag::LinePrefix => options.output.prefix = Some(values.next("a pattern")?.into()),
            Flag::ReportPid => options.pid_file = Some(values.next("a file")?.into()),
            Flag::OutputDirectory => {
                options.output.redirections = Redirection::to_tree(values.next("a directory")?).map(Some)
            }
            Flag::OutputFile(stream) => {
                options.output.redirections[stream] = Some(Redirection::to_pattern(values.next("a file")?))
            }
            Flag::Timeout => options.timeout = time_limit(option, values.next("a number of seconds")?)?,
            Flag::Record => options.repetition.record = Some(values.next("a file")?.into()),
            Flag::Replay => options.repetition.replay = Some(values.next("a file")?.into()),
            Flag::Explore => options.repetition.explore = Some(values.count("runs")?),
            Flag::FaultTolerance => {
                let value = match &*values.text("ulfm or no")?.to_lowercase() {
                    "ulfm" | "mpi" | "yes" | "true" | "1" => "on",
                    "no" | "false" | "0" => "off",
                    other => {
                        return Err(Error::usage(format!("{option} takes ulfm or no, and not {other:?}")));
                    }
                };
                options.variables.push(("TUTTI_FAULT_TOLERANCE".into(), value.into()))
            }
            Flag::Switch(name) => options.variables.push((name.into(), "on".into())),
            Flag::Setting(name) => options.variables.push((name.into(), values.next("a value")?.into())),
            Flag::Help => self.query = Some(Request::Help),
            Flag::Version => self.query = Some(Request::Version),
            Flag::Refused => unreachable!("looking it up fails"),
            Flag::Needless(count) => values.skip(count)?,
            Flag::Unheeded(count) => values.skip(count).map(|()| self.warn(option, row.meaning))?,
        }
        values.attached.map_or(Ok(()), |_| Err(Error::usage(format!("{option} takes no value"))))
    }

    /// Each line holds what would stand between two colons, quoted as for a shell.
    fn take_file(&mut self, path: &Path) -> Result<()> {
        if std::mem::replace(&mut self.is_in_file, true) {
            return Err(Error::usage("one configuration file cannot name another"));
        }
        lists::read_lines(path, |line| {
            let words = shlex::split(line).filter(|_| !line.contains('\0'));
            let words =
                words.ok_or_else(|| Error::usage("it has an open quote, a backslash at its end or a NUL"))?;
            self.take_words(&words.into_iter().map(OsString::from).collect::<Vec<_>>())
        })?;
        self.is_in_file = false;
        Ok(())
    }

    fn finish(self) -> Result<Request> {
        let Self { mut options, host_lists, mut hostfile, ranks_per_host, sequence, .. } = self;
        if options.groups.is_empty() {
            return Err(no_program());
        }
        if self.group != App::default() {
            return Err(Error::usage(
                "no program follows the last -n, -x, -env or -wdir; -genv is for all programs",
            ));
        }
        if sequence.is_some() && options.mapper.numbering.take().is_some() {
            options.warnings.push("--rank-by has no effect; the file's lines number the ranks".into());
        }
        options.warnings.retain(|_| !self.is_quiet);
        if options.groups.len() > 1 {
            options.groups.iter_mut().for_each(|group| group.ranks = group.ranks.max(1));
        }
        let Options { groups, mapper, placement, pinning, variables, .. } = &mut options;
        let ranks_per_host = ranks_per_host.or(self.listed_cores.filter(|_| groups[0].ranks == 0));
        if let Some((Sequence::OfHosts, Some(file))) = &sequence {
            hostfile = Some(file.clone());
        }
        mapper.cpus_per_rank = placement.cpus_per_rank;
        mapper.share = match placement.ranks()? {
            Some(_) => Share::Capacity,
            None => ranks_per_host.map_or(Share::Slots, Share::Fixed),
        };
        // A list picks from a hostfile, and so comes first. It holds up to the next program that has one.
        let mut ends: Vec<_> = host_lists.keys().skip(1).map(|&end| end.min(groups.len())).collect();
        ends.push(groups.len());
        let mut lists: Vec<_> = match hostfile {
            _ if !host_lists.is_empty() => host_lists.into_values().map(|list| (list, false)).collect(),
            Some(file) => vec![(hosts::in_file(&file)?, true)],
            None => vec![(hosts::by_default(placement.cores_here()?)?, true)],
        };
        match sequence {
            Some((Sequence::OfHosts, _)) => {
                lists.iter_mut().flat_map(|it| &mut it.0).for_each(|entry| entry.slots = Some(1))
            }
            Some((Sequence::OfCores, file)) => {
                let file = file.ok_or_else(|| Error::usage("--map-by rankfile needs :file=FILE"))?;
                let mut named: Vec<_> =
                    lists.into_iter().flat_map(|it| it.0).map(|entry| entry.host).collect();
                named.dedup();
                let entries;
                (entries, *pinning) =
                    rankfile::read(&file, groups.iter().map(|group| group.ranks).sum(), &named)?;
                (lists, ends) = (vec![(entries, false)], vec![groups.len()]);
                (mapper.share, mapper.is_cyclic, mapper.cpus_per_rank) = (Share::Slots, false, None);
            }
            None => {}
        }
        let mut start = 0;
        for ((mut list, takes_whole_hosts), end) in lists.into_iter().zip(ends) {
            list.retain(|entry| {
                !(self.spares_this_host && entry.host.is_here) || matches!(pinning, Pinning::ByRank(_))
            });
            if list.is_empty() {
                return Err(Error::usage(
                    "no host is left besides this one; name others with -H, or leave out --nolocal",
                ));
            }
            if start < end {
                mapper.add_section(
                    groups[start..end].iter().map(|group| group.ranks).sum(),
                    list,
                    takes_whole_hosts,
                );
            }
            start = end;
        }
        let slots = mapper.all_slots().filter(|_| std::env::var_os(UNIVERSE_SETTING).is_none());
        if let Some(size) = self.universe.or(slots) {
            // At the front, so that `-x` goes over it.
            variables.insert(0, (UNIVERSE_SETTING.into(), size.min(i32::MAX as usize).to_string().into()));
        }
        Ok(Request::Launch(options.into()))
    }
}
