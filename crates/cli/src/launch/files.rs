//! The files that the ranks' output goes to on request, and the labels that its lines get.

use super::lines::Label;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use tutti_job::Job;

/// What the command line says about the ranks' output.
#[derive(Default)]
pub struct Output {
    /// For standard output and standard error.
    pub redirections: [Option<Redirection>; 2],
    /// Standard error goes where standard output does.
    pub is_merged: bool,
    /// Hydra's pattern for the start of each line.
    pub prefix: Option<OsString>,
    pub has_timestamps: bool,
}

impl Output {
    const RANK_PREFIX: &str = "[%r] ";

    /// One of the directives of Open MPI's `--output`, with its qualifiers.
    pub fn direct(&mut self, directive: &[u8]) -> Option<()> {
        let (rest, is_copy) = without_nocopy(directive);
        let (name, value) = rest.split_at(rest.iter().position(|&byte| byte == b'=').unwrap_or(rest.len()));
        let name = String::from_utf8_lossy(name).to_lowercase();
        // Any unambiguous start of a name will do.
        let is = |full: &str, least: usize| name.len() >= least && full.starts_with(&name);
        match value.get(1..).map(OsStr::from_bytes) {
            None if is("tag-fullname", 2) => self.prefix = Some(Self::RANK_PREFIX.into()),
            None if is("tag-detailed", 5) => self.prefix = Some("[%r on %h] ".into()),
            None if is("timestamp", 2) => self.has_timestamps = true,
            None if is("merge-stderr-to-stdout", 1) => self.is_merged = true,
            None if is("nocopy", 1) => {
                self.redirections.iter_mut().flatten().for_each(|it| it.is_copy = false)
            }
            Some(root) if is("directory", 1) => {
                self.redirections = Redirection::to_tree(root).map(|it| Some(Redirection { is_copy, ..it }))
            }
            Some(file) if is("filename", 1) => {
                let mut pattern =
                    file.as_bytes().split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
                pattern.extend(b".%r");
                let redirection =
                    Redirection { is_copy, ..Redirection::to_pattern(OsStr::from_bytes(&pattern)) };
                self.redirections = [Some(redirection.clone()), Some(redirection)];
            }
            _ => return None,
        }
        Some(())
    }

    pub fn label(&self, job: &Job) -> Option<Label> {
        let prefix = self.prefix.clone().or(self.has_timestamps.then(OsString::new))?;
        let hosts: Vec<_> = (0..job.size()).map(|rank| job.host_of(rank)).collect();
        let names: Vec<String> = (0..job.hosts()).map(|host| job.host_name(host).into()).collect();
        let (start, has_timestamps) = (Instant::now(), self.has_timestamps);
        Some(Arc::new(move |rank| {
            let time =
                has_timestamps.then(|| format!("[{}] ", humantime::format_rfc3339_millis(SystemTime::now())));
            let prefix = expand(&prefix, rank, (hosts[rank], &names[hosts[rank]]), start.elapsed().as_secs());
            [time.unwrap_or_default().as_bytes(), prefix.as_bytes()].concat()
        }))
    }
}

/// Tells whether the launcher's own streams are to get the output too.
fn without_nocopy(text: &[u8]) -> (&[u8], bool) {
    let bare = text.strip_suffix(b":nocopy").or(text.strip_suffix(b":NOCOPY"));
    (bare.unwrap_or(text), bare.is_none())
}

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
        let (root, is_copy) = without_nocopy(directory.as_bytes());
        ["stdout", "stderr"]
            .map(|name| Self { place: Place::Tree(OsStr::from_bytes(root).into(), name), is_copy })
    }

    pub fn path(&self, job: &Job, rank: usize) -> PathBuf {
        match &self.place {
            Place::Pattern(pattern) => {
                let host = job.host_of(rank);
                expand(pattern.as_os_str(), rank, (host, job.host_name(host)), 0).into()
            }
            Place::Tree(root, name) => {
                root.join(format!("1/rank.{rank:0digits$}/{name}", digits = job.size().to_string().len()))
            }
        }
    }

    pub fn is_for_each_rank(&self) -> bool {
        let Place::Pattern(pattern) = &self.place else { return true };
        let path = |rank| expand(pattern.as_os_str(), rank, (0, ""), 0);
        path(0) != path(1)
    }
}

fn expand(pattern: &OsStr, rank: usize, (host, host_name): (usize, &str), seconds: u64) -> OsString {
    let (mut pattern, mut expanded) = (pattern.as_bytes(), Vec::new());
    while let [first, rest @ ..] = pattern {
        let (text, length) = match (first, rest.first()) {
            (b'%', Some(b'r')) => (rank.to_string().into(), 2),
            (b'%', Some(b'h')) => (host_name.into(), 2),
            (b'%', Some(b'p')) => (host.to_string().into(), 2),
            (b'%', Some(b't')) => (seconds.to_string().into(), 2),
            // Hydra's number for the process group.
            (b'%', Some(b'g')) => (vec![b'0'], 2),
            (b'%', Some(b'%')) => (vec![b'%'], 2),
            _ => (vec![*first], 1),
        };
        expanded.extend(text);
        pattern = &pattern[length..];
    }
    OsStr::from_bytes(&expanded).into()
}
