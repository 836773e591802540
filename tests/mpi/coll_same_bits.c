/* ranks: 2 3 7 19 */
/* A sum whose rounding depends on its order has the same bits on every rank, whichever rank comes late. */
#include "check.h"
#include <math.h>
#include <unistd.h>

int main(void) {
    start();
    const int counts[] = {1, 6, 100, 5000, 200000 / world_size};
    unsigned seed = world_rank + 1;
    for (int size = 0; size < LENGTH(counts); size++) {
        int count = counts[size], bytes = count * sizeof(double);
        double *mine = malloc(bytes), *sum = malloc(bytes), *first = malloc(bytes);
        for (int i = 0; i < count; i++) mine[i] = ldexp(rand_r(&seed) / 3.0 - RAND_MAX / 6, rand_r(&seed) % 40);
        for (int round = 0; round < 4; round++) {
            CASE("count %d, round %d", count, round);
            if (world_rank == round % world_size) usleep(1000);
            MPI_Allreduce(mine, sum, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            if (round == 0) MPI_Bcast(memcpy(first, sum, bytes), count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
            CHECK(!memcmp(sum, first, bytes));
        }
        /* The maximum of a NaN and a number, or of two zeros, depends on which is on the left. */
        for (int i = 0; i < count; i++) mine[i] = (i + world_rank) % 3 == 0 ? NAN : world_rank % 2 ? 0.0 : -0.0;
        MPI_Allreduce(mine, sum, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        MPI_Bcast(memcpy(first, sum, bytes), count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        CHECK(!memcmp(sum, first, bytes));
        free(mine), free(sum), free(first);
    }
    return finish();
}
