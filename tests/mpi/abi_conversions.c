/* Handles, statuses and error codes as they cross the ABI. */
/* ranks: 1 */
#include "check.h"

static void handles(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    CHECK_CONVERSIONS(Comm, copy);
    CHECK_CONVERSIONS(Comm, MPI_COMM_SELF);
    CHECK_CONVERSIONS(Comm, MPI_COMM_NULL);
    CHECK_CONVERSIONS(Type, MPI_DOUBLE_INT);
    CHECK_CONVERSIONS(Group, MPI_GROUP_EMPTY);
    CHECK_CONVERSIONS(Op, MPI_NO_OP);
    CHECK_CONVERSIONS(Info, MPI_INFO_ENV);
    CHECK_CONVERSIONS(Errhandler, MPI_ERRORS_ABORT);
    CHECK_CONVERSIONS(Request, MPI_REQUEST_NULL);
    CHECK_CONVERSIONS(Message, MPI_MESSAGE_NO_PROC);
#ifdef MPI_ABI_VERSION
    CHECK_EQ(MPI_Type_toint(MPI_INT), 0x209);
#elif defined(TUTTI_OPEN_MPI_ABI)
    CHECK(MPI_Comm_c2f(MPI_COMM_WORLD) == 0 && MPI_Type_c2f(MPI_INTEGER) == 7 && MPI_Op_f2c(3) == MPI_SUM);
    /* A pointer that is no object's is not followed. */
    CHECK_CLASS(MPI_Barrier((MPI_Comm)(uintptr_t)0x1234500000010), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Barrier(NULL), MPI_ERR_COMM);
#else
    /* Programs built with older headers cast instead of calling. */
    CHECK_EQ(MPI_Comm_c2f(copy), copy);
    CHECK_EQ(MPI_Type_c2f(MPI_INT), 0x4c000405);
#endif

    int size;
    CHECK_ERROR(MPI_Type_size((MPI_Datatype)MPI_COMM_WORLD, &size), MPI_ERR_TYPE, "datatype is a communicator");
    CHECK_ERROR(MPI_Comm_size((MPI_Comm)MPI_INT, &size), MPI_ERR_COMM, "comm is a datatype");
    MPI_Datatype type = MPI_INT;
    CHECK_CLASS(MPI_Type_vector(1, -1, 1, MPI_INT, &type), MPI_ERR_ARG);
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Comm_free(&copy);
}

static void through_fortran(const MPI_Status *status, MPI_Status *back) {
#ifdef MPI_ABI_VERSION
    *back = *status;
#else
    MPI_Fint old[MPI_F_STATUS_SIZE], older[MPI_F_STATUS_SIZE];
    MPI_F08_status modern[2];
    MPI_Status between;
    MPI_Status_c2f(status, old);
    CHECK(old[MPI_F_SOURCE] == MPI_PROC_NULL && old[MPI_F_TAG] == 7 && old[MPI_F_ERROR] == MPI_ERR_TAG);
    MPI_Status_f2f08(old, &modern[0]);
    CHECK_EQ(modern[0].MPI_TAG, 7);
    MPI_Status_f082c(&modern[0], &between);
    MPI_Status_c2f08(&between, &modern[1]);
    MPI_Status_f082f(&modern[1], older);
    MPI_Status_f2c(older, back);
    CHECK_ERROR(MPI_Status_c2f(MPI_STATUS_IGNORE, old), MPI_ERR_ARG, "MPI_STATUS_IGNORE");
    CHECK_ERROR(MPI_Status_c2f(status, MPI_F_STATUS_IGNORE), MPI_ERR_ARG, "MPI_STATUS_IGNORE");
#endif
}

