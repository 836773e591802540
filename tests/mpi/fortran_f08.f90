! ranks: 1 3
! mpi_f08: types, optional ierror, large counts and callbacks.
module callbacks
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: raised = MPI_SUCCESS, freed = 0
contains
  subroutine add(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer(MPI_COUNT_KIND) :: len
    type(MPI_Datatype) :: datatype
    real, pointer :: in(:), inout(:)
    call check(datatype == MPI_REAL, 'the datatype of an operation')
    call c_f_pointer(invec, in, [len])
    call c_f_pointer(inoutvec, inout, [len])
    inout = inout + in
  end subroutine

  subroutine note(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    call check(comm == MPI_COMM_WORLD, 'the object of an error')
    call MPI_Error_class(code, raised)
  end subroutine

  subroutine query(state, status, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    type(MPI_Status) :: status
    integer :: ierror
    status%MPI_TAG = int(state / 2_MPI_ADDRESS_KIND**33)
    call MPI_Status_set_elements(status, MPI_BYTE, int(state, MPI_COUNT_KIND), ierror)
  end subroutine

  subroutine release(state, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: ierror
    freed = freed + 1
    ierror = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, ierror)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: ierror
    call check(.not. complete, 'a request that is cancelled early')
    ierror = MPI_SUCCESS
  end subroutine
end module

program f08
  use callbacks
  implicit none
  integer(MPI_COUNT_KIND), parameter :: large = 5 * 2_MPI_COUNT_KIND**33
  integer(MPI_COUNT_KIND) :: count, counts(4)
  integer :: n, rank, ierr, index, small
  real, asynchronous :: x(2), y(2)
  character, target :: space(200)
  type(MPI_Request) :: requests(3)
  type(MPI_Status) :: status, statuses(3)
  type(MPI_Datatype) :: huge_type
  type(MPI_Errhandler) :: handler
  type(MPI_Op) :: op
  type(c_ptr) :: detached

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, n)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call check(ierr == MPI_SUCCESS .and. MPI_COMM_WORLD /= MPI_COMM_SELF, 'ierror and comparison')

  x = rank
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(y, 2, MPI_REAL, MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, requests(2))
  call MPI_Isend(x, 2_MPI_COUNT_KIND, MPI_REAL, mod(rank + 1, n), 4, MPI_COMM_WORLD, requests(3))
  call MPI_Waitany(2, requests, index=index, status=status)
  call check(index == 2 .and. all(y == status%MPI_SOURCE), 'a receive')
  call MPI_Waitall(3, requests, MPI_STATUSES_IGNORE)
  call check(all(requests == MPI_REQUEST_NULL), 'elemental comparison')
  call MPI_Waitall(3, requests, statuses)
  call check(all(statuses%MPI_TAG == MPI_ANY_TAG), 'an array of statuses')

  call MPI_Type_contiguous(large, MPI_BYTE, huge_type)
  call MPI_Type_size(huge_type, count)
  call MPI_Type_size(huge_type, small)
  call check(count == large .and. small == MPI_UNDEFINED, 'a large type')
  call MPI_Type_get_envelope(huge_type, counts(1), counts(2), counts(3), counts(4), small)
  call check(all(counts == [0, 0, 1, 1]) .and. small == MPI_COMBINER_CONTIGUOUS, 'a large envelope')

  call MPI_Op_create_c(add, .true., op)
  call MPI_Allreduce(MPI_IN_PLACE, x, 2, MPI_REAL, op, MPI_COMM_WORLD)
  call check(all(x == n * (n - 1) / 2), 'a large-count operation')

  call MPI_Grequest_start(query, release, cancel, large, requests(1))
  call MPI_Cancel(requests(1))
  call MPI_Grequest_complete(requests(1))
  call MPI_Wait(requests(1), status)
  call MPI_Get_count(status, MPI_BYTE, count)
  call check(count == large .and. status%MPI_TAG == 5 .and. freed == 1, 'a generalized request')

  call MPI_Buffer_attach(space, size(space))
  call MPI_Buffer_detach(detached, small)
  call check(c_associated(detached, c_loc(space)) .and. small == size(space), 'a detached buffer')

  call MPI_Comm_create_errhandler(note, handler)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler)
  call MPI_Send(x, 1, MPI_REAL, n, 0, MPI_COMM_WORLD)
  call check(raised == MPI_ERR_RANK, 'an error without ierror')
  call MPI_Finalize()
end program

include 'check.inc'
