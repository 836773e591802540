//! A group's program, found and given its environment before any rank starts.

use super::options::Variable;
use crate::tree::Tree;
use crate::{Error, Result};
use rustix::fs::Access;
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};
use tutti_job::spawn::App;
use tutti_job::{FOREIGN_CHANNELS, Job, Settings, TICKET_VARIABLE};

/// The variables that tell a rank who it is. Scripts read all but the first, under Hydra's names.
const IDENTITY: [&str; 5] = [TICKET_VARIABLE, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"];

pub fn identity(job: &Job, rank: usize) -> io::Result<Vec<CString>> {
    let (number, size) = (rank.to_string(), job.size().to_string());
    let values = [&job.ticket(rank)?, &number, &size, &number, &size];
    Ok(IDENTITY.iter().zip(values).map(|(name, value)| entry(name.as_ref(), value.as_ref())).collect())
}

fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("arguments, variables and paths hold no NUL")
}

fn entry(name: &OsStr, value: &OsStr) -> CString {
    c_string([name, value].join(OsStr::new("=")))
}

pub struct Program {
    pub ranks: usize,
    /// The program as the user wrote it.
    pub name: PathBuf,
    pub path: CString,
    pub arguments: Vec<CString>,
    /// All but a rank's identity.
    pub environment: Vec<CString>,
    pub directory: Option<CString>,
    pub settings: Settings,
}

impl Program {
    pub fn prepare(group: &App, for_all: &[Variable], tree: &Tree) -> Result<Self> {
        let given = for_all.iter().chain(&group.variables).cloned();
        let mut variables: BTreeMap<_, _> = env::vars_os().chain(given).collect();
        for name in IDENTITY.iter().chain(&FOREIGN_CHANNELS) {
            variables.remove(OsStr::new(name));
        }
        let libraries = variables.entry("LD_LIBRARY_PATH".into()).or_default();
        // An empty entry would stand for the working directory.
        let separator = if libraries.is_empty() { "" } else { ":" };
        *libraries = [tree.sonames().as_os_str(), libraries].join(OsStr::new(separator));

        let directory = group.directory.as_deref().map(working_directory).transpose()?;
        if let Some(directory) = &directory {
            variables.insert("PWD".into(), directory.into());
        }
        let name = PathBuf::from(&group.command[0]);
        let path = find(&name, variables.get(OsStr::new("PATH")), directory.as_deref())
            .map_err(|cause| Error::cannot_run(&name, cause))?;
        Ok(Self {
            ranks: group.ranks,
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
