! ranks: 1
! Files and their callbacks, in a session.
module representation
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer :: raised = MPI_SUCCESS
contains
  subroutine note(file, code)
    type(MPI_File) :: file
    integer :: code
    call check(file == MPI_FILE_NULL, 'the object of a failed open')
    call MPI_Error_class(code, raised)
  end subroutine

  subroutine add_state(userbuf, datatype, count, filebuf, position, state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer, pointer :: from(:), to(:)
    call c_f_pointer(userbuf, from, [position + count])
    call c_f_pointer(filebuf, to, [count])
    to = from(position + 1:) + int(state)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine native_extent(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state, lb
    integer :: ierror
    call MPI_Type_get_extent(datatype, lb, extent, ierror)
  end subroutine
end module

program files
  use representation
  implicit none
  integer(MPI_OFFSET_KIND), parameter :: start = 0
  integer(MPI_OFFSET_KIND) :: disp
  integer, asynchronous :: a(2, 3)
  integer :: n
  character(MPI_MAX_PSET_NAME_LEN) :: name
  character(200) :: path
  type(MPI_Session) :: session
  type(MPI_Group) :: group
  type(MPI_Comm) :: comm
  type(MPI_File) :: file
  type(MPI_Datatype) :: etype, filetype
  type(MPI_Errhandler) :: handler

  call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session)
  n = 0
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, n, name)
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, n, name)
  call check(name == 'mpi://WORLD' .and. n == 11, 'the name of a process set')
  call MPI_Group_from_session_pset(session, name, group)
  call MPI_Comm_create_from_group(group, 'files', MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, comm)

  call get_command_argument(0, path)
  path = trim(path) // '.data'
  call MPI_File_create_errhandler(note, handler)
  call MPI_File_set_errhandler(MPI_FILE_NULL, handler)
  call MPI_File_open(comm, path, MPI_MODE_RDONLY, MPI_INFO_NULL, file)
  call check(raised == MPI_ERR_NO_SUCH_FILE .and. file == MPI_FILE_NULL, 'a missing file')

  call MPI_Register_datarep('shifted', MPI_CONVERSION_FN_NULL, add_state, native_extent, 100_MPI_ADDRESS_KIND)
  call MPI_File_open(comm, path, MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, start, MPI_INTEGER, MPI_INTEGER, 'shifted ', MPI_INFO_NULL)
  call MPI_File_get_view(file, disp, etype, filetype, name)
  call check(name == 'shifted' .and. etype == MPI_INTEGER, 'the view')
  call MPI_File_write(file, [1, 2, 3], 3, MPI_INTEGER, MPI_STATUS_IGNORE)
  a = 0
  call MPI_File_read_at_all_begin(file, start, a(2, :), 3, MPI_INTEGER)
  call MPI_File_read_at_all_end(file, a(2, :), MPI_STATUS_IGNORE)
  call check(all(a(2, :) == [101, 102, 103]) .and. all(a(1, :) == 0), 'a converted section')
  call MPI_File_close(file)
  call check(file == MPI_FILE_NULL, 'a closed file')
  call MPI_Comm_free(comm)
  call MPI_Session_finalize(session)
end program

include 'check.inc'
