! The module mpi of Tutti @VERSION@, generated from its API table.

module mpi
  use, intrinsic :: iso_c_binding, only: c_ptr
  use mpi_f08_types
  implicit none
  private :: c_ptr

@CONSTANTS@
@COMMON@
@INTERFACES@
  interface
    subroutine MPI_F_sync_reg(buf)
      @BUFFER@
    end subroutine
  end interface
end module