static void statuses(void) {
    MPI_Status status, back;
    const MPI_Count bytes = (5LL << 32) + 3;
    MPI_Status_set_elements_c(&status, MPI_BYTE, bytes);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_set_error(&status, MPI_ERR_TAG);
    MPI_Status_set_source(&status, MPI_PROC_NULL);
    MPI_Status_set_tag(&status, 7);

    through_fortran(&status, &back);

    int source, tag, error, cancelled, small;
    MPI_Count count;
    MPI_Status_get_source(&back, &source);
    MPI_Status_get_tag(&back, &tag);
    MPI_Status_get_error(&back, &error);
    MPI_Test_cancelled(&back, &cancelled);
    MPI_Get_count_c(&back, MPI_BYTE, &count);
    MPI_Get_count(&back, MPI_BYTE, &small);
    CHECK(source == MPI_PROC_NULL && tag == 7 && error == MPI_ERR_TAG && cancelled);
    CHECK_EQ(count, bytes);
    CHECK_EQ(small, MPI_UNDEFINED);

    /* A call that completes one operation leaves the error field alone. */
    MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_TAG == MPI_ANY_TAG && status.MPI_ERROR == MPI_ERR_TAG);
}

/* Short arrays of requests are converted on the stack, and long ones on the heap. */
static void requests(int count) {
    MPI_Request all[300];
    for (int i = 0; i < count; i++) {
        all[i] = MPI_REQUEST_NULL;
        if (i % 3) MPI_Ibarrier(MPI_COMM_SELF, &all[i]);
    }
    CHECK_OK(MPI_Waitall(count, all, MPI_STATUSES_IGNORE));
    for (int i = 0; i < count; i++) CHECK(all[i] == MPI_REQUEST_NULL);
    CHECK_ERROR(MPI_Waitall(-count, all, MPI_STATUSES_IGNORE), MPI_ERR_COUNT, "count is -");
    CHECK_ERROR(MPI_Waitall(count, NULL, MPI_STATUSES_IGNORE), MPI_ERR_ARG, "array_of_requests is a null pointer");
}

static void codes(void) {
    int size, class;
    const int first = MPI_Comm_size(MPI_Comm_fromint(12345), &size);
    CHECK(first > MPI_SUCCESS && first <= MPI_ERR_LASTCODE);
    CHECK_ERROR(first, MPI_ERR_COMM, "MPI_Comm_size: comm is 0x3039");
    /* The store of texts is bounded: an old code keeps only its class. */
    for (int i = 5000; i < 6000; i++) CHECK_CLASS(MPI_Type_size(MPI_Type_fromint(i), &size), MPI_ERR_TYPE);
    CHECK_CLASS(first, MPI_ERR_COMM);
#if !defined(MPI_ABI_VERSION) && !defined(TUTTI_OPEN_MPI_ABI)
    CHECK_ERROR(first, MPI_ERR_COMM, "invalid communicator");
#endif

    CHECK_ERROR(MPI_ERR_TRUNCATE, MPI_ERR_TRUNCATE, "MPI_ERR_TRUNCATE");
    CHECK_CLASS(MPI_T_ERR_INVALID, MPI_T_ERR_INVALID);
    CHECK_ERROR(MPI_Error_class(-1, &class), MPI_ERR_ARG, "errorcode is -1");
    CHECK_ERROR(MPI_Add_error_code(-1, &class), MPI_ERR_ARG, "errorclass is -1");
}

static void library(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, major, minor, found;
    MPI_Get_library_version(text, &length);
    CHECK_EQ(length, strlen(text));
    CHECK(strstr(text, "\nTutti " TUTTI_VERSION));
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
#elif defined(TUTTI_OPEN_MPI_ABI)
    CHECK(major == -1 && minor == -1);
    CHECK(sscanf(text, "Open MPI v%d.%d.", &major, &minor) == 2);
    const int err_revoked = 77;
    CHECK(MPI_Error_class(err_revoked, &found) == MPI_SUCCESS && found == err_revoked);
#else
    CHECK(major == -1 && minor == -1);
    CHECK(sscanf(text, "MPICH Version:\t%d.%d.", &major, &minor) == 2);
#endif

    MPI_Aint address;
    MPI_Get_address(MPI_IN_PLACE, &address);
    CHECK_EQ(address, (MPI_Aint)MPI_IN_PLACE);

    MPI_Info info;
    MPI_Abi_get_info(&info);
    MPI_Info_get_string(info, "mpi_count_size", &length, text, &found);
    CHECK(found);
    CHECK_EQ(atoi(text), sizeof(MPI_Count));
    MPI_Info_free(&info);
}

int main(void) {
    library();
    start();
    return_errors();
    handles();
    statuses();
    requests(128);
    requests(300);
    codes();
    return finish();
}
