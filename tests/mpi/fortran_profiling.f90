! ranks: 1
! A program's own procedures replace the library's, and reach them by their twins.
program profiling
  use mpi_f08
  implicit none
  integer :: calls, value
  common /profile/ calls

  calls = 0
  call MPI_Init()
  call MPI_Barrier(MPI_COMM_WORLD)
  call broadcast(value)
  call check(calls == 11 .and. value == 7, 'both calls are seen once')
  call MPI_Finalize()
end program

subroutine broadcast(value)
  implicit none
  include 'mpif.h'
  integer :: value, ierr
  value = 7
  call MPI_Bcast(value, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, ierr)
end subroutine

subroutine MPI_Barrier_f08(comm, ierror)
  use mpi_f08, only: MPI_Comm, PMPI_Barrier
  type(MPI_Comm), intent(in) :: comm
  integer, optional, intent(out) :: ierror
  integer :: calls
  common /profile/ calls
  calls = calls + 1
  call PMPI_Barrier(comm, ierror)
end subroutine

subroutine MPI_Bcast(buffer, count, datatype, root, comm, ierror)
  integer :: buffer, count, datatype, root, comm, ierror, calls
  common /profile/ calls
  calls = calls + 10
  call PMPI_Bcast(buffer, count, datatype, root, comm, ierror)
end subroutine

include 'check.inc'
