/* ranks: 2 8 */
/* variants: seccomp */
/* A seeded mix of every atomic call, of many lengths and from every rank, loses no update and keeps its order. */
#include "window.h"

enum { CELLS = 2100, STEPS = 400 };
static long ones[CELLS], old[CELLS];
static unsigned long seed;

static int below(int limit) {
    seed = seed * 6364136223846793005ul + 1442695040888963407ul;
    return (seed >> 33) % limit;
}

/* Adds 1 to some cells of `to`, and counts that in `added`. */
static void step(struct window *w, int to, long *added, MPI_Datatype every_other) {
    int first = below(2) ? below(4) : below(CELLS), count = 1, stride = 1, fetches = 1;
    MPI_Aint at = w->start[to] + first * sizeof(long);
    switch (below(5)) {
    case 0:
        MPI_Fetch_and_op(ones, old, MPI_LONG, to, at, MPI_SUM, w->win);
        break;
    case 1:
        for (long guess = -1, more = 0;; guess = old[0], more = guess + 1) {
            MPI_Compare_and_swap(&more, &guess, old, MPI_LONG, to, at, w->win);
            MPI_Win_flush_local(to, w->win);
            if (old[0] == guess) break;
        }
        break;
    case 2:
        count += below(CELLS - first);
        MPI_Get_accumulate(ones, count, MPI_LONG, old, count, MPI_LONG, to, at, count, MPI_LONG, MPI_SUM, w->win);
        break;
    default:
        stride += below(2), fetches = 0;
        count += below((CELLS - first + stride - 1) / stride);
        MPI_Accumulate(ones, count, MPI_LONG, to, at, count, stride == 1 ? MPI_LONG : every_other, MPI_SUM, w->win);
    }
    if (fetches) MPI_Win_flush_local(to, w->win);
    for (int i = 0; i < count; i++) {
        /* This rank's earlier updates come first, although none has been flushed. */
        if (fetches) CHECK(old[i] >= added[first + i]);
        added[first + i * stride]++;
    }
}

static void mix_atomics(struct window *w, MPI_Datatype every_other) {
    long *added = calloc(world_size * CELLS, sizeof(long)), expected[CELLS];
    begin(LOCK_ALL, w->win);
    for (int i = 0; i < STEPS; i++) {
        int to = below(2) ? 0 : below(world_size);
        step(w, to, added + to * CELLS, every_other);
    }
    end(LOCK_ALL, w->win);
    MPI_Reduce_scatter_block(added, expected, CELLS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < CELLS; i++) CHECK_EQ(((long *)w->base)[i], expected[i]);
    free(added);
}

/* Writers raise two cells, one after the other, with plain gets and puts. No reader sees them differ. */
static void mix_locks(struct window *w) {
    long pair[2], writes = 0;
    memset(w->base, 0, sizeof pair);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < STEPS / 8; i++) {
        int writing = below(2);
        MPI_Win_lock(writing ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w->win);
        MPI_Get(pair, 2, MPI_LONG, 0, w->start[0], 2, MPI_LONG, w->win);
        MPI_Win_flush(0, w->win);
        CHECK_EQ(pair[0], pair[1]);
        for (int cell = 0; writing && cell < 2; cell++) {
            pair[cell]++;
            MPI_Put(&pair[cell], 1, MPI_LONG, 0, w->start[0] + cell * sizeof(long), 1, MPI_LONG, w->win);
            if (cell == 0) MPI_Win_flush(0, w->win);
        }
        MPI_Win_unlock(0, w->win);
        writes += writing;
    }
    MPI_Allreduce(MPI_IN_PLACE, &writes, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (world_rank == 0) CHECK_EQ(((long *)w->base)[1], writes);
}

int main(int argc, char **argv) {
    start();
    seed = (argc > 1 ? atol(argv[1]) : 1) * 1000 + world_rank;
    for (int i = 0; i < CELLS; i++) ones[i] = 1;
    MPI_Datatype every_other;
    MPI_Type_create_resized(MPI_LONG, 0, 2 * sizeof(long), &every_other);
    MPI_Type_commit(&every_other);
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        CASE("flavour %d", flavor);
        struct window w = open_window(flavor, CELLS * sizeof(long));
        mix_atomics(&w, every_other);
        mix_locks(&w);
        close_window(&w);
    }
    MPI_Type_free(&every_other);
    return finish();
}
