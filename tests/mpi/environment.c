/* ranks: 1 3 */
/* What MPI says of itself and its surroundings. */
#include "check.h"
#include <limits.h>
#include <unistd.h>

static int predefined(int key) {
    int *value, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    CHECK(found);
    return *value;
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

    MPI_Info hardware;
    MPI_Get_hw_resource_info(&hardware);
    char confined[8];
    int found;
    length = sizeof confined;
    MPI_Info_get_string(hardware, "hwloc://Machine", &length, confined, &found);
    CHECK(found);
    CHECK_STR(confined, "true");
    MPI_Info_free(&hardware);

    return_errors();
    CHECK_ERROR(MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL), MPI_ERR_KEYVAL, "MPI_TAG_UB");
    CHECK_CLASS(MPI_Comm_delete_attr(MPI_COMM_WORLD, key), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Comm_free_keyval(&key), MPI_ERR_KEYVAL);
    return finish();
}
