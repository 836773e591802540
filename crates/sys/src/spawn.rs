//! Starting processes. `posix_spawn` cannot tie a child's life to its parent's, and `fork` copies
//! page tables, so a child here borrows the parent's memory until it runs its program.

use crate::signals;
use rustix::io::{Errno, FdFlags};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getppid};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::convert::Infallible;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

/// A process to start. It is killed when the thread that started it ends.
pub struct Spawn<'a> {
    /// The file to run. It must hold a slash.
    pub path: &'a CStr,
    pub arguments: &'a [&'a CStr],
    /// Entries of the form `NAME=value`.
    pub environment: &'a [&'a CStr],
    pub directory: Option<&'a CStr>,
    /// Standard input, or `None` for this process's own.
    pub stdin: Option<BorrowedFd<'a>>,
    pub stdout: BorrowedFd<'a>,
    pub stderr: BorrowedFd<'a>,
    /// A descriptor that stays open under its own number.
    pub inherit: BorrowedFd<'a>,
    pub open_files: Rlimit,
    /// The processors to bind it to.
    pub cpus: Option<CpuSet>,
}

/// What parent and child share until the child runs its program.
struct Handover<'a> {
    spawn: &'a Spawn<'a>,
    parent: Pid,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    failure: Option<Errno>,
}

impl Spawn<'_> {
    /// Returns once the program has replaced the child, or with the reason why it could not.
    pub fn start(&self) -> io::Result<Pid> {
        let pointers = |texts: &[&CStr]| texts.iter().map(|text| text.as_ptr()).chain([null()]).collect();
        let mut handover = Handover {
            spawn: self,
            parent: getpid(),
            arguments: pointers(self.arguments),
            environment: pointers(self.environment),
            failure: None,
        };
        // For a script with no `#!` line, `execvpe` copies the argument pointers to the stack.
        let mut stack = Vec::<u128>::with_capacity(4096 + self.arguments.len());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has run its program or exited, so the stack and
        // `handover` are the child's alone for that long.
        let child = unsafe { libc::clone(run_child, top.cast(), flags, (&raw mut handover).cast()) };
        let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
        if let Some(failure) = handover.failure {
            rustix::process::waitpid(Some(child), WaitOptions::empty())?;
            return Err(failure.into());
        }
        Ok(child)
    }
}

extern "C" fn run_child(handover: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Handover`, and leaves it alone until this process is done with it.
    let handover = unsafe { &mut *handover.cast::<Handover>() };
    let Err(failure) = handover.become_program();
    handover.failure = Some(failure);
    127
}

impl Handover<'_> {
    /// Runs in the parent's memory, so it makes system calls only, and never allocates.
    fn become_program(&self) -> Result<Infallible, Errno> {
        let spawn = self.spawn;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(self.parent) {
            return Err(Errno::SRCH);
        }
        spawn.stdin.map(rustix::stdio::dup2_stdin).transpose()?;
        rustix::stdio::dup2_stdout(spawn.stdout)?;
        rustix::stdio::dup2_stderr(spawn.stderr)?;
        rustix::io::fcntl_setfd(spawn.inherit, FdFlags::empty())?;
        spawn.directory.map(rustix::process::chdir).transpose()?;
        rustix::process::setrlimit(Resource::Nofile, spawn.open_files)?;
        spawn.cpus.as_ref().map(|cpus| sched_setaffinity(None, cpus)).transpose()?;
        // Rust's runtime ignores this signal, and programs would inherit that.
        signals::restore_default(Signal::PIPE);
        // SAFETY: the set is initialised, and both lists hold C strings and end with a null pointer.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &signals::set_of(&[]), null_mut());
            libc::execvpe(spawn.path.as_ptr(), self.arguments.as_ptr(), self.environment.as_ptr());
        }
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::NOEXEC))
    }
}

/// Splits this process in two. The parent gets the child's id, and the child `None`.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}

/// Closes every descriptor but the three standard ones.
///
/// # Safety
/// Nothing in this process owns one of them.
pub unsafe fn close_inherited() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<c_int> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the caller's contract. The directory's own descriptor is closed already, which only gives an error.
    open.into_iter().filter(|&fd| fd > 2).for_each(|fd| _ = unsafe { libc::close(fd) });
    Ok(())
}

/// Like a pipe, a reading and a writing end, but the writer sees a terminal of this size.
pub fn terminal_pipe(size: rustix::termios::Winsize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (mut reader, mut writer) = (0, 0);
    // SAFETY: the optional arguments are null, and on success both descriptors are new.
    let (reader, writer) = unsafe {
        if libc::openpty(&mut reader, &mut writer, null_mut(), null(), null()) != 0 {
            return Err(io::Error::last_os_error());
        }
        (OwnedFd::from_raw_fd(reader), OwnedFd::from_raw_fd(writer))
    };
    rustix::io::fcntl_setfd(&reader, FdFlags::CLOEXEC)?;
    rustix::io::fcntl_setfd(&writer, FdFlags::CLOEXEC)?;
    let mut modes = rustix::termios::tcgetattr(&writer)?;
    modes.make_raw();
    rustix::termios::tcsetattr(&writer, rustix::termios::OptionalActions::Now, &modes)?;
    rustix::termios::tcsetwinsize(&writer, size)?;
    Ok((reader, writer))
}
