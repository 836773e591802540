/* ranks: 2 5 */
/* The last rank never uses MPI, and the others leave one by one. */
#include "session.h"

int main(void) {
    if (atoi(getenv("PMI_RANK")) == atoi(getenv("PMI_SIZE")) - 1) return 0;
    MPI_Session session = open_session();
    for (int last = world_size - 2; last >= world_rank; last--) {
        MPI_Comm comm = comm_of(session, 0, last);
        int sum;
        MPI_Allreduce(&world_rank, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(sum, last * (last + 1) / 2);
        MPI_Comm_free(&comm);
    }
    return MPI_Session_finalize(&session);
}
