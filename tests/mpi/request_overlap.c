/* ranks: 2 3 */
/* variants: TUTTI_OVERLAP=on TUTTI_OVERLAP=off */
/* Long nonblocking operations are right whichever thread advances them. With TUTTI_OVERLAP=on they end with no further call. */
#include "check.h"
#include <fenv.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 100003, ROUNDS = 12 };
static long *in, *out;
static int is_forced;
static pthread_t main_thread;

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_LONG && pthread_equal(pthread_self(), main_thread));
    for (int i = 0; i < *count; i++) ((long *)right)[i] += ((long *)left)[i];
}

static long value(int rank, int round, long i) { return 1 + rank + 7 * round + 1000 * i; }

static void prepare(int round) {
    for (long i = 0; i < (long)COUNT * world_size; i++) out[i] = value(world_rank, round, i), in[i] = 0;
}

/* Looking at a pending buffer is the only way to see progress without making any. */
static void stay_away(long last, long expected) {
    do usleep(200);
    while (is_forced && ((volatile long *)in)[last] != expected);
}

static long sum(int round, long i) { return world_size * (value(0, round, i) + value(world_size - 1, round, i)) / 2; }

/* A tiny term changes a sum of 1 only if it is rounded up. */
static void rounds_as_the_program_does(void) {
    double *terms = (double *)out, *sums = (double *)in;
    MPI_Request request;
    CASE("rounding");
    for (long i = 0; i < COUNT; i++) terms[i] = world_rank ? 1e-30 : 1, sums[i] = 0;
    fesetround(FE_UPWARD);
    MPI_Iallreduce(terms, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    usleep(20000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    fesetround(FE_TONEAREST);
    for (long i = 0; i < COUNT; i++) CHECK(sums[i] > 1);
}

static void child_frees_memory(void) {
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        void *memory;
        int status;
        CASE("fork, round %d", round);
        MPI_Alloc_mem(100, MPI_INFO_NULL, &memory);
        MPI_Ialltoall(out, COUNT, MPI_LONG, in, COUNT, MPI_LONG, MPI_COMM_WORLD, &request);
        usleep(20 * round);
        pid_t child = fork();
        MPI_Free_mem(memory);
        if (child == 0) _exit(0);
        CHECK_EQ(waitpid(child, &status, 0), child);
        CHECK_EQ(status, 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* Registering for the fence later, as the thread starts, would stall the rank for 10 ms or more. */
static void check_fence_is_ready(void) {
    CASE("the fence for all threads");
    long offered = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    if (offered > 0 && offered & MEMBARRIER_CMD_PRIVATE_EXPEDITED) CHECK_EQ(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0), 0);
}

int main(void) {
    start();
    check_fence_is_ready();
    main_thread = pthread_self();
    is_forced = getenv("TUTTI_OVERLAP") && !strcmp(getenv("TUTTI_OVERLAP"), "on");
    in = malloc(sizeof(long) * COUNT * world_size), out = malloc(sizeof(long) * COUNT * world_size);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    MPI_Request persistent, requests[2];
    MPI_Op own_sum;
    MPI_Op_create(add, 1, &own_sum);
    MPI_Allreduce_init(out, in, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &persistent);

    for (int round = 0; round < ROUNDS; round++) {
        CASE("messages, round %d", round);
        prepare(round);
        MPI_Irecv(in, COUNT, MPI_LONG, previous, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, COUNT, MPI_LONG, next, 0, MPI_COMM_WORLD, &requests[1]);
        stay_away(COUNT - 1, value(previous, round, COUNT - 1));
        for (int left = 2, index; left > 0; left--) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
        for (long i = 0; i < COUNT; i++) CHECK_EQ(in[i], value(previous, round, i));

        CASE("all-to-all, round %d", round);
        prepare(round);
        MPI_Ialltoall(out, COUNT, MPI_LONG, in, COUNT, MPI_LONG, MPI_COMM_WORLD, &requests[0]);
        stay_away((next + 1L) * COUNT - 1, value(next, round, (world_rank + 1L) * COUNT - 1));
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        for (long i = 0; i < (long)COUNT * world_size; i++) CHECK_EQ(in[i], value(i / COUNT, round, world_rank * COUNT + i % COUNT));

        CASE("persistent allreduce, round %d", round);
        prepare(round);
        MPI_Start(&persistent);
        stay_away(COUNT - 1, sum(round, COUNT - 1));
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
        for (long i = 0; i < COUNT; i++) CHECK_EQ(in[i], sum(round, i));

        CASE("the program's operation, round %d", round);
        prepare(round);
        MPI_Iallreduce(out, in, COUNT, MPI_LONG, own_sum, MPI_COMM_WORLD, &requests[0]);
        usleep(500);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        for (long i = 0; i < COUNT; i++) CHECK_EQ(in[i], sum(round, i));
    }
    rounds_as_the_program_does();
    child_frees_memory();
    MPI_Request_free(&persistent), MPI_Op_free(&own_sum);
    free(in), free(out);
    return finish();
}
