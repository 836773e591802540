//! An ABI is a type with constants and conversions.

mod gpu;
mod integers;
mod mpich;
mod openmpi;
mod refused;
mod standard;

use crate::kind::Enumeration;
use std::ops::Range;
use tutti_mpi::datatype::{Distribution, Order};
use tutti_mpi::handle::Kind;
use tutti_mpi::tool::{Fault, registration::Safety};
use tutti_mpi::{Class, Handle, Status};

#[allow(dead_code, reason = "each ABI uses those that it needs")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
pub use constants::Constants;

/// Includes a file that `build.rs` writes as a module, in which `A` is an ABI.
macro_rules! generated {
    ($module:ident, $abi:path, $file:literal) => {
        #[allow(
            dead_code,
            non_snake_case,
            unused_variables,
            unused_mut,
            unused_parens,
            unused_unsafe,
            unused_braces
        )]
        #[allow(unreachable_patterns, reason = "an ABI may have one number for two error classes")]
        #[allow(unused_imports, clippy::all, clippy::undocumented_unsafe_blocks)]
        mod $module {
            use crate::abi::{abis, bodies};
            use crate::scope::*;
            use $abi as A;
            include!(concat!(env!("OUT_DIR"), $file));
        }
    };
}
use generated;

generated!(bodies, super::mpich::Mpich, "/bodies.rs");

/// Each ABI by its name in the table.
mod abis {
    pub use super::{mpich::Mpich as mpich, openmpi::OpenMpi as openmpi, standard::Standard as standard};
}

pub trait Abi:
    Constants
    + Enumeration<Class>
    + Enumeration<Order>
    + Enumeration<Distribution>
    + Enumeration<Fault>
    + Enumeration<Safety>
    + Sized
    + 'static
{
    /// The C type of `MPI_Comm` and its kin.
    type Handle: Copy + 'static;
    type Status: WholeStatus;

    /// How `MPI_Get_library_version` starts. Tools read it to tell the ABI.
    const SIGNATURE: &str;
    /// What `MPI_Abi_get_version` gives.
    const VERSION: (i32, i32);
    /// The error classes of fault tolerance, if the ABI's header has them. Tutti raises none.
    const FAILURE_CLASSES: Range<i32> = 0..0;
    /// Fortran's optional types that the ABI's programs have no name for.
    const UNNAMED_TYPES: &[&str] = &[];

    /// `MPI_UNWEIGHTED` and `MPI_WEIGHTS_EMPTY`.
    fn weights() -> [*const i32; 2];

    /// `MPI_T_PVAR_ALL_HANDLES`.
    fn all_pvar_handles() -> usize;

    /// Whether `status` is `MPI_F_STATUS_IGNORE` or its kin.
    fn is_fortran_ignore(status: *const i32) -> bool;

    /// Whether `function` is `MPI_COMM_DUP_FN` or its kin, which need not be an address.
    fn is_dup_fn(function: usize) -> bool;

    /// Any value is a handle: the core finds out whether it names anything.
    fn import(kind: Kind, handle: Self::Handle) -> Handle;
    fn export(kind: Kind, handle: Handle) -> Self::Handle;

    /// The same for `MPI_File`, which is a pointer in every ABI.
    fn import_pointer(kind: Kind, handle: usize) -> Handle;
    fn export_pointer(kind: Kind, handle: Handle) -> usize;

    /// The same for a handle as an integer: an attribute key, a Fortran handle, or what `MPI_Comm_toint` gives.
    fn from_integer(kind: Kind, integer: i32) -> Handle;
    fn to_integer(kind: Kind, handle: Handle) -> i32;
}

/// An `MPI_Status` as C has it, but packed: Fortran passes an array of integers for it.
pub trait WholeStatus: Copy + PartialEq + Default + 'static {
    /// The source and the tag are still the ABI's numbers.
    fn get(&self) -> Status;

    /// Leaves the error field as it is.
    fn set(&mut self, status: Status);

    fn error(&self) -> i32;
    fn set_error(&mut self, code: i32);
}

/// A row of the constants table.
pub struct Predefined {
    pub kind: Kind,
    pub handle: Handle,
    pub value: i32,
}
