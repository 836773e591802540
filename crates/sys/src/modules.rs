//! The program and the libraries that are loaded into this process.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Module {
    pub path: PathBuf,
    /// What is added to the addresses in its file.
    pub bias: usize,
    pub addresses: Range<usize>,
}

impl Module {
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
            all.push(Module { path, bias, addresses: bias + start..bias + end });
            0
        }
        let mut all = Vec::<Self>::new();
        // SAFETY: `add` takes the list that it is given.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
        all
    }

    pub fn name_starts_with(&self, start: &str) -> bool {
        self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
    }
}
