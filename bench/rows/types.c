/* Derived datatypes. The check packs what arrived and what rank 0 holds, and compares. */
#include "rows.h"

static void echo_type(long reps, MPI_Datatype type, long span) {
    int bytes, at = 0;
    MPI_Type_commit(&type);
    MPI_Pack_size(1, type, WORLD, &bytes);
    char *got = calloc(2, bytes), *want = got + bytes;
    fill(span);
    EACH(j, span) dst[j] = value(rank & ~1, j);
    MPI_Pack(dst, 1, type, want, bytes, &at, WORLD);
    echo(reps, 1, type, peer);
    at = 0;
    MPI_Pack(src, 1, type, got, bytes, &at, WORLD);
    wrong |= memcmp(got, want, bytes) != 0 || src[0] != value(rank & ~1, 0);
    free(got);
    MPI_Type_free(&type);
}
static void strided(long reps, long n) {
    MPI_Datatype t;
    MPI_Type_vector(n, 1, 2, MPI_DOUBLE, &t);
    echo_type(reps, t, 2 * n);
}
static void face(long reps, long n) {
    MPI_Datatype t;
    int all[3] = {n, n, n}, part[3] = {n, n, 2}, from[3] = {0, 0, 0};
    MPI_Type_create_subarray(3, all, part, from, MPI_ORDER_C, MPI_DOUBLE, &t);
    echo_type(reps, t, n * n * n);
}
static void particles(long reps, long n) {
    int lengths[3] = {3, 1, 3};
    MPI_Aint at[3] = {0, 32, 40};
    MPI_Datatype fields[3] = {MPI_DOUBLE, MPI_INT, MPI_FLOAT}, one, padded, t;
    MPI_Type_create_struct(3, lengths, at, fields, &one);
    MPI_Type_create_resized(one, 0, 64, &padded);
    MPI_Type_contiguous(n, padded, &t);
    MPI_Type_free(&one);
    MPI_Type_free(&padded);
    echo_type(reps, t, 8 * n);
}
static void scattered(long reps, long n) {
    int *at = malloc(n * sizeof *at);
    MPI_Datatype t;
    EACH(j, n) at[j] = 8 * j + j * j % 5;
    MPI_Type_create_indexed_block(n, 3, at, MPI_DOUBLE, &t);
    free(at);
    echo_type(reps, t, 8 * n);
}

const struct row type_rows[] = {{"strided", strided}, {"face", face}, {"particles", particles}, {"scattered", scattered}, {0}};
