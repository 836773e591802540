! ranks: 1
! Strings are trimmed on the way in and padded on the way out.
program strings
  use mpi
  implicit none
  integer :: ierr, info, n, class, code
  character(MPI_MAX_OBJECT_NAME) :: name
  character(MPI_MAX_ERROR_STRING) :: text
  character(4) :: short(2)
  logical :: flag

  call MPI_Init(ierr)
  name = repeat('x', len(name))
  call MPI_Comm_set_name(MPI_COMM_WORLD, ' wörld  ', ierr)
  call MPI_Comm_get_name(MPI_COMM_WORLD, name, n, ierr)
  call check(name == ' wörld' .and. n == len(' wörld'), 'a name keeps its leading blanks')
  short = 'keep'
  call MPI_Comm_get_name(MPI_COMM_SELF, short(1), n, ierr)
  call check(short(1) == 'MPI_' .and. short(2) == 'keep' .and. n == 4, 'a short variable is not overrun')

  call MPI_Info_create(info, ierr)
  call MPI_Info_set(info, '  key ', ' some value  ', ierr)
  call MPI_Info_get_nthkey(info, 0, name, ierr)
  call check(name == 'key', 'a key loses its blanks')
  call MPI_Info_get(info, 'key', 6, name, flag, ierr)
  call check(flag .and. name == 'some v', 'valuelen counts characters')
  call MPI_Info_get(info, 'other', 6, name, flag, ierr)
  call check(.not. flag .and. name == 'some v', 'a missing key leaves the value')
  n = 0
  call MPI_Info_get_string(info, 'key', n, name, flag, ierr)
  call check(n == 10 .and. name == 'some v', 'a buflen of 0 asks for the length')
  call MPI_Info_get_string(info, 'key', n, name, flag, ierr)
  call check(n == 10 .and. name == 'some value', 'buflen counts no null')
  n = 4
  call MPI_Info_get_string(info, 'key', n, name, flag, ierr)
  call check(n == 10 .and. name == 'some', 'a value is cut')
  n = huge(n)
  call MPI_Info_get_string(info, 'other', n, name, flag, ierr)
  call check(n == huge(n) .and. .not. flag, 'a missing key leaves buflen')
  call MPI_Info_free(info, ierr)
  call MPI_Info_create_env(info, ierr)
  call check(ierr == MPI_SUCCESS .and. info /= MPI_INFO_NULL, 'an info of the environment')

  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN, ierr)
  call MPI_Info_set(info, '   ', 'value', code)
  call MPI_Error_class(code, class, ierr)
  call MPI_Error_string(code, text, n, ierr)
  call check(class == MPI_ERR_INFO_KEY .and. text(:14) == 'MPI_Info_set: ' .and. n == len_trim(text), 'a blank key')
  call MPI_Info_get(info, 'key', -1, name, flag, code)
  call MPI_Error_class(code, class, ierr)
  call check(class == MPI_ERR_ARG, 'a negative valuelen')
  call MPI_Finalize(ierr)
end program

include 'check.inc'
