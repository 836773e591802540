/* mpirun -n N rows single|multiple MILLISECONDS NAME=N...
 *
 * Prints "NAME=N nanoseconds hop hop" for each batch, and "NAME=N WRONG" if its data was. The hops are taken before and after. */
#include "rows.h"
#include <stdio.h>

enum { BATCHES = 5 };

int rank, size, peer, wrong;
double *src, *dst, elapsed;
static double began;

void start(void) { MPI_Barrier(WORLD); began = now(); }
void stop(void) { elapsed = now() - began; }

void fill(long n) {
    static long room = -1;
    if (n > room) {
        room = n < 1 << 23 ? 1 << 23 : n;
        free(src), free(dst);
        src = malloc(8 * room), dst = malloc(8 * room);
    }
    EACH(j, n) src[j] = value(rank, j), dst[j] = -1;
}
void expect(const double *got, int of, long from, long n) { EACH(j, n) wrong |= got[j] != value(of, from + j); }

void use(long n) {
    for (long j = 0; j < n; j += 8) ((volatile double *)src)[j] = src[j] + 0 * ((volatile double *)dst)[j];
}

/* The slowest rank's time. */
static double batch(const struct row *row, long reps, long n, double *wall) {
    row->run(reps, n);
    double mine[2] = {elapsed, now() - began}, slowest[2];
    MPI_Allreduce(mine, slowest, 2, MPI_DOUBLE, MPI_MAX, WORLD);
    *wall = slowest[1];
    return slowest[0];
}

static void measure(const char *label, const struct row *row, long n, double seconds) {
    long reps = 1;
    double wall;
    wrong = 0;
    batch(row, 1, n, &wall); /* First touch, connections and caches. */
    /* Twice, since a cost that comes only once may end the first search early. */
    EACH(search, 2) if (!search || wall < 10 * seconds) while (batch(row, reps, n, &wall), wall < seconds / 3) reps *= 4;
    if (wall < seconds) reps *= seconds / wall + 1;
    int batches = wall > 10 * seconds ? 1 : BATCHES;
    EACH(b, batches) {
        double before = hop(), time = batch(row, reps, n, &wall) / reps, after = hop();
        if (rank == 0) printf("%s %.1f %.0f %.0f\n", label, 1e9 * time, before, after);
    }
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, WORLD);
    if (rank == 0 && wrong) printf("%s WRONG\n", label);
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc < 3) return fputs("usage: rows single|multiple MILLISECONDS NAME=N...\n", stderr), 2;
    const struct row *lists[] = {p2p_rows, type_rows, coll_rows, object_rows, rma_rows, io_rows, recovery_rows, overlap_rows};
    int provided;
    MPI_Init_thread(&argc, &argv, strcmp(argv[1], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    peer = rank ^ 1;
    fill(0);
    if (size == 2 && argc > 3) share_line();
    for (int a = 3; a < argc; a++) {
        size_t length = strcspn(argv[a], "=");
        EACH(l, (long)(sizeof lists / sizeof *lists)) for (const struct row *row = lists[l]; row->name; row++)
            if (strlen(row->name) == length && !strncmp(row->name, argv[a], length) && argv[a][length])
                measure(argv[a], row, atol(argv[a] + length + 1), atof(argv[2]) / 1000);
    }
    MPI_Finalize();
    if (rank == 0) puts("finished");
}
