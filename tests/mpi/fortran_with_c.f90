! ranks: 1 2
! Attributes, handles and statuses pass between Fortran and C.
program with_c
  use mpi
  implicit none
  external :: double_it, count_deletion, c_reads, c_sets, c_inspects
  integer(MPI_ADDRESS_KIND), parameter :: wide = 3 * 2_MPI_ADDRESS_KIND**40 + 7
  integer(MPI_ADDRESS_KIND) :: value, address, deleted
  integer :: ierr, doubled, copied, old, comm, twin, short, status(MPI_STATUS_SIZE), sends
  logical :: flag
  common /deletions/ deleted

  call MPI_Init(ierr)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, flag, ierr)
  call MPI_Attr_get(MPI_COMM_WORLD, MPI_TAG_UB, short, flag, ierr)
  call check(flag .and. value == huge(0) .and. short == huge(0), 'a predefined attribute is its value')

  deleted = 0
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierr)
  call MPI_Comm_create_keyval(double_it, count_deletion, doubled, wide, ierr)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, copied, wide, ierr)
  call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, old, 0, ierr)
  call MPI_Comm_set_attr(comm, doubled, wide, ierr)
  call MPI_Attr_put(comm, old, -5, ierr)
  call c_sets(comm, copied, address)
  call MPI_Comm_dup(comm, twin, ierr)
  call MPI_Comm_free(comm, ierr)
  call check(deleted == wide, 'the delete procedure')

  call MPI_Comm_get_attr(twin, doubled, value, flag, ierr)
  call check(flag .and. value == 2 * wide, 'the copy procedure')
  call MPI_Attr_get(twin, doubled, short, flag, ierr)
  call check(short == 14, 'MPI-1 reads the low bits')
  call MPI_Comm_get_attr(twin, old, value, flag, ierr)
  call check(value == -5, 'an MPI-1 attribute keeps its sign')
  call MPI_Comm_get_attr(twin, copied, value, flag, ierr)
  call check(value == address, 'a pointer is read as its address')
  call c_reads(twin, doubled, 2 * wide, old, copied)

  call MPI_Sendrecv(wide, 8, MPI_BYTE, 0, 3, value, 8, MPI_BYTE, 0, 3, MPI_COMM_SELF, status, ierr)
  call MPI_Send(wide, 1, MPI_AINT, MPI_PROC_NULL, 0, twin, ierr)
  call c_inspects(status, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE, sends)
  call check(sends == 1, 'a profiler in C sees the calls')
  call MPI_Finalize(ierr)
end program

subroutine double_it(comm, keyval, state, in, out, flag, ierror)
  use mpi
  integer :: comm, keyval, ierror
  integer(MPI_ADDRESS_KIND) :: state, in, out
  logical :: flag
  out = in + state
  flag = .true.
  ierror = MPI_SUCCESS
end subroutine

subroutine count_deletion(comm, keyval, value, state, ierror)
  use mpi
  integer :: comm, keyval, ierror
  integer(MPI_ADDRESS_KIND) :: value, state, deleted
  common /deletions/ deleted
  deleted = deleted + value
  ierror = MPI_SUCCESS
end subroutine

include 'check.inc'
