//! Makes up for a side effect of `LD_AUDIT`.
//!
//! The loader normally sizes each thread's static storage when it has mapped all of a program's libraries. With an
//! auditor it does so first, and they must fit a small reserve. jemalloc, ThreadSanitizer and large `threadprivate`
//! arrays do not. A tunable enlarges the reserve, but at the cost of every thread's stack. So only a process that needs
//! more is started again, with what it needs, before any of its code has run.

use super::object::Object;
use super::process::{Process, Room};
use super::text::{after, entries};

const TUNABLES: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
/// The tunable's default, in bytes. The whole reserve is about 1,100 more, half of which is left for `dlopen`.
const DEFAULT: usize = 512;

/// What the libraries that have been mapped so far need.
pub struct Demand {
    bytes: usize,
    /// The program may use any library's variables in a way that needs static storage.
    counts_every_library: bool,
    room: Room,
}

impl Demand {
    pub const fn new() -> Self {
        Self { bytes: 0, counts_every_library: false, room: Room::new() }
    }

    pub fn add(&mut self, object: &Object, process: Process) {
        if object.path().is_empty() {
            self.counts_every_library = object.imports_static_tls();
        } else if self.counts_every_library || object.has_static_tls() {
            self.bytes += object.tls_bytes().unwrap_or(0);
            let tunables = process.variable(TUNABLES);
            if self.bytes > reserve(tunables) + DEFAULT && !process.is_guest() {
                let separator: &[u8] = if tunables.is_empty() { b"" } else { b":" };
                let value = hexadecimal(self.bytes + DEFAULT);
                // If this fails, the loader says so when it finds no room.
                process
                    .restart_with(&[TUNABLES, tunables, separator, TUNABLE, b"0x", &value], &mut self.room);
            }
        }
    }
}

/// The tunable's value. Its last mention counts.
fn reserve(tunables: &[u8]) -> usize {
    let parse = |text: &[u8]| {
        let (digits, radix) = after(text, b"0x").map_or((text, 10), |digits| (digits, 16));
        let add =
            |sum: usize, &digit| Some(sum * radix as usize + char::from(digit).to_digit(radix)? as usize);
        digits.iter().try_fold(0, add)
    };
    entries(tunables).rev().find_map(|entry| after(entry, TUNABLE)).and_then(parse).unwrap_or(DEFAULT)
}

fn hexadecimal(number: usize) -> [u8; 16] {
    core::array::from_fn(|place| b"0123456789abcdef"[number >> (60 - 4 * place) & 15])
}
