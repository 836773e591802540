/* ranks: 1 2 3 */
/* variants: TUTTI_KERNEL_COPY=0 */
/* Threads send and receive at once, and one that blocks holds up no other. */
#include "message.h"
#include "threads.h"
#include <stdatomic.h>
#include <unistd.h>

enum { ROUNDS = 200 };

static int size_of(int round) { return round % 20 ? round * 7 : 300000; }

/* Each thread waits for the one before it, long enough to fall asleep. */
static void wake_each_other(int index) {
    if (index) MPI_Recv(NULL, 0, MPI_INT, 0, index, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    usleep(20000);
    if (index + 1 < THREADS) MPI_Ssend(NULL, 0, MPI_INT, 0, index + 1, MPI_COMM_SELF);
}

static void a_tag_each(int index) {
    for (int round = 0; round < ROUNDS; round++) {
        Message out = message(size_of(round), (index + round / 20) % SCATTERED, index + round),
                in = room(size_of(round), PLAIN);
        MPI_Sendrecv(BUF(out), NEXT, index, BUF(in), PREVIOUS, index, WORLD, MPI_STATUS_IGNORE);
        CHECK_HOLDS(in, size_of(round), index + round);
        release(out), release(in);
    }
}

static atomic_int arrivals[ROUNDS];

/* Half of the threads send, and the others compete for the messages. */
static void compete(int index) {
    for (int round = 0; round < ROUNDS; round++) {
        if (index % 2) {
            (round % 3 ? MPI_Send : MPI_Ssend)(pattern(round), size_of(round), MPI_BYTE, NEXT, round, WORLD);
            continue;
        }
        MPI_Message held;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &held, &status);
        Message in = room(size_of(status.MPI_TAG), PLAIN);
        MPI_Mrecv(BUF(in), &held, MPI_STATUS_IGNORE);
        CHECK_HOLDS(in, in.bytes, status.MPI_TAG);
        arrivals[status.MPI_TAG]++;
        release(in);
    }
}

static MPI_Request posted[THREADS];
static int received[THREADS];

static void finish_what_another_began(int index) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK_EQ(is_main, index == world_rank % THREADS);
    MPI_Send(&index, 1, MPI_INT, NEXT, (index + 1) % THREADS, WORLD);
    MPI_Wait(&posted[index], MPI_STATUS_IGNORE);
    CHECK_EQ((received[index] + 1) % THREADS, index);
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    pattern(0); /* The first call makes the pattern, so it comes before the threads. */
    in_threads(wake_each_other);
    in_threads(a_tag_each);
    MPI_Barrier(WORLD);
    in_threads(compete);
    for (int round = 0; round < ROUNDS; round++) CHECK_EQ(arrivals[round], THREADS / 2);
    MPI_Barrier(WORLD);
    for (int i = 0; i < THREADS; i++) MPI_Irecv(&received[i], 1, MPI_INT, PREVIOUS, i, WORLD, &posted[i]);
    in_threads(finish_what_another_began);
    return finish();
}
