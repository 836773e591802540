/* ranks: 1 2 */
/* Under MPI_THREAD_SERIALIZED any thread may call MPI, if they take turns. */
#include "message.h"
#include "threads.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

#define IN_TURN(call) (pthread_mutex_lock(&turn), (call), pthread_mutex_unlock(&turn))

static void exchange(int index) {
    for (int round = 0; round < 20; round++) {
        int out = index + round, in = -1, done = 0;
        MPI_Request requests[2];
        IN_TURN(MPI_Issend(&out, 1, MPI_INT, NEXT, index, WORLD, &requests[0]));
        IN_TURN(MPI_Irecv(&in, 1, MPI_INT, PREVIOUS, index, WORLD, &requests[1]));
        while (!done) IN_TURN(MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE)), sched_yield();
        CHECK_EQ(in, out);
    }
}

int main(void) {
    start_at(MPI_THREAD_SERIALIZED);
    in_threads(exchange);
    return finish();
}
