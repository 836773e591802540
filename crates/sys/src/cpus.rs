//! The cores that this process may use, and its threads on them.

use rustix::thread::{CpuSet, MembarrierCommand, membarrier, sched_getaffinity, sched_setaffinity};
use std::collections::BTreeSet;
use std::io;

/// Processors, by the kernel's numbers.
pub type Cpus = BTreeSet<usize>;

/// Those that this thread may use.
pub fn allowed() -> io::Result<Cpus> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// How many cores can run at once, by the affinity mask and the cgroup's quota.
pub fn available() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Moves this thread to the `turn`th allowed core, counting round, and leaves it free to move on.
pub fn start_on(turn: usize) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let mut one = CpuSet::new();
    one.set(cores.nth(turn % allowed.count() as usize).expect("the mask has that many cores"));
    sched_setaffinity(None, &one)?;
    Ok(sched_setaffinity(None, &allowed)?)
}

/// How often this thread has left its core to another while it could have gone on, yields included.
pub fn preemptions() -> u64 {
    // SAFETY: zeros are valid for every field, and the kernel writes only the structure.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage
    };
    usage.ru_nivcsw as u64
}

/// Asks that this thread get the core soon after it wakes, in return for short turns. Linux heeds it from 6.12 on.
pub fn ask_for_short_turns() -> io::Result<()> {
    const SHORTEST_NANOSECONDS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: SHORTEST_NANOSECONDS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads the attributes.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes every thread of this process pass a full memory fence. If the process has several by then, or another is copying from its
/// memory, the first call lasts until every core of the host has been through the scheduler: 10 ms, or a second under load.
pub fn fence_all_threads() -> io::Result<()> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited)?;
    Ok(membarrier(MembarrierCommand::PrivateExpedited)?)
}

/// Whether the kernel, and the sandbox if there is one, offers [`fence_all_threads`].
pub fn can_fence_all_threads() -> bool {
    rustix::thread::membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
}
