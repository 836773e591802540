/* mpirun -n 2 growth KIND N
 *
 * Prints what N of a kind cost the first time: seconds, and the most memory that rank 0 needs beyond the program's own. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IS(kind) !strcmp(argv[1], kind)
#define EACH(j) for (int j = 0; j < n; j++)

static long kibibytes(const char *format) {
    char line[256];
    long found = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, format, &found) != 1);
    fclose(status);
    return found;
}

static void *touched(size_t bytes) { return memset(malloc(bytes), 1, bytes); }

int main(int argc, char **argv) {
    int rank, n = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int *given = touched(n * sizeof(int)), *taken = touched(n * sizeof(int)), peer = !rank;
    void *handles = touched(IS("message") ? 1 : n * sizeof(void *));
    if (IS("blocks")) EACH(j) given[j] = 1 + j % 3, taken[j] = 8 * j + j % 5;
    MPI_Barrier(MPI_COMM_WORLD);
    long before = kibibytes("VmRSS: %ld");
    double began = MPI_Wtime();
    if (IS("message")) MPI_Sendrecv(given, n, MPI_INT, peer, 0, taken, n, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("requests")) {
        EACH(j) MPI_Irecv(taken + j, 1, MPI_INT, peer, j, MPI_COMM_WORLD, (MPI_Request *)handles + j);
        MPI_Barrier(MPI_COMM_WORLD);
        EACH(j) MPI_Send(given + j, 1, MPI_INT, peer, n - 1 - j, MPI_COMM_WORLD);
        MPI_Waitall(n, handles, MPI_STATUSES_IGNORE);
    }
    if (IS("blocks")) MPI_Type_indexed(n, given, taken, MPI_INT, handles), MPI_Type_commit(handles);
    if (IS("communicators")) EACH(j) MPI_Comm_dup(MPI_COMM_WORLD, (MPI_Comm *)handles + j);
    double seconds = MPI_Wtime() - began;
    if (rank == 0) printf("%g %ld\n", seconds, kibibytes("VmHWM: %ld") - before);
    return MPI_Finalize();
}
