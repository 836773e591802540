#include "check.h"

static int datum, sends;

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buf, count, datatype, dest, tag, comm);
}

void c_sets_(MPI_Fint *comm, int *key, MPI_Aint *address) {
    MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, &datum);
    MPI_Get_address(&datum, address);
}

static void *attribute(MPI_Fint comm, int key) {
    void *value;
    int flag;
    MPI_Comm_get_attr(MPI_Comm_f2c(comm), key, &value, &flag);
    CHECK(flag);
    return value;
}

void c_reads_(MPI_Fint *comm, int *wide_key, MPI_Aint *wide, int *old_key, int *pointer_key) {
    CHECK_EQ(*(MPI_Aint *)attribute(*comm, *wide_key), *wide);
    CHECK_EQ(*(int *)attribute(*comm, *old_key), -5);
    CHECK(attribute(*comm, *pointer_key) == &datum);
}

void c_inspects_(MPI_Fint *f_status, MPI_Fint *ignore, MPI_Fint *ignore_all, int *seen) {
    MPI_Status status;
    int count;
    MPI_Status_f2c(f_status, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(status.MPI_TAG == 3 && count == 8);
    CHECK(ignore == MPI_F_STATUS_IGNORE && ignore_all == MPI_F_STATUSES_IGNORE);
    *seen = sends;
}
