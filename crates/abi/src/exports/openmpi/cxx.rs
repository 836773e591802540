//! What a C++ file imports merely because it includes Open MPI 4's `mpi.h`. MPI-3.0 removed the C++ bindings, and the
//! rest of them is absent, so a program that uses `MPI::COMM_WORLD` does not load.

use super::OpenMpi;
use crate::abi::Abi;
use tutti_mpi::handle::Kind;
use tutti_mpi::{Handle, error, report};

fn refuse<A: Abi>(call: &str, cause: &str) -> ! {
    report::fail(call, &error!(UnsupportedOperation, "{cause}"), A::MPI_ERR_UNSUPPORTED_OPERATION)
}

/// An object of any of the classes.
#[repr(C)]
struct Instance {
    methods: usize,
    handle: usize,
}

unsafe extern "C-unwind" {
    safe fn tutti_openmpi_MPI_Type_free(datatype: &mut usize) -> i32;
    safe fn tutti_openmpi_MPI_Win_free(win: &mut usize) -> i32;
}

/// `MPI::Comm::Comm()`. The class is abstract, so the caller sets the methods.
#[unsafe(export_name = "_ZN3MPI4CommC2Ev")]
extern "C" fn construct_comm(comm: &mut Instance) {
    comm.handle = OpenMpi::export(Kind::Comm, Handle::NULL);
}

#[unsafe(export_name = "_ZN3MPI8Datatype4FreeEv")]
extern "C-unwind" fn free_datatype(datatype: &mut Instance) {
    tutti_openmpi_MPI_Type_free(&mut datatype.handle);
}

#[unsafe(export_name = "_ZN3MPI3Win4FreeEv")]
extern "C-unwind" fn free_win(win: &mut Instance) {
    tutti_openmpi_MPI_Win_free(&mut win.handle);
}

/// Stands for the two functions behind `MPI::Op::Init`, which would need the class `MPI::Datatype`.
#[unsafe(no_mangle)]
extern "C-unwind" fn tutti_openmpi_refuse_cxx_op() {
    refuse::<OpenMpi>("MPI::Op::Init", "MPI-3.0 removed the C++ bindings: use MPI_Op_create")
}
