/* ranks: 1 3 */
/* A write that nobody waits for is finished with the last session, also if that outlives the world. */
#include "files.h"

enum { COUNT = 1 << 20 };

int main(void) {
    static int data[2 * COUNT];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_File file;
    MPI_Datatype spaced;
    MPI_Request request;
    struct stat facts;
    start_with_file(MPI_THREAD_SINGLE);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "io", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    snprintf(path, sizeof path, "%s/%d", directory, world_rank);
    MPI_File_open(comm, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    int fd = open(path, O_RDONLY);
    CHECK_EQ(unlink(path), 0);
    finish_with_file();

    /* Memory with gaps makes it take several steps. */
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_File_iwrite(file, data, 1, spaced, &request);
    MPI_Request_free(&request);
    MPI_Session_finalize(&session);
    CHECK_EQ(fstat(fd, &facts), 0);
    CHECK_EQ(facts.st_size, COUNT * sizeof(int));
    return 0;
}
