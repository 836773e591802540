//! The library's own threads, and whether the program's can still do anything, as `/proc` tells it.

use crate::handlers::{self, Handlers};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

static OURS: Mutex<Vec<i32>> = Mutex::new(Vec::new());

pub fn current() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

/// Whether this process has such a thread.
pub fn exists(thread: i32) -> bool {
    // SAFETY: the call touches no memory, and 0 is no signal.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) == 0 }
}

/// Whether this thread is known to be the process's only one.
pub fn is_alone() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn ours() -> MutexGuard<'static, Vec<i32>> {
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts this thread as the library's while `work` runs. A name would not tell, since the program chooses its own.
pub(crate) fn run_as_ours(work: impl FnOnce()) {
    ours().push(current());
    crate::sanitizer::enter();
    work();
    crate::sanitizer::leave();
    ours().retain(|&thread| thread != current());
}

/// A thread of the program's that may yet act.
pub struct Active {
    pub name: String,
    /// Such as "runs".
    pub state: &'static str,
}

/// Succeeds if every thread of the program but `these` is in a wait that only another thread of this process can end.
pub fn ensure_parked_but(these: &[i32]) -> Result<(), Active> {
    let skipped = [these, &ours()].concat();
    let first = scan(&skipped)?;
    // One thread may wake another and park between two looks. Then the second scan counts more switches.
    if first.is_empty() || scan(&skipped)? == first { Ok(()) } else { Err(Active::unknown()) }
}

impl Active {
    fn unknown() -> Self {
        Self { name: String::new(), state: "may be running" }
    }
}

/// The parked threads, and how often each has left its core.
fn scan(skipped: &[i32]) -> Result<Vec<(i32, String)>, Active> {
    let (mut parked, mut handlers) = (Vec::new(), None);
    for entry in fs::read_dir("/proc/self/task").map_err(|_| Active::unknown())? {
        let entry = entry.map_err(|_| Active::unknown())?;
        let thread = entry.file_name().to_str().and_then(|it| it.parse().ok()).ok_or_else(Active::unknown)?;
        if skipped.contains(&thread) {
            continue;
        }
        let read = |file| match fs::read(entry.path().join(file)) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(_) => Err(Active::unknown()),
        };
        let syscall = read("syscall")?;
        let state = match Wait::of(&syscall) {
            Some(wait) if wait.outlasts(*handlers.get_or_insert_with(handlers::installed)) => {
                parked.push((
                    thread,
                    read("status")?.lines().filter(|it| it.contains("ctxt_switches")).collect(),
                ));
                continue;
            }
            Some(_) => "is in a wait that a signal handler could end",
            None if syscall.starts_with(['r', '-']) => "runs",
            None => "waits for a timer or for something outside the process",
        };
        return Err(Active { name: read("comm")?.trim_end().into(), state });
    }
    Ok(parked)
}

/// A wait with no time limit, which no other process can end.
enum Wait {
    Join,
    Condition,
    /// A semaphore, a mutex or a futex of the program's own.
    Other,
}

impl Wait {
    /// `syscall` holds the number of the system call that a thread is in, and its arguments.
    fn of(syscall: &str) -> Option<Self> {
        let mut fields = syscall.split_whitespace();
        let number: libc::c_long = fields.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let (word, operation, value, timeout) =
            (argument()?, argument()? as i32, argument()? as i32, argument()?);
        let command = operation & libc::FUTEX_CMD_MASK;
        if number != libc::SYS_futex
            || ![libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command)
            || timeout != 0
        {
            None
        } else if operation & libc::FUTEX_PRIVATE_FLAG == 0 {
            // Another process could end it, unless it is `pthread_join`'s for the thread `value`.
            exists(value).then_some(Self::Join)
        } else if command == libc::FUTEX_WAIT_BITSET
            && operation & libc::FUTEX_CLOCK_REALTIME != 0
            && !may_be_semaphore(word)
        {
            Some(Self::Condition)
        } else {
            Some(Self::Other)
        }
    }

    /// Whether none of the handlers can end it. POSIX lets one post a semaphore, and programs signal conditions too.
    fn outlasts(&self, handlers: Handlers) -> bool {
        match handlers {
            Handlers::None => true,
            Handlers::Interrupt => matches!(self, Self::Join | Self::Condition),
            Handlers::Others => matches!(self, Self::Join),
        }
    }
}

/// The C library waits for a semaphore as for a condition, but a semaphore counts its waiters in the next word.
fn may_be_semaphore(word: u64) -> bool {
    let mut waiters = [0; 4];
    let mut read = || File::open("/proc/self/mem")?.read_exact_at(&mut waiters, word + 4);
    word.is_multiple_of(8) && (read().is_err() || waiters != [0; 4])
}

/// The addresses of the stack with which this thread has started.
pub fn own_stack() -> Option<std::ops::Range<usize>> {
    let (mut start, mut len) = (std::ptr::null_mut(), 0);
    let mut attributes = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call initialises the attributes, and only then do the others use them.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some(start.addr()..start.addr() + len)
}
