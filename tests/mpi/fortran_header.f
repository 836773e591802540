! ranks: 1 3
! mpif.h in fixed form, with buffers of several types in one file.
      program header
      implicit none
      include 'mpif.h'
      external MPI_Bcast, add
      integer ierr, rank, n, left, right, op, i, count, index
      integer status(MPI_STATUS_SIZE), statuses(MPI_STATUS_SIZE, 2)
      integer requests(2), request, indices(2), pair, lengths(2)
      integer places(2), types(2), extent, comm, ints(4), space(64)
      integer(MPI_ADDRESS_KIND) address(1), far
      double precision x(3), y(3), start
      character(5) word
      logical flag
      common /record/ x, ints

      call MPI_Initialized(flag, ierr)
      call check(.not. flag, 'not initialised')
      call MPI_Init(ierr)
      start = MPI_Wtime()
      comm = MPI_COMM_WORLD
      call MPI_Comm_rank(comm, rank, ierr)
      call MPI_Comm_size(comm, n, ierr)
      left = mod(rank + n - 1, n)
      right = mod(rank + 1, n)

      x = rank
      call MPI_Sendrecv(x, 3, MPI_DOUBLE_PRECISION, right, 7, y, 3,
     &  MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 7, comm, status, ierr)
      call MPI_Get_count(status, MPI_DOUBLE_PRECISION, count, ierr)
      call check(all(y .eq. left) .and. count .eq. 3, 'sendrecv')
      call check(status(MPI_SOURCE) .eq. left, 'source')
      call check(status(MPI_TAG) .eq. 7, 'tag')
      call MPI_Sendrecv('hello', 5, MPI_CHARACTER, right, 0, word, 5,
     &  MPI_CHARACTER, left, 0, comm, MPI_STATUS_IGNORE, ierr)
      call check(word .eq. 'hello', 'characters')
      call check(all(MPI_STATUS_IGNORE .eq. 0), 'ignored status')

! Indices count from 1.
      requests(1) = MPI_REQUEST_NULL
      call MPI_Ibarrier(comm, requests(2), ierr)
      call MPI_Waitany(2, requests, index, status, ierr)
      call check(index .eq. 2, 'waitany')
      call MPI_Waitany(2, requests, index, status, ierr)
      call check(index .eq. MPI_UNDEFINED, 'waitany of none')
      call MPI_Ibarrier(comm, requests(1), ierr)
      call MPI_Waitsome(2, requests, count, indices, statuses, ierr)
      call check(count .eq. 1 .and. indices(1) .eq. 1, 'waitsome')
      call MPI_Waitsome(2, requests, count, indices, statuses, ierr)
      call check(count .eq. MPI_UNDEFINED, 'waitsome of none')
      call MPI_Ibarrier(comm, request, ierr)
      call MPI_Waitall(1, request, MPI_STATUSES_IGNORE, ierr)

      call MPI_Op_create(add, .true., op, ierr)
      i = rank + 1
      call MPI_Allreduce(MPI_IN_PLACE, i, 1, MPI_INTEGER, op, comm,
     &  ierr)
      call check(i .eq. n * (n + 1) / 2, 'user operation in place')
      call MPI_Op_free(op, ierr)
      call check(op .eq. MPI_OP_NULL, 'freed operation')

      call MPI_Get_address(ints, address(1), ierr)
      call MPI_Type_create_hindexed_block(1, 4, address, MPI_INTEGER,
     &  pair, ierr)
      call MPI_Type_commit(pair, ierr)
      ints = rank + 5
      call MPI_Bcast(MPI_BOTTOM, 1, pair, 0, comm, ierr)
      call check(all(ints .eq. 5), 'MPI_BOTTOM')
      far = MPI_Aint_add(address(1), 2_MPI_ADDRESS_KIND**40)
      call check(MPI_Aint_diff(far, address(1)) / 2**20 .eq. 2**20,
     &  'address arithmetic')

! In MPI-1 an address is a default integer.
      call MPI_Address(x, places(1), ierr)
      call MPI_Address(ints, places(2), ierr)
      places = places - places(1)
      lengths = (/ 3, 4 /)
      types = (/ MPI_DOUBLE_PRECISION, MPI_INTEGER /)
      call MPI_Type_struct(2, lengths, places, types, pair, ierr)
      call MPI_Type_extent(pair, extent, ierr)
      call check(extent .eq. 40, 'MPI-1 structure')

      space = 0
      call MPI_Buffer_attach(space, 256, ierr)
      call MPI_Buffer_detach(space, count, ierr)
      call check(count .eq. 256 .and. all(space(1:2) .eq. 0), 'detach')
      far = 0
      call MPI_Pack_external('external32', 258, 1, MPI_INTEGER, word,
     &  5_MPI_ADDRESS_KIND, far, ierr)
      call check(ichar(word(3:3)) .eq. 1, 'external32')

      call MPI_Pcontrol(1)
      call check(MPI_Wtime() .ge. start, 'time')
      call check(MPI_Wtick() .gt. 0, 'tick')
      call MPI_Finalize(ierr)
      end

      subroutine add(in, inout, len, datatype)
      implicit none
      include 'mpif.h'
      integer len, datatype, in(len), inout(len)
      call check(datatype .eq. MPI_INTEGER, 'datatype of an operation')
      inout = inout + in
      end

      include 'check.inc'
