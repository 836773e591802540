//! Has the ranks ready to hand over their stacks and measurements, and reports on the measurements once the job is over.

use super::options::Options;
use rustix::process::{Pid, getpid};
use std::path::PathBuf;
use tutti_job::final_report::{SPOOL_VARIABLE, TIMED_VARIABLE};
use tutti_profile::{Destinations, spool};

/// Where the ranks leave their measurements if they never meet in `MPI_Finalize`. It reports when it is dropped.
pub struct Spool {
    directory: PathBuf,
    destinations: Destinations,
    /// The process that the user has started, which is the last of the launcher's to end.
    front: Pid,
}

/// What is wrong with the settings or the files is for the ranks to report.
pub fn prepare(options: &mut Options) -> Option<Spool> {
    if options.timeout.is_some() {
        options.variables.push((TIMED_VARIABLE.into(), "1".into()));
    }
    let settings = options.settings().ok().filter(|it| it.profile || !it.trace.is_empty())?;
    let of_ranks = PathBuf::from(options.groups[0].directory.clone().unwrap_or_default());
    let destinations =
        Destinations::new(&of_ranks, settings.profile.then_some(&settings.profile_file), &settings.trace)
            .ok()?;
    // Other hosts are likely to see the working directory.
    let is_here = options.mapper.hosts.iter().all(|host| host.is_here);
    let parent = std::path::absolute(if is_here { std::env::temp_dir() } else { of_ranks.join(".") }).ok()?;
    let directory = tempfile::Builder::new().prefix(".tutti-").tempdir_in(parent).ok()?.keep();
    options.variables.push((SPOOL_VARIABLE.into(), directory.clone().into()));
    Some(Spool { directory, destinations, front: getpid() })
}

impl Drop for Spool {
    fn drop(&mut self) {
        if getpid() == self.front || tutti_sys::family::has_ended(self.front) {
            for message in spool::report(&self.directory, std::mem::take(&mut self.destinations)) {
                crate::say(&message);
            }
            std::fs::remove_dir_all(&self.directory).ok();
        }
    }
}
