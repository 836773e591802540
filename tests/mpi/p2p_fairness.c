/* ranks: 3 */
/* A stream of short messages from rank 2 does not keep rank 0 from a message of rank 1's. */
#include "check.h"
#include <sched.h>
#include <stdatomic.h>

enum { STREAM = 100, LONG = 100000 };

static int data[LONG];
/* The ranks meet by these, since a call of MPI would move rank 0's messages on. */
static atomic_int *steps;

static void step(void) { steps[world_rank]++; }
static void await(int rank, int count) { while (steps[rank] < count) sched_yield(); }

/* Both senders' messages have come when rank 0 returns. Rank 1 steps again once its send is over. */
static void send_all(int round, int count) {
    MPI_Request request;
    if (world_rank == 0) step();
    await(0, round);
    if (world_rank == 1) {
        MPI_Issend(data, count, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        step();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        step();
    } else if (world_rank == 2) {
        for (int i = 0; i < STREAM; i++) MPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        step();
    } else {
        await(1, 2 * round - 1), await(2, round);
    }
}

static void receive_from_any(void) {
    MPI_Status status;
    for (int i = 0; i <= STREAM; i++) {
        MPI_Recv(data, LONG, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        CHECK(status.MPI_SOURCE == 2 || i < STREAM / 4);
    }
}

static void wait_only_for_stream(void) {
    MPI_Request other, request;
    MPI_Irecv(data, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &other);
    for (int i = 0, got; i < STREAM; i++) {
        MPI_Irecv(&got, 1, MPI_INT, 2, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
    await(1, 4);
    MPI_Wait(&other, MPI_STATUS_IGNORE);
}

int main(void) {
    start();
    if (!is_one_host() || getenv("TUTTI_TRANSPORT")) return finish();
    MPI_Win win;
    MPI_Aint size;
    int unit;
    MPI_Win_allocate_shared(world_rank ? 0 : 3 * sizeof *steps, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &steps, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &steps);
    steps[world_rank] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    send_all(1, LONG);
    if (world_rank == 0) receive_from_any();
    send_all(2, 1);
    if (world_rank == 0) wait_only_for_stream();
    MPI_Win_free(&win);
    return finish();
}
