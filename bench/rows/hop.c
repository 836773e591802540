/* The time of a bare cache line between two ranks' cores. It changes severalfold as a virtual machine's cores are moved. */
#include "rows.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static atomic_long *line;
static int side;

double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

void share_line(void) {
    int fd = open("line", O_RDWR | O_CREAT, 0600);
    if (ftruncate(fd, 4096)) MPI_Abort(WORLD, 1);
    line = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    MPI_Comm_rank(WORLD, &side);
    if (side == 0) *line = 0;
    MPI_Barrier(WORLD);
    if (side == 0) unlink("line");
}

double hop(void) {
    static long turn;
    double least = 1;
    if (!line) return 0;
    MPI_Barrier(WORLD);
    EACH(attempt, 4) {
        double t = now();
        EACH(j, 200) {
            if (++turn % 2 == side) atomic_store_explicit(line, turn, memory_order_release);
            else while (*line != turn);
        }
        t = (now() - t) / 200;
        least = t < least ? t : least;
    }
    return 1e9 * least;
}
