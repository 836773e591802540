//! Where in the user's program this library was called.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The innermost frame outside the libraries whose file names start with one of `ours`, as " at solver.c:88 in exchange()".
/// What the program's debug information and symbols do not tell is left out. It is slow, and meant for reports.
pub fn describe(ours: &[&str]) -> String {
    let mut place = String::new();
    backtrace::trace(|frame| {
        let is_ours = file_name_at(frame.ip()).is_some_and(|name| ours.iter().any(|it| name.starts_with(it)));
        if !is_ours {
            // Of the functions that were inlined into one another, the innermost comes first.
            backtrace::resolve_frame(frame, |symbol| {
                if place.is_empty() {
                    place = place_of(symbol);
                }
            });
        }
        is_ours
    });
    place
}

/// The same for a return address.
pub(crate) fn describe_return(address: usize) -> String {
    let mut place = None;
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        _ = place.get_or_insert(place_of(symbol))
    });
    place.unwrap_or_default()
}

/// The source text of the C or C++ call that returns to `address`, up to its semicolon.
pub(crate) fn statement_before(address: usize) -> Option<String> {
    let mut place = None;
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        place = place.take().or(symbol.filename().map(Path::to_owned).zip(symbol.lineno()))
    });
    let (path, line) = place?;
    let source = std::fs::read(path).ok()?;
    let mut text = String::new();
    for line in String::from_utf8_lossy(&source).lines().skip((line as usize).checked_sub(1)?) {
        text = text + line + "\n";
        if line.contains(';') {
            break;
        }
    }
    Some(text)
}

fn place_of(symbol: &backtrace::Symbol) -> String {
    let line = symbol.filename().and_then(Path::file_name).zip(symbol.lineno());
    let line = line.map(|(file, line)| format!(" at {}:{line}", file.display()));
    let function = symbol.name().map(|name| format!("{name:#}"));
    let function = function.map(|name| format!(" in {name}{}", if name.contains('(') { "" } else { "()" }));
    line.into_iter().chain(function).collect()
}

/// The name of the program or library that holds `address`.
fn file_name_at(address: *mut std::ffi::c_void) -> Option<String> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its file name is a string of the loader's.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(Path::new(OsStr::from_bytes(path.to_bytes())).file_name()?.to_string_lossy().into_owned())
}
