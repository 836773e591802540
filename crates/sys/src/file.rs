//! Reading, writing and sizing files: whole transfers, whatever interrupts them, and errors in place of signals.
//!
//! On every file system a write changes only its own bytes, and other hosts can read them when it returns.

use crate::caching::{self, Caching};
use crate::remote::Direction;
use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, getrlimit};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

/// A client may write back the whole page around a byte.
const LARGEST_PAGE: usize = 64 << 10;
const REWRITTEN_AT_ONCE: usize = 1 << 20;
/// From this length on, reserving a write's space repays the system call.
const LONG_WRITE: usize = 256 << 10;

pub struct File {
    file: fs::File,
    caching: Caching,
    /// A device has no size, and `ulimit -f` does not apply to it.
    is_regular: bool,
    /// A byte-range lock belongs to the process, so its threads take turns.
    turn: Mutex<()>,
    /// The space up to here is likely to be allocated. Relaxed: an old value only costs a system call.
    allocated: AtomicUsize,
    is_on_ext4: OnceLock<bool>,
}

impl File {
    pub fn new(file: fs::File, metadata: &Metadata) -> Self {
        let is_regular = metadata.is_file();
        let caching = if is_regular { Caching::of(&file) } else { Caching::Coherent };
        let allocated = AtomicUsize::new(metadata.len() as usize);
        let mut file =
            Self { file, caching, is_regular, turn: Mutex::new(()), allocated, is_on_ext4: OnceLock::new() };
        if caching != Caching::Coherent && !file.set_direct(true) {
            file.caching = Caching::Unknown;
        }
        if file.caching == Caching::Unknown {
            // Reading ahead would bring in pages that no lock covers.
            fadvise(&file.file, 0, None, Advice::Random).ok();
        }
        file
    }

    pub fn caching(&self) -> Caching {
        self.caching
    }

    /// Tells whether `O_DIRECT` has changed.
    fn set_direct(&self, is_direct: bool) -> bool {
        fcntl_getfl(&self.file).is_ok_and(|flags| {
            flags.contains(OFlags::DIRECT) != is_direct
                && fcntl_setfl(&self.file, flags ^ OFlags::DIRECT).is_ok()
        })
    }

    /// Fails where the kernel would send `SIGXFSZ`.
    #[inline(always)]
    fn ensure_within_limit(&self, end: usize) -> io::Result<()> {
        if self.is_regular && end as u64 > size_limit() { Err(Errno::FBIG.into()) } else { Ok(()) }
    }

