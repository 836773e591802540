//! The launcher's command line, in Open MPI's spelling and in Hydra's.
//!
//! Long options take one dash or two, some take two values, and `:` starts a new program,
//! which is more than the argument-parsing crates can say.

use crate::{Error, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use tutti_job::spawn::App;

pub const HELP: &str = "\
[OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...

For the program that follows:
  -n, -np N             start N ranks (default: one a core; one when there are several programs)
  -x NAME=VALUE         set an environment variable; also -env NAME VALUE
  -wdir DIRECTORY       start in this directory

For the whole job:
  -genv NAME VALUE      set an environment variable
  -l, --tag-output      put the rank before each line of output
  --timeout SECONDS     end the job after this long; also MPIEXEC_TIMEOUT
  -initial-errhandler H start with this error handler, such as mpi_errors_return
  -memory-alloc-kinds K ask for these memory allocation kinds
  -V, --version         show the version
  -h, --help            show this help

Ranks inherit the whole environment. `tutti info` lists the settings.";

pub type Variable = (OsString, OsString);

#[derive(Debug, Default)]
pub struct Options {
    pub groups: Vec<App>,
    pub variables: Vec<Variable>,
    pub tag_output: bool,
    pub timeout: Option<Duration>,
}

pub enum Request {
    Help,
    Version,
    Launch(Options),
}

#[derive(Clone, Copy)]
enum Flag {
    Ranks,
    Export,
    Env,
    GlobalEnv,
    Directory,
    TagOutput,
    Timeout,
    BindTo,
    /// The standard's option for this setting.
    Setting(&'static str),
    Help,
    Version,
    /// Asks for what Tutti does anyway, or tunes another MPI. It takes this many values.
    Needless(usize),
}

const FLAGS: &[(&[&str], Flag)] = &[
    (&["n", "np", "c"], Flag::Ranks),
    (&["x"], Flag::Export),
    (&["env"], Flag::Env),
    (&["genv"], Flag::GlobalEnv),
    (&["wdir", "wd"], Flag::Directory),
    (&["l", "tag-output", "prepend-rank"], Flag::TagOutput),
    (&["timeout"], Flag::Timeout),
    (&["bind-to"], Flag::BindTo),
    (&["initial-errhandler", "mpi-initial-errhandler"], Flag::Setting("TUTTI_INITIAL_ERRHANDLER")),
    (&["memory-alloc-kinds", "mpi-memory-alloc-kinds"], Flag::Setting("TUTTI_MEMORY_ALLOC_KINDS")),
    (&["h", "help"], Flag::Help),
    (&["V", "version"], Flag::Version),
    (&["oversubscribe", "allow-run-as-root", "use-hwthread-cpus", "envall", "genvall"], Flag::Needless(0)),
    (&["mca", "gmca", "prtemca", "pmixmca"], Flag::Needless(2)),
];

fn split_at_equals(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

fn look_up(option: &str) -> Result<Flag> {
    let name = option.strip_prefix("--").unwrap_or(&option[1..]);
    if let Some(&(_, flag)) = FLAGS.iter().find(|(names, _)| names.contains(&name)) {
        return Ok(flag);
    }
    let names = FLAGS.iter().flat_map(|(names, _)| names.iter().copied());
    let count = name.trim_start_matches(['n', 'p']);
    let advice = match tutti_job::closest(name, names) {
        _ if count.parse::<usize>().is_ok() => format!("did you mean -n {count}?"),
        Some(meant) => format!("did you mean {}{meant}?", &option[..option.len() - name.len()]),
        None => "--help lists the options".into(),
    };
    Err(Error::usage(format!("{option} is not an option; {advice}")))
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

    fn ranks(&mut self) -> Result<usize> {
        let text = self.next("a number of ranks")?;
        match text.to_str().and_then(|text| text.trim().parse::<i32>().ok()) {
            Some(ranks @ 1..) => Ok(ranks as usize),
            _ => Err(Error::usage(format!(
                "{} is {text:?}, but must be a number of ranks, from 1",
                self.option
            ))),
        }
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

pub fn parse(mut rest: &[OsString]) -> Result<Request> {
    let mut options = Options::default();
    if let Some(text) = std::env::var_os("MPIEXEC_TIMEOUT").filter(|text| !text.is_empty()) {
        options.timeout = time_limit("MPIEXEC_TIMEOUT", &text)?;
    }
    loop {
        let mut group = App::default();
        while let Some(word) = rest.first().filter(|word| word.as_bytes().starts_with(b"-")) {
            rest = &rest[1..];
            if word == "--" {
                break;
            }
            let (option, attached) = split_at_equals(word).map_or((&**word, None), |(a, b)| (a, Some(b)));
            let option = &option.to_string_lossy();
            let mut values = Values { option, attached, rest: &mut rest };
            match look_up(option)? {
                Flag::Ranks => group.ranks = values.ranks()?,
                Flag::Export => {
                    // A name alone asks for the launcher's value, which ranks inherit anyway.
                    values.attached =
                        Some(values.next("NAME=VALUE")?).filter(|v| v.as_bytes().contains(&b'='));
                    if values.attached.is_some() {
                        group.variables.push(values.variable()?);
                    }
                }
                Flag::Env => group.variables.push(values.variable()?),
                Flag::GlobalEnv => options.variables.push(values.variable()?),
                Flag::Directory => group.directory = Some(values.next("a directory")?.into()),
                Flag::TagOutput => options.tag_output = true,
                Flag::Timeout => options.timeout = time_limit(option, values.next("a number of seconds")?)?,
                Flag::BindTo if values.next("a value")? == "none" => {}
                Flag::BindTo => {
                    return Err(Error::usage(format!("Tutti binds no ranks, so {option} must be none")));
                }
                Flag::Setting(name) => options.variables.push((name.into(), values.next("a value")?.into())),
                Flag::Help => return Ok(Request::Help),
                Flag::Version => return Ok(Request::Version),
                Flag::Needless(count) => {
                    (0..count).try_for_each(|_| values.next("a name and a value").map(drop))?
                }
            }
            if values.attached.is_some() {
                return Err(Error::usage(format!("{option} takes no value")));
            }
        }
        let command;
        (command, rest) = rest.split_at(rest.iter().position(|word| word == ":").unwrap_or(rest.len()));
        if command.is_empty() {
            return Err(Error::usage("no program to run; try `mpirun -n 4 ./program`, or --help"));
        }
        let is_last = rest.split_off_first().is_none();
        if group.ranks == 0 {
            group.ranks = if is_last && options.groups.is_empty() { tutti_sys::cpus::available() } else { 1 };
        }
        options.groups.push(App { command: command.into(), ..group });
        if is_last {
            return Ok(Request::Launch(options));
        }
    }
}
