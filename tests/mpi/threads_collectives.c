/* ranks: 1 2 3 */
/* Threads run collectives and make communicators at once, each from a parent of its own. */
#include "message.h"
#include "threads.h"

enum { COPIES = 4, LARGE = 30000 };

static MPI_Comm parents[THREADS], copies[THREADS * COPIES];

/* An operation may call MPI while other threads are inside it. */
static void add(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Reduce_local(in, inout, *count, *type, MPI_SUM);
}

static void collectives(int index) {
    int *data = malloc(LARGE * sizeof *data);
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(add, 1, &op);
    for (int round = 0; round < 60; round++) {
        int count = round % 7 ? 3 : LARGE;
        for (int i = 0; i < count; i++) data[i] = world_rank == round % world_size ? index + i : -1;
        MPI_Ibcast(data, count, MPI_INT, round % world_size, parents[index], &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, round % 2 ? op : MPI_SUM, parents[index]);
        for (int i = 0; i < count; i++) CHECK_EQ(data[i], (index + i) * world_size);
        MPI_Barrier(parents[index]);
    }
    MPI_Op_free(&op);
    free(data);
}

static void make_communicators(int index) {
    MPI_Comm *mine = &copies[index * COPIES];
    MPI_Request requests[2];
    MPI_Group group;
    MPI_Comm_group(WORLD, &group);
    for (int i = 0; i < 2; i++) MPI_Comm_idup(parents[index], &mine[i], &requests[i]);
    MPI_Comm_split(parents[index], 0, 0, &mine[2]);
    /* Here the parent is shared, and the tag tells the calls apart. */
    MPI_Comm_create_group(WORLD, group, index, &mine[3]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Group_free(&group);
}

static void each_is_its_own_space(void) {
    int out[LENGTH(copies)], in;
    MPI_Request sends[LENGTH(copies)];
    for (int i = 0; i < LENGTH(copies); i++) out[i] = i, MPI_Isend(&out[i], 1, MPI_INT, NEXT, 0, copies[i], &sends[i]);
    for (int i = LENGTH(copies) - 1; i >= 0; i--) {
        MPI_Recv(&in, 1, MPI_INT, PREVIOUS, 0, copies[i], MPI_STATUS_IGNORE);
        CHECK_EQ(in, i);
        MPI_Comm_free(&copies[i]);
    }
    MPI_Waitall(LENGTH(copies), sends, MPI_STATUSES_IGNORE);
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &parents[i]);
    in_threads(collectives);
    for (int round = 0; round < 20; round++) in_threads(make_communicators), each_is_its_own_space();
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&parents[i]);
    return finish();
}
