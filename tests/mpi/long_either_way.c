/* ranks: 2 3 */
/* variants: seccomp */
/* Long messages and reductions change between the ring and the kernel as they are repeated. Each is right either way. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { LONGEST = 70001, ROUNDS = 40 };

static int *in, *out;

static void fill(int *data, int count, int first) {
    for (int i = 0; i <= count; i++) data[i] = first + i;
}

static void expect(const int *data, int count, int first, int step) {
    for (int i = 0; i < count; i++)
        if (data[i] != first + i * step) CHECK_EQ(data[i], first + i * step);
}

/* Unsafe by the standard, but messages of this size go out without a receive. */
static void send_first(int count, int round) {
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    fill(in, count, world_rank + round);
    MPI_Send(in, count, MPI_INT, next, 0, WORLD);
    MPI_Recv(out, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    expect(out, count, previous + round, 1);
}

static void there_and_back(int count, int round) {
    for (int sender = 0; sender < 2 && world_rank < 2; sender++) {
        fill(in, count, world_rank == sender ? round + sender : -7);
        if (world_rank == sender) MPI_Send(in, count, MPI_INT, !sender, 1, WORLD);
        else MPI_Recv(in, count + 1, MPI_INT, sender, 1, WORLD, MPI_STATUS_IGNORE);
        expect(in, count, round + sender, 1);
        CHECK_EQ(in[count], (world_rank == sender ? round + sender : -7) + count);
    }
}

/* It does not commute. */
static void keep_left(void *left, void *right, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_INT);
    memcpy(right, left, *count * sizeof(int));
}

static void reduce(int round, MPI_Op op) {
    int in_place = round % 3 == 0, root = round % world_size, share = LONGEST / world_size;
    int step = op == MPI_SUM ? world_size : 1, first = step * round + (step - 1) * world_size / 2;
    fill(in_place ? out : in, LONGEST, world_rank + round);
    MPI_Allreduce(in_place ? MPI_IN_PLACE : in, out, LONGEST, MPI_INT, op, WORLD);
    expect(out, LONGEST, first, step);

    fill(in, LONGEST, world_rank + round), fill(out, LONGEST, in_place ? world_rank + round : -7);
    MPI_Reduce(in_place && world_rank == root ? MPI_IN_PLACE : in, out, LONGEST, MPI_INT, op, root, WORLD);
    if (world_rank == root) expect(out, LONGEST, first, step);
    else expect(out, LONGEST, in_place ? world_rank + round : -7, 1);

    fill(out, LONGEST, world_rank + round);
    MPI_Reduce_scatter_block(in_place ? MPI_IN_PLACE : in, out, share, MPI_INT, op, WORLD);
    expect(out, share, first + step * world_rank * share, step);
    expect(in, LONGEST, world_rank + round, 1);
}

int main(void) {
    start();
    MPI_Op left;
    MPI_Op_create(keep_left, 0, &left);
    int *plain = malloc(2 * sizeof(int[LONGEST + 1])), *shared;
    MPI_Alloc_mem(2 * sizeof(int[LONGEST + 1]), MPI_INFO_NULL, &shared);
    /* No rank's buffers are from MPI_Alloc_mem, then one rank's, then all. */
    for (int sharers = 0; sharers < 3; sharers++) {
        in = sharers == 2 || world_rank < sharers ? shared : plain, out = in + LONGEST + 1;
        for (int round = 0; round < ROUNDS; round++) {
            CASE("%d sharers, round %d", sharers, round);
            if (!sharers) send_first(5000, round), send_first(30000, round);
            there_and_back(9001, round), there_and_back(LONGEST, round);
            reduce(round, round % 2 ? left : MPI_SUM);
        }
    }
    MPI_Op_free(&left);
    MPI_Free_mem(shared), free(plain);
    return finish();
}
