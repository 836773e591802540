//! What the library says about itself.

use crate::abi::Abi;
use tutti_mpi::info::{self, Info};
use tutti_mpi::{Handle, Result};

/// `MPI_Get_library_version`.
pub fn version<A: Abi>() -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "{}Tutti {version}, MPI 5.0. The line above names the ABI that it is compatible with.\n",
        A::SIGNATURE
    )
}

/// `MPI_Abi_get_info`.
pub fn abi_info() -> Result<Handle> {
    let info = Info::default();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        info.set(key, &size_of::<i64>().to_string());
    }
    info::publish(info)
}