    /// ext4 accounts for a write's new space block by block, while other writers wait. It reserves a range much faster.
    fn reserve(&self, offset: usize, len: usize) {
        if self.allocated.fetch_max(offset + len, Relaxed) <= offset
            && *self.is_on_ext4.get_or_init(|| self.is_regular && caching::is_on_ext4(&self.file))
        {
            // The write itself reports a lack of space.
            fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset as u64, len as u64).ok();
        }
    }

    /// Runs `transfers`, which go in `direction` and stay within `offsets`.
    #[inline(always)]
    pub fn access<T>(
        &self,
        direction: Direction,
        offsets: Range<usize>,
        transfers: impl FnOnce(&Transfers) -> io::Result<T>,
    ) -> io::Result<T> {
        if direction == Direction::Write {
            self.ensure_within_limit(offsets.end)?;
        }
        let right = &Transfers { file: self, direction };
        if self.caching == Caching::Unknown {
            self.guarded(direction, offsets, || transfers(right))
        } else {
            transfers(right)
        }
    }

    /// The file system may refuse or ignore `O_DIRECT`. So the access starts with an empty cache and leaves nothing
    /// unwritten in it, and meanwhile a lock keeps other hosts from writing to the same pages.
    #[cold]
    fn guarded<T>(
        &self,
        direction: Direction,
        offsets: Range<usize>,
        transfers: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let _turn = self.turn.lock();
        let pages = offsets.start / LARGEST_PAGE * LARGEST_PAGE..offsets.end.next_multiple_of(LARGEST_PAGE);
        self.lock(if direction == Direction::Write { libc::F_WRLCK } else { libc::F_RDLCK }, &pages);
        fadvise(&self.file, 0, None, Advice::DontNeed).ok();
        // A client ends a read at the size that it remembers, and takes the rest of that page for zeros.
        let mut outcome = self.size().and_then(|_| transfers());
        if direction == Direction::Write {
            outcome = outcome.and_then(|done| unless_unsupported(self.file.sync_data()).map(|()| done));
        }
        self.lock(libc::F_UNLCK, &pages);
        outcome
    }

    /// A file system without locks is left to the other measures.
    fn lock(&self, kind: libc::c_int, offsets: &Range<usize>) {
        // SAFETY: all of its fields are integers.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        (lock.l_type, lock.l_whence) = (kind as _, libc::SEEK_SET as _);
        (lock.l_start, lock.l_len) = (offsets.start as _, offsets.len() as _);
        // SAFETY: the call only reads `lock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_SETLKW, &lock) } != 0
            && io::Error::last_os_error().kind() == ErrorKind::Interrupted
        {}
    }

    pub fn size(&self) -> io::Result<usize> {
        Ok(match self.caching {
            Caching::Coherent => self.file.metadata()?.len(),
            _ => caching::fresh_size(&self.file)?,
        } as usize)
    }

    pub fn resize(&self, len: usize) -> io::Result<()> {
        if len > self.size()? {
            self.ensure_within_limit(len)?;
        }
        self.file.set_len(len as u64)
    }

    /// Reserves space for the first `len` bytes, and keeps what they hold.
    pub fn preallocate(&self, len: usize) -> io::Result<()> {
        self.ensure_within_limit(len)?;
        match retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), 0, len as u64)) {
            _ if len == 0 => Ok(()),
            Err(Errno::OPNOTSUPP) => self.rewrite(len),
            outcome => Ok(outcome?),
        }
    }

    /// Writes the first `len` bytes as they are, with zeros for holes and beyond the end.
    ///
    /// The C library's `posix_fallocate` would write zeros from the size that the client remembers on.
    fn rewrite(&self, len: usize) -> io::Result<()> {
        let (size, has_holes) = (self.size()?, self.file.metadata().map(|it| it.blocks() * 512 < it.len())?);
        if has_holes && fcntl_getfl(&self.file)?.contains(OFlags::WRONLY) {
            let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            let readable = fs::File::options().read(true).write(true).open(path)?;
            return Self::new(readable, &self.file.metadata()?).rewrite(len);
        }
        for start in (if has_holes { 0 } else { size }..len).step_by(REWRITTEN_AT_ONCE) {
            let mut bytes = vec![0u8; REWRITTEN_AT_ONCE.min(len - start)];
            let (memory, len) = (bytes.as_mut_ptr(), bytes.len());
            for direction in [Direction::Read, Direction::Write].into_iter().skip((start >= size).into()) {
                // SAFETY: the bytes are this function's own.
                self.access(direction, start..start + len, |it| unsafe { it.run(start, memory, len) })?;
            }
        }
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        sync(&self.file)
    }

    /// Network file systems report a failed write as late as this, and dropping the file would hide it.
    pub fn close(self) -> io::Result<()> {
        // SAFETY: the descriptor is ours, and is not used again.
        match unsafe { libc::close(self.file.into_raw_fd()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// What `ulimit -f` allows now: the program may change it at any time.
#[inline(always)]
fn size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // The C library's `getrlimit` calls `prlimit64`, which serves other processes too and takes twice as long.
    // SAFETY: the call writes only `limit`.
    match unsafe { libc::syscall(libc::SYS_getrlimit, libc::RLIMIT_FSIZE, &raw mut limit) } {
        0 => limit.rlim_cur,
        _ => getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX),
    }
}

/// Makes a file or a directory durable.
pub fn sync(file: &fs::File) -> io::Result<()> {
    unless_unsupported(file.sync_all())
}

/// Devices such as /dev/null, and the directories of some file systems, have nothing to make durable.
fn unless_unsupported(synced: io::Result<()>) -> io::Result<()> {
    synced.or_else(|cause| if cause.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(cause) })
}

/// The right to transfer during one [`File::access`].
pub struct Transfers<'a> {
    file: &'a File,
    direction: Direction,
}

impl Transfers<'_> {
    /// Moves `len` bytes between memory and the file. Gives fewer only if a read meets the end of the file.
    ///
    /// # Safety
    /// The memory is valid for that.
    #[inline(always)]
    pub unsafe fn run(&self, offset: usize, memory: *mut u8, len: usize) -> io::Result<usize> {
        let (&Self { file, direction }, fd, mut done) = (self, self.file.file.as_raw_fd(), 0);
        if direction == Direction::Write && len >= LONG_WRITE {
            file.reserve(offset, len);
        }
        while done < len {
            let (rest, at) = (memory.wrapping_add(done).cast(), (offset + done) as libc::off_t);
            // SAFETY: the caller's contract.
            let moved = unsafe {
                match direction {
                    Direction::Read => libc::pread(fd, rest, len - done, at),
                    Direction::Write => libc::pwrite(fd, rest, len - done, at),
                }
            };
            match (moved, direction) {
                (1.., _) => done += moved as usize,
                (0, Direction::Read) => break,
                (0, Direction::Write) => return Err(ErrorKind::WriteZero.into()),
                _ => match io::Error::last_os_error() {
                    error if error.kind() == ErrorKind::Interrupted => {}
                    // The file system wants direct transfers aligned.
                    error
                        if error.kind() == ErrorKind::InvalidInput
                            && file.caching == Caching::Unknown
                            && file.set_direct(false) => {}
                    error => return Err(error),
                },
            }
        }
        Ok(done)
    }
}
