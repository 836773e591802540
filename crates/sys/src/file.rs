//! Reading, writing and sizing files: whole transfers, whatever interrupts them, and errors in place of signals.

use crate::remote::Direction;
use crate::segment::Segment;
use rustix::fs::{OFlags, fcntl_getfl};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

/// Fails where the kernel would send `SIGXFSZ`.
pub fn ensure_within_limit(end: usize) -> io::Result<()> {
    if end > Segment::longest() { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// Moves `len` bytes between memory and the file. Gives fewer only if a read meets the end of the file.
///
/// # Safety
/// The descriptor is open, and the memory is valid for that.
pub unsafe fn transfer(
    fd: RawFd,
    direction: Direction,
    offset: usize,
    memory: *mut u8,
    len: usize,
) -> io::Result<usize> {
    let mut done = 0;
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
                error => return Err(error),
            },
        }
    }
    Ok(done)
}

pub fn resize(file: &File, len: usize) -> io::Result<()> {
    if len as u64 > file.metadata()?.len() {
        ensure_within_limit(len)?;
    }
    file.set_len(len as u64)
}

/// Reserves space for the first `len` bytes, and keeps what they hold.
pub fn preallocate(file: &File, len: usize) -> io::Result<()> {
    ensure_within_limit(len)?;
    loop {
        // SAFETY: the call touches no memory of ours.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
            libc::EINTR => {}
            // Where the file system cannot reserve space, the C library reads and writes each block.
            libc::EBADF if fcntl_getfl(file)?.contains(OFlags::WRONLY) => {
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                return preallocate(&File::options().read(true).write(true).open(path)?, len);
            }
            code if code == 0 || len == 0 => return Ok(()),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Network file systems report a failed write as late as this, and dropping the file would hide it.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
