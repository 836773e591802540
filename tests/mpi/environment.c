/* ranks: 1 3 */
/* What MPI says of itself and its surroundings. */
#define _GNU_SOURCE
#include "check.h"
#include <limits.h>
#include <sched.h>
#include <unistd.h>

static int predefined(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    CHECK(found);
    return *value;
}

/* A process is told that it is confined to a resource exactly when a split by that resource gives it a place. */
static void check_confinement(const char *resource, int confined) {
    MPI_Info info;
    MPI_Comm sharers;
    char answer[8] = "";
    int length = sizeof answer, found;
    MPI_Get_hw_resource_info(&info);
    MPI_Info_get_string(info, resource, &length, answer, &found);
    CHECK_STR(answer, confined ? "true" : "false");
    MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &sharers);
    CHECK_EQ(sharers != MPI_COMM_NULL, confined);
    if (confined) MPI_Comm_free(&sharers);
    MPI_Info_free(&info);
}

int main(void) {
    int version, subversion, length, key = MPI_TAG_UB;
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
    start();

    char name[MPI_MAX_PROCESSOR_NAME], host[HOST_NAME_MAX + 1];
    MPI_Get_processor_name(name, &length);
    gethostname(host, sizeof host);
    CHECK_STR(name, host);
    CHECK_EQ(length, strlen(host));

    double before = MPI_Wtime();
    usleep(2000);
    CHECK(MPI_Wtime() - before >= 0.002);
    CHECK(MPI_Wtick() > 0 && MPI_Wtick() <= 0.01);
    CHECK_OK(MPI_Pcontrol(1, "for", "a profiler"));

    CHECK_EQ(predefined(MPI_TAG_UB), INT_MAX);
    CHECK_EQ(predefined(MPI_HOST), MPI_PROC_NULL);
    CHECK_EQ(predefined(MPI_IO), MPI_ANY_SOURCE);
    CHECK_EQ(predefined(MPI_WTIME_IS_GLOBAL), 0);
    CHECK_EQ(predefined(MPI_APPNUM), 0);
    CHECK(predefined(MPI_UNIVERSE_SIZE) >= world_size);
    CHECK(predefined(MPI_LASTUSEDCODE) >= MPI_ERR_LASTCODE);

    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    check_confinement("hwloc://Machine", 1);
    check_confinement("hwloc://PU", CPU_COUNT(&cpus) == 1);
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    check_confinement("hwloc://PU", 1);

    return_errors();
    CHECK_ERROR(MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL), MPI_ERR_KEYVAL, "MPI_TAG_UB");
    CHECK_CLASS(MPI_Comm_delete_attr(MPI_COMM_WORLD, key), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_free_keyval(&key), MPI_ERR_KEYVAL);
    return finish();
}
