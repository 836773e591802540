//! Makes the dynamic loader of a rank take Tutti for whichever MPI the rank asks for.
//!
//! The launcher names this crate's shared object in `LD_AUDIT` (see `rtld-audit(7)`). The loader then asks it about each
//! library before it searches, so it beats `DT_RPATH`, and it works in `dlopen` and behind scripts. It uses no other
//! library, not even C's, so that it adds little to the start of a process.

#![no_std]

// Those who depend on the crate get only the names.
#[cfg(any(panic = "abort", clippy))]
mod audit;

/// The shared object's name. It is installed beside the sonames.
pub const FILE: &str = "loader.so";

/// The names that programs ask for. The first of each list is the library's own, and the others are links to it.
pub struct Family {
    pub name: &'static str,
    /// With the names of the C++ library.
    pub c: &'static [&'static str],
    pub fortran: &'static [&'static str],
}

/// Debian renames MPICH's libraries, and MVAPICH numbers them from 0.
pub const MPICH: Family = Family {
    name: "MPICH",
    c: &[
        "libmpi.so.12",
        "libmpich.so.12",
        "libmpi.so.0",
        "libmpicxx.so.12",
        "libmpichcxx.so.12",
        "libmpicxx.so.0",
    ],
    fortran: &["libmpifort.so.12", "libmpichfort.so.12", "libmpifort.so.0"],
};

pub const OPEN_MPI: Family = Family {
    name: "Open MPI",
    c: &["libmpi.so.40", "libmpi_cxx.so.40"],
    fortran: &["libmpi_mpifh.so.40", "libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"],
};

pub const STANDARD: Family = Family { name: "the standard ABI", c: &["libmpi_abi.so.1"], fortran: &[] };
