! What the modules mpi and mpi_f08 of Tutti @VERSION@ share.

module mpi_f08_types
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private
  public :: operator(==), operator(/=), MPI_Sizeof

  type, bind(C), public :: MPI_Status
    integer(c_int), private :: count_low, count_high
    integer(c_int) :: MPI_SOURCE, MPI_TAG, MPI_ERROR
  end type

@TYPES@
@SIZEOF@
@OPERATORS@
end module
