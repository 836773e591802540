! ranks: 1 4
! The module mpi: keywords, logicals, memory, sizes and topologies.
program module_mpi
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer :: ierr, provided, n, rank, grid, graph, dims(2), coords(2), bytes, datatype, in, out, none(1)
  integer :: status(MPI_STATUS_SIZE), world, evens, ranges(3, 1)
  integer(MPI_ADDRESS_KIND) :: address
  integer(MPI_ADDRESS_KIND), volatile :: state
  external :: leave_alone, count_down
  logical :: periods(2), flag
  real(selected_real_kind(12, 100)) :: precise(2, 2)
  integer, pointer :: memory(:)
  type(c_ptr) :: base
  type(MPI_Status) :: typed

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierr)
  call check(provided >= MPI_THREAD_FUNNELED, 'thread level')
  call MPI_Comm_size(comm=MPI_COMM_WORLD, size=n, ierror=ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)

  dims = 0
  call MPI_Dims_create(n, 2, dims, ierr)
  call MPI_Cart_create(MPI_COMM_WORLD, 2, dims, [.true., .false.], .false., grid, ierr)
  call MPI_Cart_get(grid, 2, dims, periods, coords, ierr)
  call check(all(periods .eqv. [.true., .false.]), 'arrays of logicals')
  call MPI_Dist_graph_create_adjacent(grid, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, MPI_INFO_NULL, &
    .false., graph, ierr)
  call MPI_Dist_graph_neighbors_count(graph, in, out, flag, ierr)
  call check(in == 1 .and. .not. flag, 'MPI_UNWEIGHTED')
  call MPI_Dist_graph_create_adjacent(grid, 0, none, MPI_WEIGHTS_EMPTY, 0, none, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, &
    .false., graph, ierr)
  call MPI_Dist_graph_neighbors_count(graph, in, out, flag, ierr)
  call check(in == 0 .and. flag, 'MPI_WEIGHTS_EMPTY')
  flag = rank /= 2
  call MPI_Allreduce(MPI_IN_PLACE, flag, 1, MPI_LOGICAL, MPI_LAND, grid, ierr)
  call check(flag .eqv. n == 1, 'a reduction of logicals')
  call MPI_Comm_group(grid, world, ierr)
  ranges(:, 1) = [0, n - 1, 2]
  call MPI_Group_range_incl(world, 1, ranges, evens, ierr)
  call MPI_Group_size(evens, out, ierr)
  call check(out == (n + 1) / 2, 'ranges')

  call MPI_Alloc_mem(40_MPI_ADDRESS_KIND, MPI_INFO_NULL, base, ierr)
  call c_f_pointer(base, memory, [10])
  memory = rank
  call MPI_Bcast(memory, 10, MPI_INTEGER, n - 1, grid, ierr)
  call check(all(memory == n - 1), 'allocated memory')
  call MPI_Free_mem(memory, ierr)
  call MPI_Alloc_mem(8_MPI_ADDRESS_KIND, MPI_INFO_NULL, address, ierr)
  call c_f_pointer(transfer(address, base), memory, [2])
  call MPI_Free_mem(memory, ierr)

  call MPI_Sizeof(precise, bytes, ierr)
  call check(bytes == 8, 'the size of an element')
  call MPI_Sizeof((1.0, 2.0), in, ierr)
  call MPI_Sizeof(1_c_int16_t, out, ierr)
  call check(in == 8 .and. out == 2, 'the sizes of scalars')
  call MPI_Type_create_f90_real(12, 100, datatype, ierr)
  precise = 0.5
  call MPI_Allreduce(MPI_IN_PLACE, precise, 4, datatype, MPI_SUM, grid, ierr)
  call check(all(precise == 0.5 * n), 'a type by its precision')

  call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0, ierr)
  call MPI_Bsend(precise, 4, datatype, 0, 9, MPI_COMM_SELF, ierr)
  call MPI_Recv(precise, 4, datatype, 0, 9, MPI_COMM_SELF, status, ierr)
  call MPI_F_sync_reg(precise)
  call MPI_Status_f2f08(status, typed, ierr)
  call check(typed%MPI_TAG == 9 .and. typed%MPI_SOURCE == 0, 'a converted status')

  state = 5
  call MPI_Grequest_start(leave_alone, count_down, leave_alone, state, in, ierr)
  call MPI_Grequest_complete(in, ierr)
  call MPI_Wait(in, status, ierr)
  call check(state == 4, 'a state that a procedure changes')
  call PMPI_Finalize(ierr)
end program

subroutine leave_alone(state, other, ierror)
  integer(8) :: state
  integer :: other(*), ierror
  ierror = 0
end subroutine

subroutine count_down(state, ierror)
  integer(8) :: state
  integer :: ierror
  state = state - 1
  ierror = 0
end subroutine

include 'check.inc'
