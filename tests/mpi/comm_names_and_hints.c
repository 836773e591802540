/* ranks: 2 */
/* A communicator's name and hints are its own: a duplicate takes neither. */
#include "check.h"

static const char *name_of(MPI_Comm comm) {
    static char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm_get_name(comm, name, &length);
    CHECK_EQ(length, strlen(name));
    return name;
}

static const char *hint_of(MPI_Comm comm, const char *key) {
    static char value[64];
    int size = sizeof value, found;
    MPI_Info info;
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, key, &size, value, &found);
    MPI_Info_free(&info);
    return found ? value : "absent";
}

int main(void) {
    start();
    MPI_Comm comm, copy;
    MPI_Info info;
    char long_name[2 * MPI_MAX_OBJECT_NAME] = "";
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Info_set(info, "not_a_hint", "1");
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);

    CHECK_STR(name_of(MPI_COMM_WORLD), "MPI_COMM_WORLD");
    CHECK_STR(name_of(MPI_COMM_SELF), "MPI_COMM_SELF");
    CHECK_STR(name_of(MPI_COMM_NULL), "MPI_COMM_NULL");
    CHECK_STR(name_of(comm), "");
    MPI_Comm_set_name(comm, memset(long_name, 'x', sizeof long_name - 1));
    CHECK_EQ(strlen(name_of(comm)), MPI_MAX_OBJECT_NAME - 1);
    MPI_Comm_set_name(comm, " océan");
    CHECK_STR(name_of(comm), " océan");

    CHECK_STR(hint_of(comm, "mpi_assert_no_any_tag"), "true");
    CHECK_STR(hint_of(comm, "not_a_hint"), "absent");
    MPI_Info_delete(info, "mpi_assert_no_any_tag");
    MPI_Info_set(info, "mpi_assert_allow_overtaking", "true");
    MPI_Comm_set_info(comm, info);
    CHECK_STR(hint_of(comm, "mpi_assert_no_any_tag"), "true");
    CHECK_STR(hint_of(comm, "mpi_assert_allow_overtaking"), "true");

    MPI_Comm_dup(comm, &copy);
    CHECK_STR(name_of(copy), "");
    CHECK_STR(hint_of(copy, "mpi_assert_no_any_tag"), "false");
    MPI_Info_free(&info), MPI_Comm_free(&comm), MPI_Comm_free(&copy);
    return finish();
}
