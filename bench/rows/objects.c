/* Making and freeing objects. */
#include "rows.h"

static void comm_dup(long reps, long n) {
    MPI_Comm c;
    (void)n; start();
    LOOP { MPI_Comm_dup(WORLD, &c); MPI_Barrier(c); MPI_Comm_free(&c); }
    stop();
}
static void comm_split(long reps, long n) {
    MPI_Comm c;
    int now_rank;
    (void)n; start();
    LOOP { MPI_Comm_split(WORLD, 0, -rank, &c); MPI_Comm_rank(c, &now_rank); MPI_Comm_free(&c); }
    stop(); wrong |= now_rank != size - 1 - rank;
}
static void type_commit(long reps, long n) {
    MPI_Datatype t;
    start();
    LOOP { MPI_Type_vector(n, 2, 5, MPI_DOUBLE, &t); MPI_Type_commit(&t); MPI_Type_free(&t); }
    stop();
}
static void win_create(long reps, long n) {
    MPI_Win w;
    start();
    LOOP { MPI_Win_create(dst, 8 * n, 8, MPI_INFO_NULL, WORLD, &w); MPI_Win_fence(0, w); MPI_Win_free(&w); }
    stop();
}

/* These two give the time for each of n. */
static void many_comms(long reps, long n) {
    MPI_Comm *c = malloc(n * sizeof *c);
    start();
    LOOP { EACH(j, n) MPI_Comm_dup(WORLD, c + j); EACH(j, n) MPI_Comm_free(c + j); }
    stop(); elapsed /= n; free(c);
}
static void many_blocks(long reps, long n) {
    int *lengths = malloc(2 * n * sizeof *lengths), *at = lengths + n;
    MPI_Datatype t;
    EACH(j, n) lengths[j] = 1 + j * j % 3, at[j] = 8 * j + j * j % 5;
    start();
    LOOP { MPI_Type_indexed(n, lengths, at, MPI_DOUBLE, &t); MPI_Type_commit(&t); MPI_Type_free(&t); }
    stop(); elapsed /= n; free(lengths);
}

const struct row object_rows[] = {
    {"comm-dup", comm_dup}, {"comm-split", comm_split}, {"type-commit", type_commit}, {"win-create", win_create},
    {"many-comms", many_comms}, {"many-blocks", many_blocks}, {0},
};
