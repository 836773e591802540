//! A program or a library that the loader has mapped, and not yet relocated. See `elf(5)`.

use super::kernel::File;
use super::text::bytes;
use core::ffi::c_char;

const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_FLAGS: usize = 30;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const DF_STATIC_TLS: usize = 0x10;
const PT_TLS: u32 = 7;
/// The relocation that asks for a variable's offset from the thread pointer.
const THREAD_OFFSET: u32 = if cfg!(target_arch = "x86_64") { 18 } else { 1030 };

/// The start of the loader's `struct link_map`. Only the loader makes one.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct FileHeader {
    _identity_and_entry: [u8; 32],
    segments_offset: usize,
    _sections_and_sizes: [u8; 16],
    segments: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    _flags_and_places: [u32; 9],
    bytes_in_memory: usize,
    alignment: usize,
}

#[repr(C)]
struct Relocation {
    _place: usize,
    symbol_and_kind: u64,
    _addend: isize,
}

impl Object {
    /// The program's is empty.
    pub fn path(&self) -> &[u8] {
        // SAFETY: every object has a path.
        unsafe { bytes(self.path) }
    }

    /// An entry of the dynamic section, or 0.
    fn entry(&self, tag: usize) -> usize {
        // SAFETY: the section is mapped, and its last tag is 0.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map_or(0, |entry| entry[1])
    }

    /// Whether a library finds thread-local variables at fixed offsets from the thread pointer.
    pub fn has_static_tls(&self) -> bool {
        self.entry(DT_FLAGS) & DF_STATIC_TLS != 0
    }

    /// Whether a program finds some library's variables so. Programs do not have the flag.
    pub fn imports_static_tls(&self) -> bool {
        // The loader adds the base to the entry, unless the section is read-only.
        let table = self.entry(DT_RELA);
        let table = if table < self.base { table + self.base } else { table } as *const Relocation;
        let with_symbols = self.entry(DT_RELACOUNT)..self.entry(DT_RELASZ) / size_of::<Relocation>();
        // SAFETY: the table is mapped, and has that many relocations.
        with_symbols
            .into_iter()
            .any(|index| unsafe { (*table.add(index)).symbol_and_kind } as u32 == THREAD_OFFSET)
    }

    /// The room that a library's thread-local variables take. Its headers need not be mapped, so the file is read.
    pub fn tls_bytes(&self) -> Option<usize> {
        // SAFETY: the path is a C string, and any bytes make a header or a segment.
        unsafe {
            let file = File::open(self.path)?;
            let header: FileHeader = file.read(0)?;
            let offsets = (0..header.segments.into())
                .map(|it: usize| header.segments_offset + it * size_of::<Segment>());
            let tls =
                offsets.map_while(|at| file.read::<Segment>(at)).find(|segment| segment.kind == PT_TLS)?;
            Some(tls.bytes_in_memory + tls.alignment)
        }
    }
}
