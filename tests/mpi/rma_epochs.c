/* ranks: 1 2 3 */
/* variants: seccomp */
/* Every operation, in every kind of epoch on every flavour of window, at lengths on both sides of each limit. */
#include "window.h"

enum { LONGEST = 70001 };
static int sent[LONGEST], got[LONGEST];

static int value(int rank, int count, int i) { return rank * 1000003 + count + i; }

static void move(struct window *w, enum epoch epoch, int count) {
    int *own = (int *)w->base, to = next_rank();
    MPI_Aint at = w->start[to] + sizeof(int);
    for (int i = 0; i < count; i++) sent[i] = value(world_rank, count, i);
    own[0] = own[count + 1] = -1;

    begin(epoch, w->win);
    MPI_Put(sent, count, MPI_INT, to, at, count, MPI_INT, w->win);
    MPI_Put(sent, count, MPI_INT, MPI_PROC_NULL, at, count, MPI_INT, w->win);
    end(epoch, w->win);
    for (int i = 0; i < count; i++) CHECK_EQ(own[i + 1], value(previous_rank(), count, i));

    begin(epoch, w->win);
    MPI_Accumulate(sent, count, MPI_INT, to, at, count, MPI_INT, MPI_SUM, w->win);
    MPI_Get_accumulate_c(sent, count, MPI_INT, got, count, MPI_INT, to, at, count, MPI_INT, MPI_SUM, w->win);
    end(epoch, w->win);
    for (int i = 0; i < count; i++) CHECK_EQ(got[i], 2 * sent[i]);

    begin(epoch, w->win);
    MPI_Get(got, count, MPI_INT, to, at, count, MPI_INT, w->win);
    end(epoch, w->win);
    for (int i = 0; i < count; i++) CHECK_EQ(got[i], 3 * sent[i]);
    CHECK(own[0] == -1 && own[count + 1] == -1);
}

static void use_requests(struct window *w, int count) {
    int to = next_rank(), done = 0;
    MPI_Aint at = w->start[to];
    MPI_Request request;
    begin(LOCK_ALL, w->win);
    MPI_Rput(sent, count, MPI_INT, to, at, count, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(to, w->win);
    MPI_Raccumulate(sent, count, MPI_INT, to, at, count, MPI_INT, MPI_SUM, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, got, count, MPI_INT, to, at, count, MPI_INT, MPI_NO_OP, w->win,
                        &request);
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK_EQ(got[i], 2 * sent[i]);
    MPI_Win_flush_all(w->win);
    memset(got, 0, sizeof got);
    MPI_Rget(got, count, MPI_INT, to, at, count, MPI_INT, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) CHECK_EQ(got[i], 2 * sent[i]);
    end(LOCK_ALL, w->win);
}

/* The old values may replace the operand. */
static void fetch_into_operand(struct window *w) {
    int *own = (int *)w->base, to = next_rank(), single = 1;
    for (int i = 0; i < LONGEST; i++) own[i] = 5 * i + 5, got[i] = i;
    begin(LOCK, w->win);
    MPI_Get_accumulate(got, LONGEST, MPI_INT, got, LONGEST, MPI_INT, to, w->start[to], LONGEST, MPI_INT, MPI_SUM, w->win);
    MPI_Fetch_and_op(&single, &single, MPI_INT, to, w->start[to], MPI_REPLACE, w->win);
    end(LOCK, w->win);
    CHECK_EQ(single, 5);
    for (int i = 0; i < LONGEST; i++) {
        CHECK_EQ(got[i], 5 * i + 5);
        CHECK_EQ(own[i], i ? 6 * i + 5 : 1);
    }
}

/* Rank 0 updates rank 1 by message, and after the fence sees that with a plain load. */
static void load_after_fence(void) {
    enum { CELLS = 2000 };
    struct window w = open_window(PARTLY_ALLOC_MEM, CELLS * sizeof(int));
    MPI_Aint size;
    int unit, *theirs = NULL;
    for (int i = 0; i < CELLS; i++) sent[i] = 1;
    MPI_Win_fence(0, w.win);
    for (int round = 1; round <= 100; round++) {
        if (world_rank == 0) MPI_Accumulate(sent, CELLS, MPI_INT, 1, 0, CELLS, MPI_INT, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        if (!theirs) MPI_Win_shared_query(w.win, 1, &size, &unit, &theirs);
        if (world_rank == 0 && is_on_this_host(1)) CHECK_EQ(theirs[CELLS - 1], round);
    }
    close_window(&w);
}

/* What one epoch's short put has written, the next one's long get sees: from the writer and from a third rank. */
static void chain_fences(struct window *w) {
    int reader_of = (world_rank + 2) % world_size;
    MPI_Win_fence(0, w->win);
    for (int round = 0; round < 20; round++) {
        MPI_Put(&round, 1, MPI_INT, next_rank(), w->start[next_rank()], 1, MPI_INT, w->win);
        MPI_Win_fence(0, w->win);
        int from = round % 2 ? next_rank() : reader_of;
        MPI_Get(got, LONGEST, MPI_INT, from, w->start[from], LONGEST, MPI_INT, w->win);
        MPI_Win_fence(0, w->win);
        CHECK_EQ(got[0], round);
    }
}

int main(void) {
    start();
    int counts[] = {0, 1, 7, 2049, 5000, LONGEST};
    for (enum flavor flavor = 0; flavor < FLAVORS; flavor++) {
        struct window w = open_window(flavor, (LONGEST + 2) * sizeof(int));
        for (int c = 0; c < LENGTH(counts); c++) {
            for (enum epoch epoch = 0; epoch < EPOCHS; epoch++) {
                CASE("flavour %d, epoch %d, %d ints", flavor, epoch, counts[c]);
                move(&w, epoch, counts[c]);
            }
            use_requests(&w, counts[c]);
        }
        fetch_into_operand(&w);
        chain_fences(&w);
        close_window(&w);
    }
    if (world_size > 1) load_after_fence();
    return finish();
}
