/* What the tests of dynamic processes share. Each spawns itself. */
#pragma once

#include "check.h"

static inline MPI_Comm parent_comm(void) {
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    return parent;
}

/* Starts `count` copies of `program` with one argument. */
static inline MPI_Comm spawn_with(const char *program, char *role, int count, MPI_Comm comm) {
    MPI_Comm children;
    char *arguments[] = {role, NULL};
    CHECK_OK(MPI_Comm_spawn(program, arguments, count, MPI_INFO_NULL, 0, comm, &children,
                            MPI_ERRCODES_IGNORE));
    return children;
}

static inline MPI_Info info_with(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

/* Every rank of an intracommunicator talks to every other, in messages of each protocol. */
static inline void exercise(MPI_Comm comm, int expected_size) {
    int rank, size, lengths[] = {1, 3000, 30000, 150000};
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    CHECK_EQ(size, expected_size);
    for (int which = 0; which < LENGTH(lengths); which++) {
        int length = lengths[which], *out, *in = malloc(length * sizeof *in);
        CASE("%d ints", length);
        MPI_Alloc_mem(length * sizeof *out, MPI_INFO_NULL, &out);
        for (int at = 0; at < length; at++) out[at] = rank + at;
        for (int step = 1; step < size; step++) {
            int from = (rank + size - step) % size;
            MPI_Sendrecv(out, length, MPI_INT, (rank + step) % size, 0, in, length, MPI_INT, from, 0,
                         comm, MPI_STATUS_IGNORE);
            CHECK_EQ(in[0], from);
            CHECK_EQ(in[length - 1], from + length - 1);
        }
        MPI_Allreduce(out, in, length, MPI_INT, MPI_SUM, comm);
        for (int at = 0; at < length; at++) CHECK_EQ(in[at], size * (size - 1) / 2 + size * at);
        MPI_Bcast(out, length, MPI_INT, size - 1, comm);
        for (int at = 0; at < length; at++) CHECK_EQ(out[at], size - 1 + at);
        MPI_Free_mem(out);
        free(in);
    }
}

/* The same across an intercommunicator. */
static inline void exercise_merged(MPI_Comm inter, int expected_size) {
    MPI_Comm merged;
    MPI_Intercomm_merge(inter, 0, &merged);
    exercise(merged, expected_size);
    MPI_Comm_disconnect(&merged);
}
