/* The ranks exchange long messages until the last two are gone. With an argument, the last one kills everything that the launcher
   has on its host. Without, somebody else cuts that host off once the first line has been printed. */
#include "ulfm.h"

int main(int argc, char **argv) {
    (void)argv;
    start();
    return_errors();
    Message out = message(1 << 20, PLAIN, 0), in = room(1 << 20, PLAIN);
    MPI_Comm comm = WORLD;
    MPI_Barrier(comm);
    if (world_rank == 0) puts("started"), fflush(stdout);
    /* They are stopped first, or one could still report that another was killed. */
    const char *crash = "a=$(ps -o ppid= $PPID); b=$(ps -o ppid= $a); kill -STOP $b $a; kill -9 $PPID $a $b";
    if (world_rank == world_size - 1 && argc > 1) CHECK(!system(crash));
    for (int rank = world_rank, size = world_size; size > world_size - 2;) {
        int is_well = !MPI_Sendrecv(BUF(out), (rank + 1) % size, 0, BUF(in), (rank + size - 1) % size, 0, comm, MPI_STATUS_IGNORE);
        if (is_well) CHECK_HOLDS(in, 1 << 20, 0);
        else MPIX_Comm_revoke(comm);
        if (MPIX_Comm_agree(comm, &is_well) || !is_well) CHECK_OK(MPIX_Comm_shrink(comm, &comm));
        MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size);
    }
    CHECK_OK(MPI_Barrier(comm));
    puts("survived");
    return finish();
}
