//! The program and the libraries that are loaded into this process.

use crate::arch;
use crate::hash::stable_hash;
use crate::unwind_tables::UnwindTables;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// How the names of this library's own files start.
const OURS: &str = "libmpi";

#[derive(Clone)]
pub struct Module {
    pub path: PathBuf,
    /// What is added to the addresses in its file.
    pub bias: usize,
    pub addresses: Range<usize>,
    pub(crate) is_program: bool,
    /// Of its path, and so the same in every process.
    pub(crate) hash: u32,
    name: String,
    is_installed: OnceLock<bool>,
    pub(crate) unwind_tables: Option<UnwindTables>,
}

/// The modules, listed again only when the dynamic loader has changed them.
#[derive(Default)]
pub(crate) struct Loaded {
    pub changes: u64,
    pub modules: Vec<Module>,
}

impl Loaded {
    pub fn refresh(&mut self) {
        unsafe extern "C" fn count(info: *mut libc::dl_phdr_info, _: usize, changes: *mut c_void) -> c_int {
            // SAFETY: the loader describes one module, and `changes` is the number below.
            unsafe { changes.cast::<u64>().write((*info).dlpi_adds + (*info).dlpi_subs) };
            1
        }
        let mut changes = 0u64;
        // SAFETY: `count` takes the number that it is given.
        unsafe { libc::dl_iterate_phdr(Some(count), (&raw mut changes).cast()) };
        if self.modules.is_empty() || changes != self.changes {
            *self = Self { changes, modules: Module::all() };
        }
    }
}

impl Module {
    fn new(path: PathBuf, bias: usize, addresses: Range<usize>, is_program: bool) -> Self {
        let hash = stable_hash(path.as_os_str()) as u32;
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default().into();
        Self {
            path,
            bias,
            addresses,
            is_program,
            hash,
            name,
            is_installed: OnceLock::new(),
            unwind_tables: None,
        }
    }

    pub fn all() -> Vec<Self> {
        unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
            // SAFETY: the loader describes one module, and `all` is the list below.
            let (name, bias, headers, all) = unsafe {
                let info = &*info;
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                (
                    CStr::from_ptr(info.dlpi_name),
                    info.dlpi_addr as usize,
                    headers,
                    &mut *all.cast::<Vec<Module>>(),
                )
            };
            let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
            let start = loaded.clone().map(|header| header.p_vaddr).min().unwrap_or(0) as usize;
            let end = loaded.map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0) as usize;
            let path = match name.to_bytes() {
                [] => std::env::current_exe().unwrap_or_default(),
                name => OsStr::from_bytes(name).into(),
            };
            let module = Module::new(path, bias, bias + start..bias + end, all.is_empty());
            all.push(Module { unwind_tables: UnwindTables::of(headers, bias), ..module });
            0
        }
        let mut all = Vec::<Self>::new();
        // SAFETY: `add` takes the list that it is given.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        // What is linked in from the archive counts as a module, and hides that part of the one that it lies in.
        let addresses = arch::archive_code();
        if !addresses.is_empty() {
            all.insert(0, Self::new("libmpi.a".into(), addresses.start, addresses, false));
        }
        all
    }

    pub(crate) fn at(modules: &[Self], address: usize) -> Option<&Self> {
        modules.iter().find(|module| module.addresses.contains(&address))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_installed(&self) -> bool {
        *self.is_installed.get_or_init(|| is_installed(&self.path, &["bin", "lib", "lib64"]))
    }

    /// The program may have any name.
    pub(crate) fn is_ours(&self) -> bool {
        !self.is_program && self.name().starts_with(OURS)
    }

    pub(crate) fn is_c_library(&self) -> bool {
        ["libc.so", "libpthread.so", "ld-linux", "linux-vdso"].iter().any(|it| self.name().starts_with(it))
    }
}

/// Whether this code has come from `libmpi.a`.
pub fn is_from_archive() -> bool {
    !arch::archive_code().is_empty()
}

/// A library that a static program loads brings a second C library with it, and may crash.
pub fn ensure_loadable(library: &str) -> io::Result<()> {
    // SAFETY: it only reads what the kernel has given the process.
    match is_from_archive() && unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        true => Err(io::Error::other(format!("a program that is linked with -static cannot load {library}"))),
        false => Ok(()),
    }
}

/// Whether a file has been installed, and so is not of the program that the user is working on. A prefix is known by its
/// `include` and `lib`, whoever has made it. `parts` are those of its directories in which such a file may lie.
pub(crate) fn is_installed(file: &Path, parts: &[&str]) -> bool {
    const OF_PACKAGE_MANAGERS: [&str; 4] = ["site-packages", "dist-packages", ".cargo", "rustc"];
    let is_prefix = |it: &Path| it == "/" || it.join("include").is_dir() && it.join("lib").is_dir();
    file.ancestors().skip(1).any(|directory| {
        let name = directory.file_name().and_then(OsStr::to_str).unwrap_or_default();
        OF_PACKAGE_MANAGERS.contains(&name)
            || parts.contains(&name) && directory.parent().is_some_and(is_prefix)
    })
}
