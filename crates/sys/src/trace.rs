//! A thread's stack as addresses. It is quick to take, and every process that has loaded the same files can look it up.

use crate::modules::{Module, is_installed};
use crate::python;
use crate::symbols::{Frame, frames_before};
use serde::{Deserialize, Serialize};

/// So many frames are followed.
pub(crate) const DEPTH: usize = 64;

/// Return addresses, innermost first. Gathering them allocates nothing, so a signal handler may.
pub(crate) struct Addresses {
    list: [usize; DEPTH],
    len: usize,
}

impl Addresses {
    pub const fn new() -> Self {
        Self { list: [0; DEPTH], len: 0 }
    }

    pub fn push(&mut self, address: usize) -> bool {
        self.list[self.len] = address;
        self.len += 1;
        self.len < DEPTH
    }

    /// From the instruction that a signal has interrupted, outward.
    pub fn gather_from(&mut self, instruction: usize) {
        // It is made to look like the return address of a call.
        self.push(instruction + 1);
        let mut is_past = false;
        unwind(|frame| {
            let address = frame.ip().addr();
            is_past |= address == instruction;
            !is_past || address == instruction || self.push(address)
        });
    }

    pub fn as_slice(&self) -> &[usize] {
        &self.list[..self.len]
    }
}

/// Visits this thread's frames for as long as `visit` says so. It takes no lock but the dynamic loader's.
pub(crate) fn unwind(mut visit: impl FnMut(&backtrace::Frame) -> bool) {
    // SAFETY: the unwinder of Linux needs no synchronisation.
    unsafe { backtrace::trace_unsynchronized(|frame| frame.ip().is_null() || visit(frame)) }
}

#[derive(Clone, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// For each return address, a hash of its file's path and the offset in that file.
    native: Vec<[u32; 2]>,
    /// Python's frames, which lie further out.
    pub script: Vec<Frame>,
    /// It starts where a signal has found the thread, and not at a call of this library's.
    pub is_interrupted: bool,
}

/// How many of the addresses tell something: those up to Python's interpreter, or to what has started the thread.
pub(crate) fn telling(addresses: &[usize], modules: &[Module]) -> usize {
    let is =
        |test: fn(&Module) -> bool| move |&address: &usize| Module::at(modules, address).is_some_and(test);
    if let Some(at) = addresses.iter().position(is(python::is_interpreter)) {
        return at + 1;
    }
    let is_c_library = is(Module::is_c_library);
    let inner = match addresses {
        // The program's `_start` has called the C library.
        [inner @ .., starter, _] if addresses.len() < DEPTH && is_c_library(starter) => inner,
        _ => addresses,
    };
    inner.iter().rposition(|address| !is_c_library(address)).map_or(0, |at| at + 1)
}

impl Trace {
    pub fn new(addresses: &[usize], modules: &[Module]) -> Self {
        let mut native = Vec::with_capacity(addresses.len());
        for &address in addresses {
            let place =
                Module::at(modules, address).map(|it| [it.hash, address.wrapping_sub(it.bias) as u32]);
            // A recursion is kept once.
            native.extend(place.filter(|place| !native.contains(place)));
        }
        Self { native, ..Self::default() }
    }

    /// The return addresses whose files this process has loaded.
    pub fn addresses<'a>(&self, modules: &'a [Module]) -> Vec<(&'a Module, usize)> {
        let module = |file| modules.iter().find(|module| module.hash == file);
        let address = |&[file, offset]: &[u32; 2]| module(file).map(|it| (it, it.bias + offset as usize));
        self.native.iter().filter_map(address).collect()
    }

    /// Without this library's own frames, and those that only lead from Python to a library.
    pub fn frames(&self, modules: &[Module]) -> Vec<Frame> {
        let addresses = self.addresses(modules);
        // The C library may be working for this one, or lie between a step of the ending and the next.
        let inner = addresses.iter().take_while(|(module, _)| module.is_ours() || module.is_c_library());
        let first = inner.enumerate().filter(|(_, it)| it.0.is_ours()).last().map_or(0, |(at, _)| at + 1);
        let is_others = |module: &Module| {
            is_installed(&module.path, &["lib"]) || module.path.iter().any(|part| part == "mpi4py")
        };
        // A crash in an extension is to be seen.
        let is_glue = |at: usize, module: &Module| {
            python::is_interpreter(module)
                || (at > 0 || !self.is_interrupted) && python::is_extension(module) && is_others(module)
        };
        let shown = addresses
            .iter()
            .enumerate()
            .skip(first)
            .filter(|(at, (module, _))| !module.is_ours() && !is_glue(*at, module));
        let script = self.script.iter().map(|frame| {
            let file = frame.line.as_ref().map_or("", |line| &line.0);
            let is_installed =
                file.starts_with("<frozen ") || is_installed(file.as_ref(), &["bin", "lib", "lib64"]);
            Frame { is_installed, ..frame.clone() }
        });
        shown.flat_map(|(_, &(module, address))| frames_before(module, address)).chain(script).collect()
    }
}
