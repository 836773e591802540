/* ranks: 1 2 */
/* A bad argument to a call on communicators gives its class and its name. */
#include "message.h"

int main(void) {
    start();
    return_errors();
    MPI_Comm comm = WORLD, stale, made;
    MPI_Group group;
    int number;
    CHECK_ERROR(MPI_Comm_free(&comm), MPI_ERR_COMM, "MPI_COMM_WORLD");
    CHECK_ERROR(MPI_Comm_free(NULL), MPI_ERR_ARG, "comm");
    CHECK_ERROR(MPI_Comm_rank(MPI_COMM_NULL, &number), MPI_ERR_COMM, "MPI_COMM_NULL");
    CHECK_ERROR(MPI_Comm_size(WORLD, NULL), MPI_ERR_ARG, "size");
    CHECK_ERROR(MPI_Comm_compare(WORLD, MPI_COMM_NULL, &number), MPI_ERR_COMM, "comm2");
    CHECK_ERROR(MPI_Comm_set_name(WORLD, NULL), MPI_ERR_ARG, "comm_name");
    CHECK_ERROR(MPI_Comm_dup(WORLD, NULL), MPI_ERR_ARG, "newcomm");
    CHECK_ERROR(MPI_Comm_dup_with_info(WORLD, (MPI_Info)MPI_INT, &made), MPI_ERR_INFO, "info");
    CHECK_ERROR(MPI_Comm_split(WORLD, -5, 0, &made), MPI_ERR_ARG, "color is -5");
    CHECK_ERROR(MPI_Comm_split_type(WORLD, 99, 0, MPI_INFO_NULL, &made), MPI_ERR_ARG, "split_type is 99");
    CHECK_ERROR(MPI_Comm_create(WORLD, MPI_GROUP_NULL, &made), MPI_ERR_GROUP, "group");
    CHECK_ERROR(MPI_Comm_remote_size(WORLD, &number), MPI_ERR_COMM, "intercommunicator");
    CHECK_ERROR(MPI_Comm_remote_group(WORLD, &group), MPI_ERR_COMM, "intercommunicator");
    CHECK_ERROR(MPI_Intercomm_merge(WORLD, 0, &made), MPI_ERR_COMM, "intercommunicator");
    CHECK_ERROR(MPI_Intercomm_create(MPI_COMM_SELF, 1, WORLD, 0, 0, &made), MPI_ERR_RANK, "local_leader is 1");
    CHECK_ERROR(MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 99, 0, &made), MPI_ERR_RANK, "remote_leader is 99");

    MPI_Comm_group(WORLD, &group);
    CHECK_ERROR(MPI_Comm_create_group(WORLD, group, MPI_ANY_TAG, &made), MPI_ERR_TAG, "tag");
    if (world_size > 1) CHECK_ERROR(MPI_Comm_create(MPI_COMM_SELF, group, &made), MPI_ERR_GROUP, "group");
    MPI_Group_free(&group);

    /* A freed handle stays an error after its place is used again. */
    MPI_Comm_dup(WORLD, &comm);
    stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    CHECK_ERROR(MPI_Barrier(stale), MPI_ERR_COMM, "freed");
    CHECK_ERROR(MPI_Comm_free(&stale), MPI_ERR_COMM, "freed");
    CHECK_OK(MPI_Barrier(comm));
    MPI_Comm_free(&comm);
    return finish();
}
