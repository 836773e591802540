/* A profiler sees the program's calls, and none that the library makes for itself. */
/* ranks: 1 3 */
#include "check.h"

static int sends, barriers, rank_queries;

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buf, count, datatype, dest, tag, comm);
}

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int MPI_Comm_rank(MPI_Comm comm, int *rank) {
    rank_queries++;
    return PMPI_Comm_rank(comm, rank);
}

int main(void) {
    start();
    int received = -1;
    MPI_Request request;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
    MPI_Send(&world_rank, 1, MPI_INT, (world_rank + 1) % world_size, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ((received + 1) % world_size, world_rank);

    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, 0, &half);
    MPI_Barrier(half);
    MPI_Comm_free(&half);
    CHECK_EQ(MPI_Pcontrol(2, "more", 1.5), MPI_SUCCESS);

    finish();
    CHECK_EQ(sends, 1);
    CHECK_EQ(barriers, 1);
    CHECK_EQ(rank_queries, 1);
    return 0;
}
