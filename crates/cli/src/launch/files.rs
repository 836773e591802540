//! The files that the ranks' output goes to on request.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use tutti_job::Job;

/// Where a stream goes besides the launcher's own, or in its place.
#[derive(Clone)]
pub struct Redirection {
    place: Place,
    /// The launcher's own stream gets the output too.
    pub is_copy: bool,
}

#[derive(Clone)]
enum Place {
    /// Hydra's pattern of a name.
    Pattern(PathBuf),
    /// Open MPI's tree, and the file's name in a rank's directory.
    Tree(PathBuf, &'static str),
}

impl Redirection {
    pub fn to_pattern(pattern: &OsStr) -> Self {
        Self { place: Place::Pattern(pattern.into()), is_copy: false }
    }

    /// For standard output and standard error. The directory may end in `:nocopy`.
    pub fn to_tree(directory: &OsStr) -> [Self; 2] {
        let bytes = directory.as_bytes();
        let bare = bytes.strip_suffix(b":nocopy").or(bytes.strip_suffix(b":NOCOPY"));
        let root = Path::new(OsStr::from_bytes(bare.unwrap_or(bytes)));
        ["stdout", "stderr"]
            .map(|name| Self { place: Place::Tree(root.into(), name), is_copy: bare.is_none() })
    }

    pub fn path(&self, job: &Job, rank: usize) -> PathBuf {
        match &self.place {
            Place::Pattern(pattern) => {
                let host = job.host_of(rank);
                expand(pattern.as_os_str().as_bytes(), rank, (host, job.host_name(host)))
            }
            Place::Tree(root, name) => {
                root.join(format!("1/rank.{rank:0digits$}/{name}", digits = job.size().to_string().len()))
            }
        }
    }

    pub fn is_for_each_rank(&self) -> bool {
        let Place::Pattern(pattern) = &self.place else { return true };
        let path = |rank| expand(pattern.as_os_str().as_bytes(), rank, (0, ""));
        path(0) != path(1)
    }
}

fn expand(mut pattern: &[u8], rank: usize, (host, host_name): (usize, &str)) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = pattern {
        let (text, length) = match (first, rest.first()) {
            (b'%', Some(b'r')) => (rank.to_string().into(), 2),
            (b'%', Some(b'h')) => (host_name.into(), 2),
            (b'%', Some(b'p')) => (host.to_string().into(), 2),
            // Hydra's number for the process group.
            (b'%', Some(b'g')) => (vec![b'0'], 2),
            (b'%', Some(b'%')) => (vec![b'%'], 2),
            _ => (vec![*first], 1),
        };
        path.extend(text);
        pattern = &pattern[length..];
    }
    OsStr::from_bytes(&path).into()
}
