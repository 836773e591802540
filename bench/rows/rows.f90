! Four of the rows from Fortran, with the arguments and the output of main.c. It does not measure hops.
program rows
#ifdef F08
    use mpi_f08
    implicit none
    type(MPI_Request) :: q(2)
#else
    implicit none
    include 'mpif.h'
    integer :: q(2)
#endif
    character(40) :: label
    double precision, allocatable :: src(:), dst(:)
    double precision :: seconds, time
    integer :: rank, peer, a, n, reps, b, e

    call MPI_Init(e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    call get_command_argument(2, label)
    read (label, *) seconds
    do a = 3, command_argument_count()
        call get_command_argument(a, label)
        read (label(index(label, '=') + 1:), *) n
        peer = merge(rank, ieor(rank, 1), label(1:4) == 'self')
        src = spread(rank + 1d0, 1, n)
        dst = 0 * src
        reps = 1
        do while (batch() < seconds / 2000)
            reps = 2 * reps
        end do
        do b = 1, 5
            time = batch()
            if (rank == 0) print '(a, 1x, f0.1)', trim(label), 1d9 * time / reps
        end do
        if (rank == 0 .and. any(dst /= merge(3, peer + 1, label(1:3) == 'all'))) print '(a)', trim(label) // ' WRONG'
    end do
    call MPI_Finalize(e)
    if (rank == 0) print '(a)', 'finished'

contains

    double precision function batch()
        integer :: i
        double precision :: own(1), slowest(1)
        character(20) :: name
        name = label(:index(label, '=') - 1)
        call MPI_Barrier(MPI_COMM_WORLD, e)
        own = MPI_Wtime()
        if (name == 'sendrecv' .or. name == 'self') then
            do i = 1, reps
                call MPI_Sendrecv(src, n, MPI_DOUBLE_PRECISION, peer, 1, dst, n, MPI_DOUBLE_PRECISION, peer, 1, &
                                  MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
            end do
        else if (name == 'exchange') then
            do i = 1, reps
                call MPI_Irecv(dst, n, MPI_DOUBLE_PRECISION, peer, 1, MPI_COMM_WORLD, q(1), e)
                call MPI_Isend(src, n, MPI_DOUBLE_PRECISION, peer, 1, MPI_COMM_WORLD, q(2), e)
                call MPI_Waitall(2, q, MPI_STATUSES_IGNORE, e)
            end do
        else
            do i = 1, reps
                call MPI_Allreduce(src, dst, n, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, e)
            end do
        end if
        own = MPI_Wtime() - own
        call MPI_Allreduce(own, slowest, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, e)
        batch = slowest(1)
    end function
end program
