program types
  use mpi
  implicit none
  integer :: rank, error, whole(4) = 0
  real :: fractions(4)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 0) call MPI_Send(whole, 4, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error)
  if (rank == 1) call MPI_Recv(fractions, 4, MPI_REAL, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  call MPI_Finalize(error)
end program
