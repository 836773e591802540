! A program as Open MPI's mpif.h makes it: the values and the common blocks are written out, not taken from Tutti.
program open_mpi
  implicit none
  integer, parameter :: world = 0, integer_type = 7, sum_op = 3, any_source = -1, request_null = 0, tag_ub = 0
  integer :: in_place, status_ignore(6), statuses_ignore(6, 1)
  common /mpi_fortran_in_place/ in_place
  common /mpi_fortran_status_ignore/ status_ignore
  common /mpi_fortran_statuses_ignore/ statuses_ignore
  integer, volatile :: got
  integer :: error, comm, rank, ranks, left, total, requests(2), statuses(6, 2), which, pair, op, bytes, i
  integer :: numbers(3), types(2)
  integer, allocatable :: ones(:), places(:), each(:), received(:)
  integer(8) :: bound, offsets(3)
  logical :: found
  external :: add_twice

  call mpi_init(error)
  call mpi_comm_dup(world, comm, error)
  call mpi_comm_rank(comm, rank, error)
  call mpi_comm_size(comm, ranks, error)
  left = mod(rank + ranks - 1, ranks)
  total = 1
  call mpi_allreduce(in_place, total, 1, integer_type, sum_op, comm, error)
  if (total /= ranks .or. ranks /= 3) error stop 'in place'

  call exchange()
  call mpi_waitall(2, requests, statuses, error)
  if (got /= left .or. statuses(1, 1) /= left .or. statuses(2, 1) /= 9) error stop 'statuses'
  if (any(requests /= request_null)) error stop 'requests'
  call exchange()
  call mpi_waitany(2, requests, which, status_ignore, error)
  if (requests(which) /= request_null .or. requests(3 - which) == request_null) error stop 'index'
  call mpi_waitall(2, requests, statuses_ignore, error)
  if (any(status_ignore /= 0) .or. any(statuses_ignore /= 0)) error stop 'ignored statuses'

  call mpi_type_create_struct(2, [1, 1], [0_8, 4_8], [integer_type, 13], pair, error)
  call mpi_type_size(pair, bytes, error)
  call mpi_type_get_contents(pair, 3, 2, 2, numbers, offsets, types, error)
  if (bytes /= 8 .or. any(types /= [integer_type, 13])) error stop 'datatypes'
  call mpi_type_free(pair, error)
  if (pair /= 0) error stop 'null datatype'

  ones = [(1, i = 1, ranks)]
  places = 4 * [(i, i = 0, ranks - 1)]
  each = integer_type * ones
  received = -ones
  call mpi_alltoallw(rank * ones, ones, places, each, received, ones, places, each, comm, error)
  if (any(4 * received /= places)) error stop 'alltoallw'

  call mpi_op_create(add_twice, .false., op, error)
  got = 1
  call mpi_reduce_local(10, got, 1, integer_type, op, error)
  if (got /= 21) error stop 'operation'
  call mpi_comm_get_attr(world, tag_ub, bound, found, error)
  if (.not. found .or. bound < 32767) error stop 'attribute'
  call mpi_comm_free(comm, error)
  if (comm /= 2) error stop 'null communicator'
  call mpi_finalize(error)
contains
  subroutine exchange()
    call mpi_irecv(got, 1, integer_type, any_source, 9, comm, requests(1), error)
    call mpi_isend(rank, 1, integer_type, mod(rank + 1, ranks), 9, comm, requests(2), error)
  end subroutine
end program

subroutine add_twice(in, inout, length, datatype)
  integer :: length, datatype, in(length), inout(length)
  if (datatype /= 7) error stop 'datatype of an operation'
  inout = inout + 2 * in
end subroutine
