//! The arguments of the calls that spawn and connect, most of which count only on the root.

use super::{kind, serves};
use std::ffi::c_char;
use tutti_mpi::Class;
use tutti_mpi::dynamic::{Arguments, Text};

pub struct RootText;
kind! {
    RootText: *const c_char => Text,
    // SAFETY: on the root, the user passes a string that outlasts the call.
    import |_, c| unsafe { Text::new(c) }
}

/// `MPI_ARGV_NULL` and `MPI_ARGVS_NULL` are null pointers in every ABI.
pub struct RootArguments;
kind! {
    RootArguments: *const *const c_char => Arguments,
    // SAFETY: as above, for each string of the list.
    import |_, c| unsafe { Arguments::new(c) },
    {
        fn locate(pointer: *mut Self::C) -> Option<*mut Self::C> {
            (!pointer.is_null()).then_some(pointer)
        }
    }
}

/// `MPI_ERRCODES_IGNORE` is a null pointer too.
pub struct Errcode;
kind!(Errcode: i32 => i32, import |_, c| c, {
    fn locate(pointer: *mut i32) -> Option<*mut i32> {
        (!pointer.is_null()).then_some(pointer)
    }
});
serves!(Result<(), Class> => Errcode, |_, outcome| outcome.map_or_else(A::number, |()| A::MPI_SUCCESS));
