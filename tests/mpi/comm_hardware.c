/* Splitting by hardware, with the ranks bound in turn to the processors that the job has. */
/* ranks: 1 3 */
#define _GNU_SOURCE
#include "session.h"
#include <sched.h>

static int size_of_split(int type, const char *key, const char *value) {
    MPI_Info info;
    MPI_Comm part;
    int size = 0;
    MPI_Info_create(&info);
    if (key) MPI_Info_set(info, key, value);
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_size(part, &size);
    if (type == MPI_COMM_TYPE_HW_UNGUIDED && size) {
        /* The call names the resource that it chose. */
        char chosen[100];
        int room = sizeof chosen, flag;
        MPI_Info_get_string(info, "mpi_hw_resource_type", &room, chosen, &flag);
        CHECK(flag);
        CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", chosen), size);
    }
    MPI_Info_free(&info);
    return size;
}

int main(void) {
    start();
    cpu_set_t allowed, own;
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed));
    int processors = CPU_COUNT(&allowed), turn = world_rank % processors;
    CPU_ZERO(&own);
    for (int cpu = 0, index = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && index++ == turn) CPU_SET(cpu, &own);
    CHECK(!sched_setaffinity(0, sizeof own, &own));

    MPI_Info hardware;
    MPI_Get_hw_resource_info(&hardware);
    check_hint(hardware, "hwloc://PU", "true");
    char own_name[MPI_MAX_PROCESSOR_NAME] = "", names[world_size][MPI_MAX_PROCESSOR_NAME];
    int length, on_host = 0, on_mine = 0;
    MPI_Get_processor_name(own_name, &length);
    MPI_Allgather(own_name, sizeof own_name, MPI_CHAR, names, sizeof own_name, MPI_CHAR, MPI_COMM_WORLD);
    for (int rank = 0; rank < world_size; rank++) {
        CHECK_EQ(is_on_this_host(rank), !strcmp(names[rank], own_name));
        on_host += is_on_this_host(rank);
        on_mine += is_on_this_host(rank) && rank % processors == turn;
    }
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "mpi_shared_memory"), on_host);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "hwloc://PU"), on_mine);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_hw_resource_type", "machine"), on_host);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "abacus"), 0);
    CHECK_EQ(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF"), 1);
    int unguided = size_of_split(MPI_COMM_TYPE_HW_UNGUIDED, NULL, NULL);
    CHECK(on_mine == world_size ? unguided == 0 : unguided >= on_mine && unguided < world_size);
    return finish();
}
