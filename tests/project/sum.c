/* Prints 1 + 2 + ... + the number of ranks. */
#include <mpi.h>
#include <stdio.h>

int main(void) {
    int rank, term, sum;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    term = rank + 1;
    MPI_Reduce(&term, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", sum);
    return MPI_Finalize();
}
