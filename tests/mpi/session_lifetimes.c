/* ranks: 1 2 5 */
/* Sessions before, beside and after the world model. */
#include "session.h"

enum { LONG = 1 << 18 };

/* The requests are freed, so only MPI_Session_finalize can see these messages through. */
static void use_a_session(void) {
    static int sent[LONG], received[LONG];
    MPI_Session session = open_session();
    MPI_Comm comm = comm_of(session, 0, world_size - 1);
    int before = (world_rank + world_size - 1) % world_size;
    sent[LONG - 1] = world_rank;
    received[LONG - 1] = -1;
    MPI_Request requests[2];
    MPI_Irecv(received, LONG, MPI_INT, before, 0, comm, &requests[0]);
    MPI_Isend(sent, LONG, MPI_INT, (world_rank + 1) % world_size, 0, comm, &requests[1]);
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
    MPI_Comm_free(&comm);
    CHECK_OK(MPI_Session_finalize(&session));
    CHECK(session == MPI_SESSION_NULL);
    CHECK_EQ(received[LONG - 1], before);
}

int main(void) {
    int flag, size;
    for (int round = 0; round < 3; round++) use_a_session();
    MPI_Initialized(&flag);
    CHECK(!flag);
    MPI_Finalized(&flag);
    CHECK(!flag);

    MPI_Session lasting = open_session();
    MPI_Comm comm = comm_of(lasting, 0, world_size - 1);
    start();
    use_a_session();
    MPI_Comm_compare(comm, MPI_COMM_WORLD, &flag);
    CHECK_EQ(flag, MPI_CONGRUENT);

    /* One rank enters this only after MPI_Finalize. */
    MPI_Request barrier;
    if (world_rank > 0) MPI_Ibarrier(comm, &barrier);
    CHECK_OK(finish());
    if (world_rank == 0) MPI_Ibarrier(comm, &barrier);
    CHECK_OK(MPI_Wait(&barrier, MPI_STATUS_IGNORE));

    CHECK_OK(MPI_Comm_size(comm, &size));
    CHECK_EQ(size, world_size);
    MPI_Comm_free(&comm);
    CHECK_OK(MPI_Session_finalize(&lasting));
    use_a_session();
    return 0;
}
