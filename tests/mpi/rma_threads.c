/* ranks: 2 3 */
/* Threads share one epoch, each with a datatype of its own. */
#include "window.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 60, CELLS = 3000 };
static struct window w;
static int ones[CELLS];

static void *add(void *unused) {
    MPI_Datatype every_other;
    MPI_Type_vector(CELLS, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    int to = next_rank(), old[CELLS];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Get_accumulate(ones, CELLS, MPI_INT, old, CELLS, MPI_INT, to, w.start[to], 1, every_other, MPI_SUM, w.win);
        if (round % 2) MPI_Win_flush(to, w.win);
        else MPI_Win_flush_all(w.win);
        CHECK(old[0] >= round && old[CELLS - 1] >= round);
    }
    MPI_Type_free(&every_other);
    return unused;
}

int main(void) {
    start_at(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < CELLS; i++) ones[i] = 1;
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        CASE("flavour %d", flavor);
        w = open_window(flavor, 2 * sizeof ones);
        pthread_t threads[THREADS];
        begin(LOCK_ALL, w.win);
        for (int t = 0; t < THREADS; t++) pthread_create(&threads[t], NULL, add, NULL);
        for (int t = 0; t < THREADS; t++) pthread_join(threads[t], NULL);
        end(LOCK_ALL, w.win);
        for (int i = 0; i < 2 * CELLS; i++) CHECK_EQ(((int *)w.base)[i], i % 2 ? 0 : THREADS * ROUNDS);
        close_window(&w);
    }
    return finish();
}
