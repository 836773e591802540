program variables
  use mpi
  implicit none
  integer :: error, first, second, edged(-1:2, 3) = 0
  double precision :: sums(4) = 0
  common /both/ first, second
  call MPI_Init(error)
  call MPI_Bcast(first, 2, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Bcast(edged, 12, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
  call MPI_Bcast(sums, 4, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD, error)
  if (command_argument_count() == 0) call MPI_Bcast(sums, 4, MPI_REAL, 0, MPI_COMM_WORLD, error)
  if (command_argument_count() == 1) call MPI_Bcast(edged, 13, MPI_INTEGER, 0, MPI_COMM_SELF, error)
  call MPI_Finalize(error)
end program
