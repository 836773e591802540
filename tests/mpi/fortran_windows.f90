! ranks: 1 3
! Windows: memory, attributes, and array sections that outlive their calls.
program windows
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer(MPI_ADDRESS_KIND), parameter :: start = 0
  integer(MPI_ADDRESS_KIND) :: value, address
  integer, pointer, asynchronous :: exposed(:)
  integer, asynchronous :: a(3, 4), old
  integer :: n, rank, key, i, code, class
  logical :: flag
  type(c_ptr) :: base
  type(MPI_Win) :: win

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, n)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Win_allocate(16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call c_f_pointer(base, exposed, [4])
  call MPI_Get_address(exposed, address)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, value, flag)
  call check(flag .and. value == address, 'the base')
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, flag)
  call check(value == 16, 'the size')
  call MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, value, flag)
  call check(value == MPI_WIN_FLAVOR_ALLOCATE, 'the flavour')
  call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, key, start)
  call MPI_Win_set_attr(win, key, -address)
  call MPI_Win_get_attr(win, key, value, flag)
  call check(value == -address, 'an attribute')

  exposed = 0
  a = reshape([(i, i = 1, 12)], [3, 4])
  call MPI_Win_fence(0, win)
  call MPI_Accumulate(a(1, :), 4, MPI_INTEGER, 0, start, 4, MPI_INTEGER, MPI_SUM, win)
  call MPI_Win_fence(0, win)
  call MPI_Get(a(2, 4:1:-1), 4, MPI_INTEGER, 0, start, 4, MPI_INTEGER, win)
  call MPI_Fetch_and_op(i, old, MPI_INTEGER, 0, start + 1, MPI_NO_OP, win)
  call MPI_Win_fence(0, win)
  call check(all(a(2, :) == n * [10, 7, 4, 1]) .and. all(a(3, :) == [3, 6, 9, 12]) .and. old == 4 * n, 'sections')

  call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN)
  call MPI_Put(a(1, :), 5, MPI_INTEGER, 0, start, 5, MPI_INTEGER, win, code)
  call MPI_Error_class(code, class)
  call check(class == MPI_ERR_BUFFER, "an error goes to the window's handler")
  call MPI_Win_free(win)
  call check(win == MPI_WIN_NULL, 'a freed window')
  call MPI_Finalize()
end program

include 'check.inc'
