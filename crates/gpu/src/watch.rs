//! Notices that the program has loaded the driver, at any time, for the price of one load from memory.
//!
//! The dynamic loader appends each new library to a list. So a library of our own, which does nothing, is put at the end
//! of that list, and its link to the next stays null until something else is loaded. Watching somebody else's library
//! would not do: it could be unloaded, or would have to be kept from that. Loading ours takes time, so short programs,
//! and those that keep loading libraries, ask the loader for its count of them instead.
//!
//! Such a marker is never unloaded, since another thread may be about to read its link. The loader takes each file only
//! once, so every marker after the first is a copy in memory.

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use tutti_sys::published::Published;

/// About as many counts as take the time of loading a library.
const LOOKS_BEFORE_MARKING: u32 = 2000;
/// Each keeps a few pages and a file descriptor for good.
const MOST_MARKERS: u32 = 64;

static ALERT: AtomicUsize = AtomicUsize::new(1);

static WATCHED: Published<AtomicPtr<AtomicUsize>> =
    Published::new(AtomicPtr::new((&raw const ALERT).cast_mut()));

/// 0 if the driver is surely not loaded. Otherwise it is a small number or an address, and [`Watch::look`] tells.
#[inline(always)]
pub fn suspicion() -> usize {
    // Relaxed: the program itself orders the loading of the driver before the use of its memory.
    // SAFETY: `watch` stores only references that last for ever.
    unsafe { &*WATCHED.get() }.load(Relaxed)
}

/// What a pointer must be below to need a closer look: the end of the null page, or anything once the driver has been found.
static DOUBTFUL: AtomicUsize = AtomicUsize::new(4096);

// Relaxed, in both: as in `suspicion`.
#[inline(always)]
pub fn is_doubtful(address: usize) -> bool {
    address < DOUBTFUL.load(Relaxed)
}

#[inline(always)]
pub fn has_found_driver() -> bool {
    DOUBTFUL.load(Relaxed) == usize::MAX
}

fn watch(word: &'static AtomicUsize) {
    WATCHED.set(std::ptr::from_ref(word).cast_mut());
}

/// The start of the loader's `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    path: usize,
    dynamic: usize,
    next: AtomicUsize,
}

/// A process has one.
#[derive(Default)]
pub struct Watch {
    loads: u64,
    quiet_looks: u32,
    markers: u32,
}

impl Watch {
    /// The driver's path, if it has been loaded since the last look.
    pub fn look(&mut self) -> Option<PathBuf> {
        self.quiet_looks = self.quiet_looks.saturating_add(1);
        let is_marking = self.quiet_looks == LOOKS_BEFORE_MARKING && suspicion() != 0;
        let link = is_marking.then(|| self.load_marker()).flatten();
        let driver = self.find_new_driver();
        // A marker does not show what was loaded before it, so other threads may rely on it only after that search.
        match (&driver, link) {
            (Some(_), _) => {
                DOUBTFUL.store(usize::MAX, Relaxed);
                watch(&ALERT);
            }
            (None, Some(link)) => watch(link),
            (None, None) => {}
        }
        driver
    }

    fn find_new_driver(&mut self) -> Option<PathBuf> {
        let loads = find_library(|library| Some(library.dlpi_adds))?;
        if std::mem::replace(&mut self.loads, loads) == loads {
            return None;
        }
        self.quiet_looks = 0;
        find_library(|library| {
            // SAFETY: the loader's own string.
            let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library.dlpi_name) }.to_bytes()));
            path.file_name()?.as_bytes().starts_with(b"libcuda.so").then(|| path.into())
        })
    }

    /// Gives the new marker's link to the next library. If there is none, the count goes on serving.
    fn load_marker(&mut self) -> Option<&'static AtomicUsize> {
        let path = match self.markers {
            0 => marker_path()?,
            MOST_MARKERS => return None,
            _ => copy_in_memory(&marker_path()?)?,
        };
        self.markers += 1;
        // SAFETY: the library's one initialiser writes only its own data.
        let handle = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) }.ok()?.into_raw();
        let mut map = std::ptr::null_mut::<LinkMap>();
        // SAFETY: this request writes one pointer, which stays valid because the handle is never closed.
        unsafe {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            (!map.is_null()).then(|| &(*map).next)
        }
    }
}

/// The path of a new copy of a file. The copy stays open, so that the path never comes to mean another file.
fn copy_in_memory(original: &Path) -> Option<PathBuf> {
    // A debugger opens the path too, and `self` would then be the debugger.
    let (process, bytes) = (fs::canonicalize("/proc/self").ok()?, fs::read(original).ok()?);
    // SAFETY: the name ends with a null, and nothing else owns the new descriptor.
    let mut copy = unsafe {
        let descriptor = libc::memfd_create(c"tutti-marker".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    copy.write_all(&bytes).ok()?;
    Some(process.join(format!("fd/{}", copy.into_raw_fd())))
}

/// The launcher's audit library serves, since it needs no other. It lies beside this library, or in `tutti` there.
fn marker_path() -> Option<PathBuf> {
    // SAFETY: the structure holds only pointers, and the name is the loader's own string.
    let own = unsafe {
        let mut own: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr((&raw const ALERT).cast(), &mut own) != 0).then(|| CStr::from_ptr(own.dli_fname))?
    };
    let directory = Path::new(OsStr::from_bytes(own.to_bytes())).parent().filter(|it| it.is_absolute())?;
    let directory = if directory.ends_with("lib/tutti") { directory.into() } else { directory.join("tutti") };
    Some(directory.join(tutti_loader::FILE))
}

pub(crate) fn find_library<T, F: Fn(&libc::dl_phdr_info) -> Option<T>>(test: F) -> Option<T> {
    unsafe extern "C" fn visit<T, F: Fn(&libc::dl_phdr_info) -> Option<T>>(
        library: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes one library, and `search` is the pair below.
        let (library, (test, found)) = unsafe { (&*library, &mut *search.cast::<(F, Option<T>)>()) };
        *found = test(library);
        found.is_some().into()
    }
    let mut search = (test, None);
    // SAFETY: `visit` takes the pair that it is given.
    unsafe { libc::dl_iterate_phdr(Some(visit::<T, F>), (&raw mut search).cast()) };
    search.1
}
