! ranks: 1 2
! Commands and arguments are arrays of strings, which count only on the root.
program spawn
  use mpi_f08
  implicit none
  character(1000) :: self
  character(8) :: argvs(2, 3), seen(2), all_seen(2, 3)
  integer :: rank, codes(3), i
  type(MPI_Comm) :: parent, children

  call MPI_Init()
  call MPI_Comm_get_parent(parent)
  if (parent /= MPI_COMM_NULL) then
    do i = 1, 2
      call get_command_argument(i, seen(i))
    end do
    call MPI_Gather(seen, 16, MPI_CHARACTER, all_seen, 16, MPI_CHARACTER, 0, parent)
    call MPI_Comm_disconnect(parent)
  else
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call get_command_argument(0, self)
    argvs = 'no end'
    if (rank == 0) argvs = reshape([character(8) :: ' a b', 'c', 'd', '', '', ''], [2, 3])

    call MPI_Comm_spawn(self, argvs(1, :), 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE)
    call expect([character(8) :: 'a b', 'd'])
    call MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE)
    call expect([' ', ' '])
    codes = -1
    call MPI_Comm_spawn_multiple(merge(2, huge(0), rank == 0), [self, self], argvs, [1, 2], &
      [MPI_INFO_NULL, MPI_INFO_NULL], 0, MPI_COMM_WORLD, children, codes)
    call check(rank /= 0 .or. all(codes == MPI_SUCCESS), 'the error codes')
    call expect([character(8) :: 'a b', 'd', 'c', '', 'c', ''])
    call MPI_Comm_spawn_multiple(1, [self], MPI_ARGVS_NULL, [1], [MPI_INFO_NULL], 0, MPI_COMM_WORLD, children, codes)
    call expect([' ', ' '])
  end if
  call MPI_Finalize()

contains

  subroutine expect(arguments)
    character(*) :: arguments(:)
    call MPI_Gather(seen, 16, MPI_CHARACTER, all_seen, 16, MPI_CHARACTER, merge(MPI_ROOT, MPI_PROC_NULL, rank == 0), children)
    if (rank == 0) call check(all(reshape(all_seen, shape(arguments)) == arguments), "the children's arguments")
    call MPI_Comm_disconnect(children)
  end subroutine
end program

include 'check.inc'
