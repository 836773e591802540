/* ranks: 1 2 3 7 */
/* Collectives that are in flight together do not mix, and wait for nothing that the standard does not let them. */
#include "collective.h"

enum { MANY = 200 };

static const MPI_Comm world = MPI_COMM_WORLD;

static void barrier_holds_everybody(int persistent) {
    int late = world_size - 1, done;
    if (persistent) MPI_Barrier_init(world, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; world_rank == late && i < late; i++) MPI_Recv(NULL, 0, MPI_INT, i, 0, world, MPI_STATUS_IGNORE);
        persistent ? MPI_Start(&request) : MPI_Ibarrier(world, &request);
        if (world_rank != late) {
            for (int i = 0; i < 20; i++) MPI_Test(&request, &done, MPI_STATUS_IGNORE), CHECK(!done);
            MPI_Send(NULL, 0, MPI_INT, late, 0, world);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (persistent) MPI_Request_free(&request);
}

/* The i-th of a series of broadcasts and sums of mixed sizes. */
static Blocks prepare(int i) {
    Blocks b = one_block(i % 13 ? 1 + i % 50 : 30000, 1);
    put(&b, 0, i + world_rank);
    if (i % 2) expect(&b, 0, i + i % world_size, 1);
    else expect(&b, 0, world_size * i + world_size * (world_size - 1) / 2, world_size);
    return b;
}

static void many_at_once(const MPI_Comm comms[2], int persistent) {
    static Blocks data[MANY];
    MPI_Request requests[MANY];
    for (int i = 0; i < MANY; i++) {
        Blocks *b = &data[i];
        MPI_Comm comm = comms[i % 3 == 0];
        *b = prepare(i);
        if (i % 2 && persistent) MPI_Bcast_init(b->data, EQUAL(*b), i % world_size, comm, MPI_INFO_NULL, &requests[i]);
        else if (i % 2) MPI_Ibcast(b->data, EQUAL(*b), i % world_size, comm, &requests[i]);
        else if (persistent)
            MPI_Allreduce_init(MPI_IN_PLACE, b->data, EQUAL(*b), MPI_SUM, comm, MPI_INFO_NULL, &requests[i]);
        else MPI_Iallreduce(MPI_IN_PLACE, b->data, EQUAL(*b), MPI_SUM, comm, &requests[i]);
        if (i % 40 == 0) MPI_Barrier(comm);
    }
    /* Ranks may start persistent collectives in different orders. */
    for (int i = 0; persistent && i < MANY; i++) MPI_Start(&requests[world_rank % 2 ? i : MANY - 1 - i]);
    for (int step = 0; step < MANY; step++) {
        int i = (step * 7 + world_rank * 31) % MANY;
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        VERIFY(data[i]);
        if (persistent) MPI_Request_free(&requests[i]);
        free(data[i].data);
    }
}

/* Fast ranks run ahead of slow ones, on two communicators in turn. */
static void back_to_back(const MPI_Comm comms[2]) {
    for (int i = 0; i < 5 * MANY; i++) {
        Blocks b = prepare(i < 2 * MANY ? i : 2 * world_size * i + 1);
        if (i >= 2 * MANY) MPI_Bcast(b.data, EQUAL(b), 1 % world_size, comms[0]);
        else if (i % 2) MPI_Bcast(b.data, EQUAL(b), i % world_size, comms[i % 3 == 0]);
        else MPI_Allreduce(MPI_IN_PLACE, b.data, EQUAL(b), MPI_SUM, comms[i % 3 == 0]);
        VERIFY(b);
        free(b.data);
    }
}

/* A rank that waits for something else still does its part of a collective. */
static void progress_in_other_calls(const MPI_Comm comms[2]) {
    Blocks b = prepare(0), other = prepare(26);
    MPI_Iallreduce(MPI_IN_PLACE, b.data, EQUAL(b), MPI_SUM, world, &request);
    if (world_rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 1; world_rank == 0 && i < world_size; i++) MPI_Send(NULL, 0, MPI_INT, i, 0, world);
    if (world_rank) MPI_Recv(NULL, 0, MPI_INT, 0, 0, world, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    /* Collectives on different communicators may start in different orders. */
    if (world_rank % 2) MPI_Ibarrier(comms[1], &request);
    MPI_Allreduce(MPI_IN_PLACE, other.data, EQUAL(other), MPI_SUM, world);
    if (world_rank % 2 == 0) MPI_Ibarrier(comms[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    VERIFY(b), VERIFY(other);
    free(b.data), free(other.data);
}

/* The standard forbids this order, but mpi4py's stand-in for MPIX_Comm_iagree relies on it. */
static void nonblocking_passes_blocking(void) {
    int one = 1, sum = 0;
    MPI_Request request;
    if (world_rank > 0) MPI_Barrier(world);
    MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, world, &request);
    if (world_rank == 0) MPI_Barrier(world);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sum, world_size);
}

int main(void) {
    start();
    MPI_Comm comms[] = {world, MPI_COMM_NULL};
    MPI_Comm_dup(world, &comms[1]);
    for (int persistent = 0; persistent < 2; persistent++)
        barrier_holds_everybody(persistent), many_at_once(comms, persistent);
    back_to_back(comms);
    nonblocking_passes_blocking();
    progress_in_other_calls(comms);
    MPI_Comm_free(&comms[1]);
    return finish();
}
