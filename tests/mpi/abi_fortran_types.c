/* ranks: 1 */
#include "session.h"

int main(void) {
    start();
    return_errors();
    MPI_Info info;
    MPI_Abi_get_fortran_info(&info);
#ifdef TUTTI_OPEN_MPI_ABI
    check_hint(info, "mpi_real2_supported", "false");
    MPI_Abi_get_fortran_info(&info);
#endif
    check_hint(info, "mpi_real16_supported", "true");
    MPI_Abi_get_fortran_info(&info);
    MPI_Info_set(info, "mpi_integer_size", "8");
    CHECK_ERROR(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI, "mpi_integer_size is \"8\"");
    MPI_Info_set(info, "mpi_integer_size", "4");
    CHECK_OK(MPI_Abi_set_fortran_info(info));
    CHECK_ERROR(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI, "already");

    int yes = -1, no = -1, is_set;
    CHECK_ERROR(MPI_Abi_set_fortran_booleans(sizeof yes, &yes, &no), MPI_ERR_ABI, "only 1");
    CHECK_ERROR(MPI_Abi_get_fortran_booleans(3, &yes, &no, &is_set), MPI_ERR_ARG, "logical_size is 3");
    CHECK_ERROR(MPI_Abi_get_fortran_booleans(4, NULL, &no, &is_set), MPI_ERR_ARG, "logical_true is a null pointer");
    CHECK_OK(MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &is_set));
    CHECK(is_set && yes == 1 && no == 0);
    CHECK_OK(MPI_Abi_set_fortran_booleans(sizeof yes, &yes, &no));
    CHECK_ERROR(MPI_Abi_set_fortran_booleans(sizeof yes, &yes, &no), MPI_ERR_ABI, "already");
    return finish();
}
