//! Why the ranks of a job that has failed are not killed at once: the user has asked for that, or has one in a debugger.

use crate::say;
use rustix::process::{Pid, Signal, kill_process};
use tutti_job::{Job, State, watch};
use tutti_sys::family;

/// The host and the process of each rank that `is_left`.
pub fn list_processes(job: &Job, is_left: impl Fn(usize) -> bool) -> String {
    let ranks = (0..job.size()).filter(|&rank| is_left(rank) && job.line(rank).pid() != 0);
    let line = |rank: usize| {
        format!(
            "\n  rank {rank} is process {} on {}",
            job.line(rank).pid_on_host(),
            job.host_name(job.host_of(rank))
        )
    };
    format!(
        "the job has failed, and its ranks wait for `gdb -p PID` until Ctrl-C{}",
        ranks.map(line).collect::<String>()
    )
}

/// This host's ranks that a debugger traces.
pub fn debugged(job: &Job) -> Vec<(usize, Pid)> {
    let processes =
        job.local_ranks().iter().filter_map(|&rank| Some((rank, Pid::from_raw(job.line(rank).pid())?)));
    processes.filter(|&(_, process)| family::is_debugged(process) && !family::has_ended(process)).collect()
}

/// Has each debugger stop its rank. One that has failed stops by itself.
pub fn stop_in_debuggers(job: &Job, debugged: &[(usize, Pid)]) {
    let ranks = Vec::from_iter(debugged.iter().map(|&(rank, _)| rank));
    say(&format!("the job has failed, and ends once the debugger has let go of {}", watch::list(&ranks)));
    for &(rank, process) in debugged {
        if job.line(rank).state() != State::Aborted && !family::is_stopped(process) {
            kill_process(process, Signal::TRAP).ok();
        }
    }
}
