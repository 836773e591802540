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
    ConversionNull,
    LargeConversionNull,
}

impl Sentinel {
    pub const BUFFERS: [Self; 3] = [Self::Bottom, Self::InPlace, Self::BufferAutomatic];
    pub const STATUSES: [Self; 2] = [Self::StatusIgnore, Self::StatusesIgnore];
    pub const WEIGHTS: [Self; 2] = [Self::Unweighted, Self::WeightsEmpty];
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

#[inline(always)]
pub fn is<A: Abi>(address: Ref, sentinel: Sentinel) -> bool {
    let [classic, f08] = A::in_fortran(sentinel);
    address == classic || address == f08
}

/// What C passes where Fortran passes `address`, which may be one of `sentinels`.
#[inline]
pub fn translate<A: Abi, const N: usize>(address: Ref, sentinels: [Sentinel; N]) -> Ref {
    sentinels.into_iter().find(|&sentinel| is::<A>(address, sentinel)).map_or(address, A::in_c)
}
