//! A group's program, found and given its environment before any rank starts.

use crate::tree::Tree;
use crate::{Error, Result};
use rustix::fs::Access;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use tutti_job::recording::PLAN_VARIABLE;
use tutti_job::spawn::App;
use tutti_job::{JOB_VARIABLE, Job, Settings, foreign};

/// The name and the value of an environment variable.
pub type Variable = (OsString, OsString);

/// From Slurm 23.11 on, it keeps the job's requests for GPUs from applying to the agents. Older ones would refuse the
/// option.
pub const EXTERNAL_LAUNCHER: &str = "SLURM_EXTERNAL_LAUNCHER";

/// The variables in which scripts look for a rank's place, under Hydra's names and Open MPI's: its rank and the number
/// of ranks, in the job and then on its host.
const PLACE_VARIABLES: [&[&str]; 4] = [
    &["PMI_RANK", "OMPI_COMM_WORLD_RANK"],
    &["PMI_SIZE"],
    &["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"],
    &["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"],
];
/// What a rank inherits even if it is to inherit nothing.
const OF_A_LOGIN: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];
/// PETSc, when built for MPICH, refuses to run with this one, so only a command that reads it gets it.
const OPEN_MPI_SIZE: &str = "OMPI_COMM_WORLD_SIZE";

/// For the `local`th rank of this host.
pub fn identity(job: &Job, program: &Program, local: usize) -> io::Result<Vec<CString>> {
    let rank = job.local_ranks()[local];
    let numbers = PLACE_VARIABLES.into_iter().zip([rank, job.size(), local, job.local_ranks().len()]);
    let numbers = numbers.chain(program.reads_open_mpi_size.then_some((&[OPEN_MPI_SIZE][..], job.size())));
    let pairs = numbers.flat_map(|(names, number)| names.iter().map(move |&name| (name, number.to_string())));
    Ok(pairs
        .chain([(JOB_VARIABLE, job.assignment(rank)?)])
        .map(|(name, value)| entry(name.as_ref(), value.as_ref()))
        .collect())
}

/// Whether the command, or a script that it starts with, has the variable's name in it.
fn mentions(variable: &str, program: &Path, group: &App) -> bool {
    /// Enough for `env A=1 python -u train.py`.
    const WORDS: usize = 6;
    const LONGEST_SCRIPT: u64 = 1 << 20;
    let is_in_script = |path: &Path| {
        // Opening anything but a plain file has effects.
        let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LONGEST_SCRIPT);
        let mut start = [0; 4];
        let is_script = is_small
            && File::open(path).and_then(|mut it| it.read(&mut start)).is_ok()
            && start != *b"\x7fELF";
        is_script && fs::read_to_string(path).is_ok_and(|text| text.contains(variable))
    };
    let directory = PathBuf::from(group.directory.clone().unwrap_or_default());
    group.command.iter().any(|word| word.to_string_lossy().contains(variable))
        || is_in_script(program)
        || group.command.iter().take(WORDS).skip(1).any(|word| is_in_script(&directory.join(word)))
}

pub fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("arguments, variables and paths hold no NUL")
}

pub fn entry(name: &OsStr, value: &OsStr) -> CString {
    c_string([name, value].join(OsStr::new("=")))
}

pub struct Program {
    /// The program as the user wrote it.
    pub name: PathBuf,
    pub path: CString,
    pub arguments: Vec<CString>,
    /// All but a rank's identity.
    pub environment: Vec<CString>,
    pub directory: Option<CString>,
    pub settings: Settings,
    /// Its environment asks OpenMP for several.
    pub has_threads: bool,
    reads_open_mpi_size: bool,
}

impl Program {
    /// The `launchers` variables go over this process's own, and those `for_all` programs over both.
    pub fn prepare(group: &App, launchers: &[Variable], for_all: &[Variable], tree: &Tree) -> Result<Self> {
        let is_inherited = |(name, _): &Variable| {
            let is_listed = |names: &Vec<_>| names.contains(name) || OF_A_LOGIN.iter().any(|it| it == name);
            name != PLAN_VARIABLE && group.inherited.as_ref().is_none_or(is_listed)
        };
        let given = for_all.iter().chain(&group.variables).cloned();
        let mut variables: BTreeMap<_, _> =
            env::vars_os().chain(launchers.iter().cloned()).filter(is_inherited).chain(given).collect();
        for name in
            [&[JOB_VARIABLE, EXTERNAL_LAUNCHER][..], &PLACE_VARIABLES.concat(), &foreign::CHANNELS].concat()
        {
            variables.remove(OsStr::new(name));
        }
        super::libraries::substitute(&mut variables, tree, &group.command);

        let directory = group.directory.as_deref().map(Path::new).map(working_directory).transpose()?;
        if let Some(directory) = &directory {
            variables.insert("PWD".into(), directory.into());
        }
        let name = PathBuf::from(&group.command[0]);
        let path = find(&name, variables.get(OsStr::new("PATH")), directory.as_deref())
            .map_err(|cause| Error::cannot_run(&name, cause))?;
        let was_given = variables.remove(OsStr::new(OPEN_MPI_SIZE)).is_some();
        let threads = variables.get(OsStr::new("OMP_NUM_THREADS"));
        Ok(Self {
            has_threads: threads.is_some_and(|it| !["", "1"].contains(&it.to_string_lossy().trim())),
            reads_open_mpi_size: was_given || mentions(OPEN_MPI_SIZE, &path, group),
            name,
            path: c_string(path),
            arguments: group.command.iter().map(c_string).collect(),
            environment: variables.iter().map(|(name, value)| entry(name, value)).collect(),
            directory: directory.map(c_string),
            settings: Settings::from_variables(variables).map_err(Error::usage)?,
        })
    }
}

fn working_directory(given: &Path) -> Result<PathBuf> {
    // Looking up `.` in it proves that it is a directory, and one that may be entered.
    let entered = given.join(".").metadata().and_then(|_| given.canonicalize());
    entered.map_err(|cause| Error::usage(format!("cannot start in {}: {cause}", given.display())))
}

/// Looks along `PATH` for a bare name, then in the ranks' directory, then in the launcher's.
fn find(name: &Path, search_path: Option<&OsString>, directory: Option<&Path>) -> io::Result<PathBuf> {
    let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
    let search_path = search_path.map_or(OsStr::new("/bin:/usr/bin"), OsString::as_os_str);
    let searched = env::split_paths(search_path).filter(|_| is_bare);
    let places = searched.chain(directory.map(PathBuf::from)).chain([".".into()]);
    let missing = if is_bare { "it is neither on PATH nor in the working directory" } else { "no such file" };
    let mut failure = io::Error::new(io::ErrorKind::NotFound, missing);
    for candidate in places.map(|place| place.join(name)).filter(|candidate| candidate.exists()) {
        failure = match rustix::fs::access(&candidate, Access::EXEC_OK) {
            _ if candidate.is_dir() => io::Error::other("it is a directory"),
            Err(_) => io::Error::other("it is not executable"),
            Ok(()) => return std::path::absolute(candidate),
        };
    }
    Err(failure)
}
