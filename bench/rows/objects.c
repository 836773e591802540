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

enum shape { INDEXED, GAPPED, MIXED };
/* Makes, commits and frees a type of n uneven blocks. If it is used, it also packs one element in between. */
static void make_type(long reps, long n, enum shape shape, int is_used) {
    MPI_Datatype basics[] = {MPI_DOUBLE, MPI_INT, MPI_CHAR}, *types = malloc(n * sizeof *types), old = MPI_DOUBLE, t;
    MPI_Aint *bytes = malloc(n * sizeof *bytes);
    int *lengths = malloc(2 * n * sizeof *lengths), *at = lengths + n, want = 0, got = 0;
    if (shape == GAPPED) MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &old);
    EACH(j, n) {
        int each;
        lengths[j] = 1 + j * j % 3, at[j] = 8 * j + j * j % 5, bytes[j] = 8 * at[j];
        types[j] = shape == MIXED ? basics[j % 3] : old;
        MPI_Type_size(types[j], &each);
        want += each * lengths[j];
    }
    fill(24 * n);
    start();
    LOOP {
        if (shape == MIXED) MPI_Type_create_struct(n, lengths, bytes, types, &t);
        else MPI_Type_indexed(n, lengths, at, old, &t);
        MPI_Type_commit(&t);
        if (is_used) got = 0, MPI_Pack(src, 1, t, dst, want, &got, WORLD);
        else if (i == 0) MPI_Type_size(t, &got);
        MPI_Type_free(&t);
    }
    stop(); wrong |= got != want;
    if (shape == GAPPED) MPI_Type_free(&old);
    free(types), free(bytes), free(lengths);
}
static void make_indexed(long r, long n) { make_type(r, n, INDEXED, 0); }
static void make_gapped(long r, long n) { make_type(r, n, GAPPED, 0); }
static void make_struct(long r, long n) { make_type(r, n, MIXED, 0); }
static void pack_new_indexed(long r, long n) { make_type(r, n, INDEXED, 1); }
static void pack_new_gapped(long r, long n) { make_type(r, n, GAPPED, 1); }
static void pack_new_struct(long r, long n) { make_type(r, n, MIXED, 1); }

/* These two give the time for each of n. */
static void many_comms(long reps, long n) {
    MPI_Comm *c = malloc(n * sizeof *c);
    start();
    LOOP { EACH(j, n) MPI_Comm_dup(WORLD, c + j); EACH(j, n) MPI_Comm_free(c + j); }
    stop(); elapsed /= n; free(c);
}
static void many_blocks(long reps, long n) { make_indexed(reps, n), elapsed /= n; }

const struct row object_rows[] = {
    {"comm-dup", comm_dup}, {"comm-split", comm_split}, {"type-commit", type_commit}, {"win-create", win_create},
    {"many-comms", many_comms}, {"many-blocks", many_blocks},
    {"make-indexed", make_indexed}, {"make-gapped", make_gapped}, {"make-struct", make_struct},
    {"pack-new-indexed", pack_new_indexed}, {"pack-new-gapped", pack_new_gapped}, {"pack-new-struct", pack_new_struct}, {0},
};
