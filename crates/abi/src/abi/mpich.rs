//! The MPICH ABI. A handle is the core's own 32 bits, unless it is predefined.

use super::{Abi, Constants, WholeStatus};
use std::ffi::c_void;
use tutti_mpi::handle::Kind;
use tutti_mpi::{Handle, Status};

#[allow(dead_code, non_snake_case, unused_variables, unused_mut, unused_parens, unused_unsafe, unused_braces)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    use super::Mpich as A;
    use crate::scope::*;
    include!(concat!(env!("OUT_DIR"), "/mpich.rs"));
}

pub struct Mpich;

impl Abi for Mpich {
    type Handle = i32;
    type Status = MpichStatus;

    const SIGNATURE: &str = "MPICH Version:\t5.0.0\n";
    const VERSION: (i32, i32) = (-1, -1);

    #[inline(always)]
    fn weights() -> [*const i32; 2] {
        [MPI_UNWEIGHTED, MPI_WEIGHTS_EMPTY]
    }

    fn all_pvar_handles() -> usize {
        std::ptr::from_ref(MPI_T_PVAR_ALL_HANDLES).addr()
    }

    fn is_fortran_ignore(status: *const i32) -> bool {
        // SAFETY: only the Fortran library writes them, while it is loaded.
        let sentinels = unsafe {
            [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE]
        };
        sentinels.into_iter().any(|sentinel| std::ptr::eq(sentinel, status))
    }

    fn is_dup_fn(function: usize) -> bool {
        function == (MPIR_Dup_fn as *const ()).addr()
    }

    #[inline(always)]
    fn import(kind: Kind, handle: i32) -> Handle {
        // Requests have no predefined handles, and come in long arrays. `MPI_FILE_NULL` is 0, like an empty slot.
        if !matches!(kind, Kind::Request | Kind::File) {
            let (known, predefined) = BY_VALUE[slot(handle)];
            if known == handle {
                return predefined;
            }
        }
        if handle == const { &NULLS }[kind as usize] { Handle::NULL } else { Handle(handle as u32) }
    }

    #[inline(always)]
    fn export(kind: Kind, handle: Handle) -> i32 {
        if handle == Handle::NULL {
            return const { &NULLS }[kind as usize];
        }
        let (value, predefined) =
            BY_VALUE[SLOTS[kind as usize][handle.index() % PER_KIND] as usize % BY_VALUE.len()];
        if kind != Kind::Request && predefined == handle { value } else { handle.0 as i32 }
    }

    fn import_pointer(kind: Kind, handle: usize) -> Handle {
        u32::try_from(handle).map_or(Handle(handle as u32 >> 1), |handle| Self::import(kind, handle as i32))
    }

    fn export_pointer(kind: Kind, handle: Handle) -> usize {
        Self::export(kind, handle) as u32 as usize
    }

    #[inline(always)]
    fn from_integer(kind: Kind, integer: i32) -> Handle {
        Self::import(kind, integer)
    }

    #[inline(always)]
    fn to_integer(kind: Kind, handle: Handle) -> i32 {
        Self::export(kind, handle)
    }
}

/// A handle has four bits for its kind.
const KINDS: usize = 16;
/// The indices of one kind's predefined handles differ modulo this.
const PER_KIND: usize = 128;
const SLOT_BITS: u32 = 9;

/// A perfect hash of the predefined handles.
#[inline(always)]
const fn slot(value: i32) -> usize {
    ((value as u32).wrapping_mul(0x264c_679b) >> (u32::BITS - SLOT_BITS)) as usize
}

/// One table serves all kinds, so that the core can say when a communicator stands where a datatype should.
static BY_VALUE: [(i32, Handle); 1 << SLOT_BITS] = TABLES.0;
/// Where in `BY_VALUE` a handle is, if it is predefined.
static SLOTS: [[u16; PER_KIND]; KINDS] = TABLES.1;
const NULLS: [i32; KINDS] = TABLES.2;

type Tables = ([(i32, Handle); 1 << SLOT_BITS], [[u16; PER_KIND]; KINDS], [i32; KINDS]);

const TABLES: Tables = {
    let (mut by_value, mut slots, mut nulls): Tables = ([(0, Handle(0)); _], [[0; _]; _], [0; _]);
    let mut rest = generated::HANDLES;
    while let [row, tail @ ..] = rest {
        if row.handle.0 == Handle::NULL.0 {
            nulls[row.kind as usize] = row.value;
        } else {
            assert!(by_value[slot(row.value)].0 == 0, "two handles collide: `slot` needs another multiplier");
            by_value[slot(row.value)] = (row.value, row.handle);
            slots[row.kind as usize][row.handle.index() % PER_KIND] = slot(row.value) as u16;
        }
        rest = tail;
    }
    (by_value, slots, nulls)
};

#[derive(Clone, Copy, PartialEq, Default)]
#[repr(C, packed)]
pub struct MpichStatus {
    bytes_low: u32,
    /// Bit 0 says whether the operation was cancelled.
    bytes_high: u32,
    source: i32,
    tag: i32,
    error: i32,
}

impl WholeStatus for MpichStatus {
    #[inline(always)]
    fn get(&self) -> Status {
        let bytes = (self.bytes_high as usize >> 1) << 32 | self.bytes_low as usize;
        Status { source: self.source, tag: self.tag, bytes, cancelled: self.bytes_high & 1 != 0 }
    }

    #[inline(always)]
    fn set(&mut self, Status { source, tag, bytes, cancelled }: Status) {
        self.bytes_low = bytes as u32;
        self.bytes_high = ((bytes >> 32) as u32) << 1 | u32::from(cancelled);
        (self.source, self.tag) = (source, tag);
    }

    fn error(&self) -> i32 {
        self.error
    }

    #[inline(always)]
    fn set_error(&mut self, code: i32) {
        self.error = code;
    }
}

/// Defines C variables that each hold an address which no argument of the user's can have.
macro_rules! sentinels {
    ($($name:ident)*; mut $($variable:ident)*) => {
        $(#[unsafe(no_mangle)] static $name: &i32 = sentinels!();)*
        $(#[unsafe(no_mangle)] static mut $variable: &i32 = sentinels!();)*
    };
    () => {{
        static PLACE: [i32; Mpich::MPI_F_STATUS_SIZE as usize] = [0; _];
        &PLACE[0]
    }};
}

sentinels! {
    MPI_UNWEIGHTED MPI_WEIGHTS_EMPTY MPI_T_PVAR_ALL_HANDLES;
    // The Fortran library points these at Fortran's own.
    mut MPI_F_STATUS_IGNORE MPI_F_STATUSES_IGNORE MPI_F08_STATUS_IGNORE MPI_F08_STATUSES_IGNORE
}

/// `MPI_COMM_DUP_FN` and its kin.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(
    _object: i32,
    _keyval: i32,
    _extra_state: *mut c_void,
    value: *mut c_void,
    copy: *mut *mut c_void,
    flag: *mut i32,
) -> i32 {
    // SAFETY: the caller of a copy function lends it both places.
    unsafe { (*copy, *flag) = (value, 1) };
    Mpich::MPI_SUCCESS
}
