//! Who started whom, as `/proc` tells it.

use rustix::process::{Pid, getpid, getppid};
use std::fs;
use std::os::fd::AsFd;
use std::time::Instant;

/// A field of the process's `stat`, counted from its state.
fn field(process: Pid, index: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The program's name comes first, in brackets, and may hold any character.
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(index).map(String::from)
}

pub fn parent_of(process: Pid) -> Option<Pid> {
    Pid::from_raw(field(process, 1)?.parse().ok()?)
}

/// Whether a signal or a debugger has stopped it.
pub fn is_stopped(process: Pid) -> bool {
    field(process, 0).is_some_and(|state| state.eq_ignore_ascii_case("t"))
}

/// Whether its group is the foreground one of its terminal, or it has no terminal.
pub fn is_in_foreground(process: Pid) -> bool {
    field(process, 5).is_some_and(|foreground| foreground == "-1" || Some(foreground) == field(process, 2))
}

/// Whether gdb or lldb traces it. Other tracers, such as strace, would pass on a signal that is meant to stop it.
pub fn is_debugged(process: Pid) -> bool {
    let read = |path| fs::read(path).map(|it| String::from_utf8_lossy(&it).into_owned()).unwrap_or_default();
    let status = read(format!("/proc/{process}/status"));
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).unwrap_or("0");
    let name = read(format!("/proc/{}/comm", tracer.trim()));
    name.contains("gdb") || name.contains("lldb")
}

/// Whether its first thread runs, or waits only for a core.
pub fn is_runnable(process: Pid) -> bool {
    field(process, 0).is_some_and(|state| state == "R")
}

/// Whether `process` started this one, directly or through others.
pub fn is_ancestor(process: Pid) -> bool {
    std::iter::successors(getppid(), |&child| parent_of(child)).any(|ancestor| ancestor == process)
}

/// The children of this process, adopted ones too.
pub fn children() -> Vec<Pid> {
    let me = Some(getpid());
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    processes.filter(|&process| parent_of(process) == me).collect()
}

/// The session of a process, or of this one. It is 0 if it began outside this PID namespace.
pub fn session_of(process: Option<Pid>) -> i32 {
    // SAFETY: the call touches no memory.
    unsafe { libc::getsid(Pid::as_raw(process)) }
}

/// Whether a process has ended, though its parent may not have noticed yet.
pub fn has_ended(process: Pid) -> bool {
    match rustix::process::pidfd_open(process, rustix::process::PidfdFlags::empty()) {
        Ok(it) => crate::wait::readable(&[it.as_fd()], Some(Instant::now())).is_ok_and(|ready| ready[0]),
        Err(_) => rustix::process::test_kill_process(process) == Err(rustix::io::Errno::SRCH),
    }
}
