/* ranks: 2 */
/* A million communicators can be live, and communicators that come and go use nothing up. */
#include "message.h"

enum { LIVE = 1000000, USED = 3000 };

static void use(MPI_Comm comm, int value) {
    int sum;
    MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, value * world_size);
}

int main(void) {
    start();
    static MPI_Comm comms[LIVE];
    static MPI_Request receives[USED];
    static int in[USED];
    for (int i = 0; i < LIVE; i++) MPI_Comm_dup(i % 2 ? comms[i - 1] : WORLD, &comms[i]);
    for (int i = 0; i < USED; i++) MPI_Irecv(&in[i], 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i * 333], &receives[i]);
    for (int i = USED - 1; i >= 0; i--) use(comms[i * 333], i), MPI_Send(&i, 1, MPI_INT, NEXT, 0, comms[i * 333]);
    for (int i = 0; i < LIVE; i++) MPI_Comm_free(&comms[i]);
    MPI_Waitall(USED, receives, MPI_STATUSES_IGNORE);
    for (int i = 0; i < USED; i++) CHECK_EQ(in[i], i);

    /* A message that nobody received does not turn up in a later communicator. */
    for (int i = 0, found; i < USED; i++) {
        i % 2 ? MPI_Comm_dup(WORLD, comms) : MPI_Comm_split(WORLD, 0, 0, comms);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[0], &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        for (int round = 0; round < 1 + i % 20; round++) use(comms[0], i + round);
        if (i % 100 == 0) MPI_Send(NULL, 0, MPI_INT, NEXT, 0, comms[0]);
        MPI_Comm_free(comms);
    }
    return finish();
}
