/* A rank dies after spawned jobs have disconnected and ended. The survivors do not try to tell those jobs. */
#include "ulfm.h"

int main(int argc, char **argv) {
    (void)argc;
    start();
    return_errors();
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        CHECK_OK(MPI_Comm_disconnect(&other));
        return finish();
    }
    /* Each spawn lets go of the jobs that have ended. */
    for (int job = 0; job < 3; job++) {
        CHECK_OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE));
        CHECK_OK(MPI_Comm_disconnect(&other));
        CHECK_OK(MPI_Barrier(WORLD));
        usleep(200000);
    }
    int size;
    MPI_Comm_size(WORLD, &size);
    kill_rank(WORLD, size - 1);
    CHECK_FAILS(MPI_Barrier(WORLD));
    CHECK_OK(MPIX_Comm_shrink(WORLD, &other));
    puts("survived");
    return finish();
}
