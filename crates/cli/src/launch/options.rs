//! The launcher's command line, in Open MPI's spelling and in Hydra's.
//!
//! Long options take one dash or two, some take two values, and `:` starts a new program,
//! which is more than the argument-parsing crates can say.

use super::files::Redirection;
use super::flags::{self, Flag};
use super::hosts::Hosts;
use super::lists;
use super::placement::{self, Placement};
use crate::{Error, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use tutti_job::spawn::App;

pub type Variable = (OsString, OsString);

#[derive(Default)]
pub struct Options {
    pub groups: Vec<App>,
    pub variables: Vec<Variable>,
    pub placement: Placement,
    pub tag_output: bool,
    /// For standard output and standard error.
    pub redirections: [Option<Redirection>; 2],
    pub timeout: Option<Duration>,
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

#[derive(Default)]
struct Parser {
    options: Options,
    /// The group whose program is yet to come.
    group: App,
    hosts: Hosts,
    ranks_per_host: Option<usize>,
    is_in_file: bool,
    /// What is asked for in place of a job.
    query: Option<Request>,
}

pub fn parse(words: &[OsString]) -> Result<Request> {
    let mut parser = Parser::default();
    if let Some(text) = std::env::var_os("MPIEXEC_TIMEOUT").filter(|text| !text.is_empty()) {
        parser.options.timeout = time_limit("MPIEXEC_TIMEOUT", &text)?;
    }
    parser.take_words(words)?;
    parser.query.take().map_or_else(|| parser.finish(), Ok)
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
                rest = &rest[1..];
                if word == "--" {
                    break;
                }
                let (option, attached) = split_at_equals(word).map_or((&**word, None), |(a, b)| (a, Some(b)));
                self.take_option(Values { option: &option.to_string_lossy(), attached, rest: &mut rest })?;
                if self.query.is_some() {
                    return Ok(());
                }
            }
            let command;
            (command, rest) = rest.split_at(rest.iter().position(|word| word == ":").unwrap_or(rest.len()));
            let is_last = rest.split_off_first().is_none();
            if !command.is_empty() {
                self.options.groups.push(App { command: command.into(), ..std::mem::take(&mut self.group) });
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

    fn take_option(&mut self, mut values: Values) -> Result<()> {
        let (option, options, group) = (values.option, &mut self.options, &mut self.group);
        match flags::look_up(option)? {
            Flag::Ranks => group.ranks = values.count("ranks")?,
            Flag::Export => {
                // A name alone asks for the launcher's value, which ranks inherit anyway.
                values.attached = Some(values.next("NAME=VALUE")?).filter(|v| v.as_bytes().contains(&b'='));
                if values.attached.is_some() {
                    group.variables.push(values.variable()?);
                }
            }
            Flag::Env => group.variables.push(values.variable()?),
            Flag::GlobalEnv => options.variables.push(values.variable()?),
            Flag::Directory => group.directory = Some(values.next("a directory")?.into()),
            Flag::ConfigFile => self.take_file(values.next("a file")?.as_ref())?,
            Flag::Hosts => values.parse("a list of hosts", |list| self.hosts.add_list(list))?,
            Flag::HostFile => self.hosts.file = Some(values.next("a file")?.into()),
            Flag::RanksPerHost => self.ranks_per_host = Some(values.count("ranks")?),
            Flag::BindTo => values.parse("a part, such as core", |text| options.placement.bind_to(text))?,
            Flag::MapBy => values.parse("a part, such as socket", |text| options.placement.map_by(text))?,
            Flag::CoresPerRank => options.placement.cpus_per_rank = Some(values.count("cores")?),
            Flag::CpuList => values
                .parse("a list of processors", |list| placement::confine_to(&placement::allowed_of(list)?))?,
            Flag::ReportBindings => options.placement.is_reported = true,
            Flag::TagOutput => options.tag_output = true,
            Flag::OutputDirectory => {
                options.redirections = Redirection::to_tree(values.next("a directory")?).map(Some)
            }
            Flag::OutputFile(stream) => {
                options.redirections[stream] = Some(Redirection::to_pattern(values.next("a file")?))
            }
            Flag::Timeout => options.timeout = time_limit(option, values.next("a number of seconds")?)?,
            Flag::Setting(name) => options.variables.push((name.into(), values.next("a value")?.into())),
            Flag::Help => self.query = Some(Request::Help),
            Flag::Version => self.query = Some(Request::Version),
            Flag::Needless(count) => {
                let what = if count == 1 { "a value" } else { "a name and a value" };
                (0..count).try_for_each(|_| values.next(what).map(drop))?
            }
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
        let Self { mut options, hosts, ranks_per_host, .. } = self;
        if options.groups.is_empty() {
            return Err(no_program());
        }
        if self.group != App::default() {
            return Err(Error::usage(
                "no program follows the last -n, -x, -env or -wdir; -genv is for all programs",
            ));
        }
        let slots = hosts.slots()?;
        if let [App { ranks: ranks @ 0, .. }] = &mut options.groups[..] {
            *ranks = options.placement.ranks()?.or(ranks_per_host).unwrap_or_else(|| {
                slots.unwrap_or_else(tutti_sys::cpus::available)
                    / options.placement.cpus_per_rank.unwrap_or(1)
            });
        }
        options.groups.iter_mut().for_each(|group| group.ranks = group.ranks.max(1));
        Ok(Request::Launch(options.into()))
    }
}
