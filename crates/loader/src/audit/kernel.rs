//! The few system calls that the shared object makes, without a C library.

use core::arch::asm;
use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;

const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const CLOSE: usize = number(3, 57);
const EXECVE: usize = number(59, 221);
const EXIT_GROUP: usize = number(231, 94);
const OPENAT: usize = number(257, 56);
const PREAD: usize = number(17, 67);
const READLINKAT: usize = number(267, 78);
const WRITEV: usize = number(20, 66);
const AT_FDCWD: usize = -100isize as usize;

/// Gives nothing if the call fails.
///
/// # Safety
/// The arguments are valid for the call.
unsafe fn call(number: usize, [a, b, c, d]: [usize; 4]) -> Option<usize> {
    let result: isize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's contract.
    unsafe {
        asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, out("rcx") _, out("r11") _);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's contract.
    unsafe {
        asm!("svc 0", in("x8") number, inout("x0") a => result, in("x1") b, in("x2") c, in("x3") d);
    }
    result.try_into().ok()
}

pub struct File(usize);

impl File {
    /// # Safety
    /// `path` is a C string.
    pub unsafe fn open(path: *const c_char) -> Option<Self> {
        // SAFETY: the caller's contract.
        unsafe { call(OPENAT, [AT_FDCWD, path as usize, 0, 0]) }.map(Self)
    }

    /// # Safety
    /// Any bytes make a `T`.
    pub unsafe fn read<T>(&self, offset: usize) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the kernel writes no more than the value, which is taken only when all of it is written.
        unsafe {
            let length = call(PREAD, [self.0, value.as_mut_ptr() as usize, size_of::<T>(), offset])?;
            (length == size_of::<T>()).then(|| value.assume_init())
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: it touches no memory.
        unsafe { call(CLOSE, [self.0, 0, 0, 0]) };
    }
}

/// A link's target, as a C string in `room`.
pub fn read_link(link: &CStr, room: &mut [u8]) -> Option<*const c_char> {
    // SAFETY: the kernel writes no more than the room.
    let length = unsafe {
        call(READLINKAT, [AT_FDCWD, link.as_ptr() as usize, room.as_mut_ptr() as usize, room.len()])?
    };
    *room.get_mut(length)? = 0;
    Some(room.as_ptr().cast())
}

/// Returns only if it fails.
///
/// # Safety
/// `path` is a C string, and the others are lists of them that end with a null pointer.
pub unsafe fn execute(path: *const c_char, arguments: *const *const c_char, variables: *const *const c_char) {
    // SAFETY: the caller's contract.
    unsafe { call(EXECVE, [path as usize, arguments as usize, variables as usize, 0]) };
}

/// Writes a message in one piece, and exits as the loader does when it fails.
pub fn stop<const PARTS: usize>(parts: [&[u8]; PARTS]) -> ! {
    let pieces = parts.map(|part| [part.as_ptr() as usize, part.len()]);
    // SAFETY: each piece is an `iovec` of bytes that are only read.
    unsafe { call(WRITEV, [2, pieces.as_ptr() as usize, PARTS, 0]) };
    loop {
        // SAFETY: it touches no memory.
        unsafe { call(EXIT_GROUP, [127, 0, 0, 0]) };
    }
}

#[cfg(not(clippy))]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    stop([b"tutti: the library in LD_AUDIT has failed\n"])
}
