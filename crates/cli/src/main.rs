//! One binary that is the launcher, the compiler wrappers or `tutti`, by the name it is called under.

mod info;
mod launch;
mod modules;
mod tree;
mod wrapper;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use tutti_job::VERSION;

const HELP: &str = "\
Usage: tutti COMMAND

  info                 show the version, the installation and the settings
  mpirun, mpiexec      start a job
  mpicc, mpicxx        compile and link an MPI program in C or C++
  mpicc_abi            the same for the standard ABI; also mpicxx_abi
  mpifort              the same in Fortran; also mpif90 and mpif77";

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
    Some(match name {
        "mpirun" | "mpiexec" => launch::run(name, arguments),
        "mpicc" => wrapper::run(&wrapper::C, arguments),
        "mpicxx" | "mpic++" => wrapper::run(&wrapper::CXX, arguments),
        "mpicc_abi" => wrapper::run(&wrapper::C_ABI, arguments),
        "mpicxx_abi" | "mpic++_abi" => wrapper::run(&wrapper::CXX_ABI, arguments),
        "mpifort" | "mpif90" | "mpif77" => wrapper::run(&wrapper::FORTRAN, arguments),
        _ => return None,
    })
}

fn tutti(arguments: &[OsString]) -> Result<u8> {
    let Some((command, arguments)) = arguments.split_first() else { return answer(HELP) };
    match &*command.to_string_lossy() {
        "info" if arguments.is_empty() => answer(info::report()?),
        "info" => Err(Error::usage("info takes no arguments")),
        "help" | "-h" | "--help" => answer(HELP),
        "-V" | "--version" => answer(format!("Tutti {VERSION}")),
        command => mpi_command(command, arguments)
            .unwrap_or_else(|| Err(Error::usage(format!("{command} is not a command; see tutti --help")))),
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let called = arguments.next().unwrap_or_default();
    let arguments: Vec<_> = arguments.collect();
    // The stem, because distributions install names such as `mpirun.tutti`.
    let name = Path::new(&called).file_stem().unwrap_or_default().to_string_lossy();
    let outcome = mpi_command(&name, &arguments).unwrap_or_else(|| tutti(&arguments));
    ExitCode::from(outcome.unwrap_or_else(|Error { message, status }| {
        io::stderr().write_all(format!("tutti: {message}\n").as_bytes()).ok();
        status
    }))
}
