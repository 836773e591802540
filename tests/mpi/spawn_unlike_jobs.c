/* ranks: 1 */
/* A small job and a large one, whose rings differ in size, share collectives and a file. */
#include "spawn.h"

enum { CHILDREN = 33, COUNT = 50000 };

static void use_file(MPI_Comm comm, const char *program, int rank) {
    char name[4096];
    snprintf(name, sizeof name, "%s.data", program);
    MPI_File file;
    MPI_Offset end;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, next;
    CHECK_OK(MPI_File_open(comm, name, mode, MPI_INFO_NULL, &file));
    CHECK_OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(comm);
    MPI_File_get_position_shared(file, &end);
    CHECK_EQ(end, (CHILDREN + 1) * sizeof rank);
    MPI_File_read_at_all(file, (rank + 1) * sizeof rank % end, &next, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQ(next, (rank + 1) % (CHILDREN + 1));
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    start();
    MPI_Comm other = argc > 1 ? parent_comm() : spawn_with(argv[0], "child", CHILDREN, MPI_COMM_WORLD), all;
    static int values[COUNT];
    int rank;
    /* When both ask for the same end, the older job comes first. */
    MPI_Intercomm_merge(other, 0, &all);
    MPI_Comm_rank(all, &rank);
    CHECK_EQ(rank, world_rank + (argc > 1));
    for (int at = 0; at < COUNT; at++) values[at] = rank ? 0 : at;
    MPI_Bcast(values, COUNT, MPI_INT, 0, all);
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, all);
    MPI_Scan(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, all);
    for (int at = 0; at < COUNT; at++) CHECK_EQ(values[at], at * (CHILDREN + 1) * (rank + 1));
    use_file(all, argv[0], rank);
    return finish();
}
