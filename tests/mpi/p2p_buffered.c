/* ranks: 1 2 3 */
/* Buffered sends complete without a receiver, in the buffer of their communicator or else of the process. */
#include "message.h"

enum { SENDS = 3 };

static void send_all(MPI_Comm comm, int bytes) {
    Message out = room(bytes, STRIDED);
    for (int i = 0; i < SENDS; i++) fill(out, i), MPI_Bsend(BUF(out), NEXT, i, comm);
    clear(out), release(out);
}

static void receive_all(MPI_Comm comm, int bytes) {
    Message in = room(bytes, PLAIN);
    for (int i = SENDS - 1; i >= 0; i--) {
        MPI_Recv(BUF(in), PREVIOUS, i, comm, MPI_STATUS_IGNORE);
        CHECK_HOLDS(in, bytes, i);
    }
    release(in);
}

static void buffer(MPI_Comm comm, int bytes, int on_comm, int automatic, int large) {
    CASE("%d bytes, on the communicator %d, automatic %d, large %d", bytes, on_comm, automatic, large);
    /* Exactly what the standard's model needs. */
    int size = automatic ? 0 : SENDS * (bytes + MPI_BSEND_OVERHEAD), size_back = -1;
    Message space = room(size, PLAIN);
    void *given = automatic ? MPI_BUFFER_AUTOMATIC : space.at, *back = NULL;
    MPI_Count wide = -1;
    MPI_Request flush;
    if (on_comm) large ? MPI_Comm_attach_buffer_c(comm, given, size) : MPI_Comm_attach_buffer(comm, given, size);
    else large ? MPI_Buffer_attach_c(given, size) : MPI_Buffer_attach(given, size);

    send_all(comm, bytes);
    MPI_Barrier(comm);
    receive_all(comm, bytes);
    on_comm ? MPI_Comm_flush_buffer(comm) : MPI_Buffer_flush();

    send_all(comm, bytes);
    on_comm ? MPI_Comm_iflush_buffer(comm, &flush) : MPI_Buffer_iflush(&flush);
    receive_all(comm, bytes);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);

    /* Detaching waits for the messages, after which the memory is the user's again. */
    int receive_last = world_rank % 2 == 0 && world_rank + 1 < world_size;
    send_all(comm, bytes);
    if (!receive_last) receive_all(comm, bytes);
    if (on_comm) large ? MPI_Comm_detach_buffer_c(comm, &back, &wide) : MPI_Comm_detach_buffer(comm, &back, &size_back);
    else large ? MPI_Buffer_detach_c(&back, &wide) : MPI_Buffer_detach(&back, &size_back);
    CHECK(back == given);
    if (!automatic) CHECK_EQ(large ? wide : size_back, size);
    fill(space, 0);
    if (receive_last) receive_all(comm, bytes);
    CHECK_HOLDS(space, size, 0);
    release(space);
}

static void space_is_reused(void) {
    enum { BYTES = 100000 };
    static char space[2 * (BYTES + MPI_BSEND_OVERHEAD)];
    Message in = room(BYTES, PLAIN);
    void *back;
    int size;
    MPI_Buffer_attach(space, sizeof space);
    for (int i = 0; i < 40; i++) {
        MPI_Bsend(pattern(i), BYTES - 997 * i, MPI_BYTE, NEXT, 0, WORLD);
        MPI_Recv(BUF(in), PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_HOLDS(in, BYTES - 997 * i, i);
        MPI_Barrier(WORLD);
    }
    MPI_Buffer_detach(&back, &size);
    release(in);
}

int main(void) {
    start();
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int size = 0; size < LENGTH(typical_sizes); size++)
        for (int way = 0; way < 8; way++) buffer(comm, typical_sizes[size], way & 1, way >> 1 & 1, way >> 2);
    space_is_reused();
    MPI_Comm_free(&comm);

    /* MPI_Finalize delivers what is still in the buffer. */
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    send_all(WORLD, 700001);
    receive_all(WORLD, 700001);
    return finish();
}
