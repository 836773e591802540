//! The functions that the loader calls, one at a time.

use crate::{FILE, Family, MPICH, OPEN_MPI, STANDARD};
use core::arch::asm;
use core::ffi::{c_char, c_uint};

/// The flag of the name as the program gave it.
const LA_SER_ORIG: c_uint = 1;
const PATH_MAX: usize = 4096;
/// How the names of MPI's C libraries start, whatever their versions.
const ANY_MPI: [&[u8]; 3] = [b"libmpi.so.", b"libmpich.so.", b"libmpi_abi.so."];

struct State {
    /// Where Tutti's sonames are, with a last slash.
    directory: &'static [u8],
    /// The family that the process has loaded.
    family: Option<&'static Family>,
    answer: [u8; PATH_MAX],
}

static mut STATE: State = State { directory: &[], family: None, answer: [0; _] };

/// # Safety
/// The caller is called by the loader, which holds its lock, and asks only once.
unsafe fn state() -> &'static mut State {
    let state = &raw mut STATE;
    // SAFETY: the caller's contract.
    unsafe { &mut *state }
}

/// # Safety
/// `text` is a C string that lasts while the result is used.
unsafe fn bytes(text: *const c_char) -> &'static [u8] {
    // SAFETY: the caller's contract. A volatile read keeps the compiler from calling `strlen`.
    unsafe {
        let length = (0..).take_while(|&index| text.add(index).read_volatile() != 0).count();
        core::slice::from_raw_parts(text.cast(), length)
    }
}

/// `==` on slices would call `memcmp`.
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && starts(a, b)
}

fn starts(text: &[u8], start: &[u8]) -> bool {
    text.len() >= start.len() && text.iter().zip(start).all(|(a, b)| core::hint::black_box(a) == b)
}

/// The directory with its last slash, and the file's name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let at = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at_checked(at).unwrap_or_default()
}

fn family_of(name: &[u8]) -> Option<&'static Family> {
    let has = |family: &&Family| family.c.iter().chain(family.fortran).any(|it| same(it.as_bytes(), name));
    [&MPICH, &OPEN_MPI, &STANDARD].into_iter().find(has)
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(i32, usize, *const *const c_char) = find_directory;

/// The loader has no call that tells this object's path, but the environment does.
unsafe extern "C" fn find_directory(_argc: i32, _argv: usize, environment: *const *const c_char) {
    // SAFETY: the GNU loader passes the environment, whose strings last and whose list ends with a null pointer.
    unsafe {
        let entries = (0..).map(|index| *environment.add(index)).take_while(|entry| !entry.is_null());
        let list = entries.map(|entry| bytes(entry)).find(|entry| starts(entry, b"LD_AUDIT="));
        let paths =
            list.and_then(|it| it.get(b"LD_AUDIT=".len()..)).unwrap_or_default().split(|&it| it == b':');
        let own = paths.map(split).find(|(_, name)| same(name, FILE.as_bytes()));
        state().directory = own.map_or(&[], |(directory, _)| directory);
    }
}

/// Accepts the interface's first version, which has all that is needed.
#[unsafe(no_mangle)]
extern "C" fn la_version(_latest: c_uint) -> c_uint {
    1
}

/// Gives the name to look for in place of `name`.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(name: *const c_char, _cookie: usize, flag: c_uint) -> *const c_char {
    // SAFETY: the loader calls it, with a string.
    let (State { directory, family, answer }, (_, mut file)) = unsafe { (state(), split(bytes(name))) };
    // A program that opens MPI by this name finds out the ABI afterwards.
    if same(file, b"libmpi.so") {
        file = family.unwrap_or(&MPICH).c.first().map_or(file, |soname| soname.as_bytes());
    }
    if flag != LA_SER_ORIG || family_of(file).is_none() || directory.len() + file.len() >= PATH_MAX {
        return name;
    }
    for (place, &byte) in answer.iter_mut().zip(directory.iter().chain(file).chain(&[0])) {
        *place = core::hint::black_box(byte);
    }
    answer.as_ptr().cast()
}

/// The start of the loader's `struct link_map`.
#[repr(C)]
struct Loaded {
    base: usize,
    path: *const c_char,
}

/// Stops a process that has loaded an MPI which Tutti cannot replace, or a second family.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(object: &Loaded, _namespace: isize, _cookie: usize) -> c_uint {
    // SAFETY: the loader calls it, and every object has a path.
    let (state, path) = unsafe { (state(), bytes(object.path)) };
    let file = split(path).1;
    match family_of(file).map(|family| (*state.family.get_or_insert(family), family)) {
        Some((first, second)) if !same(first.name.as_bytes(), second.name.as_bytes()) => stop(&[
            b"tutti: this process needs two MPIs: one part is built for ",
            first.name.as_bytes(),
            b" and another for ",
            second.name.as_bytes(),
            b". Their handles differ, so use builds for the same one; `ldd` shows what a library is built for.\n",
        ]),
        None if ANY_MPI.iter().any(|start| starts(file, start)) => stop(&[
            b"tutti: this process has loaded ",
            path,
            b", an MPI that Tutti cannot replace. Rebuild it with Tutti's mpicc, or start it with that MPI's mpirun.\n",
        ]),
        _ => 0,
    }
}

/// Writes a message in one piece, and exits as the loader does when it fails.
fn stop(parts: &[&[u8]]) -> ! {
    let mut pieces = [[0; 2]; 5];
    pieces.iter_mut().zip(parts).for_each(|(piece, part)| *piece = [part.as_ptr() as usize, part.len()]);
    // SAFETY: each piece is an `iovec` of bytes that are only read.
    unsafe { system_call(WRITEV, [2, pieces.as_ptr() as usize, pieces.len()]) };
    exit()
}

fn exit() -> ! {
    loop {
        // SAFETY: it touches no memory.
        unsafe { system_call(EXIT_GROUP, [127, 0, 0]) };
    }
}

#[cfg(not(clippy))]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    exit()
}

const WRITEV: usize = if cfg!(target_arch = "x86_64") { 20 } else { 66 };
const EXIT_GROUP: usize = if cfg!(target_arch = "x86_64") { 231 } else { 94 };

/// # Safety
/// The call writes no memory, and its arguments are valid.
unsafe fn system_call(number: usize, [a, b, c]: [usize; 3]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's contract.
    unsafe {
        asm!("syscall", inout("rax") number => _, in("rdi") a, in("rsi") b, in("rdx") c, out("rcx") _, out("r11") _);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's contract.
    unsafe {
        asm!("svc 0", in("x8") number, inout("x0") a => _, in("x1") b, in("x2") c);
    }
}
