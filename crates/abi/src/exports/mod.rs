//! The three ABIs, each with its generated entry points and the other symbols that its library exports.

mod gpu;
mod integers;
mod mpich;
mod openmpi;
mod standard;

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
            use crate::exports::{abis, bodies};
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
