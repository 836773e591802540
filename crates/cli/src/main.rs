//! One binary that is the launcher, the compiler wrappers or `tutti`, by the name it is called under.

mod completion;
mod doctor;
mod gpu;
mod info;
mod launch;
mod manual;
mod modules;
mod network;
mod status;
mod tree;
mod wrapper;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use tutti_job::VERSION;

/// Each command of `tutti`, with its arguments and what it does.
const COMMANDS: [(&str, &str, &str); 9] = [
    ("info", "", "show the version, the ABIs, the transports and the settings"),
    ("doctor", "[FILE]", "say what limits Tutti here, and which MPI a program or library loads"),
    ("status", "[PID]", "show where every rank of a running job is"),
    ("manual", "COMMAND", "print a manual page, in roff"),
    ("completion", "SHELL", "print the completions for bash, zsh or fish"),
    ("mpirun", "...", "start a job; also mpiexec"),
    ("mpicc", "...", "compile and link an MPI program in C; mpicc_abi is for the standard ABI"),
    ("mpicxx", "...", "the same in C++; also mpicxx_abi"),
    ("mpifort", "...", "the same in Fortran; also mpif90 and mpif77"),
];

fn help() -> String {
    let lines = COMMANDS
        .map(|(name, arguments, meaning)| format!("  {:<20} {meaning}", format!("{name} {arguments}")));
    format!("Usage: tutti COMMAND\n\n{}", lines.join("\n"))
}

/// Why a command cannot do its work.
#[derive(Debug)]
struct Error {
    message: String,
    status: u8,
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn usage(message: impl Display) -> Self {
        Self { message: message.to_string(), status: 2 }
    }

    /// The same error, with the place where it was met in front.
    fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// A program that does not start, with the status that a shell would give.
    fn cannot_run(program: &Path, cause: io::Error) -> Self {
        let status = if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Self { message: format!("cannot run {}: {cause}", program.display()), status }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self { message: error.to_string(), status: 1 }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

/// Prints the answer to a query, and gives the status of success.
fn answer(text: impl Display) -> Result<u8> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

/// Runs the MPI command called `name`, if there is one.
fn mpi_command(name: &str, arguments: &[OsString]) -> Option<Result<u8>> {
    match name {
        "mpirun" | "mpiexec" => Some(launch::run(name, arguments)),
        _ => Some(wrapper::run(wrapper::language(name)?, arguments)),
    }
}

fn tutti(arguments: &[OsString]) -> Result<u8> {
    let Some((command, arguments)) = arguments.split_first() else { return answer(help()) };
    match (&*command.to_string_lossy(), arguments) {
        ("help" | "-h" | "--help", _) => answer(help()),
        ("info" | "doctor" | "status" | "manual" | "completion", [word])
            if word == "--help" || word == "-h" =>
        {
            answer(help())
        }
        ("-V" | "--version", _) => answer(format!("Tutti {VERSION}")),
        ("info", []) => answer(info::report()?),
        ("doctor", [] | [_]) => doctor::run(arguments.first()),
        ("status", [] | [_]) => status::run(arguments.first()),
        ("manual", [command]) => answer(manual::page(&command.to_string_lossy())?),
        ("completion", [shell]) => answer(completion::script(&shell.to_string_lossy())?),
        (command, _) => mpi_command(command, arguments).unwrap_or_else(|| {
            Err(Error::usage(match COMMANDS.iter().find(|known| known.0 == command) {
                Some((_, "", _)) => format!("{command} takes no arguments"),
                Some((_, arguments, _)) => format!("the usage is tutti {command} {arguments}"),
                None => format!("{command} is not a command; see tutti --help"),
            }))
        }),
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let called = arguments.next().unwrap_or_default();
    let arguments: Vec<_> = arguments.collect();
    // The stem, because distributions install names such as `mpirun.tutti`.
    let name = Path::new(&called).file_stem().unwrap_or_default().to_string_lossy();
    let outcome = mpi_command(&name, &arguments).unwrap_or_else(|| tutti(&arguments));
    conclude(outcome).into()
}

/// Prints any error, and gives the exit status.
fn conclude(outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|Error { message, status }| {
        say(&message);
        status
    })
}

/// Tells the user, in one write, so that no rank's output gets in between.
fn say(message: &str) {
    io::stderr().write_all(format!("tutti: {message}\n").as_bytes()).ok();
}
