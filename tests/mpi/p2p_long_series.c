/* ranks: 2 3 */
/* variants: TUTTI_LONG_METHOD=pipeline TUTTI_KERNEL_COPY=0 */
/* A long message may bring some or all of its data along, if the one before has met a posted receive. Here each kind of message
   follows each other kind, so that such data is taken, dropped and missed. */
#include "check.h"

enum { LONGEST = 70001, ROOM = 2 * LONGEST + 32 };
enum Kind { POSTED, LATE, TRUNCATED, STRIDED, CANCELLED, SEVERAL, KINDS };

static int length, sent[ROOM], received[ROOM];
static MPI_Datatype every_second;

static void signal_to(int rank) { MPI_Send(NULL, 0, MPI_INT, rank, 1, MPI_COMM_WORLD); }
static void await(int rank) { MPI_Recv(NULL, 0, MPI_INT, rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void send_one(enum Kind kind, int serial, int to) {
    int *data = sent + serial % 16;
    for (int i = 0; i < 2 * length; i++) data[i] = serial + i;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    await(to);
    if (kind == CANCELLED) {
        MPI_Status status;
        int is_cancelled;
        MPI_Isend(data + 1, length, MPI_INT, to, 2, MPI_COMM_WORLD, requests);
        MPI_Cancel(requests);
        MPI_Wait(requests, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
    MPI_Isend(data, length, MPI_INT, to, 0, MPI_COMM_WORLD, requests);
    if (kind == SEVERAL) MPI_Isend(data + length, length, MPI_INT, to, 0, MPI_COMM_WORLD, requests + 1);
    if (kind == LATE) signal_to(to);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void receive_one(enum Kind kind, int serial, int from) {
    int count = kind == TRUNCATED ? length / 7 : length, step = kind == STRIDED ? 2 : 1;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    memset(received, 0, sizeof received);
    if (kind == LATE) signal_to(from), await(from);
    MPI_Irecv(received, count, kind == STRIDED ? every_second : MPI_INT, from, 0, MPI_COMM_WORLD, requests);
    if (kind == SEVERAL) MPI_Irecv(received + length, length, MPI_INT, from, 0, MPI_COMM_WORLD, requests + 1);
    if (kind != LATE) signal_to(from);
    CHECK_CLASS(MPI_Wait(requests, MPI_STATUS_IGNORE), kind == TRUNCATED ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_OK(MPI_Wait(requests + 1, MPI_STATUS_IGNORE));
    if (kind == SEVERAL) count *= 2;
    for (int i = 0; i < ROOM; i++) CHECK_EQ(received[i], i % step == 0 && i / step < count ? serial + i / step : 0);
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_second);
    MPI_Type_commit(&every_second);
    int last = world_size - 1;
    for (int serial = 0, series = 2 * KINDS * KINDS; serial < 2 * series; serial++) {
        enum Kind kind = serial % 2 ? serial / 2 % KINDS : serial % series / 2 / KINDS;
        length = serial < series ? LONGEST : LONGEST / 2;
        CASE("message %d, of kind %d", serial, kind);
        if (world_rank == 0) send_one(kind, serial, last);
        if (world_rank == last) receive_one(kind, serial, 0);
    }
    MPI_Type_free(&every_second);
    return finish();
}
