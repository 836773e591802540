/* Heat spreads along a rod whose ends are kept cold. Each rank holds a piece of the rod, trades its edge cells with its
   neighbours at every step, and at the end the ranks compare their result with the exact solution. */

#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { CELLS = 64, STEPS = 10000 };

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    const int right = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;

    const double pi = acos(-1), dx = 1.0 / (size * CELLS + 1), dt = dx * dx / 4;

    /* The first and last cells are copies of the neighbours' edges, or the cold ends. */
    double start[CELLS + 2] = {0}, heat[CELLS + 2] = {0};
    for (int i = 1; i <= CELLS; i++)
        heat[i] = start[i] = sin(pi * dx * (rank * CELLS + i));

    const double began = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        MPI_Sendrecv(&heat[1], 1, MPI_DOUBLE, left, 0, &heat[CELLS + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Sendrecv(&heat[CELLS], 1, MPI_DOUBLE, right, 0, &heat[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        double before = heat[0];
        for (int i = 1; i <= CELLS; i++) {
            const double here = heat[i];
            heat[i] += dt / (dx * dx) * (before - 2 * here + heat[i + 1]);
            before = here;
        }
    }
    const double seconds = MPI_Wtime() - began;

    const double decay = exp(-pi * pi * dt * STEPS);
    double error = 0;
    for (int i = 1; i <= CELLS; i++)
        error = fmax(error, fabs(heat[i] - decay * start[i]));
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);

    if (rank == 0)
        printf("%d ranks took %d steps in %.0f ms. The rod keeps %.1f%% of its heat, with an error of %.1e.\n", size,
               STEPS, seconds * 1e3, decay * 100, error);
    MPI_Finalize();
    return error < 1e-3 ? 0 : 1;
}
