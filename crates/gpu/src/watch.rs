//! Notices that the program has loaded the driver, at any time, for the price of one load from memory.
//!
//! The dynamic loader appends each new library to a list. So a library of our own, which does nothing, is put at the end
//! of that list, and its link to the next stays null until something else is loaded. Watching somebody else's library
//! would not do: it could be unloaded, or would have to be kept from that. Loading ours takes time, so short programs,
//! and those that keep loading libraries, ask the loader for its count of them instead.

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// About as many counts as take the time of loading a library.
const LOOKS_BEFORE_MARKING: u32 = 2000;

static ALERT: AtomicUsize = AtomicUsize::new(1);
static CALM: AtomicUsize = AtomicUsize::new(0);
static WATCHED: AtomicPtr<AtomicUsize> = AtomicPtr::new((&raw const ALERT).cast_mut());

/// 0 if the driver is surely not loaded. Otherwise it is a small number or an address, and [`Watch::look`] tells.
///
/// # Safety
/// No other thread is in a method of [`Watch`].
#[inline(always)]
pub unsafe fn suspicion() -> usize {
    // SAFETY: a static, or a word of the marker's, which is loaded for as long as it is watched. The program itself
    // orders the loading of the driver before the use of its memory.
    unsafe { &*WATCHED.load(Relaxed) }.load(Relaxed)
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
    marker: Option<Library>,
}

impl Watch {
    /// The driver's path, if it has been loaded since the last look.
    pub fn look(&mut self) -> Option<PathBuf> {
        self.quiet_looks = self.quiet_looks.saturating_add(1);
        let is_marking = self.quiet_looks == LOOKS_BEFORE_MARKING;
        if is_marking {
            self.mark();
        }
        let loads = find_library(|library| Some(library.dlpi_adds))?;
        if std::mem::replace(&mut self.loads, loads) == loads {
            return None;
        }
        self.quiet_looks = 0;
        let driver = find_library(|library| {
            // SAFETY: the loader's own string.
            let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library.dlpi_name) }.to_bytes()));
            path.file_name()?.as_bytes().starts_with(b"libcuda.so").then(|| path.into())
        });
        driver.inspect(|_| self.stop(true))
    }

    /// Fixes the suspicion.
    pub fn stop(&mut self, is_suspicious: bool) {
        WATCHED.store(std::ptr::from_ref(if is_suspicious { &ALERT } else { &CALM }).cast_mut(), Relaxed);
        self.marker = None;
    }

    /// Without the file, the count goes on serving.
    fn mark(&mut self) -> Option<()> {
        self.stop(true);
        // SAFETY: the library's one initialiser writes only its own data.
        let handle = unsafe { Library::open(Some(marker_path()?), RTLD_LAZY | RTLD_LOCAL) }.ok()?.into_raw();
        let mut map = std::ptr::null_mut::<LinkMap>();
        // SAFETY: the handle is open, and this request writes one pointer, which is valid until the handle is closed.
        unsafe {
            self.marker = Some(Library::from_raw(handle));
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            WATCHED.store((&raw const map.as_ref()?.next).cast_mut(), Relaxed);
        }
        Some(())
    }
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

fn find_library<T, F: Fn(&libc::dl_phdr_info) -> Option<T>>(test: F) -> Option<T> {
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
