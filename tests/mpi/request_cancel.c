/* ranks: 1 2 */
/* A cancelled operation has no effect, and one that could not be cancelled has its whole effect. */
#include "message.h"

static int cancel(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void receives(int source, int tag) {
    int in[] = {-1, -1, -1};
    MPI_Request requests[3];
    MPI_Status status;
    MPI_Recv_init(&in[0], 1, MPI_INT, source, tag, WORLD, &requests[0]);
    MPI_Start(&requests[0]);
    for (int i = 1; i < 3; i++) MPI_Irecv(&in[i], 1, MPI_INT, source, tag, WORLD, &requests[i]);
    CHECK(cancel(&requests[1]) && cancel(&requests[0]));
    MPI_Start(&requests[0]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 2; i++) MPI_Ssend(&i, 1, MPI_INT, NEXT, 6, WORLD);
    MPI_Wait(&requests[0], &status);
    CHECK_STATUS(status, PREVIOUS, 6, sizeof(int));
    CHECK(!cancel(&requests[2]));
    CHECK(in[0] == 1 && in[1] == -1 && in[2] == 0);
    MPI_Request_free(&requests[0]);
}

static void send_already_received(int bytes) {
    Message in = room(bytes, PLAIN);
    MPI_Request request;
    MPI_Isend(pattern(1), bytes, MPI_BYTE, NEXT, 0, WORLD, &request);
    MPI_Recv(BUF(in), PREVIOUS, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    CHECK(!cancel(&request));
    CHECK_HOLDS(in, bytes, 1);
    release(in);
}

/* The wait after a cancel is local, so it returns although nobody receives. */
static void send_not_received(int bytes, int synchronous) {
    CASE("%d bytes, synchronous %d", bytes, synchronous);
    Message in = room(bytes, PLAIN);
    MPI_Request request;
    MPI_Status status;
    (synchronous ? MPI_Issend : MPI_Isend)(pattern(1), bytes, MPI_BYTE, NEXT, 0, WORLD, &request);
    int cancelled = cancel(&request), found;
    if (synchronous) CHECK(cancelled);
    MPI_Sendrecv_replace(&cancelled, 1, MPI_INT, NEXT, 1, PREVIOUS, 1, WORLD, &status);
    MPI_Iprobe(PREVIOUS, 0, WORLD, &found, &status);
    CHECK_EQ(found, !cancelled);
    if (found) MPI_Recv(BUF(in), PREVIOUS, 0, WORLD, &status);
    CHECK_HOLDS(in, found ? bytes : 0, 1);
    MPI_Barrier(WORLD);
    release(in);
}

static void both_halves(void) {
    Message in = room(5, PLAIN);
    MPI_Request request;
    int found;
    MPI_Isendrecv(pattern(1), MAX_BYTES, MPI_BYTE, NEXT, 2, BUF(in), PREVIOUS, 3, WORLD, &request);
    CHECK(cancel(&request));
    MPI_Barrier(WORLD);
    MPI_Iprobe(PREVIOUS, 2, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    release(in);
}

int main(void) {
    start();
    for (int wild = 0; wild < 4; wild++) receives(wild & 1 ? MPI_ANY_SOURCE : PREVIOUS, wild & 2 ? MPI_ANY_TAG : 6);
    for (int size = 0; size < LENGTH(typical_sizes); size++) {
        send_already_received(typical_sizes[size]);
        send_not_received(typical_sizes[size], 0);
        send_not_received(typical_sizes[size], 1);
    }
    both_halves();
    return finish();
}
