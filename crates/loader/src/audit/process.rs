//! What the kernel started this process with.

use super::kernel;
use super::text::{after, bytes, entries, join, split, starts};
use core::ffi::c_char;
use core::ptr::null;

pub const PATH_MAX: usize = 4096;

type List = *const *const c_char;

#[derive(Clone, Copy)]
pub struct Process {
    arguments: List,
    variables: List,
}

/// Memory for [`Process::restart_with`]. It is static, so its pages cost nothing until then.
pub struct Room {
    program: [u8; PATH_MAX],
    entry: [u8; PATH_MAX],
    variables: [*const c_char; 16384],
}

impl Room {
    pub const fn new() -> Self {
        Self { program: [0; _], entry: [0; _], variables: [null(); _] }
    }
}

impl Process {
    /// # Safety
    /// These are the lists that the kernel made, and nothing changes them while the result is used.
    pub unsafe fn new(arguments: List, variables: List) -> Self {
        Self { arguments, variables }
    }

    fn variables(self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: the list has C strings, and ends with a null pointer.
        (0..).map_while(move |index| unsafe { (*self.variables.add(index)).as_ref().map(|it| bytes(it)) })
    }

    /// The name ends with `=`. A variable that is not set is empty.
    pub fn variable(self, name: &[u8]) -> &'static [u8] {
        self.variables().find_map(|entry| after(entry, name)).unwrap_or_default()
    }

    /// Whether Valgrind or the loader as a command runs the program. A restart would leave those out.
    pub fn is_guest(self) -> bool {
        /// Where the kernel has put the loader, which is 0 if the loader is the command.
        const AT_BASE: usize = 7;
        // SAFETY: the auxiliary vector follows the variables, and its last key is 0.
        let mut auxiliary = unsafe {
            let first = self.variables.add(self.variables().count() + 1).cast::<[usize; 2]>();
            (0..).map(move |index| *first.add(index)).take_while(|&[key, _]| key != 0)
        };
        auxiliary.any(|[key, value]| key == AT_BASE && value == 0)
            || entries(self.variable(b"LD_PRELOAD=")).any(|path| starts(split(path).1, b"vgpreload_"))
    }

    /// Starts the program again with one variable changed, whose name is the first part. Returns only if it cannot.
    pub fn restart_with(self, parts: &[&[u8]], room: &mut Room) -> Option<()> {
        let name = parts.first()?;
        let others = self.variables().filter(|entry| !starts(entry, name)).map(|entry| entry.as_ptr().cast());
        let mut places = room.variables.iter_mut();
        for entry in others.chain([join(&mut room.entry, parts)?, null()]) {
            *places.next()? = entry;
        }
        // Starting the link itself would name the process `exe`.
        let program = kernel::read_link(c"/proc/self/exe", &mut room.program)?;
        // SAFETY: the variables are the kernel's strings and one of `join`'s, and a null pointer ends them.
        unsafe { kernel::execute(program, self.arguments, room.variables.as_ptr()) };
        None
    }
}
