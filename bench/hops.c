/* Preloaded into Intel's benchmarks, it prints a hop before each benchmark, which begins with a split, and at the end. */
#include "rows/rows.h"
#include <stdio.h>

static void print_hop(void) {
    static int is_ready, own;
    if (!is_ready++) share_line(), MPI_Comm_rank(WORLD, &own);
    double nanoseconds = hop();
    if (own == 0) printf("\n# Hop %.0f\n", nanoseconds), fflush(stdout);
}

int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm *part) {
    print_hop();
    return PMPI_Comm_split(comm, color, key, part);
}

int MPI_Finalize(void) {
    print_hop();
    return PMPI_Finalize();
}
