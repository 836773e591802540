//! Whether the other threads of this process can still do anything, as `/proc` tells it.

use std::fs;
use std::path::Path;

/// How the names of the library's own threads start.
pub const OURS: &str = "tutti-";

pub fn current() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

/// Whether every thread of the program but `these` waits, with no time limit, for another thread of this process.
pub fn are_parked_but(these: &[i32]) -> bool {
    // One thread may wake another and park between two looks. Then the second scan counts more switches.
    scan(these).is_some_and(|first| scan(these) == Some(first))
}

/// The parked threads, and how often each has left its core.
fn scan(skipped: &[i32]) -> Option<Vec<(i32, String)>> {
    let mut parked = Vec::new();
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let entry = entry.ok()?;
        let (thread, read) =
            (entry.file_name().to_str()?.parse().ok()?, |file| fs::read(entry.path().join(file)));
        if skipped.contains(&thread) || read("comm").ok()?.starts_with(OURS.as_bytes()) {
            continue;
        }
        is_parked(str::from_utf8(&read("syscall").ok()?).ok()?)?.then_some(())?;
        let status = String::from_utf8_lossy(&read("status").ok()?).into_owned();
        parked.push((thread, status.lines().filter(|line| line.contains("ctxt_switches")).collect()));
    }
    Some(parked)
}

/// `syscall` holds the number of the system call that a thread is in, and its arguments.
fn is_parked(syscall: &str) -> Option<bool> {
    let mut fields = syscall.split_whitespace();
    let number: libc::c_long = fields.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    let (_word, operation, value, timeout) =
        (argument()?, argument()? as i32, argument()? as i32, argument()?);
    let is_wait = matches!(operation & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    // Another process could end a wait that is not private, unless it is `pthread_join`'s for the thread `value`.
    let is_internal =
        operation & libc::FUTEX_PRIVATE_FLAG != 0 || Path::new(&format!("/proc/self/task/{value}")).exists();
    Some(number == libc::SYS_futex && is_wait && timeout == 0 && is_internal)
}
