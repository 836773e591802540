//! The function and the source line of an address, as symbols and debug information tell them. Finding them is slow.

use crate::demangle::short_name;
use crate::modules::{Module, is_installed};
use crate::scopes::Scopes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

static KNOWN: Mutex<(BTreeMap<usize, Vec<Frame>>, Scopes)> = Mutex::new((BTreeMap::new(), Scopes::new()));

/// A function that is under way, which may have been inlined, or be Python's.
#[derive(Clone, Default, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Empty if it is not known.
    pub function: String,
    pub line: Option<(String, u32)>,
    /// The name of the program's file or the library's, and the offset in it. Python has none.
    pub module: Option<(String, usize)>,
    /// It is of code that has been installed, such as Boost's or PETSc's.
    pub is_installed: bool,
}

impl Frame {
    pub(crate) fn of_script(file: String, line: u32, function: String) -> Self {
        Self {
            function: if function == "<module>" { String::new() } else { function },
            line: Some((file, line)),
            ..Self::default()
        }
    }

    /// The text of its line, if the file is still there.
    pub fn source(&self) -> Option<String> {
        let (file, line) = self.line.as_ref()?;
        lines_from(file.as_ref(), *line)?.next()
    }
}

/// Such as "at solver.c:88 in exchange()", or "at solver+0x1189" for a file that has been stripped.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = match (&self.line, &self.module) {
            (Some((file, line)), _) => Some(format!("at {}:{line}", file.rsplit('/').next().unwrap_or(file))),
            (None, Some((module, offset))) if self.function.is_empty() => {
                Some(format!("at {module}+{offset:#x}"))
            }
            _ => None,
        };
        let function = (!self.function.is_empty()).then(|| format!("in {}()", self.function));
        f.write_str(&Vec::from_iter(place.into_iter().chain(function)).join(" "))
    }
}

/// The frames of the call that returns to `address`. Of functions that were inlined into one another, the innermost is first.
pub(crate) fn frames_before(module: &Module, address: usize) -> Vec<Frame> {
    let (known, scopes) = &mut *KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry(address).or_insert_with(|| look_up(module, address, scopes)).clone()
}

fn look_up(module: &Module, address: usize, scopes: &mut Scopes) -> Vec<Frame> {
    let bare = Frame {
        module: Some((module.name().into(), address.saturating_sub(module.bias + 1))),
        is_installed: module.is_installed(),
        ..Frame::default()
    };
    let (mut frames, mut is_fortrans_main) = (Vec::new(), false);
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let line = symbol.filename().zip(symbol.lineno());
        let language = symbol.filename().and_then(|file| file.extension()?.to_str());
        is_fortrans_main = language.is_some_and(|it| it.starts_with(['f', 'F']))
            && symbol.name().is_some_and(|it| it.as_bytes() == b"main");
        let name = symbol.name().map(|it| String::from_utf8_lossy(it.as_bytes())).unwrap_or_default();
        let may_lack_scopes =
            line.is_some() && language != Some("c") && !name.starts_with("_Z") && name != "main";
        let full_name =
            may_lack_scopes.then(|| scopes.full_name(module, address - 1, frames.len())).flatten();
        frames.push(Frame {
            function: short_name(full_name.as_deref().unwrap_or(&name)),
            line: line.map(|(file, line)| (file.to_string_lossy().into(), line)),
            // A project has a `bin` too.
            is_installed: bare.is_installed && !(module.is_program && line.is_some())
                || line.is_some_and(|(file, _)| is_installed(file, &["include"])),
            module: bare.module.clone(),
        });
    });
    if frames.is_empty() {
        return vec![bare];
    }
    // gfortran adds a `main` of its own, which calls the program.
    frames.pop_if(|_| is_fortrans_main);
    frames
}

/// The source text of the C or C++ call that returns to `address`, up to its semicolon.
pub(crate) fn statement_before(address: usize) -> Option<String> {
    let (file, line) =
        frames_before(Module::at(&Module::all(), address)?, address).into_iter().find_map(|it| it.line)?;
    let mut text = String::new();
    for line in lines_from(&PathBuf::from(file), line)? {
        text = text + &line + "\n";
        if line.contains(';') {
            break;
        }
    }
    Some(text)
}

fn lines_from(file: &Path, line: u32) -> Option<std::vec::IntoIter<String>> {
    let source = std::fs::read(Some(file).filter(|file| file.is_file())?).ok()?;
    let source = String::from_utf8_lossy(&source);
    Some(Vec::from_iter(source.lines().skip((line as usize).checked_sub(1)?).map(String::from)).into_iter())
}
