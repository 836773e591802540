//! An ABI is a type that knows where Fortran's special variables are, and what C has for them.

use crate::argument::Ref;
use crate::service::Services;

/// A variable or a procedure whose address is its meaning.
#[derive(Clone, Copy)]
pub enum Sentinel {
    Bottom,
    InPlace,
    BufferAutomatic,
    StatusIgnore,
    StatusesIgnore,
    Unweighted,
    WeightsEmpty,
    ErrcodesIgnore,
    ArgvNull,
    ArgvsNull,
    ConversionNull,
    LargeConversionNull,
}

impl Sentinel {
    pub const BUFFERS: [Self; 3] = [Self::Bottom, Self::InPlace, Self::BufferAutomatic];
    pub const STATUSES: [Self; 2] = [Self::StatusIgnore, Self::StatusesIgnore];
    pub const WEIGHTS: [Self; 2] = [Self::Unweighted, Self::WeightsEmpty];
    pub const ERROR_CODES: [Self; 1] = [Self::ErrcodesIgnore];
    pub const CONVERSIONS: [Self; 2] = [Self::ConversionNull, Self::LargeConversionNull];
}

pub trait Abi {
    const UNDEFINED: i32;
    const ERR_IN_STATUS: i32;

    /// Its address in `mpif.h` and the module `mpi`, and its address in `mpi_f08`.
    fn in_fortran(sentinel: Sentinel) -> [Ref; 2];
    fn in_c(sentinel: Sentinel) -> Ref;

    /// C's value for an attribute key.
    fn keyval(keyval: i32) -> i32;

    fn services() -> &'static Services;
}

pub fn is<A: Abi>(address: Ref, sentinel: Sentinel) -> bool {
    A::in_fortran(sentinel).contains(&address)
}

/// What C passes where Fortran passes `address`, which may be one of `sentinels`.
#[inline]
pub fn translate<A: Abi, const N: usize>(address: Ref, sentinels: [Sentinel; N]) -> Ref {
    for sentinel in sentinels {
        for known in A::in_fortran(sentinel) {
            if address == known {
                // Branches that are not taken cost less here than conditional moves.
                std::hint::cold_path();
                return A::in_c(sentinel);
            }
        }
    }
    address
}
