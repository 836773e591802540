//! Anonymous shared memory: it has no name, so it goes away with the last process that holds it.

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Resource;
use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

/// Offsets of mappings are multiples of this, the largest page size of the supported machines.
pub const GRANULE: usize = 64 << 10;

/// A sparse file in memory. Only the pages that somebody touches cost anything.
pub struct Segment(OwnedFd);

impl Segment {
    pub fn create(name: &str) -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?))
    }

    /// The segments of this name that this user's processes have open, each once. Empty ones are left out.
    pub fn held_by_others(name: &str) -> Vec<Self> {
        let entries =
            |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
        let (target, mut seen) = (PathBuf::from(format!("/memfd:{name} (deleted)")), HashSet::new());
        let user = rustix::process::geteuid().as_raw();
        entries("/proc".into())
            .flat_map(|process| entries(process.join("fd")))
            .filter(|path| fs::read_link(path).is_ok_and(|found| found == target))
            .filter(|path| {
                fs::metadata(path).is_ok_and(|it| it.uid() == user && it.len() > 0 && seen.insert(it.ino()))
            })
            .filter_map(|path| Some(Self(fs::File::options().read(true).write(true).open(path).ok()?.into())))
            .collect()
    }

    /// The longest that a segment may be: `ulimit -f` applies to it.
    pub fn longest() -> usize {
        rustix::process::getrlimit(Resource::Fsize)
            .current
            .map_or(isize::MAX as usize, |limit| limit as usize)
    }

    /// Makes the segment at least `len` bytes long.
    pub fn grow_to(&self, len: usize) -> io::Result<()> {
        if rustix::fs::fstat(&self.0)?.st_size as usize >= len {
            return Ok(());
        }
        if len > Self::longest() {
            // The kernel would answer with a signal.
            return Err(io::Error::other(format!("{len} bytes are more than `ulimit -f` allows")));
        }
        // Unlike truncating, this cannot undo what another process has done meanwhile. It costs the last page.
        Ok(rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.0, FallocateFlags::empty(), len as u64 - 1, 1)
        })?)
    }

    pub fn map(&self, offset: usize, len: usize) -> io::Result<Mapping> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { rustix::mm::mmap(null_mut(), len, access, MapFlags::SHARED, &self.0, offset as u64) }?;
        // SAFETY: advice on the mapping just made. A core dump would allocate every untouched page.
        unsafe { rustix::mm::madvise(start, len, rustix::mm::Advice::LinuxDontDump) }.ok();
        Ok(Mapping { start: NonNull::new(start.cast()).expect("mmap gives no null address"), len })
    }

    /// Keeps what a forked child writes in `mapping` from its parent, as for ordinary memory. It serves one mapping in a
    /// process, which lies at `offset` and is never dropped.
    pub fn unshare_in_children(&'static self, mapping: &Mapping, offset: usize) {
        static PART: OnceLock<(&Segment, usize, usize, usize)> = OnceLock::new();
        extern "C" fn in_child() {
            static IS_DONE: AtomicBool = AtomicBool::new(false);
            // A grandchild inherits the private mapping, with what its parent wrote there.
            let Some(&(segment, start, len, offset)) = PART.get().filter(|_| !IS_DONE.swap(true, Relaxed))
            else {
                return;
            };
            let (access, flags) = (
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE,
            );
            // SAFETY: the same pages replace the mapping, in a process that has one thread.
            unsafe { rustix::mm::mmap(start as *mut _, len, access, flags, segment, offset as u64) }.ok();
        }
        if PART.set((self, mapping.start().addr(), mapping.size(), offset)).is_ok() {
            // SAFETY: the handler makes one system call, which is safe after a fork.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    }

    /// Gives the pages of a range back to the system. They read as zeros afterwards.
    pub fn discard(&self, offset: usize, len: usize) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(&self.0, punch, offset as u64, len as u64)?)
    }
}

impl From<OwnedFd> for Segment {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A part of a segment in this process's address space.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and gives out raw pointers only.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Takes all its page faults now, if the kernel can.
    pub fn populate(&self) {
        // SAFETY: advice on this mapping, which changes no byte.
        unsafe { rustix::mm::madvise(self.start().cast(), self.len, rustix::mm::Advice::LinuxPopulateWrite) }
            .ok();
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and pointers into it may not outlive it.
        unsafe { rustix::mm::munmap(self.start().cast(), self.len) }.ok();
    }
}

/// The bytes of memory and swap that this host has.
pub fn host_memory() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram + info.totalswap) as usize * info.mem_unit as usize
}
