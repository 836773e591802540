//! The MPICH ABI. A handle is an integer.

use super::integers::{Integers, conversions};
use crate::abi::{Abi, Constants, WholeStatus};
use std::ffi::c_void;
use tutti_mpi::Status;

super::generated!(generated, super::Mpich, "/mpich.rs");

pub struct Mpich;

static HANDLES: Integers<512> = Integers::new(generated::HANDLES, 0x264c_679b, 0);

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

    conversions!(HANDLES, import, export);
}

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
        Status {
            source: self.source,
            tag: self.tag,
            bytes,
            cancelled: self.bytes_high & 1 != 0,
            is_void: false,
        }
    }

    #[inline(always)]
    fn set(&mut self, Status { source, tag, bytes, cancelled, .. }: Status) {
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

/// `MPI_COMM_DUP_FN` and the like.
///
/// # Safety
/// `copy` and `flag` can be written.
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
